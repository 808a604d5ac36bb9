"""Decides when an engine must prove itself, and remembers that it has. `trials` holds what it must show."""

import logging
import os
import platform
import sys
from contextlib import suppress
from functools import cache
from typing import Self, cast

from yolov3.base import hardware, nvidia
from yolov3.base.cache import cache_dir, code_digest, digest
from yolov3.base.errors import Yolov3Error
from yolov3.config import Config
from yolov3.engines import Choice
from yolov3.engines.numba import cpu
from yolov3.engines.registry import ENGINES
from yolov3.formula import fingerprint
from yolov3.runtime.runner import Runner
from yolov3.suppress import Greedy, create, named

log = logging.getLogger(__name__)

FUSED_SOURCES = (
    "media/gpu_resize.py",
    "runtime/gather.py",
    "runtime/deliver.py",
    "runtime/replay.py",
    "suppress/*kernels.py",
)


class CheckFailed(Yolov3Error):
    cause = ""

    @classmethod
    def of(cls, choice: Choice, cause: str) -> Self:
        failure = cls(
            f"the {choice.engine} engine failed its self-check on {choice.device} in {choice.precision}: {cause}. "
            "`yolov3 check` shows which engines work here"
        )
        failure.cause = cause
        return failure


def checked(runner: Runner, config: Config) -> Runner:
    """`runner`, once it has passed the trials, now or in an earlier run. A failure is never remembered."""
    engine = runner.engine
    if not ENGINES[engine.name].is_compiled and engine.device == "cpu" and not runner.is_fused:
        return runner
    if os.path.exists(record := cache_dir() / "checks" / _key(runner, config)):
        return runner
    from yolov3.runtime.trials import findings

    if engine.device != "cpu":
        log.info("Compiling and checking the %s engine on %s. That happens only once", engine.name, engine.device)
    for finding in findings(runner, config, rule_to_check(config)):
        if not finding.passed:
            raise CheckFailed.of(Choice(engine.name, engine.device, engine.precision), str(finding))
    with suppress(OSError):  # Where the cache cannot be written, it is checked again next time.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()
    return runner


def rule_to_check(config: Config) -> Greedy:
    """The suppressor in use, if it is ours. A plug-in's faults are not the engine's, and have their own errors."""
    rule = config.suppressor
    is_ours = type(rule).__module__ in (Greedy.__module__, named.__name__)
    return cast(Greedy, rule if is_ours else create("nms"))


def _key(runner: Runner, config: Config) -> str:
    engine, model = runner.engine, runner.model
    libraries, sources, kernels = ENGINES[engine.name].libraries, ENGINES[engine.name].sources, None
    if runner.is_fused:
        recipe = rule_to_check(config).recipe()
        libraries, sources = (*libraries, "triton"), (*sources, *FUSED_SOURCES)
        # What changes the compiled code, and no threshold.
        formula_keys = [fingerprint(formula) for formula in recipe.formulas]
        kernels = formula_keys, recipe.vote is None, recipe.rescorer is None, bool(config.multi_label)
    versions = [str(sys.modules[name].__version__) for name in libraries]
    settings = (engine.name, engine.precision, model.key, model.resize, runner.batch, config.calibrate)
    return digest(settings, _device(engine.device), versions, _code(sources), kernels)


def _device(device: str) -> object:
    if device.startswith("cuda"):
        return nvidia.cards()[int(device.partition(":")[2])]
    if device == "mps":
        return hardware.device_name(device), platform.mac_ver()[0]
    return platform.machine(), sorted(cpu.features())


@cache
def _code(patterns: tuple[str, ...]) -> str:
    return code_digest(*patterns)
