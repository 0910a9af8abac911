"""A training step in PyTorch, in any of its forms."""

from __future__ import annotations

from typing import Any

import torch
import torch._dynamo  # Adam would import it later, too late to be frozen out of garbage collections.

from benchmarks import peer_models, timing
from benchmarks.forms import Form
from benchmarks.workloads import LEARNING_RATE, Problem

_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}
_ADAM = {"fused": {"fused": True}, "foreach": {"foreach": True}, "loop": {"foreach": False}}


def measure(problem: Problem, device: str, form: Form, budget: float = timing.BUDGET) -> timing.Outcome:
    if not form.graphed:
        budget *= 3  # The host sets the pace, and needs longer runs to get ahead of the device and settle.
    return timing.measure(lambda: Trainer(problem, device, form), lambda: _release(device, form), budget)


def versions(device: str) -> str:
    if device == "cpu":
        return f"{torch.__version__}, {torch.get_num_threads()} threads"
    return f"{torch.__version__}, cuDNN {torch.backends.cudnn.version()}"


class Trainer:
    """fp16 runs without loss scaling, whose cost real training would add to PyTorch's time."""

    def __init__(self, problem: Problem, device: str, form: Form) -> None:
        self._on_gpu, self._form = device == "gpu", form
        self._device = "cuda" if self._on_gpu else "cpu"
        if self._on_gpu:
            torch.backends.cuda.matmul.allow_tf32 = form.precision != "fp32"
            torch.backends.cudnn.allow_tf32 = form.precision != "fp32"
            torch.backends.cudnn.benchmark = True
            self._bytes_before = torch.cuda.memory_allocated()
        self.model, self._inputs, self._labels = peer_models.build(problem, self._device, form.split)
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats()  # Loading the weights held them twice.
        self._adam = torch.optim.Adam(
            self.model.parameters(), LEARNING_RATE, capturable=form.graphed, **_ADAM[form.adam]
        )
        self._forward = _cross_entropy
        if form.compiled and isinstance(self.model, peer_models.Unrolled):
            self.model.cell = torch.compile(self.model.cell)  # The whole loop would take minutes to compile.
        elif form.compiled:
            self._forward = torch.compile(_cross_entropy)
        self._graph = self._capture() if form.graphed else None

    def step(self) -> None:
        if self._graph is None:
            self._eager_step()
        else:
            self._graph.replay()

    def synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def loss(self) -> float:
        return float(self._loss)

    def peak_bytes(self) -> int | None:
        return int(torch.cuda.max_memory_allocated() - self._bytes_before) if self._on_gpu else None

    def _eager_step(self) -> None:
        self._adam.zero_grad(set_to_none=True)
        dtype = _AUTOCAST.get(self._form.precision)
        # A graph must cast the weights at every replay, so it cannot use autocast's cache.
        with torch.autocast(
            self._device, dtype, enabled=dtype is not None, cache_enabled=not self._form.graphed
        ):
            loss = self._forward(self.model, self._inputs, self._labels)
        loss.backward()
        self._adam.step()
        self._loss = loss.detach()

    def _capture(self) -> Any:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        # Warming up on the capture's own stream makes its workspaces and Adam's moments beforehand.
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._eager_step()
            self._adam.zero_grad(set_to_none=True)
            with torch.cuda.graph(graph, stream=stream):
                self._eager_step()
        torch.cuda.synchronize()
        return graph


def _cross_entropy(model: Any, inputs: Any, labels: Any) -> Any:
    return torch.nn.functional.cross_entropy(model(inputs), labels)


def _release(device: str, form: Form) -> None:
    if form.compiled:
        torch.compiler.reset()  # After a few recompilations it would silently stop compiling.
    if device == "gpu":
        torch.cuda.synchronize()
        # Otherwise only the first form on each stream would be charged for cuBLAS's workspace.
        getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()
        torch.cuda.empty_cache()
