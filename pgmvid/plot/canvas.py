"""What the figures share."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import colormaps, figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pgmvid.errors import DataError
from pgmvid.kernels.types import Array, Floats

INK, FAINT, BLUE, RED = "#222222", "#bbbbbb", "#1f77b4", "#d62728"
_MOST_IN_LEGEND = 16


class Figure(figure.Figure):
    """Pyplot does not hold it, so a notebook shows it once and a loop of them leaks nothing."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := BytesIO(), format="png")
        return picture.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open it in a window."""
        from matplotlib import pyplot

        adopt: Any = lambda **_: self  # noqa: E731
        pyplot.figure(FigureClass=adopt)
        pyplot.show()


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def plain(text: object) -> str:
    """Text that Matplotlib will not read as an equation."""
    return str(text).replace("$", r"\$")


def palette(count: int) -> Floats:
    """(count, 3) colours that show on white."""
    if count > 20:
        return colormaps["turbo"](np.linspace(0.05, 0.95, count))[:, :3]
    paired = colormaps["tab20"](np.arange(20))[:, :3]
    return np.concatenate([paired[::2], paired[1::2]])[:count]


def add_legend(sheet: Figure, entries: Mapping[Any, Artist]) -> None:
    shown = list(entries)[:_MOST_IN_LEGEND]
    more = len(entries) - len(shown)
    sheet.legend(
        [entries[name] for name in shown],
        list(map(plain, shown)),
        loc="outside right upper",
        frameon=False,
        fontsize=9,
        title=f"{more} more are not listed" if more else None,
    )


def show_image(axes: Axes, image: Any, grey: bool = False) -> Array:
    """Draw a grey or colour picture in any range of values, and return it as an array."""
    picture = np.asarray(image)
    if picture.ndim == 3 and picture.shape[2] == 1:
        picture = picture[..., 0]
    if picture.ndim != 2 and picture.shape[2:] not in ((3,), (4,)):
        raise DataError(f"The image has shape {picture.shape}. Give (H, W) or (H, W, 3).")
    if picture.dtype != np.uint8:
        least = min(picture.min(), 0)
        picture = (picture.astype(float) - least) / max(float(picture.max()) - least, 1)
    if grey and picture.ndim == 3:
        picture = picture[..., :3].mean(axis=2)
    axes.imshow(picture, cmap="gray")
    axes.set(xticks=[], yticks=[])
    return picture
