"""Decodes JPEG files, and notices damage, which decoders otherwise fill with grey."""

import re
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

END = b"\xff\xd9"
START_OF_SCAN, BASELINE_FRAME, HUFFMAN_TABLES = b"\xff\xda", b"\xff\xc0", b"\xff\xc4"
ZEROED_BLOCK = bytes(512)
DAMAGED = "part of its data is missing or spoilt"
SPARE_BYTES = 16
"""Some cameras leave a few bytes unused before a marker. More than this many are picture data that fell out of step."""
_DAMAGE = re.compile(r"premature end|bad Huffman|bad arithmetic|instead of RST|two SO[IF] markers", re.IGNORECASE)
_FRAME = struct.Struct(">BHHB")
_PASSED_OVER = {0xC4, 0xDB, 0xDD, 0xFE, 0xE0, *range(0xE2, 0xF0)}
"""The markers of tables, comments, and tags other than EXIF and XMP."""
_UPRIGHT = (0x0112, 3, 1, 1)
"""EXIF's entry for the orientation: its tag, its type, how many values it has, and the value."""
_XMP_TURN = re.compile(rb'tiff:Orientation(?:="|>)[02-9]')
_UNUSED = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")


def decode(data: bytes) -> np.ndarray | None:
    """RGB as stored; None for a file that is odd but whole. Raises ValueError for a damaged one."""
    if _has_zeroed_block(data):
        raise ValueError(DAMAGED)
    try:
        return simplejpeg.decode_jpeg(data, strict=True)
    except ValueError:
        pass
    try:
        return simplejpeg.decode_jpeg(well_ended(data), strict=True)
    except ValueError as error:
        unused = _UNUSED.search(str(error))
        if _DAMAGE.search(str(error)) or (unused and int(unused[1]) > SPARE_BYTES):
            raise ValueError(DAMAGED) from None
    return None


def well_ended(data: bytes) -> bytes:
    """With an end marker, and without padding before it. Two bytes stay, since the data itself may end in zeros."""
    body = data.removesuffix(END)
    return body[: len(body.rstrip(b"\0")) + 2] + END


def _has_zeroed_block(data: bytes) -> bool:
    """As a failed disk or download leaves. Zeros are valid code, so a decoder may find its step again unawares."""
    if not _holds_zeros(data):
        return False
    position, is_baseline, zeros_are_flat = 2, False, True
    while (header := data[position : position + 4])[:1] == b"\xff" and header[:2] != START_OF_SCAN:
        end = position + 2 + int.from_bytes(header[2:])
        is_baseline |= header[:2] == BASELINE_FRAME
        if header[:2] == HUFFMAN_TABLES:
            zeros_are_flat &= _zeros_end_a_block(data[position + 4 : end])
        position = end
    scan = data[position:].partition(END)[0].rstrip(b"\0")
    return is_baseline and not zeros_are_flat and header[:2] == START_OF_SCAN and ZEROED_BLOCK in scan


def _holds_zeros(data: bytes, start: int = 0) -> bool:
    """Such a block covers two neighbours among every 256th byte, which few files have and is seen far sooner."""
    return b"\0\0" in data[start :: len(ZEROED_BLOCK) // 2] and data.find(ZEROED_BLOCK, start) >= 0


def _zeros_end_a_block(tables: bytes) -> bool:
    """Only then can a plain area be stored as a long run of zeros. A table's first symbol has the all-zero code."""
    while len(tables) > 17:
        if tables[0] >> 4 and tables[17]:
            return False
        tables = tables[17 + sum(tables[1:17]) :]
    return True


def looks_whole(data: bytes, scan: int) -> bool:
    """What can be said without decoding: it ends rightly, and no block from `scan` on has been zeroed."""
    return data.endswith(END) and not _holds_zeros(data, scan)


class Outline(NamedTuple):
    width: int
    height: int
    is_progressive: bool
    may_be_turned: bool
    """False only if its EXIF and XMP plainly leave it as it is stored."""
    scan: int
    """Where the picture's data begins."""


def outline(data: bytes) -> Outline | None:
    """For an orderly file of three 8-bit channels. Pillow takes ten times as long, which would hold a GPU up."""
    at, last, frame, may_be_turned = 2, len(data) - 10, None, False
    while at <= last and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + 256 * data[at + 2] + data[at + 3]
        if marker not in _PASSED_OVER:
            if marker == 0xDA:
                return frame and Outline(*frame, may_be_turned, at)
            if marker == 0xE1:
                may_be_turned |= _may_turn(data[at + 4 : end])
            else:
                bits, height, width, channels = _FRAME.unpack_from(data, at + 4)
                if frame or not (0xC0 <= marker <= 0xC2 and bits == 8 and channels == 3 and width and height):
                    break
                frame = width, height, marker == 0xC2
        at = end
    return None


def _may_turn(tags: bytes) -> bool:
    if not tags.startswith(b"Exif\0\0"):
        return _XMP_TURN.search(tags) is not None
    try:
        order = {b"II*\0": "<", b"MM\0*": ">"}[tags[6:10]]
        start = 6 + struct.unpack_from(order + "I", tags, 10)[0]
        (count,) = struct.unpack_from(order + "H", tags, start)
        entries = struct.iter_unpack(order + "HHIH2x", tags[start + 2 : start + 2 + 12 * count])
        return start + 2 + 12 * count > len(tags) or any(
            each[0] == _UPRIGHT[0] and each != _UPRIGHT for each in entries
        )
    except (KeyError, struct.error):
        return True
