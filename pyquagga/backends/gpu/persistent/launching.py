"""What comes before any persistent kernel: its workspace, its packed weights, and its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyquagga._base.layout import Layout, round_up
from pyquagga.backends.gpu.memory import DeviceArray, as_c_list
from pyquagga.backends.gpu.persistent.planner import Plan
from pyquagga.backends.gpu.persistent.tilings import THREADS, TILE_VECTORS, VECTOR_BYTES
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream

_ALIGNMENT = 256


class Prepared(NamedTuple):
    plan: _kernels.Plan
    launch: _kernels.Launch
    # (parts, accumulators * width): once the kernel has run, its columns' sums are the accumulators' totals.
    accumulated: DeviceArray


def prepare(
    stream: Stream, plan: Plan, steps: int, batch: int, products: Sequence[Sequence[DeviceArray]]
) -> Prepared:
    """Queue the packing of each product's float32 matrices, which are (in, out) or (heads, in, out)."""
    layout, program, tiling = plan.layout, plan.layout.program, plan.layout.tiling
    accumulated = Layout.packed((plan.groups * THREADS // tiling.units, program.accumulators * layout.width))
    sizes = [
        plan.groups * layout.exchange_bytes,
        plan.groups * layout.row_sums_bytes,
        4 * accumulated.shape[0] * accumulated.shape[1],
        *(layout.blocks * product.tiles * TILE_VECTORS * VECTOR_BYTES for product in layout.products),
    ]
    offsets = [0]
    for size in sizes:
        offsets.append(offsets[-1] + round_up(size, _ALIGNMENT))
    workspace = stream.scratch("persistent", offsets.pop())
    exchange, row_sums, sums, *weights = (workspace.address + offset for offset in offsets)

    c_plan = _kernels.Plan(
        forward=program.forward,
        format=program.format,
        units=tiling.units,
        elements=tiling.elements,
        fixed_blocks=tiling.fixed_blocks,
        register_tiles=layout.register_tiles,
        blocks=layout.blocks,
        groups=plan.groups,
        shared_bytes=layout.shared_bytes,
        shared_limit=plan.shared_limit,
    )
    to_reset = sums - exchange
    for product, matrices, packed in zip(layout.products, products, weights, strict=True):
        gates = as_c_list(matrices)
        _kernels.call(
            "pack_weights",
            stream.target,
            c_plan,
            product.tiles,
            gates,
            len(gates),
            packed,
            exchange,
            to_reset,
        )
        to_reset = 0
    launch = _kernels.Launch(
        steps=steps,
        batch=batch,
        width=layout.width,
        rows=plan.rows,
        partial_sums=layout.partial_sums,
        tiles=tuple(product.tiles for product in layout.products),
        shared_weights=tuple(layout.shared_weights),
        weights=tuple(weights),
        exchange=exchange,
        row_sums=row_sums,
        accumulated=sums,
    )
    return Prepared(
        c_plan, launch, DeviceArray(sums, "float", accumulated.shape, accumulated.strides, workspace)
    )
