"""Choosing how to run a pass, from its sizes and the GPU's, by an estimate of each tiling's time."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyquagga import cudart
from pyquagga._base.layout import round_up
from pyquagga.backends.gpu.persistent import estimates
from pyquagga.backends.gpu.persistent.tilings import MMA_ROWS, TILINGS, BlockLayout, Program
from pyquagga.cuda import _kernels, _library
from pyquagga.cuda._kernels import MAX_GATES, MAX_PRODUCTS, Format

FIRST_WITH_EVERY_FORMAT = 80
MIN_STEPS = 3
# On half of the SMs, a layer can run beside its other direction and, going back, beside weight gradients.
_COST_OF_MOST_SMS = {True: 1.05, False: 1.2}  # by whether the pass is the forward one
_MAX_CLUSTER = 16


class Gpu(NamedTuple):
    processors: int
    shared_bytes: int  # for one block
    architecture: int  # of the kernels that it runs, such as 90
    clusters: tuple[int, ...] = ()  # how many it holds at once, of 1, 2, ... blocks that fill an SM each
    has_pipelined: bool = False  # Whether it runs the kernels that need Hopper's own instructions.

    def groups_of(self, layout: BlockLayout) -> int:
        """How many it holds at once."""
        groups = self.processors // layout.blocks
        if not layout.tiling.cluster:
            return groups
        return min(groups, self.clusters[layout.blocks - 1]) if layout.blocks <= len(self.clusters) else 0


class Plan(NamedTuple):
    layout: BlockLayout
    groups: int
    rows: int  # of a batch tile
    shared_limit: int
    microseconds: float  # for a step of the whole batch

    def share_of(self, gpu: Gpu) -> float:
        """The fraction of the SMs on which blocks wait for each other."""
        if self.layout.tiling.cluster:
            return self.groups / gpu.groups_of(self.layout)
        return 0.0 if self.layout.blocks == 1 else self.layout.blocks * self.groups / gpu.processors


@functools.cache
def describe(gpu_number: int) -> Gpu:
    def attribute(name: str) -> int:
        return cudart.cuda_device_get_attribute(name, gpu_number)

    capability = 10 * attribute("compute_capability_major") + attribute("compute_capability_minor")
    # A newer GPU can run kernels that were built for an older one, but those lack the instructions.
    architecture = max((built for built in _library.architectures() if built <= capability), default=0)
    shared_bytes = attribute("max_shared_memory_per_block_optin")

    def resident(blocks: int) -> int:
        _kernels.call("resident_clusters", blocks, shared_bytes, count := ctypes.c_int32())
        return count.value

    with cudart.device(gpu_number):
        clusters = tuple(map(resident, range(1, _MAX_CLUSTER + 1))) if architecture >= 90 else ()
        _kernels.call("has_pipelined", has_pipelined := ctypes.c_int32())
    return Gpu(attribute("multiprocessor_count"), shared_bytes, architecture, clusters, bool(has_pipelined))


@functools.lru_cache(maxsize=4096)
def choose(gpu: Gpu, program: Program, steps: int, batch: int, width: int) -> Plan | str:
    """The fastest plan, or the reason to run step by step."""
    if gpu.architecture < FIRST_WITH_EVERY_FORMAT and program.format is not Format.FORMAT_SCALED_FLOAT16:
        return "but for built-in cells in 'mixed', the persistent kernels need a GPU and a build from sm_80"
    if steps < MIN_STEPS or not batch:
        return "so little work would not repay loading the weights on chip"
    if len(program.gates) > MAX_PRODUCTS or max(program.gates) > MAX_GATES:
        return f"the persistent kernels take {MAX_PRODUCTS} products a step, of {MAX_GATES} gates each"
    if (steps + 1) * batch * (width + 8) * max(4, *program.gates) >= 2**31:
        return "the persistent kernels index a sequence with 32 bits"

    def cost(plan: Plan) -> float:
        return plan.microseconds * (_COST_OF_MOST_SMS[program.forward] if plan.share_of(gpu) > 0.5 else 1)

    best = min(candidates(gpu, program, batch, width), key=cost, default=None)
    if best is None:
        return "at this hidden size and precision, the recurrent weights do not fit on chip"
    return best


def candidates(gpu: Gpu, program: Program, batch: int, width: int) -> Iterator[Plan]:
    for tiling in TILINGS[program.format]:
        layout = BlockLayout(program, tiling, width)
        groups = gpu.groups_of(layout)
        if not layout.suits_width or not groups or layout.shared_bytes > gpu.shared_bytes:
            continue
        rounds = math.ceil(batch / (groups * tiling.rows))
        rows = math.ceil(batch / (groups * rounds))
        # In one round, fewer rows than an MMA's save little, and spare SMs can do other work.
        if rounds == 1 and not tiling.single_block:
            rows = math.ceil(batch / math.ceil(batch / round_up(rows, MMA_ROWS)))
        groups = math.ceil(math.ceil(batch / rows) / rounds)
        microseconds = estimates.total(estimates.persistent_terms(layout, rows, groups), estimates.PERSISTENT)
        yield Plan(layout, groups, rows, gpu.shared_bytes, rounds * microseconds)


def repays(gpu: Gpu, plans: Sequence[Plan], batch: int, rival: float = math.inf) -> bool:
    """Whether these passes take less time than they would step by step, and than `rival` microseconds."""
    per_step = sum(per_step_time(gpu, plan.layout.program, batch, plan.layout.width) for plan in plans)
    return sum(plan.microseconds for plan in plans) < min(per_step, rival)


def per_step_time(gpu: Gpu, program: Program, batch: int, width: int) -> float:
    return estimates.total(
        estimates.per_step_terms(program, batch, width, gpu.processors), estimates.PER_STEP
    )
