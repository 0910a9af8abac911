"""Estimates of a step's time, in microseconds, by which the planner compares the ways to run it.

Each is a sum of terms, whose factors ``benchmarks/tilings.py`` has fitted to its timings on an H100. Those
for loops, clusters, chained MMAs, uncached buffers and the pipelined kernels were adjusted by hand.
Only their order matters, and that changes less from one GPU to another than the times do.
"""

from __future__ import annotations

import math

from pyquagga.backends.gpu.persistent.tilings import MMA_ROWS, MMA_UNITS, THREADS, BlockLayout, Program
from pyquagga.cuda._kernels import Format

_H100_PROCESSORS = 132
_CACHED_MB = 24  # of exchange buffers, which L2 keeps beside all that streams through it
PERSISTENT = {
    "uncached_mb": 0.335,
    "loops": 0.14,
    "partial_sectors": 0.118,
    "barriers": 0.243,
    "exchanges": 0.369,
    "cluster_gathered_kib": 0.058,
    "cluster_scattered_kib": 0.041,
    "elements": 0.181,
    "live_rows": 0.142,
    "mmas": 0.00707,
    "chained_mmas": 0.014,
    "split_mmas": 0.0285,
    "splits": 0.0116,
    "shared_tiles": 0.0262,
    "gathered_kib": 0.0323,
    "polled_kib": 0.022,  # Nor is this, which is from the bandwidth of L2.
    "scattered_kib": 0.0373,
}
PER_STEP = {
    "launches": 5.24,
    "fp32_launches": 2.49,
    "weights_mb": 0.265,
    "fp32_weights_mb": 0.118,
    "bfloat16_weights_mb": 0.151,
    "bfloat16_gigaflops": 1.32,
    "tf32_gigaflops": 5.54,
    "fp32_gigaflops": 9.43,
    "mega_elements": 17.2,
    "bfloat16_mega_elements": 9.4,
}
PIPELINED = {
    "exchanges": 2.0,
    "first_tiles_kib": 0.0165,
    "later_tiles_kib": 0.0125,
    "mega_elements": 4.0,
}


def persistent_terms(layout: BlockLayout, rows: int, groups: int) -> dict[str, float]:
    """For one batch tile."""
    program, tiling = layout.program, layout.tiling
    rows_multiplied = tiling.rows if tiling.fixed_blocks else rows  # Such a kernel skips no missing rows.
    rows_moved = rows if layout.warps_gather else rows_multiplied
    row_tiles = math.ceil(rows_multiplied / MMA_ROWS)
    passes_over_weights = math.ceil(row_tiles / 2)
    tiles = sum(product.tiles for product in layout.products)
    kib = len(layout.products) * layout.received_bytes * rows_moved / tiling.rows / 1024
    stages = len(layout.products) + program.row_exchanges
    terms: dict[str, float] = dict.fromkeys(PERSISTENT, 0.0)
    terms |= {
        "barriers": stages,
        "elements": tiling.elements,
        "live_rows": rows * tiling.units / THREADS,
        "mmas": tiles * row_tiles,
        "shared_tiles": sum(layout.shared_tiles) * passes_over_weights,
    }
    if tiling.cluster:
        terms["cluster_gathered_kib" if program.forward else "cluster_scattered_kib"] = kib
    if tiling.single_block and not program.forward:  # A warp has one tile of results, so they wait in turn.
        terms["chained_mmas"] = tiles
    if tiling.through_l2:
        way = "polled_kib" if layout.warps_gather else "gathered_kib" if program.forward else "scattered_kib"
        terms |= {"exchanges": stages, way: kib}
        megabytes = groups * layout.exchange_bytes * rows_moved / tiling.rows / 1e6
        terms["uncached_mb"] = max(megabytes - _CACHED_MB, 0)
    if not tiling.fixed_blocks:
        terms["loops"] = stages * tiling.elements
    if tiling.units == MMA_UNITS:  # Such a block writes half of each sector of the cache.
        terms["partial_sectors"] = stages
    if program.format is Format.FORMAT_FLOAT32:
        terms |= {"split_mmas": tiles * row_tiles, "splits": tiles * passes_over_weights}
    return terms


def per_step_terms(program: Program, batch: int, width: int, processors: int) -> dict[str, float]:
    """For a cuBLAS product and a cell's kernel, whose work is shared by however many SMs there are."""
    if program.format is Format.FORMAT_SCALED_FLOAT16:  # A step's product is too small to repay scaling.
        program = program._replace(format=Format.FORMAT_FLOAT32)
    weights, slowness = sum(program.gates) * width * width, _H100_PROCESSORS / processors
    megabytes = slowness * weights * 4 / program.per_word / 1e6
    gigaflops = slowness * 2 * batch * weights / 1e9
    terms: dict[str, float] = dict.fromkeys(PER_STEP, 0.0)
    prefix = "bfloat16_" if program.per_word == 2 else ""
    terms |= {
        "launches": len(program.gates),
        f"{prefix}weights_mb": megabytes,
        f"{prefix}mega_elements": slowness * batch * width / 1e6,
    }
    if program.format is Format.FORMAT_FLOAT32:
        terms |= {
            "fp32_launches": len(program.gates),
            "fp32_weights_mb": megabytes,
            "fp32_gigaflops": gigaflops,
        }
    elif program.format is Format.FORMAT_TF32:
        terms["tf32_gigaflops"] = gigaflops
    else:
        terms["bfloat16_gigaflops"] = gigaflops
    return terms


def pipelined_terms(forward: bool, launches: int, tiles: int, kib: float, elements: int) -> dict[str, float]:
    """Each of a group's batch `tiles` brings `kib` into a block."""
    return {
        "exchanges": launches * (1 if forward else 2),
        "first_tiles_kib": launches * kib,
        "later_tiles_kib": launches * (tiles - 1) * kib,
        "mega_elements": elements / 1e6,
    }


def total(terms: dict[str, float], factors: dict[str, float]) -> float:
    return sum(factors[name] * amount for name, amount in terms.items())
