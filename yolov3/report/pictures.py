"""Photos with boxes on them, at a size that suits a page."""

from collections.abc import Sequence

import cv2
import numpy as np

from yolov3.media.draw import Mark, draw_rgb


def picture(image: np.ndarray, marks: Sequence[Mark], longest: int = 800) -> np.ndarray:
    """Boxes are drawn after scaling, so that their lines and captions stay sharp."""
    scale = longest / max(image.shape[:2])
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    scaled = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    return draw_rgb(scaled, [mark._replace(box=[scale * side for side in mark.box]) for mark in marks])
