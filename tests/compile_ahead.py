"""Compiles the launches that the product makes, for cards that are not here.

    python tests/compile_ahead.py 90 120                         a sample, as in CI
    python tests/compile_ahead.py 90 --all                       every launch of the built-in models
    python tests/compile_ahead.py 90 --all --precisions fp16 --batches 1 32

Each kernel must fit the card's shared memory and spill no register inside a loop, and convolutions must use the
matrix units and asynchronous copies. Triton's cache keeps the kernels, so a run that was stopped goes on quickly.
"""

import argparse
import struct
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from ahead_of_time import CARDS, compile_only, machine_code, spills
from helpers import SPOTTER_CFG, vocabulary_cfg
from reference import random_rescorer

from yolov3 import suppress
from yolov3.config import Config
from yolov3.engines.triton import kernels
from yolov3.engines.triton.engine import TritonEngine
from yolov3.engines.triton.fp8 import FP8
from yolov3.engines.triton.launch import FusedConv, max_pool
from yolov3.media import gpu_resize
from yolov3.model.architectures import ARCHITECTURES
from yolov3.model.cfg import parse_cfg
from yolov3.model.graph import Conv, MaxPool
from yolov3.model.kinds import DarknetModel
from yolov3.model.weights import ConvWeights, layer_bytes
from yolov3.postprocess.selection import Selection
from yolov3.runtime.fused_runner import Suppression
from yolov3.suppress import xp

MATRIX_INSTRUCTIONS = {90: "wgmma", 100: "tcgen05.mma"}


class Custom(suppress.Greedy):
    exponent: float = 2.0

    @staticmethod
    def decay_formula(overlap, exponent):
        return xp.where(overlap > 0.9, 0.0, xp.power(xp.abs(1 - overlap), exponent) + xp.log(1.0))


def model_of_zeros(graph, folder):
    with (path := Path(folder, "zeros.weights")).open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 0, 0))
        file.truncate(file.tell() + sum(layer_bytes(graph).values()))
    names = tuple(map(str, range(graph.classes)))
    return DarknetModel(
        path=path, sha256="", names=names, size=graph.size, channels=graph.channels, resize="letterbox", graph=graph
    )


class Compilation:
    """For one card."""

    def __init__(self, number, folder):
        self.number, self.card, self.folder = number, CARDS[number], folder
        self.binaries, self.problems, self.spilling = {}, [], 0
        compile_only(number, self._examine)

    def _examine(self, binary, options):
        self.latest = binary
        if binary.hash in self.binaries:
            return
        self.binaries[binary.hash] = binary.name
        anywhere, in_loops = spills(machine_code(binary))
        self.spilling += anywhere > 0
        if in_loops or binary.metadata.shared > self.card.shared_memory:
            constants = {name: value for name, value in options.items() if isinstance(value, int)}
            problem = f"{in_loops} spills in loops, {binary.metadata.shared} bytes of shared memory"
            self.problems.append(f"sm_{self.number} {binary.name}: {problem}; {constants}")
            print(self.problems[-1], flush=True)

    def convolution(self, batch, side, channels, filters, size, dtype=torch.half):
        weights = ConvWeights(np.zeros((filters, channels, size, size), np.float32), np.zeros(filters, np.float32))
        full, scale = (torch.half, 1.0) if dtype == FP8 else (dtype, None)
        conv = FusedConv(Conv((0,), size, 1, filters, size // 2), weights, "cpu", full, self.card, scale)
        out = torch.empty(batch, side, side, filters, dtype=full)
        fp8_out = torch.empty_like(out, dtype=FP8) if dtype == FP8 else None
        conv(torch.empty(batch, side, side, channels, dtype=dtype), out, fp8_out, residual=out)
        code = self.latest.asm["ptx"]
        assert MATRIX_INSTRUCTIONS.get(self.number, "mma.sync") in code
        assert "cp.async" in code or channels == 3
        assert ("griddepcontrol.wait" in code) == (self.number >= 90)

    def head(self):
        """Its 255 filters go, as float32, into a stretch of each image's rows."""
        weights = ConvWeights(np.zeros((255, 256, 1, 1), np.float32), np.zeros(255, np.float32))
        conv = FusedConv(Conv((0,), 1, 1, 255, 0, activation="linear"), weights, "cpu", torch.half, self.card)
        stretch = torch.empty(32, 10_647 * 85)[:, : 52 * 52 * 255].view(32, 52, 52, 255)
        conv(torch.empty(32, 52, 52, 256, dtype=torch.half), stretch)
        # Larger blocks spill hundreds of times. On sm_100, this one stores and loads one register after its loop.
        assert spills(machine_code(self.latest))[0] <= (2 if self.number == 100 else 0)

    def control(self):
        """With too few registers a convolution must spill in its main loop, or the search for spills is blind."""
        launch = kernels.conv.run
        with mock.patch.object(kernels.conv, "run", partial(launch, maxnreg=32)), redirect_stdout(None):
            self.convolution(32, 26, 256, 512, 3)
        assert " 0 spills" not in self.problems.pop()

    def network(self, graph, precision, batches):
        if precision == "fp8" and self.number < 89:
            return
        model = model_of_zeros(graph, self.folder)
        calibration = [np.zeros((1, 3, *model.size[::-1]), np.float32)] if precision == "fp8" else None
        engine = TritonEngine(model, "cpu", precision, calibration, self.card)
        for batch in batches:
            engine(torch.empty(batch, *model.size[::-1], 3, dtype=engine.dtype).permute(0, 3, 1, 2))

    def around_the_network(self, graph, rules, dtype=torch.half):
        """Resizing, decoding and suppression. Below sm_80 the rows come from PyTorch, in its precision."""
        model = model_of_zeros(graph, self.folder)
        gpu_resize.network_input(table := gpu_resize.empty_table(1, "cpu"), model, dtype)
        rows = torch.empty(1, len(model.decoder.cells), 5 + graph.classes, dtype=dtype if self.number < 80 else None)
        for rule, multi_label in rules:
            selection = Selection.of(Config.load(multi_label=multi_label), model.names)
            # For tensors on the CPU, the launches would take the interpreter's far larger blocks.
            with mock.patch.object(torch.Tensor, "is_cuda", True):
                Suppression(model, rule.recipe(), [(selection, 0.001)], 100, "cpu")(rows, table)

    def sample(self):
        rules = [(suppress.create("combo", vote=0.5), False)]
        if self.number == 75:
            rules += [(suppress.create("vote", vote_iou_power=2, rescorer=random_rescorer()), True), (Custom(), True)]
            region = SPOTTER_CFG.replace("[yolo]\nmask=0", "[region]\nsoftmax=1")
            self.around_the_network(parse_cfg(region), rules[:1])
        if self.number in (75, 90):
            self.around_the_network(ARCHITECTURES["yolov3"](), rules)
        if self.number == 75:
            return
        self.convolution(32, 26, 256, 512, 3)
        self.convolution(1, 52, 256, 128, 1, torch.bfloat16)
        self.convolution(32, 26, 256, 512, 3, torch.float)
        self.head()
        if self.number >= 89:
            self.convolution(32, 26, 256, 512, 3, FP8)
        if self.number == 89:
            self.convolution(32, 208, 32, 64, 3, FP8)
            self.control()
        if self.number == 90:
            self.convolution(1, 416, 3, 32, 3)
            self.convolution(32, 208, 32, 64, 3)
            self.network(parse_cfg(vocabulary_cfg()), "fp8", [1])
        max_pool(MaxPool((0,), 13, 1), torch.empty(1, 19, 19, 512).half(), torch.empty(1, 19, 19, 512).half())

    def everything(self, precisions, batches):
        for precision in precisions if self.number >= 80 else ():
            for build in ARCHITECTURES.values():
                self.network(build(), precision, batches)

    def every_suppressor(self):
        rules = [suppress.create(name) for name in suppress.names()]
        rules.append(suppress.create("vote", vote_iou_power=2, rescorer=random_rescorer()))
        graph = ARCHITECTURES["yolov3"]()
        for dtype in (torch.half, torch.float, torch.bfloat16)[: 2 if self.number < 80 else 3]:
            self.around_the_network(graph, [(rule, multi) for rule in rules for multi in (False, True)], dtype)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cards", nargs="+", type=int, choices=CARDS)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--precisions", nargs="*", default=["fp16", "fp8", "bf16", "fp32"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32])
    asked, problems = parser.parse_args(), []
    for number in asked.cards:
        with tempfile.TemporaryDirectory() as folder:
            compilation = Compilation(number, folder)
            if asked.all:
                compilation.everything(asked.precisions, asked.batches)
                compilation.every_suppressor()
            else:
                compilation.sample()
        names = " ".join(sorted(set(compilation.binaries.values())))
        counts = f"{len(compilation.binaries)} kernels, of which {compilation.spilling} spill somewhere"
        print(f"sm_{number}: {counts}: {names}", flush=True)
        problems += compilation.problems
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
