"""What a source is follows from its content, and none can stop the others."""

import os
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import pytest
from helpers import cell_box, decoded, moving_spot, records, save, spotted, write_video

from yolov3 import Detector
from yolov3.runtime import pipeline

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture
def detect(cli, spotter):
    def run(*sources, status=0):
        shutil.rmtree("out", ignore_errors=True)
        outcome = cli("detect", "--model", spotter, "--out", "out", "--format", "yolo", "--source", *sources)
        assert outcome.status == status, outcome.err
        lines = records("out") if status < 2 else []
        return [(Path(line["source"]).as_posix(), line["frame"], line["time"]) for line in lines], outcome.err

    return run


def test_names_do_not_decide(detect, ffmpeg):
    for name in ("in/still.mp4", "in/still.mjpeg", "in/nameless", "in/photo.jpg_large"):
        save(spotted(), name, format="JPEG", quality=95)
    save(spotted(), "in/one.gif")
    write_video("a.mp4", moving_spot(2))
    ffmpeg("-i", "a.mp4", "-q:v", 2, "-f", "mjpeg", "in/mjpeg.jpg")
    ffmpeg("-i", "a.mp4", "-f", "apng", "in/moving.png")
    shutil.copy("a.mp4", "in/film.jpg")
    shutil.copy("a.mp4", "in/film.bin")
    found, _ = detect("in", save(spotted(), "other.tga"))
    stills = ["in/nameless", "in/one.gif", "in/photo.jpg_large", "in/still.mjpeg", "in/still.mp4", "other.tga"]
    assert [name for name, _, time in found if time is None] == stills
    films = ["in/film.bin", "in/film.jpg", "in/mjpeg.jpg", "in/moving.png"]
    assert [(name, frame) for name, frame, time in found if time is not None] == [(f, n) for f in films for n in (0, 1)]
    assert all(line["detections"][0]["box"] == cell_box() for line in records("out") if line["time"] is None)
    assert len(list(Path("out").rglob("*.mp4"))) == 4


@pytest.mark.parametrize("name", ["notes.txt", "notes.nfo", "notes.mp4", "notes.jpg", "notes"])
def test_text_is_never_drawn_as_a_video(detect, name):
    Path(name).write_text("Dear diary,\n.\n0\n" + "nothing happened today.\n" * 300)
    assert "but text" in detect(name, status=2)[1]


def test_text_cannot_make_ffmpeg_open_other_files(detect, serve, tmp_path):
    write_video("a.mp4", moving_spot(2))
    Path("b.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert "but text" in detect("b.mp4", status=2)[1] and "but text" in detect(serve(tmp_path) + "b.mp4", status=2)[1]


class TestLists:
    @pytest.fixture(autouse=True)
    def files(self):
        for name in ("set/b c.png", "set/a.png", "set/more/d.png"):
            save(spotted(), name)

    @pytest.mark.parametrize("start", ["", "set/"])
    def test_paths_count_from_the_list_or_from_here(self, detect, start):
        Path("set/list.txt").write_text(
            f'# mine\n"{start}b c.png"\n\n{start}a.png \n{start}more', "utf-8-sig", newline="\r\n"
        )
        assert [name for name, *_ in detect("set/list.txt")[0]] == ["set/b c.png", "set/a.png", "set/more/d.png"]

    def test_a_missing_entry_is_named_and_the_rest_are_done(self, detect):
        Path("list.txt").write_text("set/gone.png\n0\nset/a.png\nlist.txt\n")
        found, err = detect("list.txt", status=1)
        assert [name for name, *_ in found] == ["set/a.png"] and "gone.png: No such file" in err and "camera" not in err

    def test_another_encoding_is_named(self, detect):
        Path("list.txt").write_text("set/a.png\n", "utf-16")
        assert "UTF-8" in detect("list.txt", status=2)[1]


@posix
def test_a_file_given_twice_is_done_once(detect):
    save(spotted(), "in/a.png")
    os.symlink("in", "link")
    assert len(detect("in/a.png", "./in/a.png", Path("in/a.png").absolute(), "in", "link/a.png")[0]) == 1


@posix
def test_odd_files_and_folders_stop_nothing(detect, monkeypatch):
    long = "é" * 125
    good = [save(spotted(), name) for name in ("in/a.png", f"in/{long}.png", f"in/{long}x.png")]
    good.append(write_video(f"in/{long}.ts", moving_spot(1)))
    save(spotted(), "in/locked/b.png")
    os.mkfifo("in/pipe.jpg")
    os.symlink("nowhere", "in/broken.jpg")
    os.symlink("loop.jpg", "in/loop.jpg")
    Path("in/empty.mp4").touch()
    Path("none").mkdir()
    scandir = os.scandir

    def refuse_one(path):
        if "locked" in str(path):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_one)
    found, err = detect("in", "absent.jpg", "*.bmp", "none", status=1)
    assert sorted(name for name, *_ in found) == sorted(map(str, good))
    assert len(list(Path("out").glob("*.png"))) == 3 and len(decoded(*Path("out").glob("*.mp4"))) == 1
    for name in (
        "locked/: the folder cannot be listed",
        "broken.jpg",
        "loop.jpg",
        "empty.mp4",
        "absent",
        "*.bmp",
        "none",
    ):
        assert name in err


def test_output_that_cannot_be_written_fails_only_its_source(detect):
    """H.264 holds no frame this wide."""
    write_video("a.mkv", [spotted(40_000, 8)] * 3, codec="ffv1")
    found, err = detect("a.mkv", write_video("c.mp4", moving_spot(3)), status=1)
    assert len(found) == 6 and "Could not finish a.mkv" in err and len(decoded("out/c.mp4")) == 3


@posix
@pytest.mark.parametrize(
    ("arguments", "frames"),
    [
        ("-f mpegts", 40),
        ("-f matroska", 40),
        ("-an -q:v 2 -f mjpeg", 40),
        ("-an -c:v png -f image2pipe", 40),
        ("-an -frames 1 -f mjpeg", 1),
    ],
)
def test_a_pipe_gives_every_frame(detect, ffmpeg, arguments, frames):
    ffmpeg(
        "-i", write_video("a.mp4", moving_spot(40)), "-f", "lavfi", "-i", "sine=duration=1.6", *arguments.split(), "b"
    )
    os.mkfifo("pipe")
    threading.Thread(target=lambda: Path("pipe").write_bytes(Path("b").read_bytes()), daemon=True).start()
    assert [frame for _, frame, _ in detect("pipe")[0]] == list(range(frames))
    if "-an" not in arguments:
        with av.open("out/pipe.mp4") as container:
            assert sum(each.samples / each.rate for each in container.decode(audio=0)) == pytest.approx(1.6, abs=0.1)


def test_a_video_and_a_folder_of_its_frames_keep_their_labels_apart(detect):
    save(spotted(cells=[]), "in/a/000001.png")
    write_video("in/a.mp4", moving_spot(2))
    detect("in")
    assert Path("out/labels/a/000001.txt").read_text() == "" and Path("out/labels/a-2/000001.txt").read_text()


@posix
def test_a_pipe_with_a_photos_name_is_read_once(detect):
    data = save(spotted(), "a.png").read_bytes()
    os.mkfifo("pipe.png")
    threading.Thread(target=Path("pipe.png").write_bytes, args=[data], daemon=True).start()
    assert len(detect("pipe.png")[0]) == 1


def test_a_photo_that_comes_in_pieces_is_read_whole(spotter, monkeypatch):
    """As from some network file systems."""
    save(spotted(), "a.png")
    detector, read = Detector(spotter), os.read
    monkeypatch.setattr(os, "read", lambda file, count: read(file, min(count, 100)))
    ((frame, _),) = detector.stream("a.png")
    assert (frame.image == spotted()).all()


def test_threads_read_ahead_while_the_disk_is_slow_and_only_then(spotter, monkeypatch):
    seconds = [0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0]
    paths = [str(save(spotted(), f"{number}.png")) for number in range(len(seconds))]
    both_reading, small_file = threading.Barrier(2, timeout=60), pipeline.small_file
    clock, readers = threading.local(), {}

    def read(path):
        number = paths.index(path)
        readers[number], clock.now = threading.current_thread(), getattr(clock, "now", 0) + seconds[number]
        if number in (3, 4):
            both_reading.wait()
        return small_file(path)

    monkeypatch.setattr(pipeline, "small_file", read)
    monkeypatch.setattr(pipeline, "time", SimpleNamespace(perf_counter=lambda: getattr(clock, "now", 0)))
    results = Detector(spotter, device="cpu", batch=1).stream(paths)
    assert [(frame.source, len(found)) for frame, found in results] == [(path, 1) for path in paths]
    on_the_callers = [readers[number] is threading.current_thread() for number in (0, 1, 2, 3, 4, 10)]
    assert on_the_callers == [True, True, True, False, False, True]
