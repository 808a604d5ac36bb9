"""The GPU path: on a card if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from helpers import BUILT_IN, assert_same_detections, photo, random_model, save, spotted, vocabulary_cfg, write_video
from PIL import Image
from plain_darknet import PLAIN_ACTIVATIONS
from torch.nn import functional

pytest.importorskip("triton")

from triton.runtime import interpreter

from yolov3 import Detector, Yolov3Error, validate
from yolov3.config import Config
from yolov3.detector import inference_of
from yolov3.engines.calibration import Calibration
from yolov3.engines.triton import fp8
from yolov3.engines.triton.blocks import H100, Card
from yolov3.engines.triton.engine import TritonEngine
from yolov3.engines.triton.launch import FusedConv
from yolov3.media import gpu_resize, yuv
from yolov3.media.frame import Frame
from yolov3.media.gpu_jpeg import JpegDecoder
from yolov3.media.images import open_image
from yolov3.media.inputs import as_frame
from yolov3.media.resize import network_input, place
from yolov3.media.staging import Staging
from yolov3.model.graph import Conv
from yolov3.model.loading import load_model
from yolov3.model.network import Network
from yolov3.model.weights import ConvWeights
from yolov3.runtime import fused_runner
from yolov3.runtime.deliver import Delivered, deliver


@pytest.mark.parametrize(
    ("channels", "filters", "size", "stride", "activation", "upsample"),
    [
        (3, 32, 3, 1, "leaky", 1),
        (1, 5, 7, 2, "relu", 1),
        (8, 24, 3, 2, "mish", 1),
        (24, 255, 1, 1, "linear", 1),
        (40, 70, 3, 1, "swish", 1),
        (128, 64, 1, 1, "logistic", 2),
        (256, 32, 3, 2, "leaky", 1),
        (16, 16, 1, 1, "h_swish", 1),
    ],
)
def test_convolution_on_awkward_shapes(triton_device, channels, filters, size, stride, activation, upsample):
    torch.manual_seed(channels)
    weight, bias = torch.randn(filters, channels, size, size) / (channels * size * size) ** 0.5, torch.randn(filters)
    x = torch.randn(2, 11, 7, channels + 16).half().to(triton_device)[..., 8 : 8 + channels]
    expected = functional.conv2d(
        x.cpu().permute(0, 3, 1, 2).double(), weight.double(), bias.double(), stride, size // 2
    )
    residual = torch.randn(expected.permute(0, 2, 3, 1).shape).half()
    expected = torch.from_numpy(PLAIN_ACTIVATIONS[activation](expected.numpy())) + residual.permute(0, 3, 1, 2)
    expected = functional.interpolate(expected, scale_factor=upsample).permute(0, 2, 3, 1)
    room = torch.full((*expected.shape[:3], filters + 9), torch.nan, dtype=torch.half, device=triton_device)

    layer = Conv((0,), size, stride, filters, size // 2, activation=activation)
    conv = FusedConv(
        layer, ConvWeights(weight.numpy(), bias.numpy()), triton_device, torch.half, Card.of(triton_device)
    )
    conv(x, room[..., 4 : 4 + filters], residual=residual.to(triton_device), upsample=upsample)
    torch.testing.assert_close(room[..., 4 : 4 + filters].cpu().double(), expected, atol=6e-3, rtol=2e-3)
    assert room[..., :4].isnan().all() and room[..., 4 + filters :].isnan().all()


@pytest.fixture
def fp8_device(triton_device, monkeypatch):
    """The interpreter's own rounding to FP8 loses carries (1.99 becomes 1), so PyTorch's stands in for it."""
    if Card.of(triton_device).capability < (8, 9):
        pytest.skip("this card has no FP8")
    theirs = interpreter._convert_float

    def convert(values, source, target, rounding):
        if target.is_fp8():
            return torch.tensor(values).to(fp8.FP8).view(torch.uint8).numpy()
        if source.is_fp8():
            return torch.tensor(values).view(fp8.FP8).to(torch.half if target.is_fp16() else torch.float).numpy()
        return theirs(values, source, target, rounding)

    monkeypatch.setattr(interpreter, "_convert_float", convert)
    return triton_device


def test_fp8_convolution_equals_a_float_one_on_the_same_rounded_values(fp8_device):
    torch.manual_seed(0)
    weight, bias = torch.randn(48, 64, 3, 3) * torch.logspace(-3, -1, 48)[:, None, None, None], torch.randn(48)
    x = (torch.randn(1, 9, 5, 64) / 0.02).to(fp8.FP8)
    steps = weight.abs().amax((1, 2, 3), keepdim=True) / 448
    rounded = (weight / steps).to(fp8.FP8).float() * steps
    expected = functional.leaky_relu(
        functional.conv2d(x.float().permute(0, 3, 1, 2) * 0.02, rounded, bias, padding=1), 0.1
    )

    weights = ConvWeights(weight.numpy(), bias.numpy())
    conv = FusedConv(Conv((0,), 3, 1, 48, 1), weights, fp8_device, torch.half, Card.of(fp8_device), input_scale=0.02)
    full, eight_bits = (torch.empty(1, 9, 5, 48, dtype=dtype, device=fp8_device) for dtype in (torch.half, fp8.FP8))
    conv(x.to(fp8_device), full, eight_bits, fp8_scale=0.01)
    expected = expected.permute(0, 2, 3, 1)
    torch.testing.assert_close(full.cpu().float(), expected, atol=0.02, rtol=5e-3)
    torch.testing.assert_close(eight_bits.cpu().float() * 0.01, expected.clamp(max=4.48), atol=0.02, rtol=0.07)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("small"), vocabulary_cfg(classes=5), crowding=0.1)


@pytest.fixture
def calibration_folder(tmp_path):
    return save(photo()[::-1], tmp_path / "typical/a.jpg").parent


def test_fp16_stays_near_fp32(small, triton_device):
    model = load_model(Config.load(model=small))
    images = torch.from_numpy(network_input([Frame.of(photo())], model))
    ours = TritonEngine(model, triton_device, "fp16")(images.to(triton_device, torch.half)).cpu()
    exact = Network(*model.darknet())(images)
    assert 0 < (ours - exact).norm() / (exact - exact.mean(1)).norm() < 0.005


class SimulatedFp8(Network):
    """The plain network, with the inputs and weights of the engine's FP8 layers rounded as it rounds them."""

    def __init__(self, model, engine):
        super().__init__(*model.darknet())
        self.scales = {index: engine.scales[self.graph.layers[index].inputs[0]] for index in engine.plan.fp8_convs}
        for index in self.scales:
            weight, bias = self.parameters[index]
            self.parameters[index] = self.rounded(weight, weight.abs().amax((1, 2, 3), keepdim=True) / 448), bias

    @staticmethod
    def rounded(values, scale):
        return (values / scale).clamp(-448, 448).to(fp8.FP8).float() * scale

    def layer(self, index, inputs):
        return super().layer(index, [self.rounded(inputs[0], self.scales[index])] if index in self.scales else inputs)


@pytest.mark.parametrize("which", ["tiny", "small"])
def test_fp8_is_what_the_simulation_computes(request, which, fp8_device, calibration_folder, coarse_tiles):
    model = load_model(Config.load(model=request.getfixturevalue(which), size=96))
    engine = TritonEngine(model, fp8_device, "fp8", Calibration(calibration_folder, model))
    images = torch.from_numpy(network_input([Frame.of(photo())], model))
    ours = engine(images.to(fp8_device, torch.half)).cpu()
    simulated, exact = SimulatedFp8(model, engine)(images), Network(*model.darknet())(images)
    # Values that fall near a rounding boundary go either way, so the two cannot be equal.
    assert (ours - simulated).norm() < 0.8 * (simulated - exact).norm()
    assert (ours - exact).norm() < 1.2 * (simulated - exact).norm()


def test_simulated_fp8_loses_at_most_half_a_point_of_ap(tiny, held_out):
    calibration, images, annotations, exact = held_out
    detector = Detector(tiny, engine="torch", device="cpu")
    model = inference_of(detector).model
    engine = TritonEngine(model, "cpu", "fp8", Calibration(calibration, model))
    inference_of(detector).engine._network = SimulatedFp8(model, engine)
    simulated = validate(detector, images, annotations)["AP"]
    print(f"AP {100 * exact:.2f} in fp32, {100 * simulated:.2f} in simulated FP8")
    assert simulated != exact and exact - simulated <= 0.005


def test_fp8_is_refused_on_a_card_without_it(small, calibration_folder):
    model = load_model(Config.load(model=small))
    with pytest.raises(Yolov3Error, match=r"8\.9 or more .* has 8\.6"):
        TritonEngine(model, "cpu", "fp8", Calibration(calibration_folder, model), H100._replace(capability=(8, 6)))


def both(weights, device, **settings):
    on_card = Detector(weights, engine="triton", device=device, precision="fp32", **settings)
    return on_card, Detector(weights, engine="torch", device="cpu", **settings)


@pytest.mark.parametrize(
    "settings",
    [
        *({"suppressor": name, "conf": 0.02, "multi_label": True} for name in BUILT_IN),
        {"conf": 0.005},
        {"conf": 0.01, "agnostic": True, "multi_label": True, "max_det": 7, "suppressor": "vote"},
        {"conf": 0.01, "agnostic": [[0, 3]], "classes": [0, 2, 3], "multi_label": True},
        {"conf": {"0": 0.2, "default": 0.02}, "max_det": 9, "multi_label": True},
    ],
    ids=str,
)
def test_the_fused_path_equals_the_cpu_path(small, triton_device, coarse_tiles, settings):
    on_card, plain = both(small, triton_device, batch=2, **settings)
    images = [photo(), photo()[100:300]]
    for found, expected in zip(on_card(images), plain(images), strict=True):
        assert len(expected) > 3
        assert_same_detections(found, expected)


@pytest.mark.parametrize("variant", [{"classes": 300}, {"new_coords": 1, "channels": 1}], ids=str)
@pytest.mark.parametrize("multi_label", [False, True])
def test_the_fused_path_decodes_every_kind_of_head(tmp_path, triton_device, coarse_tiles, variant, multi_label):
    weights = random_model(tmp_path, vocabulary_cfg(**variant), crowding=0.5)
    on_card, plain = both(weights, triton_device, conf=0.002, multi_label=multi_label, max_det=20)
    assert len(plain(photo()))
    assert_same_detections(on_card(photo()), plain(photo()))


def test_more_results_than_the_graph_has_room_for(spotter, triton_device, monkeypatch):
    monkeypatch.setattr(fused_runner, "FIRST_CAPACITY", 4)
    on_card, _ = both(spotter, triton_device)
    assert len(on_card(spotted(cells=[(column, row) for column in range(6) for row in range(3)]))) == 18


def test_an_overflow_is_an_error_and_not_an_empty_image(spotter, triton_device):
    on_card, _ = both(spotter, triton_device)
    inference_of(on_card).engine.convs[0].bias[4] = torch.nan
    with pytest.raises(Yolov3Error, match="NaN"):
        on_card(spotted())


def resized_on_card(frames, model, device):
    table, _pictures = gpu_resize.stage(frames, model, Staging(device))
    return gpu_resize.network_input(table.to(device), model, torch.float).cpu().numpy()


@pytest.mark.parametrize(
    "changes", [{"resize": "letterbox"}, {"resize": "stretch"}, {"padding": 114 / 255, "centred": False}], ids=str
)
def test_resizing_equals_the_cpus(spotter, triton_device, changes):
    model = replace(load_model(Config.load(model=spotter, size="96x64")), **changes)
    frames = [Frame.of(photo()[:height, :width]) for height, width in [(1, 1), (37, 500), (301, 77), (64, 64)]]
    pixels = torch.tensor(photo()).permute(2, 0, 1)
    frames += map(as_frame, [pixels, pixels.contiguous()[:, 5:200:2, 30:], pixels[:1]])
    np.testing.assert_allclose(resized_on_card(frames, model, triton_device), network_input(frames, model), atol=1e-4)


@pytest.mark.parametrize("changes", [{"resize": "letterbox"}, {"resize": "stretch"}, {"centred": False}], ids=str)
def test_boxes_reach_their_sources_exactly_as_on_the_cpu(spotter, triton_device, changes):
    model, chance = replace(load_model(Config.load(model=spotter, size="96x64")), **changes), np.random.default_rng(0)
    frames = [Frame.of(photo()[:height, :width]) for height, width in [(1, 1), (37, 500), (301, 77)]]
    turned = yuv.Orientation(transpose=True)
    frames.append(yuv.VideoFrame(av.VideoFrame(130, 50, "yuv420p"), turned, 1.5, 0, 0.0))
    counts, room = [0, 300, 999, 257], 300
    kept = chance.uniform(-30, 130, (4, 1 + room, 8)).astype(np.float32)
    kept[1, 1, :4] = -np.inf, np.nan, np.inf, 0
    keys = kept.view(np.int32)[..., 5] = chance.integers(2**31 - 1, size=(4, 1 + room))
    kept.view(np.int32)[:, 0, 0] = counts
    table, _pictures = gpu_resize.stage(frames, model, Staging(triton_device))
    given = torch.from_numpy(kept), torch.tensor([0, 1, 0, 0], dtype=torch.int32), table
    delivered = Delivered(deliver(*(each.to(triton_device) for each in given), 7).cpu().numpy(), 500)
    assert [delivered.header(image) for image in range(4)] == [(0, 0), (300, 1), (500, 0), (257, 0)]
    for image, (frame, count) in enumerate(zip(frames, np.minimum(counts, room), strict=True)):
        boxes, scores, class_ids = delivered.best(image, count)
        rows, placement = kept[image, 1 : 1 + count], place(frame, model)
        np.testing.assert_array_equal(boxes, placement.clip(placement.to_source(rows[:, :4])), strict=True)
        np.testing.assert_array_equal(scores, rows[:, 4], strict=True)
        np.testing.assert_array_equal(class_ids, keys[image, 1 : 1 + count] % 7, strict=True)


def test_the_unused_lines_of_a_batch_read_no_memory(spotter, triton_device):
    model = load_model(Config.load(model=spotter))
    assert (gpu_resize.network_input(gpu_resize.empty_table(2, triton_device), model, torch.half) == 0.5).all()


@pytest.mark.parametrize(
    ("pixel_format", "space", "value_range", "orientation"),
    [
        ("yuv420p", "ITU601", "MPEG", (0, 0, 0)),
        ("yuv420p", "ITU709", "MPEG", (1, 0, 1)),
        ("yuv420p", "ITU709", "JPEG", (0, 1, 1)),
        ("yuvj422p", "ITU601", "JPEG", (1, 1, 0)),
        ("yuv444p", "ITU709", "MPEG", (0, 1, 0)),
        ("yuv420p10le", "ITU709", "MPEG", (0, 0, 0)),
        ("yuv444p10le", "ITU709", "JPEG", (0, 0, 0)),
        ("nv12", "ITU709", "MPEG", (0, 0, 0)),
    ],
)
def test_video_colours_are_the_original_ones(spotter, triton_device, pixel_format, space, value_range, orientation):
    model = load_model(Config.load(model=spotter))
    colours = np.array([[[230, 30, 20], [10, 200, 40]], [[20, 30, 220], [250, 250, 250]]], np.uint8)
    original = colours.repeat(48, axis=0).repeat(65, axis=1)[:95, :129]
    picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(original), "rgb24")
    picture = picture.reformat(format=pixel_format, dst_colorspace=space, dst_color_range=value_range)
    frame = yuv.VideoFrame(picture, yuv.Orientation(*map(bool, orientation)), 1.0, 0, 0.0)
    upright = original[:: -1 if orientation[0] else 1, :: -1 if orientation[1] else 1]
    expected = network_input([Frame.of(upright.swapaxes(0, 1) if orientation[2] else upright)], model)[0]
    flat = np.r_[0:29, 35:64]
    for result in (resized_on_card([frame], model, triton_device)[0], network_input([frame], model)[0]):
        np.testing.assert_allclose(result[:, flat][..., flat], expected[:, flat][..., flat], atol=3.5 / 255)


def test_the_batched_decoder_takes_only_jpegs_that_it_reads_rightly(tmp_path, triton_device):
    image, turned = Image.fromarray(photo()), Image.Exif()
    turned[0x0112] = 6
    files = [save(image, "plain.jpg"), save(image.convert("CMYK"), "cmyk.jpg"), save(image, "turned.jpg", exif=turned)]
    files += [save(image, "progressive.jpg", progressive=True), save(image, "other.png"), cut := tmp_path / "cut.jpg"]
    cut.write_bytes(files[0].read_bytes()[:9000])
    frames = [open_image(str(file)) for file in files]
    decoder = JpegDecoder(triton_device)
    assert decoder.start()
    decoder.decode(frames)
    assert [frame.tensor is not None for frame in frames] == [True] + [False] * 5
    assert np.abs(frames[0].image.astype(int) - open_image("plain.jpg").image).mean() < 1.5


def test_the_pipeline_on_the_gpu_path(spotter, triton_device, tmp_path):
    for index in range(5):
        save(spotted(cells=[(index, 1)]), tmp_path / f"in/{index}.jpg", quality=95)
    write_video(tmp_path / "in/video.mp4", (spotted(cells=[(index, 4)]) for index in range(6)))
    on_card, plain = both(spotter, triton_device, batch=4)
    results = list(zip(on_card.stream(tmp_path / "in"), plain.stream(tmp_path / "in"), strict=True))
    assert len(results) == 11
    for (_, found), (_, expected) in results:
        assert len(found) == 1
        assert_same_detections(found, expected, score=0.01)


def test_fit_on_the_gpu_path(spotter, triton_device):
    on_card, plain = both(spotter, triton_device, resize="fit", batch=4)
    wide = spotted(160, 80, [(1, 2), (1, 3)])
    images = [wide, wide.swapaxes(0, 1), wide[::-1]]
    for found, expected in zip(on_card(images), plain(images), strict=True):
        assert len(found) == 1
        assert_same_detections(found, expected)
    assert len(on_card.raw(wide)) == 8 * 4


def compile_ahead(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("cards", ["75 89 120", "90 100"])
def test_a_sample_of_the_kernels_compiles_for_real_cards(cards):
    names = set(compile_ahead(Path(__file__).with_name("compile_ahead.py"), *cards.split()).split())
    assert {"conv", "max_pool", "_resize", "_gather", "select", "report", "vote", "_deliver"} <= names
