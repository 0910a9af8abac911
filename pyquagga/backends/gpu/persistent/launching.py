"""The work around a persistent kernel: its workspace, packed weights and arguments, and its biases' sums."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

from pyquagga._base.layout import round_up
from pyquagga.backends._arguments import RecurrenceGradients
from pyquagga.backends.gpu.memory import DeviceArray, as_c, as_c_list
from pyquagga.backends.gpu.persistent.planner import Plan
from pyquagga.backends.gpu.persistent.tilings import THREADS, TILE_VECTORS, VECTOR_BYTES
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream

_ALIGNMENT = 256
_Betas, _Places = ctypes.c_double * 2, ctypes.c_int32 * 4


class Prepared(NamedTuple):
    plan: _kernels.Plan
    launch: _kernels.Launch
    # (parts, accumulators * width): once the kernel has run, its columns' sums are the accumulators' totals.
    accumulated: DeviceArray


def prepare(
    stream: Stream, plan: Plan, steps: int, batch: int, products: Sequence[Sequence[DeviceArray]]
) -> Prepared:
    """Pack each product's float32 matrices, (in, out) or (heads, in, out), and reset the exchange."""
    c_plan, template, shape, (*offsets, nbytes) = _without_addresses(plan)
    workspace, launch = stream.scratch("persistent", nbytes), _kernels.Launch.from_buffer_copy(template)
    exchange, row_sums, sums, *weights = (workspace.address + offset for offset in offsets)
    launch.steps, launch.batch, launch.weights = steps, batch, tuple(weights)
    launch.exchange, launch.row_sums, launch.accumulated = exchange, row_sums, sums
    for number, matrices in enumerate(products):
        packing = launch.tiles[number], as_c_list(matrices), len(matrices), weights[number]
        _kernels.call(
            "pack_weights", stream.target, c_plan, *packing, exchange, 0 if number else sums - exchange
        )
    return Prepared(c_plan, launch, DeviceArray(sums, "float", shape, (shape[1], 1), workspace))


def add_bias_gradients(
    stream: Stream, gradients: RecurrenceGradients, accumulated: DeviceArray, places: Sequence[int]
) -> None:
    """From what a built-in cell's backward pass has accumulated. `places` are those of its gates."""
    biases = gradients.bias, gradients.recurrent_bias
    if not any(biases):
        return
    totals, betas = zip(*(each or (None, 0.0) for each in biases), strict=True)
    sums = as_c_list(totals), _Betas(*betas), as_c(accumulated)
    width = gradients.inputs.shape[-1] // len(places)
    _kernels.call("add_accumulated", stream.target, *sums, _Places(*places), len(places), width)


@functools.lru_cache(maxsize=1024)
def _without_addresses(plan: Plan) -> tuple[_kernels.Plan, _kernels.Launch, tuple[int, int], list[int]]:
    """Also the shape of the accumulators, and the bounds of the workspace's parts."""
    layout, program, tiling = plan.layout, plan.layout.program, plan.layout.tiling
    parts, columns = plan.groups * THREADS // tiling.units, program.accumulators * layout.width
    sizes = [
        plan.groups * layout.exchange_bytes,
        plan.groups * layout.row_sums_bytes,
        4 * parts * columns,
        *(layout.blocks * product.tiles * TILE_VECTORS * VECTOR_BYTES for product in layout.products),
    ]
    offsets = [0]
    for size in sizes:
        offsets.append(offsets[-1] + round_up(size, _ALIGNMENT))
    c_plan = _kernels.Plan(
        forward=program.forward,
        format=program.format,
        units=tiling.units,
        elements=tiling.elements,
        fixed_blocks=tiling.fixed_blocks,
        cluster=tiling.cluster,
        register_tiles=layout.register_tiles,
        blocks=layout.blocks,
        groups=plan.groups,
        shared_bytes=layout.shared_bytes,
        shared_limit=plan.shared_limit,
    )
    launch = _kernels.Launch(
        width=layout.width,
        rows=plan.rows,
        partial_sums=layout.partial_sums,
        barriers=layout.barriers,
        tiles=tuple(product.tiles for product in layout.products),
        shared_weights=tuple(layout.shared_weights),
    )
    return c_plan, launch, (parts, columns), offsets
