"""Labels and boxes drawn over a frame."""

import colorsys
from collections.abc import Iterable
from itertools import chain, repeat

import cv2
import numpy as np
from numpy.typing import ArrayLike

_FIRST_COLOURS = (
    *("78beff", "96643c", "ffffff", "5a4678", "f096dc", "28a028"),
    *("ffe600", "009696", "1446ff", "ff1e1e", "ff9600", "aaff78"),
)
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_OPACITY = 0.55


def class_colours(count: int) -> np.ndarray:
    """Distinct colours, (count, 3) uint8. A class keeps its colour whatever the count."""
    colours = [tuple(bytes.fromhex(code)) for code in _FIRST_COLOURS]
    for number in range(len(colours), count):
        shade = 0.5 + 0.45 * (number % 2), 0.6 + 0.2 * (number % 3)  # Saturation and value.
        levels = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, *shade)
        colours.append(tuple(round(255 * level) for level in levels))
    return np.array(colours[:count], np.uint8)


def draw_labels(image: np.ndarray, labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Tint an RGB image with the colour of each pixel's class."""
    table = np.zeros((256, 3), np.uint8)
    table[: len(colours)] = colours
    tint = cv2.applyColorMap(labels.astype(np.uint8, copy=False), table[:, None])
    return cv2.addWeighted(image, 1 - _OPACITY, tint, _OPACITY, 0)


def draw_boxes(
    image: np.ndarray, boxes: Iterable[ArrayLike], captions: Iterable[str] = ()
) -> np.ndarray:
    """Outline boxes, each its left, top, right and bottom, in black and white."""
    picture = image.copy()
    line = max(round(min(image.shape[:2]) / 360), 1)
    for box, caption in zip(boxes, chain(captions, repeat("")), strict=False):
        left, top, right, bottom = np.rint(box).astype(int).tolist()
        for level, width in ((0, line + 1), (255, line)):
            cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), (level,) * 3, width)
        if caption:
            font = cv2.FONT_HERSHEY_SIMPLEX, 0.35 * line
            (width, height), _ = cv2.getTextSize(caption, *font, line)
            foot = max(top, height + 2)
            cv2.rectangle(
                picture, (left, foot - height - 2), (left + width + 1, foot), (0, 0, 0), -1
            )
            cv2.putText(picture, caption, (left + 1, foot - 2), *font, (255, 255, 255), line)
    return picture
