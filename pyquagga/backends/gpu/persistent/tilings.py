"""How a pass is spread over blocks and threads, and what that takes of their memories.

``cuda_src/recurrent/tiling.cuh`` has the terms, and ``products.cuh`` the layouts whose sizes these are.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from pyquagga._base.layout import round_up
from pyquagga.cuda._kernels import Format

THREADS, WARPS = 256, 8
MMA_ROWS, MMA_UNITS = 8, 16
VECTOR_BYTES = 16
TILE_VECTORS = 2 * THREADS  # a tile of weights for each warp


class Program(NamedTuple):
    """What planning needs to know of a program of ``cuda_src/recurrent/program.cuh``."""

    forward: bool
    format: Format
    gates: tuple[int, ...]  # the number of matrices in each product
    row_sums: int = 0
    row_exchanges: int = 0  # that those sums take
    accumulators: int = 0
    spare_registers: int = 0  # for each element, beyond those that an LSTM needs
    is_generated: bool = False  # Its kernel is then compiled for one number of blocks, whatever the tiling.

    @property
    def per_word(self) -> int:
        return 1 if self.format in (Format.FORMAT_TF32, Format.FORMAT_FLOAT32) else 2


class Tiling(NamedTuple):
    units: int  # of a block
    elements: int  # of a thread
    fixed_blocks: int = (
        0  # of a group, if the kernel is compiled for one number. A layer may leave some idle.
    )
    cluster: bool = False  # Whether a group is one.

    @property
    def rows(self) -> int:
        return self.elements * THREADS // self.units

    @property
    def single_block(self) -> bool:
        return self.fixed_blocks == 1

    @property
    def through_l2(self) -> bool:
        """Whether its blocks exchange that way, and so need a cooperative launch."""
        return not (self.single_block or self.cluster)


# ``cuda_src/recurrent/builtin_launch.cuh`` compiles the built-in cells for these.
_NARROW: list[tuple[Any, ...]] = [(32, 1, 1), (16, 1), (16, 2), (32, 1), (32, 2)]
_COMMON = [*_NARROW, (64, 1, 1)]
_TF32 = [*_COMMON, (32, 1, 4), (32, 1, 8), (32, 1, 16), (16, 1, 64), (16, 2, 64)]
_16_BITS = [
    *_COMMON,
    *[(128, 1, 1), (128, 4, 1), (32, 4), (64, 2), (64, 4)],
    *[(32, 1, 8), (32, 1, 16), (32, 2, 12), (32, 2, 32), (64, 2, 4), (64, 4, 4)],
]
_32_BIT_CLUSTERS = [(32, 1, 4), (32, 1, 8)]
_16_BIT_CLUSTERS = [*_32_BIT_CLUSTERS, (32, 2, 12), (64, 2, 8)]
TILINGS = {
    number_format: (*(Tiling(*each) for each in tilings), *(Tiling(*each, cluster=True) for each in clusters))
    for number_format, tilings, clusters in [
        (Format.FORMAT_FLOAT16, _16_BITS, _16_BIT_CLUSTERS),
        (Format.FORMAT_BFLOAT16, _16_BITS, _16_BIT_CLUSTERS),
        (Format.FORMAT_TF32, _TF32, _32_BIT_CLUSTERS),
        (Format.FORMAT_FLOAT32, [*_COMMON, (16, 2, 64)], _32_BIT_CLUSTERS),
        (Format.FORMAT_SCALED_FLOAT16, _NARROW, []),
    ]
}


class Product(NamedTuple):
    tiles: int  # of weights, for each warp
    operand: int  # vectors of shared memory
    partial_sums: int  # likewise


class BlockLayout:
    """A block's part in running a program of `width` units. Offsets and sizes count vectors."""

    def __init__(self, program: Program, tiling: Tiling, width: int) -> None:
        self._needed_blocks = round_up(width, max(tiling.units, 32)) // tiling.units
        if program.is_generated and not tiling.fixed_blocks and self._needed_blocks > 1:
            tiling = tiling._replace(fixed_blocks=self._needed_blocks)
        self.program, self.tiling, self.width = program, tiling, width
        self.blocks = tiling.fixed_blocks or self._needed_blocks
        self.products = [self._product(gates) for gates in program.gates]
        self.register_tiles = self._register_tiles()
        in_registers = self.register_tiles // len(self.products)
        self.shared_tiles = [max(0, product.tiles - in_registers) for product in self.products]
        self.partial_sums = max(product.operand for product in self.products) * (2 if tiling.cluster else 1)
        self.barriers = end = self.partial_sums + max(product.partial_sums for product in self.products)
        if not tiling.through_l2:
            end += 2 + _ceil_div(self._row_sums_bytes, VECTOR_BYTES)
        elif program.format is Format.FORMAT_SCALED_FLOAT16:
            end += 4 * tiling.rows // VECTOR_BYTES
        self.shared_weights = []
        for tiles in self.shared_tiles:
            self.shared_weights.append(end)
            end += tiles * TILE_VECTORS
        self.shared_bytes = end * VECTOR_BYTES

    @property
    def suits_width(self) -> bool:
        if self.tiling.single_block:
            return self.width <= self.tiling.units
        return 1 < self._needed_blocks <= self.blocks

    @property
    def warps_gather(self) -> bool:
        """Whether each takes its part of the operand straight from L2."""
        return self.program.forward and self.tiling.units == MMA_UNITS and self.tiling.fixed_blocks > 0

    @property
    def received_bytes(self) -> int:
        """What a block reads of each exchange."""
        if self.tiling.single_block:
            return 0
        return self.blocks * self.tiling.units * self.tiling.rows * 4 // self.program.per_word

    @property
    def exchange_bytes(self) -> int:
        """A group's buffers in L2. Going backward, each block receives other data."""
        if not self.tiling.through_l2:
            return 0
        if self.program.forward:
            return 2 * self.received_bytes
        is_in_place = self.program.per_word == 1 and self.tiling.rows > 2 * MMA_ROWS
        return (1 if is_in_place else 2) * self.received_bytes * self.blocks

    @property
    def row_sums_bytes(self) -> int:
        """Likewise."""
        return self._row_sums_bytes if self.tiling.through_l2 else 0

    @property
    def _row_sums_bytes(self) -> int:
        segments = self.blocks * max(1, self.tiling.units // 32)
        return 2 * self.program.row_sums * round_up(self.tiling.rows, MMA_ROWS) * segments * 4

    def _register_tiles(self) -> int:
        """Weights get the registers that the rest of a step leaves unspilled, 8 to a tile."""
        forward, elements = self.program.forward, self.tiling.elements
        if self.warps_gather:
            tiles = 12 if self.program.format is Format.FORMAT_FLOAT32 else 16 - elements // 2 * 2
        elif self.program.format is Format.FORMAT_FLOAT32:
            tiles = (16 if forward else 12) - elements // 2 * 4
        else:
            tiles = 20 - elements // 2 * 2 if forward else 16 - elements // 4 * 2
        # Not 8: that count is high, and the benchmarks' cells at 1,000 units compile without spills at 10.
        tiles -= self.program.spare_registers * elements // 10
        return max(tiles, len(self.products))

    def _product(self, gates: int) -> Product:
        units, per_word = self.tiling.units, self.program.per_word
        chunk, splits = 16 * per_word, WARPS * MMA_UNITS // units
        chunks = _ceil_div((self.blocks if self.program.forward else gates) * units, chunk)
        if self.program.forward or self.tiling.single_block:
            results = gates if self.program.forward else 1
            tiles = _ceil_div(chunks, splits) * results
            parts = min(chunks, splits) if self.tiling.single_block else splits
        else:
            results, tiles = 1, _ceil_div(self.blocks * units, 2 * MMA_UNITS * WARPS) * 2 * chunks
            parts = 4 * per_word // self.tiling.elements
        sums_bytes = 4 * (results if results <= 2 else round_up(results, 4))
        pitch = parts * units * sums_bytes // VECTOR_BYTES + 1
        sums = self.tiling.rows * pitch
        if self.tiling.cluster and not self.program.forward:
            sums = 2 * self.received_bytes // VECTOR_BYTES
        operand = 0 if self.warps_gather else chunks * 4 * round_up(self.tiling.rows, MMA_ROWS)
        return Product(tiles, operand, sums)


def _ceil_div(n: int, d: int) -> int:
    return -(-n // d)
