"""The ways to run a step in PyTorch. Which is fastest depends on the model, so all are tried."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from benchmarks.workloads import Recurrent, Workload


@dataclass(frozen=True)
class Form:
    precision: str  # 'fp32', 'tf32', 'fp16' or 'bf16'
    graphed: bool = False
    split: bool = False  # A module for each layer and direction, which cuDNN's persistent kernels require.
    compiled: bool = False
    adam: str = "fused"  # or 'foreach' or 'loop'

    @property
    def column(self) -> str:
        """The heading under which it competes with its variants."""
        precision = "16-bit" if self.precision in ("fp16", "bf16") else self.precision
        return f"{'graph' if self.graphed else 'eager'} {precision}"

    def __str__(self) -> str:
        words = ["graph" if self.graphed else "eager", self.precision]
        words += ["split"] * self.split + ["compiled"] * self.compiled
        return " ".join(words if self.adam == "fused" else [*words, f"{self.adam}-adam"])


COLUMNS = [f"{mode} {precision}" for mode in ("eager", "graph") for precision in ("fp32", "tf32", "16-bit")]

# Fused Adam is the only contender on the GPU. On the CPU the winner depends on the build.
CPU_FORMS = [Form("fp32", adam=adam) for adam in ("fused", "foreach", "loop")]


def gpu_forms(workload: Workload, *, all_forms: bool = False, compiled: bool = False) -> list[Form]:
    """Without `all_forms`, eager fp32 and eager 16-bit are left out, which no figure rests on."""
    modes = [("tf32", False), ("fp32", True), ("tf32", True), ("fp16", True), ("bf16", True)]
    if all_forms:
        modes = list(itertools.product(("fp32", "tf32", "fp16", "bf16"), (False, True)))
    variants = [(False, False)]
    if isinstance(workload, Recurrent) and workload.layers * len(workload.directions) > 1:
        variants.append((True, False))
    if compiled and not isinstance(workload, Recurrent):  # torch.compile does not enter cuDNN's modules.
        variants.append((False, True))
    return [Form(*mode, *variant) for mode in modes for variant in variants]
