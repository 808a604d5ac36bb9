"""Runs a program on any number of threads.

Each thread starts on its own share of a step, which keeps a part of the image in one core's cache from layer to layer,
and then takes what the others have left. No thread waits for a particular other one, and none holds a task while it
waits. So a helper that comes late, or never, costs only time.
"""

import time
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from yolov3.base.jit import cached_jit
from yolov3.engines.numba.helpers import meanwhile
from yolov3.engines.numba.vectors import INT, LONG, Value, traced

KERNEL, END, FIRST_WORD = range(3)
"""A program's columns: the kernel's address, the number of tasks up to and including this step's, and the step."""
CACHE_LINE = 8
"""In counters."""
PATIENCE = 20_000
"""After this many pauses, about a millisecond, a waiting thread gives its core away."""
PAGE_BYTES = 4096
FLUSH_DENORMALS = 0x8040


def _counter(address: Value) -> Any:
    return address.convert("inttoptr", LONG.as_pointer()).raw


@traced(types.int64)
def _read(address: Value) -> Value:
    return Value(address.builder, address.builder.load_atomic(_counter(address), "acquire", 8))


@traced(types.int64)
def _add(address: Value, amount: Value) -> Value:
    """Returns what the counter was."""
    return Value(address.builder, address.builder.atomic_rmw("add", _counter(address), amount.raw, "acq_rel"))


@traced()
def _pause(anything: Value) -> None:
    builder = anything.builder
    builder.call(
        cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse2.pause"), []
    )


@traced()
def _call(kernel: Value, words: Value, regions: Value, task: Value) -> None:
    """Denormal numbers count as 0 meanwhile: some CPUs take a hundred times as long over them."""
    mode = task.constant(0, INT).variable()
    # This starts the kernel's stack at the top of a page: a vector spilled across two can cost a tenth of the speed.
    mode.raw.align = PAGE_BYTES
    pointer = mode.cast(cgutils.voidptr_t)
    pointer.call("llvm.x86.sse.stmxcsr", ir.VoidType())
    before = mode[0]
    mode.store(Value(task.builder, task.builder.or_(before.raw, INT(FLUSH_DENORMALS))))
    pointer.call("llvm.x86.sse.ldmxcsr", ir.VoidType())
    function = kernel.convert("inttoptr", ir.FunctionType(ir.VoidType(), [LONG] * 3).as_pointer())
    task.builder.call(function.raw, [words.raw, regions.raw, task.raw])
    mode.store(before)
    pointer.call("llvm.x86.sse.ldmxcsr", ir.VoidType())


@cached_jit
def _work(program: np.ndarray, regions: np.ndarray, counters: np.ndarray, thread: int) -> bool:
    """Returns whether the program is finished, and not merely waiting.

    `counters` has a row for each thread's share, with how many of its tasks are taken in each step. One more row counts
    the tasks that are done.
    """
    threads, taken = len(regions), np.int64(counters.ctypes.data)
    done, own_regions = (
        taken + threads * counters.strides[0],
        np.int64(regions.ctypes.data) + thread * regions.strides[0],
    )
    start = 0
    for step in range(len(program)):
        tasks, finished = program[step, END] - start, 0
        words = np.int64(program.ctypes.data) + step * program.strides[0] + 8 * FIRST_WORD
        for turn in range(threads):
            owner = (thread + turn) % threads
            first, end = tasks * owner // threads, tasks * (owner + 1) // threads
            counter = taken + owner * counters.strides[0] + 8 * step
            while first + _read(counter) < end:
                task = first + _add(counter, np.int64(1))
                if task < end:
                    _call(program[step, KERNEL], words, own_regions, task)
                    finished += 1
        if finished:
            _add(done, finished)
        start, pauses = program[step, END], 0
        while _read(done) < start:
            if pauses == PATIENCE:
                return False
            _pause(pauses)
            pauses += 1
    return True


def _take_part(program: np.ndarray, regions: np.ndarray, counters: np.ndarray, thread: int, memory: object) -> None:
    while not _work(program, regions, counters, thread):
        time.sleep(1e-4)


def run(program: np.ndarray, regions: np.ndarray, memory: object) -> None:
    """`regions` has a row for each thread. Helpers hold on to `memory`, in case the caller is interrupted."""
    counters = np.zeros((len(regions) + 1, len(program) + CACHE_LINE), np.int64)
    for thread in range(1, len(regions)):
        meanwhile(partial(_take_part, program, regions, counters, thread, memory))
    _take_part(program, regions, counters, 0, memory)
