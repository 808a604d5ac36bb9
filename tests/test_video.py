import random
import sys
import time
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from helpers import cell_box, decoded, finish, launch, moving_spot, photo, records, save, spotted, write_video


@pytest.fixture
def detect(cli, spotter):
    """Runs a video, and checks that as many frames come out as there are lines, at the same times."""

    def run(source, *more, status=0):
        outcome = cli("detect", "--model", spotter, "--source", source, "--out", "out", *more)
        assert outcome.status == status, outcome.err
        (video,) = Path("out").glob("*.mp4")
        lines, frames = records("out"), decoded(video)
        assert len(frames) == len(lines) and frames[0].format.name == "yuv420p"
        np.testing.assert_allclose(
            [f.time - frames[0].time for f in frames], [each["time"] for each in lines], atol=1e-3
        )
        return lines, frames, outcome

    return run


def boxes(lines):
    return [[each["box"] for each in line["detections"]] for line in lines]


def spots(count, **size):
    return [[cell_box(cell=(index % 8, 2), **size)] for index in range(count)]


def sound(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
        return container.streams.audio[0].codec.name, frames[0].time, sum(f.samples / f.rate for f in frames)


def test_the_car_video_comes_out_whole_with_its_audio(detect, data):
    lines, _, _ = detect(source := data / "video/car-detection.mp4")
    assert [line["frame"] for line in lines] == list(range(377)) and lines[-1]["time"] == 376 / 12.5
    assert sound("out/car-detection.mp4") == pytest.approx(sound(source), abs=0.05)
    with av.open("out/car-detection.mp4") as container:
        assert (container.streams.video[0].codec.name, container.streams.video[0].frames) == ("h264", 377)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_metadata(detect, degrees, mirrored):
    stored = np.rot90(np.fliplr(spotted()) if mirrored else spotted(), -degrees // 90)
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=stored.shape[1], height=stored.shape[0])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for picture in [av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), "rgb24") for _ in range(3)] + [None]:
            container.mux(stream.encode(picture))
    lines, frames, _ = detect("a.mp4")
    assert boxes(lines) == [[cell_box()]] * 3 and (frames[0].width, frames[0].height, frames[0].rotation) == (
        160,
        96,
        0,
    )
    assert frames[0].to_ndarray(format="rgb24")[30, 30, 0] > 200


@pytest.mark.parametrize(
    ("name", "arguments", "times"),
    [
        ("b.mp4", "-vf setpts=N*1001/30000/TB -r 30000/1001", [n * 1001 / 30000 for n in range(12)]),
        ("b.mkv", "-vf setpts=N*N/25/TB -vsync passthrough", [n * n / 25 for n in range(12)]),
        ("b.ts", "-output_ts_offset 100", None),
        ("b.avi", "-c:v libx264 -bf 2", None),
        ("b.h264", "", None),
        ("b.mp4", "-pix_fmt yuv420p10le", None),
        ("b.mp4", "-pix_fmt yuv444p", None),
        ("b.webm", "-c:v libvpx-vp9", None),
        ("b.mov", "-c:v png", None),
        ("b.avi", "-c:v mjpeg -q:v 2", None),
        ("b.gif", "", None),
        ("12:30.MP4", "", None),
    ],
)
def test_rates_clocks_and_formats(detect, ffmpeg, name, arguments, times):
    ffmpeg("-i", write_video("a.mp4", moving_spot(12)), *arguments.split(), f"file:{name}")
    lines, _, _ = detect(name)
    assert boxes(lines) == spots(12)
    np.testing.assert_allclose([line["time"] for line in lines], times or np.arange(12) / 25, atol=1e-3)


@pytest.mark.parametrize(("matrix", "span"), [("bt709", "tv"), ("bt709", "pc"), ("bt470bg", "pc"), ("bt2020nc", "tv")])
def test_colours_survive_both_ways(detect, ffmpeg, spotter, matrix, span):
    from yolov3 import Detector

    colour = (40, 190, 90)
    short_name = matrix.replace("bt470bg", "bt601").removesuffix("nc")
    scale = f"scale=out_color_matrix={short_name}:out_range={span},format=yuv420p"
    ffmpeg(
        "-i",
        save(np.full((64, 64, 3), colour, np.uint8), "a.png"),
        "-vf",
        scale,
        "-colorspace",
        matrix,
        "-color_range",
        span,
        "a.mp4",
    )
    detect("a.mp4")
    ffmpeg("-i", "out/a.mp4", "-pix_fmt", "rgb24", "again.png")
    for frame, _ in Detector(spotter).stream(["a.mp4", "again.png"]):
        np.testing.assert_allclose(frame.image[32, 32], colour, atol=5)


def test_odd_sizes_are_padded_and_not_scaled(detect):
    lines, frames, _ = detect(write_video("a.mp4", moving_spot(4, 161, 97), pix_fmt="yuv444p"))
    assert (lines[0]["width"], lines[0]["height"], frames[0].width, frames[0].height) == (161, 97, 162, 98)
    np.testing.assert_allclose(boxes(lines), spots(4, width=161, height=97), atol=0.01)


def test_pixels_that_are_not_square(detect, ffmpeg):
    ffmpeg("-i", write_video("a.mp4", moving_spot(2, 64, 128)), "-vf", "setsar=2", "b.mp4")
    lines, _, _ = detect("b.mp4", "--resize", "letterbox")
    assert boxes(lines) == spots(2, width=64, height=128)
    with av.open("out/b.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == 2


def test_a_change_of_size_midway(detect):
    parts = [write_video(f"{width}.h264", moving_spot(8, width, 96)).read_bytes() for width in (160, 320)]
    Path("a.h264").write_bytes(b"".join(parts))
    lines, frames, _ = detect("a.h264")
    assert boxes(lines) == spots(8) + spots(8, width=320) and {frame.width for frame in frames} == {160}


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("b.mkv", "pcm_s16le"),
        ("b.avi", "pcm_mulaw -ar 8000"),
        ("b.mkv", "libvorbis -ac 6"),
        ("b.ts", "aac"),
        ("b.mkv", "mp3"),
    ],
)
def test_any_audio_is_kept_and_in_step(detect, ffmpeg, name, codec):
    ffmpeg(
        "-i",
        write_video("a.mp4", moving_spot(50)),
        "-f",
        "lavfi",
        "-i",
        "sine=duration=3",
        "-c:a",
        *codec.split(),
        name,
    )
    _, frames, _ = detect(name)
    codec, start, seconds = sound("out/b.mp4")
    assert codec.startswith(("aac", "mp3")) and seconds == pytest.approx(3, abs=0.1)
    assert start == pytest.approx(frames[0].time, abs=0.08)


def test_audio_that_starts_late_stays_late(detect, ffmpeg):
    ffmpeg(
        "-i",
        write_video("a.mp4", moving_spot(50)),
        "-itsoffset",
        1,
        "-f",
        "lavfi",
        "-i",
        "sine=duration=1",
        "-c:a",
        "aac",
        "b.mkv",
    )
    _, frames, _ = detect("b.mkv")
    assert sound("out/b.mp4")[1] - frames[0].time == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("damage", ["truncated", "damaged"])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_what_can_be_read_is_kept_and_the_loss_is_reported(detect, ffmpeg, suffix, damage):
    write_video("a.mp4", (np.roll(photo()[:128, :128], 3 * index, 1) for index in range(100)))
    ffmpeg("-i", "a.mp4", "-c:v", "libx264", "-g", 10, "-crf", 10, "-movflags", "faststart", name := f"b.{suffix}")
    content = Path(name).read_bytes()
    middle = len(content) // 2
    rest = random.Random(0).randbytes(9000) + content[middle + 9000 :]
    Path(name).write_bytes(content[:middle] + (rest if damage == "damaged" else b""))
    lines, _, outcome = detect(name, status=1)
    assert (
        len(lines) >= (80 if damage == "damaged" else 35) and name in outcome.err and "frames were read" in outcome.err
    )


def test_a_video_trimmed_without_encoding_is_not_called_damaged(detect, ffmpeg):
    ffmpeg("-ss", 0.5, "-i", write_video("a.mp4", moving_spot(50)), "-t", 1, "-c", "copy", "b.mp4")
    assert len(detect("b.mp4")[0]) == len(decoded("b.mp4"))


def test_joined_recordings_play_one_after_the_other(cli, ffmpeg, spotter):
    ffmpeg("-i", write_video("a.mp4", moving_spot(50)), "-f", "lavfi", "-i", "sine=duration=2", "-c:a", "aac", "b.ts")
    Path("joined.ts").write_bytes(Path("b.ts").read_bytes() * 2)
    cli("detect", "--model", spotter, "--source", "joined.ts", "--out", "out")
    np.testing.assert_allclose(np.diff([frame.time for frame in decoded("out/joined.mp4")]), [0.04] * 99, atol=1e-3)
    assert sound("out/joined.mp4")[2] == pytest.approx(4, abs=0.1)


def test_every_nth_frame_keeps_its_number_and_time(detect):
    lines, _, _ = detect(write_video("a.mp4", moving_spot(10)), "--every", 3, "--format", "yolo")
    assert [(line["frame"], line["time"]) for line in lines] == [(0, 0), (3, 0.12), (6, 0.24), (9, 0.36)]
    assert boxes(lines) == spots(10)[::3] and Path("out/labels/a/000009.txt").exists()


def test_frames_far_apart_keep_their_times(detect):
    _, frames, _ = detect(write_video("a.mp4", moving_spot(60)), "--every", 25)
    assert [frame.time for frame in frames] == [0, 1, 2]


def test_a_url_with_a_duration_is_a_file(detect, ffmpeg, serve, tmp_path):
    ffmpeg("-i", write_video("a.mp4", moving_spot(60)), "-movflags", "faststart", "b.mp4")
    assert boxes(detect(serve(tmp_path) + "b.mp4")[0]) == spots(60)


@pytest.mark.skipif(sys.platform != "linux", reason="reads a child's peak memory")
def test_memory_does_not_grow_with_the_length(spotter, ffmpeg):
    ffmpeg(
        "-i",
        write_video("a.mp4", moving_spot(1000)),
        "-f",
        "lavfi",
        "-i",
        "sine=duration=40",
        "-c:v",
        "copy",
        "short.mp4",
    )
    ffmpeg("-stream_loop", 9, "-i", "short.mp4", "-c", "copy", "long.mp4")
    peaks = {}
    for out, name in (("warm-up", "short"), ("short", "short"), ("long", "long")):
        process = launch(
            "detect", "--model", spotter, "--device=cpu", "--smooth", "--source", f"{name}.mp4", "--out", out
        )
        watched, peaks[out] = psutil.Process(process.pid), 0
        while watched.status() != psutil.STATUS_ZOMBIE:
            peaks[out] = max(peaks[out], watched.memory_info().rss)
            time.sleep(0.05)
        assert finish(process).status == 0
    assert len(records("long")) == 10_000 and peaks["long"] < 1.1 * peaks["short"]
