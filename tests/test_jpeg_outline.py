"""The quick reading of a JPEG's header, against Pillow's."""

import io
import random
import struct
from collections import Counter
from itertools import product

import numpy as np
import pytest
from helpers import photo
from PIL import Image

from yolov3.media import jpeg
from yolov3.media.images import EncodedImage


def encoded(mode="RGB", **options):
    Image.fromarray(photo()[:50, :70]).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def test_it_reads_what_pillow_reads():
    (exif := Image.Exif())[0x0112] = 6
    tags = [{}, {"comment": b"\xff\xda\xff\xc0"}, {"icc_profile": bytes(900)}, {"exif": exif}, {"xmp": b"<x/>"}]
    for progressive, more in product([False, True], tags):
        data = encoded(progressive=progressive, **more)
        found = jpeg.outline(data)
        assert found[:4] == (70, 50, progressive, "exif" in more)
        assert data[found.scan :].startswith(b"\xff\xda\x00") and jpeg.looks_whole(data, found.scan)
    assert jpeg.outline(encoded("L")) is None and jpeg.outline(encoded("CMYK")) is None


def test_a_spoilt_header_is_left_to_pillow_or_read_as_pillow_reads_it():
    whole, chance, outcomes = encoded(), random.Random(0), set()
    for _ in range(400):
        data = bytearray(whole[: chance.choice([len(whole), chance.randrange(700)])] + b"\0")
        data[min(chance.randrange(2, 200), len(data) - 1)] = chance.randrange(256)
        outcomes.add((found := jpeg.outline(bytes(data))) is None)
        try:
            size = Image.open(io.BytesIO(data)).size
        except Exception:
            continue
        assert found is None or found[:2] == size
    assert outcomes == {True, False}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_each_kind_of_jpeg_has_pillows_pixels(mode):
    data = encoded(mode, exif=exif_segment(1, "<"))
    assert np.array_equal(EncodedImage(data).image, Image.open(io.BytesIO(data)).convert("RGB"))


def with_tags(*segments):
    whole = encoded()
    tags = b"".join(b"\xff\xe1" + (2 + len(each)).to_bytes(2) + each for each in segments)
    return whole[:2] + tags + whole[2:]


def exif_segment(orientation, order):
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x010F: "Maker", 0x0131: "Program"} | ({0x0112: orientation} if orientation else {}))
    return exif.tobytes()


def xmp_segment(text):
    return b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta " + text


def turn_by_pillow(data):
    return Image.open(io.BytesIO(data)).getexif().get(0x0112, 1)


def test_only_tags_that_turn_the_picture_are_left_to_pillow():
    segments = [exif_segment(value, order) for value in (None, *range(1, 9)) for order in "<>"]
    forms = b'tiff:Orientation="%d"', b"<tiff:Orientation>%d</tiff:Orientation>\n"
    segments += [xmp_segment(form % value) for form in forms for value in (1, 6)]
    files = [with_tags(segment) for segment in (*segments, xmp_segment(b"/>"))]
    files.append(with_tags(exif_segment(None, "<"), xmp_segment(b'tiff:Orientation="3"')))
    turned = [turn_by_pillow(data) != 1 for data in files]
    assert [jpeg.outline(data).may_be_turned for data in files] == turned and sum(turned) == 17


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_spoilt_tags_never_hide_a_turn():
    chance, outcomes = random.Random(0), Counter()
    for _ in range(1500):
        segment = bytearray(exif_segment(chance.choice([1, 6]), chance.choice("<>")))
        segment[chance.randrange(len(segment))] = chance.choice([0, 1, 3, 4, chance.randrange(256)])
        data = with_tags(bytes(segment[: chance.choice([None, chance.randrange(len(segment))])]))
        may_be_turned = jpeg.outline(data).may_be_turned
        try:
            is_turned = turn_by_pillow(data) in range(2, 9)
        except (SyntaxError, IndexError, struct.error):  # A viewer shows it as it is stored.
            assert not EncodedImage(data).is_turned
        else:
            assert may_be_turned or not is_turned
            outcomes[may_be_turned, is_turned] += 1
    assert len(outcomes) == 3 and min(outcomes.values()) > 100


def test_a_zeroed_block_is_found_wherever_it_lies():
    noise = bytes(byte or 1 for byte in random.Random(0).randbytes(1400))
    for scan, start, length in product([0, 77], range(600), [511, 512]):
        data = noise[:start] + bytes(length) + noise[start + length :] + jpeg.END
        assert jpeg.looks_whole(data, scan) == (bytes(512) not in data[scan:])
