"""Optical flow between neighbouring frames, and whether they are alike enough to link."""

import cv2
import numpy as np

# The flow's patches and pyramid need this many pixels on a side.
_LEAST_SIDE = 32


def backward_flow(image: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The step in x and y from each pixel to its place in the earlier frame: (height, width, 2)."""
    height, width, _ = image.shape
    padding = [(0, max(_LEAST_SIDE - side, 0)) for side in (height, width)]
    greys = [np.pad(_grey(frame), padding, "edge") for frame in (image, earlier)]
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow = finder.calc(greys[0], greys[1], None)  # type: ignore[call-overload]
    return np.ascontiguousarray(flow[:height, :width])


def unexplained_change(image: np.ndarray, earlier: np.ndarray, flow: np.ndarray) -> float:
    """What the flow leaves of the difference between two frames, as a share of their contrast."""
    rows, columns = np.indices(flow.shape[:2], np.float32)
    grey = _grey(image)
    moved = cv2.remap(
        _grey(earlier),
        columns + flow[..., 0],
        rows + flow[..., 1],
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    # Blurring keeps sensor noise from counting as change.
    change = cv2.absdiff(cv2.blur(grey, (5, 5)), cv2.blur(moved, (5, 5)))
    return float(change.mean() / max(grey.std(), 1))


def terminated_flow(flow: np.ndarray) -> np.ndarray:
    """The pixels of the earlier frame to which none of the later one leads, as they are hidden."""
    height, width, _ = flow.shape
    rows, columns = np.indices((height, width), np.float32)
    x, y = (np.rint(flow[..., n] + axis).astype(int) for n, axis in enumerate((columns, rows)))
    reached = np.zeros((height, width), np.uint8)
    reached[np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)] = 1
    # Rounding alone leaves gaps one pixel wide.
    return cv2.dilate(reached, np.ones((2, 2), np.uint8)) == 0


def flow_at(flow: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The flow at the pixel nearest to each point. points: (..., 2), as x and y."""
    nearest = np.clip(np.rint(points), 0, np.array(flow.shape[1::-1]) - 1).astype(np.intp)
    return flow[nearest[..., 1], nearest[..., 0]]


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
