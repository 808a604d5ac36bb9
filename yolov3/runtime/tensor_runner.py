"""Runs an engine on tensors, in CUDA graphs where it can. Only rows that may hold a candidate return to the host."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from yolov3.base import hardware
from yolov3.base.errors import UnreadableSource
from yolov3.base.threads import usable_cores
from yolov3.base.timing import UNTIMED, Stopwatch
from yolov3.engines.base import Engine
from yolov3.media.frame import Frame
from yolov3.media.resize import network_input
from yolov3.model.kinds import Model
from yolov3.runtime import replay
from yolov3.runtime.replay import Replay, Replays
from yolov3.runtime.runner import Runner, blank_frame

T = TypeVar("T")


class Tail(NamedTuple):
    """What follows the network in a graph."""

    stage: str
    """Under which the graph's time is counted."""
    key: Hashable
    """Equal for tails that may share a graph."""
    build: Callable[[Model], Callable[[Tensor, Tensor], list[Tensor]]]
    """Makes a function of the network's rows and the graph's input."""


NETWORK_ALONE = Tail("network", None, lambda model: lambda rows, input: [rows])


class _ThisThread(threading.local):
    is_rehearsing = False


class TensorRunner(Runner):
    def __init__(self, engine: Engine, model: Model, batch: int | Literal["auto"]) -> None:
        super().__init__(engine, model, batch)
        self._on_card = replay.has_graphs(engine.device)
        # Graphs share their memory, so one batch at a time is enqueued and its outputs are copied before the next.
        self._lock = threading.Lock()
        self._last_batch: Any = None
        self._replays: Replays[list[Tensor]] = Replays()
        self._this_thread = _ThisThread()
        self._decoders = ThreadPoolExecutor(usable_cores(), thread_name_prefix="yolov3")

    def _where_suppression_runs(self) -> str:
        note = "" if self.engine.device == "cpu" else " (no Triton here: candidates are filtered on the device)"
        return super()._where_suppression_runs() + note

    def rehearse(self, work: Callable[[list[Frame]], object], count: int) -> None:
        if self._on_card:
            self._this_thread.is_rehearsing = True
            try:
                work([blank_frame()] * count)
            finally:
                self._this_thread.is_rehearsing = False

    def decode_files(self, frames: Sequence[Frame]) -> None:
        """On all the cores: the few threads that keep batches under way could not feed a GPU."""
        waiting = [frame for frame in frames if frame.tensor is None]
        if len(waiting) > 1:
            list(self._decoders.map(_decode, waiting))

    def _upload(self, frames: list[Frame], model: Model) -> Tensor:
        """The host's part of the input. Its floats are converted on the device, which is far quicker."""
        device = self.engine.device
        with hardware.on_device(device):
            for frame in frames:
                if frame.tensor is not None:
                    _decode(frame)
        images = torch.from_numpy(network_input(frames, model))
        with hardware.on_device(device):
            is_cuda = device.startswith("cuda")
            return (images.pin_memory() if is_cuda else images).to(device, non_blocking=is_cuda)

    def _graph_input(self, size: int, model: Model) -> Tensor:
        shape = (size, model.size[1], model.size[0], model.channels)
        return torch.zeros(shape, dtype=self.engine.dtype, device=self.engine.device).permute(0, 3, 1, 2)

    def _network(self, model: Model) -> Callable[[Tensor], Tensor]:
        """From a graph's input to the rows. It must not hold the runner, whose memory would then outlive it."""
        return self.engine

    def _rows(
        self, frames: list[Frame], model: Model, bound: float | None, clock: Stopwatch
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        outputs = self._all_rows(frames, model, clock)
        with hardware.on_device(self.engine.device):
            objectness = outputs[..., 4].float()
            self._require_numbers(objectness.isnan().any())
            picked = torch.nonzero(torch.ones_like(objectness) if bound is None else objectness > bound)
            rows = outputs[picked[:, 0], picked[:, 1]].float().cpu().numpy()
            images, anchors = picked.cpu().numpy().T
        cuts = np.searchsorted(images, np.arange(1, len(frames)))
        return list(zip(np.split(rows, cuts), np.split(anchors, cuts), strict=True))

    def _all_rows(self, frames: list[Frame], model: Model, clock: Stopwatch) -> Tensor:
        """The network's output, on the device."""
        with clock("resize"):
            images = self._upload(frames, model)
        with hardware.on_device(self.engine.device):
            return self._launch(images, model, NETWORK_ALONE, clone_each, clock)[0]

    def _launch(
        self, input: Tensor, model: Model, tail: Tail, copy: Callable[[list[Tensor]], T], clock: Stopwatch
    ) -> T:
        """Runs a batch to its end, and returns the `copy` of what `tail` makes of the network's rows.

        The caller must be `on_device`.
        """
        count, is_timed, start = input.shape[0], clock is not UNTIMED, None
        with self._lock:
            if self._last_batch:
                self._last_batch.wait()  # It may have been on another thread's stream.
            graph = self._replay(count, model, tail)
            is_full = count == graph.input.shape[0]
            (graph.input if is_full else graph.input.zero_()[:count]).copy_(input, non_blocking=True)
            if is_timed:
                start, began = self._event(), time.perf_counter()
            outputs = copy(graph() if is_full else [output[:count] for output in graph()])
            self._last_batch = end = self._event()
        if end:
            end.synchronize()
        if is_timed:
            clock.add(tail.stage, start.elapsed_time(end) / 1000 if start else time.perf_counter() - began)
        return outputs

    def _event(self) -> Any:
        if not self._on_card:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _replay(self, count: int, model: Model, tail: Tail) -> Replay[list[Tensor]]:
        """On a card, batches are padded to a power of two."""
        work = tail.key, model.size
        size = max(min(1 << (count - 1).bit_length(), self.batch), count) if self._on_card else count
        may_borrow = self._on_card and not self._this_thread.is_rehearsing
        if found := self._replays.find(work, size, may_borrow):
            return found
        if self._last_batch:
            self._last_batch.synchronize()
        network, after = self._network(model), tail.build(model)
        # Ordinary tensors even under the caller's inference mode, since later calls write to them.
        with torch.inference_mode(False):
            input = self._graph_input(size, model)
            return self._replays.create(work, lambda batch: after(network(batch), batch), input, self.engine.capturable)

    def _lower_batch(self, size: int) -> None:
        super()._lower_batch(size)
        self.forget_graphs()

    def forget_graphs(self) -> None:
        with hardware.on_device(self.engine.device), self._lock:
            if self._last_batch:
                self._last_batch.synchronize()
            self._replays = Replays()
            (torch.mps if self.engine.device == "mps" else torch.cuda).empty_cache()


def clone_each(outputs: list[Tensor]) -> list[Tensor]:
    return [output.clone() for output in outputs]


def _decode(frame: Frame) -> None:
    with suppress(UnreadableSource):  # Whoever needs the pixels meets it again, and reports it.
        _ = frame.image
