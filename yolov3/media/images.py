"""Reads image files as a viewer shows them: upright, 8-bit RGB, transparency over white."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
from PIL import ExifTags, Image

from yolov3.base import limits
from yolov3.base.errors import UnreadableSource, Yolov3Error, located
from yolov3.media import hdr, jpeg, png, tiff
from yolov3.media.byte_streams import ByteStream, open_bytes
from yolov3.media.depth import as_rgb, decode_deep
from yolov3.media.frame import Frame
from yolov3.media.kinds import HEAD_BYTES, image_format, is_image_sequence
from yolov3.media.orientation import Orientation
from yolov3.media.urls import without_secrets

log = logging.getLogger(__name__)

IMAGE_BYTES = 2**31
UPRIGHT = Orientation()
NOT_AN_IMAGE = "not an image, or in a format that cannot be read"

# Pillow's own guard warns at 89 megapixels, which aerial photos pass.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)
# Tags that cannot be read do no harm to the picture.
warnings.filterwarnings("ignore", "(?:Possibly c|C)orrupt EXIF|Metadata Warning|Truncated File Read", module="PIL")


class MovingPictures(UnreadableSource):
    """What began as an image has turned out to be a video."""

    def __init__(self, message: str = tiff.SEVERAL_PAGES) -> None:
        super().__init__(message)


class EncodedImage(Frame):
    """An image file's bytes. Only the header is read until the pixels are asked for."""

    _orientation = UPRIGHT
    _is_cmyk = _is_deep = False
    _hdr: tuple[int, int] | None = None
    """The transfer function and the primaries, where they call for tone mapping."""

    def __init__(self, data: bytes) -> None:
        if (kind := image_format(data)) is None:
            raise UnreadableSource(NOT_AN_IMAGE)
        if is_image_sequence(data, kind):
            raise MovingPictures
        self.data, self.format, self.is_progressive = data, kind, False
        outline = jpeg.outline(data) if kind == "JPEG" else None
        # Asked now, while the bytes are still in this core's cache.
        self._is_orderly_jpeg = outline is not None and jpeg.looks_whole(data, outline.scan)
        if outline and not outline.may_be_turned:
            self.is_progressive = outline.is_progressive
            super().__init__(outline.width, outline.height)
            return
        with _decoding():
            super().__init__(*(self._read_tiff_header() if kind == "TIFF" else self._read_header()))

    @property
    def is_turned(self) -> bool:
        """Whether its orientation tag swaps the stored width and height."""
        page = self._page if self.format == "TIFF" else None
        return (Orientation.from_exif(page.get(ExifTags.Base.Orientation)) if page else self._orientation).transpose

    @property
    def is_plain_jpeg(self) -> bool:
        """Whole, upright and in colour: what a graphics card's decoder reads rightly."""
        return self._is_orderly_jpeg and self._orientation == UPRIGHT

    def _read_tiff_header(self) -> tuple[int, int]:
        # Every decoder turns a TIFF by itself.
        self._page = tiff.main_page(self.data)
        self._is_deep = tiff.is_deep(self._page)
        return Orientation.from_exif(self._page.get(ExifTags.Base.Orientation)).size(*tiff.size_of(self._page))

    def _read_header(self) -> tuple[int, int]:
        chunks: dict[bytes, bytes] = {}
        if self.format == "PNG":
            self.data, chunks = png.split(self.data)
        header = self._open()
        # A phone's JPEG is one photo, followed by previews and depth maps.
        if self.format != "JPEG" and getattr(header, "is_animated", False):
            is_video = self.format in ("GIF", "PNG", "AVIF") or self.data[8:12] in (b"msf1", b"hevc")
            raise MovingPictures if is_video else UnreadableSource(tiff.SEVERAL_PAGES)
        self._orientation = _exif_orientation(chunks.get(b"eXIf", b"") if self.format == "PNG" else header)
        self._is_cmyk, self.is_progressive = header.mode == "CMYK", "progressive" in header.info
        self._is_deep = _has_deep_colour(self.data, header)
        primaries, transfer = _colour_tags(self.data, header, chunks)
        self._hdr = (transfer, primaries) if transfer in hdr.TRANSFERS else None
        return self._orientation.size(*header.size)

    def _open(self, data: bytes | None = None) -> Image.Image:
        file = io.BytesIO(data or self.data)
        if self.format == "HEIF":
            from pillow_heif import HeifImageFile

            return HeifImageFile(file)
        return Image.open(file, formats=[self.format])

    def convert(self) -> np.ndarray:
        if self.tensor is not None:
            return super().convert()
        with _decoding():
            pixels = self._stored_pixels()
            if self._hdr and pixels.ndim == 3:
                pixels = hdr.tone_map_rgb(pixels, *self._hdr)
            rgb, self.note = as_rgb(pixels)
        return self._orientation.apply(rgb)

    def _stored_pixels(self) -> np.ndarray:
        if self.format == "JPEG":
            rgb = jpeg.decode(self.data)
            if rgb is not None and not self._is_cmyk:
                return rgb
            return _pixels_of(self._open(jpeg.well_ended(self.data)))
        if self._is_deep:
            return tiff.deep_pixels(self.data, self._page) if self.format == "TIFF" else decode_deep(self.data)
        return _pixels_of(self._open())


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Yolov3Error:
        raise
    except Image.UnidentifiedImageError:
        raise UnreadableSource("a damaged image, or a variant of its format that cannot be read") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableSource(f"it passes the limit of {limits.IMAGE_PIXELS:,} pixels") from None
    except MemoryError:
        raise UnreadableSource("there is not enough memory to decode it") from None
    except Exception as error:  # On bad bytes the decoders raise anything, from KeyError to struct.error.
        raise UnreadableSource(f"a damaged image: {error}") from None


def _exif_orientation(holder: Image.Image | bytes) -> Orientation:
    try:
        if isinstance(holder, bytes):
            exif = Image.Exif()
            exif.load(holder)
        else:
            exif = holder.getexif()
        return Orientation.from_exif(exif.get(ExifTags.Base.Orientation))
    except Exception:  # A viewer shows such a photo as it is stored.
        return UPRIGHT


def _has_deep_colour(data: bytes, header: Image.Image) -> bool:
    if header.mode not in ("RGB", "RGBA"):
        return False
    if header.format == "PNG":
        return data[24] == 16
    if header.format == "PPM":
        return re.match(rb"P6\s+\d+\s+\d+\s+65535\s", data) is not None
    depth = re.search(rb"ihdr.{10}(.)", data[:HEAD_BYTES], re.DOTALL) if header.format == "JPEG2000" else None
    return depth is not None and depth[1] == bytes([16 - 1])


def _colour_tags(data: bytes, header: Image.Image, chunks: dict[bytes, bytes]) -> tuple[int, int]:
    """The primaries and the transfer function, by the numbers of ITU-T H.273; zeros where they are not stated."""
    if profile := header.info.get("nclx_profile"):
        return profile["color_primaries"], profile["transfer_characteristics"]
    if len(tags := chunks.get(b"cICP", b"")) == 4:
        return tags[0], tags[1]
    # Where there is a gain map (`tmap`), the HDR tags describe that, and the picture itself is standard.
    is_plain_avif = header.format == "AVIF" and b"tmap" not in data[:HEAD_BYTES]
    if is_plain_avif and (box := re.search(rb"colrnclx\0(.)\0(.)", data[: 4 * HEAD_BYTES], re.DOTALL)):
        return ord(box[1]), ord(box[2])
    return 0, 0


def _pixels_of(image: Image.Image) -> np.ndarray:
    """Grey, RGB or RGBA."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.array(image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode))


def upright_pixels(image: Image.Image) -> np.ndarray:
    """A caller's own image as grey, RGB or RGBA. Pillow may not have decoded it yet."""
    try:
        pixels = _pixels_of(image)
    except Exception as error:
        reason = "it has been closed" if isinstance(error, AssertionError | AttributeError) else error
        raise UnreadableSource(f"the PIL image cannot be read: {reason}") from error
    return _exif_orientation(image).apply(pixels)


def read_still(stream: ByteStream) -> EncodedImage:
    """Stops reading as soon as it is clear that this is no single image."""
    if (kind := image_format(stream.peek(HEAD_BYTES))) is None:
        raise UnreadableSource(NOT_AN_IMAGE)
    if (stream.size or 0) <= IMAGE_BYTES:
        for data in stream.growing():
            if len(data) > IMAGE_BYTES:
                break
            if len(data) != stream.size and is_image_sequence(data, kind):
                raise MovingPictures
        else:
            return EncodedImage(data)
    elif is_image_sequence(stream.peek(2**24), kind):
        raise MovingPictures
    raise UnreadableSource(f"it passes the limit of {IMAGE_BYTES:,} bytes for an image")


def open_image(location: str, timeout: float = 10) -> EncodedImage:
    with closing(open_bytes(location, timeout)) as stream:
        return read_still(stream)


def read_image(location: str) -> Frame:
    """Opens and decodes, with the file's name in any error."""
    with located(name := without_secrets(location)):
        frame = open_image(location)
        image = frame.image
    if frame.note:
        log.warning("%s: %s", name, frame.note)
    return Frame.of(image)
