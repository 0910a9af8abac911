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
_MAX_ROWS, _ROW_GROUP, _MAX_TILES, _CONSUMER_WARPS = 64, 8, 4, 16
_SLICE_BYTES, _BARRIER_BYTES = 2048, 16
_MIN_STAGES, _MAX_STAGES = 6, 16  # Six cover the latency of L2.


class Plan(NamedTuple):
    """The fields of a PipelinePlan, and one more."""

    blocks: int  # of a group
    rows: int  # of a batch tile
    tiles: int  # of a group
    groups: int  # of a launch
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
    groups = gpu.processors // blocks
    if steps < planner.MIN_STEPS or not batch or width % _THREAD_UNITS or not groups:
        return None
    launches = math.ceil(batch / (groups * _MAX_TILES * _MAX_ROWS))
    tiles = math.ceil(batch / (launches * groups * _MAX_ROWS))
    rows = round_up(math.ceil(batch / (launches * groups * tiles)), _ROW_GROUP)
    groups = math.ceil(batch / (launches * tiles * rows))
    slices = _BLOCKS_PER_CHUNK * (4 if program.forward else program.gates[0]) // 4
    room = (gpu.shared_bytes - _BARRIER_BYTES) // (slices * _SLICE_BYTES + _BARRIER_BYTES)
    resident = min(chunks, room - _MIN_STAGES)
    kib = (chunks * rows / _MAX_ROWS + chunks - resident) * slices * _SLICE_BYTES / 1024
    terms = estimates.pipelined_terms(program.forward, launches, tiles, kib, batch * width)
    stages = min(room - resident, _MAX_STAGES)
    return Plan(blocks, rows, tiles, groups, resident, stages, gpu.shared_bytes, terms)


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
    groups = math.ceil(layer.shape[1] / (plan.tiles * plan.rows))  # of all launches
    accumulated = temporary(stream, "accumulated", (groups * _CONSUMER_WARPS, columns), "float")
    if is_taken := _launch(stream, plan, c_layer, c_gradients, as_c(accumulated)):
        add_bias_gradients(stream, gradients, accumulated, range(layer.cell.gates))
    return is_taken


def _launch(stream: Stream, plan: Plan, *arrays: ctypes.Structure | None) -> bool:
    c_plan = _kernels.PipelinePlan(*plan[:-1])
    call_with_scratch("pipelined", stream, c_plan, *arrays, taken := ctypes.c_int32())
    return bool(taken)
