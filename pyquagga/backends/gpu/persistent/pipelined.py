"""Planning and launching the pipelined kernels, whose terms ``cuda_src/recurrent/pipeline.cuh`` explains."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import NamedTuple

from pyquagga._base.layout import round_up
from pyquagga.backends._arguments import Recurrence, RecurrenceGradients
from pyquagga.backends.gpu.memory import as_c, call_with_scratch, temporary
from pyquagga.backends.gpu.persistent import estimates, planner
from pyquagga.backends.gpu.persistent.launching import add_bias_gradients
from pyquagga.backends.gpu.persistent.tilings import Program
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import Format
from pyquagga.cuda._stream import Stream

_BLOCK_UNITS, _BLOCKS_PER_CHUNK, _THREAD_UNITS = 16, 8, 4
_MAX_ROWS, _ROW_GROUP, _CONSUMER_WARPS = 64, 8, 16
_SLICE_BYTES, _BARRIER_BYTES = 2048, 16
_MIN_STAGES, _MAX_STAGES = 6, 16  # Six cover the latency of L2.


class Plan(NamedTuple):
    blocks: int  # of a group
    groups: int
    rows: int  # of a batch tile
    tiles: int  # of a group
    resident_chunks: int
    stages: int
    shared_limit: int
    terms: dict[str, float]  # of its estimate

    @property
    def microseconds(self) -> float:
        return estimates.total(self.terms, estimates.PIPELINED)


@functools.lru_cache(maxsize=4096)
def choose(gpu: planner.Gpu, program: Program, steps: int, batch: int, width: int) -> Plan | None:
    """For a pass of a built-in cell, or None if the kernels cannot run it."""
    if not gpu.has_pipelined or program.format not in (Format.FORMAT_FLOAT16, Format.FORMAT_BFLOAT16):
        return None
    chunks = math.ceil(width / (_BLOCK_UNITS * _BLOCKS_PER_CHUNK))
    blocks = chunks * _BLOCKS_PER_CHUNK
    groups = min(gpu.processors, 2 * gpu.clusters[1]) // blocks
    if steps < planner.MIN_STEPS or not batch or width % _THREAD_UNITS or not groups:
        return None
    tiles = math.ceil(batch / (groups * _MAX_ROWS))
    rows = round_up(math.ceil(batch / (groups * tiles)), _ROW_GROUP)
    slices = _BLOCKS_PER_CHUNK * (4 if program.forward else program.gates[0]) // 4
    room = (gpu.shared_bytes - _BARRIER_BYTES) // (slices * _SLICE_BYTES + _BARRIER_BYTES)
    resident = min(chunks, room - _MIN_STAGES)
    kib = (chunks * rows / _MAX_ROWS + chunks - resident) * slices * _SLICE_BYTES / 1024
    terms = estimates.pipelined_terms(program.forward, tiles, kib)
    groups = math.ceil(batch / (rows * tiles))
    return Plan(
        blocks, groups, rows, tiles, resident, min(room - resident, _MAX_STAGES), gpu.shared_bytes, terms
    )


def forward(stream: Stream, plan: Plan, c_layer: _kernels.Recurrence) -> bool:
    """False means that nothing has run, since an array is a view that is not aligned for the kernel."""
    return _launch(stream, plan, c_layer, None, as_c(None))


def backward(
    stream: Stream,
    plan: Plan,
    layer: Recurrence,
    gradients: RecurrenceGradients,
    c_layer: _kernels.Recurrence,
    c_gradients: _kernels.RecurrenceGradients,
) -> bool:
    """Likewise. The product after the first step is left to the caller."""
    columns = (1 + layer.cell.has_recurrent_bias) * gradients.inputs.shape[-1]
    accumulated = temporary(stream, "accumulated", (plan.groups * _CONSUMER_WARPS, columns), "float")
    if is_taken := _launch(stream, plan, c_layer, c_gradients, as_c(accumulated)):
        add_bias_gradients(stream, gradients, accumulated, range(layer.cell.gates))
    return is_taken


def _launch(stream: Stream, plan: Plan, *arrays: ctypes.Structure | None) -> bool:
    c_plan = _kernels.PipelinePlan(
        plan.blocks, plan.rows, plan.tiles, plan.resident_chunks, plan.stages, plan.shared_limit
    )
    call_with_scratch("pipelined", stream, c_plan, *arrays, taken := ctypes.c_int32())
    return bool(taken)
