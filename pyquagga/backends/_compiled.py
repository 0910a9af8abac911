"""The arguments of the primitive that runs a compiled Map or Loop."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyquagga._compiler.graph import Buffer
from pyquagga._compiler.steps import Map, Multiply


class Gemm(NamedTuple):
    """The arguments of `gemm`, but that `out` and `a` have a leading axis, indexed by ``t % length``."""

    out: Any
    a: Any
    b: Any
    operations: str
    beta: float


class CompiledCall(NamedTuple):
    """`step` for `steps` times `rows` rows, in arithmetic of `dtype`.

    Each of `arrays` is (steps, rows, width) with adjacent columns. What rows or steps share has a stride of
    0, and a buffer whose extent is PAIR has the length 2 and is indexed by ``t % 2``.
    """

    step: Map
    path: str  # 'map' for a Map, and for a Loop the name that `compiled_path` gave
    steps: int
    rows: int
    reverse: bool  # Whether a Loop starts from the last step.
    dtype: str
    precision: str
    buffers: tuple[Buffer, ...]
    arrays: tuple[Any, ...]
    stages: tuple[Map | Multiply, ...]  # What a step runs as on the per-step path. A Map is its own stage.
    gemms: tuple[tuple[Gemm, ...], ...]  # for each of `stages`

    @property
    def times(self) -> range:
        return range(self.steps)[:: -1 if self.reverse else 1]

    def by_buffer(self) -> dict[Buffer, Any]:
        return dict(zip(self.buffers, self.arrays, strict=True))
