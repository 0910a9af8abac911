"""The workloads in pyquagga, wired as a user would. Only the count of memory looks inside."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

import numpy as np

import pyquagga
from benchmarks import timing
from benchmarks.workloads import LEARNING_RATE, Mlp, Problem, Recurrent
from pyquagga.blocks import (
    DotBlock,
    DropoutBlock,
    GruBlock,
    LstmBlock,
    NonlinearityBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.cuda._memory import DeviceMemory, release_idle_memory
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix
from pyquagga.utils import List

PRECISIONS = ("fp32", "tf32", "mixed")


def measure(problem: Problem, device: str, precision: str, budget: float = timing.BUDGET) -> timing.Outcome:
    return timing.measure(lambda: Trainer(problem, device, precision), release_idle_memory, budget)


class Trainer:
    def __init__(self, problem: Problem, device: str, precision: str) -> None:
        pyquagga.processor_type, pyquagga.precision = device, precision
        self._device = device
        parameters = ParameterContainer(**{name: {"init": w.view} for name, w in problem.weights.items()})
        blocks = _BUILDERS[type(problem.workload)](problem.workload, parameters, problem)
        self._model = pyquagga.Model([parameters, *blocks])
        self._loss_block = blocks[-1]
        self._adam = AdamStep(
            parameters.trainable_parameters.values(),
            FixedValuePolicy(LEARNING_RATE),
            epsilon_inside_root=False,
        )
        self._context = Context.default()

    def step(self) -> None:
        self._model.fprop()
        self._model.bprop()
        self._adam.notify()

    def synchronize(self) -> None:
        self._context.synchronize()

    def loss(self) -> float:
        self._loss_block.calculate_loss(self._context)
        self.synchronize()
        return float(self._loss_block.loss)

    def peak_bytes(self) -> int | None:
        # A static graph keeps all that it ever needs, so what is held now is the peak. This includes
        # cuBLAS's workspace, as PyTorch's figure does, and any scratch that an earlier model grew.
        if self._device == "cpu":
            return None
        return sum(each.nbytes for each in gc.get_objects() if type(each) is DeviceMemory)


def _recurrent(spec: Recurrent, p: ParameterContainer, problem: Problem) -> list[Any]:
    if spec.bidirectional:
        return _bidirectional(spec, p, problem)
    labels = _constant(problem.labels)
    zeros = Connector(Matrix.empty(spec.batch, spec.hidden))
    blocks: list[Any] = [RowSlicingBlock(p["embedding"], _constant(problem.inputs))]
    x = blocks[-1].output
    for layer in range(spec.layers):
        cell, params, states, options = _cell(spec, p, f"forward{layer}")
        blocks.append(
            SequencerBlock(cell, params, [x, None], ["h"], states, [zeros] * len(states), **options)
        )
        x = blocks[-1].h
    scores = SequencerBlock(DotBlock, [p["output.W"], p["output.b"]], [x], ["output"])
    targets = List([labels[:, t] for t in range(spec.steps)])
    return [*blocks, scores, SequencerBlock(SoftmaxCeBlock, [], [scores.output, targets], reduction="mean")]


def _bidirectional(spec: Recurrent, p: ParameterContainer, problem: Problem) -> list[Any]:
    """Blocks on whole (T, B, D) sequences: SequencerBlock would unroll `_Concatenate` into T copies."""
    words, tags = (_constant(ids.T[:, :, None]) for ids in (problem.inputs, problem.labels))
    zeros = Connector(Matrix.empty(spec.batch, spec.hidden))
    blocks: list[Any] = [RowSlicingBlock(p["embedding"], words)]
    for layer in range(spec.layers):
        x = blocks[-1].output
        for direction in spec.directions:
            cell, params, states, options = _cell(spec, p, f"{direction}{layer}")
            starts = [zeros] * len(states)
            blocks.append(cell(*params, x, None, *starts, reverse=direction == "reverse", **options))
        blocks.append(_Concatenate(blocks[-2].h, blocks[-1].h))
    scores = DotBlock(p["output.W"], p["output.b"], blocks[-1].output)
    return [*blocks, scores, SoftmaxCeBlock(scores.output, tags, reduction="mean")]


def _cell(
    spec: Recurrent, p: ParameterContainer, name: str
) -> tuple[Any, list[Any], list[str], dict[str, Any]]:
    """A layer's block class, its arguments before x, the names of its states, and its options."""
    params = [p[f"{name}.W"], p[f"{name}.R"], p[f"{name}.b"], None]
    if spec.cell == "gru":
        return GruBlock, params, ["h"], {"recurrent_bias": p[f"{name}.recurrent_bias"]}
    return LstmBlock, params, ["c", "h"], {}


class _Concatenate:
    """Two sequences of one shape, side by side."""

    capturable = True

    def __init__(self, left: Connector, right: Connector) -> None:
        self._context = Context.default()
        device = self._context.device_id
        steps, batch, width = left.shape
        self.output = Connector(Matrix.from_npa(np.zeros((steps, batch, 2 * width), np.float32)), device)
        self._halves = [
            (*half.register_usage(device, device), np.s_[:, :, start : start + width])
            for half, start in ((left, 0), (right, width))
        ]

    def fprop(self) -> None:
        for x, _, columns in self._halves:
            self.output[columns].assign(self._context, x)
        self.output.fprop()

    def bprop(self) -> None:
        for _, dL_dx, columns in self._halves:
            dL_dx.add(self._context, self.output.backward_matrix[columns])


def _mlp(spec: Mlp, p: ParameterContainer, problem: Problem) -> list[Any]:
    blocks: list[Any] = []
    x = _constant(problem.inputs)
    for layer, chance in enumerate(spec.dropouts):
        if layer:
            blocks.append(NonlinearityBlock(x, "relu"))
            x = blocks[-1].output
        dropout = DropoutBlock(chance, x, inverted=True)
        blocks += [dropout, DotBlock(p[f"dense{layer}.W"], p[f"dense{layer}.b"], dropout.output)]
        x = blocks[-1].output
    return [*blocks, SoftmaxCeBlock(x, _constant(problem.labels), reduction="mean")]


def _constant(values: Any) -> Connector:
    return Connector(Matrix.from_npa(np.ascontiguousarray(values)))


# Each returns its blocks in order, ending with the loss.
_BUILDERS: dict[type, Callable[..., list[Any]]] = {Recurrent: _recurrent, Mlp: _mlp}
