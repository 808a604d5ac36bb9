"""`--resume` never removes or doubles a result, whatever was interrupted, moved or changed."""

import errno
import os
import random
import shutil
import zlib
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
from helpers import decoded, records, save, spotted, write_video

from yolov3.jobs import journal, ledger, writer
from yolov3.media.byte_streams import small_file
from yolov3.media.sources import Source
from yolov3.runtime import together


class Killed(BaseException):
    pass


class World:
    """Files that show a red cell of their own in every frame, by which their results are known."""

    def __init__(self, chance):
        self.chance, self.folder, self.made = chance, Path("in0"), 0
        self.files = {}
        """The cell and the number of frames, by name."""
        for _ in range(3):
            self.add()

    def write(self, name):
        self.made += 1
        image, frames = spotted(cells=[divmod(self.made, 8)]), self.chance.randint(2, 6) if ".mp4" in name else 1
        self.folder.mkdir(exist_ok=True)
        write_video(self.folder / name, [image] * frames) if frames > 1 else save(image, self.folder / name)
        self.files[name] = self.made, frames

    def add(self):
        self.write(f"{self.chance.choice('abc')}{self.made}{self.chance.choice(['.png', '.mp4', '.mp4'])}")

    def change(self):
        self.write(self.chance.choice(sorted(self.files)))

    def touch(self):
        os.utime(self.folder / self.chance.choice(sorted(self.files)))

    def move(self):
        self.folder = self.folder.rename(f"{self.folder}m")

    def copy(self):
        shutil.copytree(self.folder, copy := Path(f"{self.folder}c"), copy_function=shutil.copy)
        shutil.rmtree(self.folder)
        self.folder = copy


def results():
    """How many lines each cell has."""
    boxes = (line["detections"][0]["box"] for line in records("out"))
    return Counter(round(box[0] / 20) * 8 + round(box[1] / 12) for box in boxes)


def kill_at(step, monkeypatch):
    """Leaves the folder as `kill -9` would at that write or rename, by putting back a copy taken then."""
    steps, append, replace = iter(range(step)), ledger.append, Path.replace

    def counted(function):
        def call(*arguments):
            is_ours = function is append or "merged" in arguments[0].name
            if is_ours and next(steps, None) is None and not Path("snapshot").exists():
                copy_as_it_is("out", "snapshot")
                raise Killed
            return function(*arguments)

        return call

    for module in (ledger, journal):
        monkeypatch.setattr(module, "append", counted(append))
    monkeypatch.setattr(Path, "replace", counted(replace))


def copy_as_it_is(folder, target):
    with suppress(shutil.Error):  # A half-written file may be renamed meanwhile.
        shutil.copytree(folder, target)


@pytest.mark.parametrize("seed", range(10))
def test_any_sequence_of_runs_kills_and_changes(cli, spotter, monkeypatch, seed):
    world = World(chance := random.Random(seed))
    monkeypatch.setattr(together, "videos_at_once", lambda inference: 1 + seed % 2)
    kills = 0

    def run():
        given = [world.folder.absolute() if chance.random() < 0.3 else world.folder]
        given += [f"./{world.folder}/{chance.choice(sorted(world.files))}"] * chance.randrange(2)
        return cli("detect", "--model", spotter, "--source", *given, "--out", "out", "--resume", "--format", "yolo")

    for round_number in range(5):
        before = results() if Path("out/detections.jsonl").exists() else Counter()
        if round_number % 2 == 0:
            with monkeypatch.context() as patch:
                kill_at(chance.randrange(1, 9), patch)
                try:
                    run()
                except Killed:
                    kills += 1
                    shutil.rmtree("out")
                    os.rename("snapshot", "out")
            now = results()
            assert all(before[cell] <= now[cell] <= frames for cell, frames in world.files.values())
        else:
            assert run().status == 0
        chance.choice([world.add, world.change, world.touch, world.move, world.copy])()

    assert run().status == 0 and kills
    assert results() == dict(world.files.values())
    assert len(list(Path("out/labels").rglob("*.txt"))) == sum(frames for _, frames in world.files.values())
    lengths = sorted(frames for _, frames in world.files.values() if frames > 1)
    assert sorted(len(decoded(path)) for path in Path("out").glob("*.mp4")) == lengths


@pytest.fixture
def resume(cli, spotter):
    Path("in").mkdir()
    write_video("in/a.mp4", [spotted()] * 6)
    save(spotted(cells=[(0, 1)]), "in/b.png")

    def run(source="in"):
        return cli(
            "detect", "--model", spotter, "--source", source, "--out", "out", "--resume", "--format", "yolo", "--crops"
        )

    assert run().status == 0
    return run


def test_a_moved_folder_and_a_renamed_file_are_not_done_again(resume):
    before = records("out")
    os.rename("in", "moved")
    os.rename("moved/b.png", "moved/c.png")
    assert "2 of 2 sources are finished" in resume("moved").out and records("out") == before


def test_a_video_that_got_shorter_leaves_nothing_stale(resume):
    write_video("in/a.mp4", [spotted()] * 2)
    assert resume().status == 0 and len(records("out")) == 3
    assert len(list(Path("out/labels/a").iterdir())) == len(list(Path("out/crops/a").iterdir())) == 2


def test_a_file_that_can_no_longer_be_read_keeps_its_results(resume):
    before = records("out")
    Path("in/a.mp4").write_bytes(b"\0spoilt")
    assert resume().status == 1 and records("out") == before and len(decoded("out/a.mp4")) == 6


@pytest.mark.parametrize(("module", "name"), [(journal, "live_lines"), (writer, "record_of")])
def test_a_full_disk_leaves_the_finished_lines_in_place(resume, monkeypatch, module, name):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = records("out")
    save(spotted(), "in/c.png")
    with monkeypatch.context() as patch:
        patch.setattr(module, name, full)
        assert resume().status == 3 and records("out") == before
    assert resume().status == 0 and records("out")[:-1] == before


@pytest.mark.parametrize("size", [1, 8192, 8193, 50_001])
def test_a_file_is_noticed_alike_whether_or_not_it_has_been_read(size):
    """Stored ledgers hold these values."""
    Path("a.jpg").write_bytes(data := random.Random(size).randbytes(size))
    last, expected = max(size - 8192, 0), 1
    for start in (0, last // 2, last):
        expected = zlib.crc32(data[start : start + 8192], expected)
    source = Source("a.jpg", "a")
    with closing(ledger.Part(Path("records"), Path("ledger"))) as part:
        for file in (None, small_file("a.jpg")):
            part.notice(source, file)
            entry = part.blank_entry(source)
            assert (entry.stamp, entry.fingerprint) == (f"{size}:{os.stat('a.jpg').st_mtime_ns}", expected)
    assert file.data == data
