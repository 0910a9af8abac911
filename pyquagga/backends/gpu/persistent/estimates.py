"""Estimates of a step's time, in microseconds, by which the planner compares the ways to run it.

Each is a sum of terms, whose factors ``benchmarks/tilings.py`` has fitted to its timings on an H100.
Only their order matters, and that changes less from one GPU to another than the times do.
"""

from __future__ import annotations

import math

from pyquagga.backends.gpu.persistent.tilings import MMA_ROWS, BlockLayout, Program
from pyquagga.cuda._kernels import Format

PERSISTENT = {
    "barriers": 0.207,
    "exchanges": 0.61,
    "elements": 0.261,
    "live_rows": 0.123,
    "mmas": 0.00527,
    "split_mmas": 0.0303,
    "splits": 0.0108,
    "shared_tiles": 0.017,
    "gathered_kib": 0.0354,
    "scattered_kib": 0.0419,
}
PER_STEP = {
    "launches": 5.12,
    "fp32_launches": 2.57,
    "weights_mb": 0.272,
    "fp32_weights_mb": 0.125,
    "gigaflops": 0.0,
    "tf32_gigaflops": 5.71,
    "fp32_gigaflops": 10.2,
    "mega_elements": 19.2,
}


def persistent_terms(layout: BlockLayout, rows: int) -> dict[str, float]:
    """For one batch tile."""
    program, tiling = layout.program, layout.tiling
    row_tiles = math.ceil(rows / MMA_ROWS)
    passes_over_weights = math.ceil(row_tiles / 2)
    tiles = sum(product.tiles for product in layout.products)
    is_split = program.format is Format.FORMAT_FLOAT32
    kib = len(layout.products) * layout.received_bytes * rows / tiling.rows / 1024
    stages = len(layout.products) + math.ceil(program.row_sums / 2)
    return {
        "barriers": stages,
        "exchanges": 0 if tiling.single_block else stages,
        "elements": tiling.elements,
        "live_rows": rows * tiling.units / 256,
        "mmas": tiles * row_tiles,
        "split_mmas": is_split * tiles * row_tiles,
        "splits": is_split * tiles * passes_over_weights,
        "shared_tiles": sum(layout.shared_tiles) * passes_over_weights,
        "gathered_kib": kib if program.forward else 0,
        "scattered_kib": 0 if program.forward else kib,
    }


def per_step_terms(program: Program, batch: int, width: int, processors: int) -> dict[str, float]:
    """For a cuBLAS product and a cell's kernel, whose work is shared by however many SMs there are."""
    weights, slowness = sum(program.gates) * width * width, 132 / processors
    megabytes, gigaflops = (
        slowness * weights * 4 / program.per_word / 1e6,
        slowness * 2 * batch * weights / 1e9,
    )
    is_fp32 = program.format is Format.FORMAT_FLOAT32
    return {
        "launches": len(program.gates),
        "fp32_launches": is_fp32 * len(program.gates),
        "weights_mb": megabytes,
        "fp32_weights_mb": is_fp32 * megabytes,
        "gigaflops": gigaflops,
        "tf32_gigaflops": (program.format is Format.FORMAT_TF32) * gigaflops,
        "fp32_gigaflops": is_fp32 * gigaflops,
        "mega_elements": slowness * batch * width / 1e6,
    }


def total(terms: dict[str, float], factors: dict[str, float]) -> float:
    return sum(factors[name] * amount for name, amount in terms.items())
