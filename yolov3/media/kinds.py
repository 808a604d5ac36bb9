"""Tells from a file's first bytes what it holds, whatever it is called."""

import os
import re
from contextlib import suppress
from typing import Literal, cast

import stringzilla

HEAD_BYTES = 1024
ImageFormat = Literal["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000"]

_IMAGE_SIGNATURES: dict[ImageFormat, bytes] = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    "GIF": rb"GIF8[79]a",
    "PPM": rb"P[1-6]\s+[#\d]",
    "AVIF": rb"....ftyp(?:avi[fs]|mif1(?:....){1,8}avif)",
    "HEIF": rb"....ftyp(?:hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG2000": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
}
_IMAGE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), each) for name, each in _IMAGE_SIGNATURES.items()), re.DOTALL
)
_VIDEO_SIGNATURES = (
    rb"....ftyp(?!M4[ABP] |crx )",  # Not Apple's audio, nor Canon's raw photos.
    rb"....(?:moov|mdat|wide)",
    rb"\x1a\x45\xdf\xa3",
    rb"RIFF....AVI ",
    rb"FLV\x01",
    rb"\x00\x00\x01\xba",
    rb"(?:G[\x00-\x5f].{186}){5}|(?:....G[\x00-\x5f].{186}){5}",
    rb"YUV4MPEG2 |DHAV|DKIF",
)
_VIDEO = re.compile(b"|".join(_VIDEO_SIGNATURES), re.DOTALL)
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_PLAYLIST = re.compile(rb"#EXT-X-|<MPD|^v=0\r?\n")


def image_format(head: bytes) -> ImageFormat | None:
    return cast("ImageFormat | None", (match := _IMAGE.match(head)) and match.lastgroup)


def head_of(path: str) -> bytes:
    """Nothing for a file that cannot be read, or only once."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                return file.read(HEAD_BYTES)
    return b""


def is_media_file(path: str) -> bool:
    """Whether it surely is a picture or a video. FFmpeg knows many more kinds, and is tried on any file named."""
    head = head_of(path)
    return image_format(head) is not None or (_VIDEO.match(head) is not None and not _is_plain(head))


def is_text(head: bytes) -> bool:
    """Text that is no picture or video, as a PGM, a Y4M file or the playlist of a stream may look."""
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return True
    return _is_plain(head) and not (image_format(head) or _PLAYLIST.search(head))


def _is_plain(head: bytes) -> bool:
    return bool(head) and not _NOT_IN_TEXT.search(head) and not head.startswith(b"YUV4MPEG2 ")


def is_image_sequence(data: bytes, kind: ImageFormat) -> bool:
    """Whether more pictures follow the first with nothing between, as in raw MJPEG or FFmpeg's `image2pipe`."""
    if kind == "JPEG":
        # A phone appends previews and gain maps to its photo, and EXIF may hold one thumbnail after another.
        repeats = stringzilla.count(data, b"\xff\xd9" + data[:12])  # `bytes.count` takes longer than reading the file.
        return repeats > (b"Exif" in data[:64]) and b"MPF\0" not in data[: 2**17]
    if kind == "PNG":
        return b"IEND\xaeB`\x82\x89PNG" in data
    return kind in ("PPM", "BMP") and data.find(data[:11], 11) > 0
