"""The kinds of image that users pass from Python."""

import logging
import os
from typing import Any

import cv2
import numpy as np
from PIL import Image

from yolov3.base.errors import Yolov3Error, unknown
from yolov3.media.depth import as_rgb
from yolov3.media.frame import Frame, require_sane_size
from yolov3.media.images import EncodedImage, read_image, upright_pixels

log = logging.getLogger(__name__)


def as_frame(image: Any, color: str = "rgb") -> Frame:
    """From a path, an image file's bytes, a PIL image, an HWC uint8 array, or a CHW tensor in uint8 or in [0, 1]."""
    if color not in ("rgb", "bgr"):
        raise unknown("color", color, ("rgb", "bgr"))
    if isinstance(image, np.ndarray):
        return _array_frame(image, color)
    if isinstance(image, Frame):
        return image
    if isinstance(image, str | os.PathLike):
        return read_image(os.fsdecode(image))
    if isinstance(image, bytes | bytearray | memoryview):
        encoded = EncodedImage(bytes(image))
        return _noted(encoded.image, encoded.note)
    if isinstance(image, Image.Image):
        require_sane_size(*image.size)
        return _pixels_frame(upright_pixels(image))
    if hasattr(image, "is_floating_point"):
        return _tensor_frame(image.detach(), color)
    hint = "; cv2.imread returns that for a file that it cannot read" if image is None else ""
    raise Yolov3Error(f"expected a path, bytes, a PIL image, an array or a tensor, not {type(image).__name__}{hint}")


def _array_frame(array: np.ndarray, color: str) -> Frame:
    channels = 1 if array.ndim == 2 else array.shape[2] if array.ndim == 3 else 0
    if array.dtype not in (np.uint8, np.uint16) or channels not in (1, 3, 4):
        raise Yolov3Error(f"an array must be uint8 of shape (height, width, 3), not {array.dtype} {array.shape}")
    require_sane_size(array.shape[1], array.shape[0])
    if color == "bgr" and channels > 1:
        array = cv2.cvtColor(array, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGRA2RGBA)
    return _pixels_frame(array)


def _pixels_frame(pixels: np.ndarray) -> Frame:
    # Screen grabbers leave the fourth byte at 0 as padding. Nobody means a picture that is transparent throughout.
    if pixels.ndim == 3 and pixels.shape[2] == 4 and not pixels[..., 3].any():
        pixels = pixels[..., :3]
    return _noted(*as_rgb(pixels))


def _noted(image: np.ndarray, note: str | None) -> Frame:
    if note:
        log.warning("An image: %s", note)
    return Frame.of(image)


def _tensor_frame(tensor: Any, color: str) -> Frame:
    import torch

    if tensor.ndim != 3 or len(tensor) not in (1, 3):
        raise Yolov3Error(f"a tensor must have shape (3, height, width), not {tuple(tensor.shape)}")
    frame = Frame(tensor.shape[2], tensor.shape[1])
    if tensor.is_floating_point() and ((tensor > -0.002) & (tensor < 1.002)).all():
        tensor = (tensor.float() * 255).round().clamp(0, 255).byte()
    if tensor.dtype != torch.uint8:
        raise Yolov3Error("a tensor must be uint8, or floats from 0 to 1")
    frame.tensor = (tensor.flip(0) if color == "bgr" else tensor).expand(3, -1, -1)
    return frame
