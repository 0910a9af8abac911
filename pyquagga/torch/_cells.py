"""One layer of a user's cell in one direction, as a pair of PyTorch operators."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyquagga._base.layout import Layout
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.steps import Loop, Map, Multiply, Step, WeightGradient
from pyquagga.backends._arguments import Path
from pyquagga.blocks._compiled import calls
from pyquagga.network._fields.cell import SizedCell
from pyquagga.torch._device import DTYPES, Device
from pyquagga.torch._layouts import layout_of
from pyquagga.torch._operators import Differentiable


class Program:
    """A cell's plan. Its operators take tensors for `variables`, the initial states and `constants`."""

    def __init__(
        self, sized: SizedCell, *, has_dropout: bool, trains: bool, masked: bool, resets: bool
    ) -> None:
        trace = sized.trace(object.__new__(sized.cell), has_dropout=has_dropout)
        self.variables, self.constants = [*trace.inputs, *trace.parameters.values()], list(trace.noises)
        if resets:
            restarts = {name: Buffer(each.width, Extent.BATCH) for name, each in trace.states.items()}
            self.variables += restarts.values()
            self.constants.append(Buffer(1))
            trace = trace.with_resets(self.constants[-1], restarts)
        self.plan = plan = Plan(
            trace, [*self.variables, *trace.states.values()] if trains else (), masked=masked
        )
        self.constants += [plan.mask] if plan.mask else []
        given = {
            *self.variables,
            *self.constants,
            *(each for carry in plan.states.values() for each in carry),
        }
        forward, backward = (_buffers(steps) for steps in (plan.forward, plan.backward))
        # What the forward pass leaves for the backward one, besides the states.
        self.kept = [each for each in forward if each in backward and each not in given and not each.rows_of]


PROGRAMS: list[Program] = []  # An operator can be given only a program's number.


@functools.cache
def number_of(cell: Any, options: tuple[Any, ...], inputs: int, width: int, **kind: bool) -> int:
    PROGRAMS.append(program := Program(SizedCell(cell, dict(options), inputs, width), **kind))
    return PROGRAMS.index(program)


def settings_for(number: int, precision: str, *, reverse: bool) -> str:
    return f"{number} {precision} {'reverse' if reverse else 'forward'}"


def path_of(device: Device, loop: Loop, steps: int, rows: int) -> Path:
    elements = (steps + 1) * rows * max(buffer.width for buffer in loop.buffers)
    path: Path = device.run(
        "compiled_path", loop, DTYPES[device.real], device.precision, steps, rows, elements
    )
    return path


class _Layer:
    """A program's buffers as tensors, which are made as its steps ask for them."""

    def __init__(self, settings: str, tensors: Sequence[Any]) -> None:
        number, precision, direction = settings.split()
        self.program, self._reverse, x = PROGRAMS[int(number)], direction == "reverse", tensors[0]
        self.plan, self.sizes, self.device = (
            self.program.plan,
            x.shape[:2],
            Device(x.device, x.dtype, precision),
        )
        self.dtype, self.precision = DTYPES[x.dtype], precision
        first, last = len(self.program.variables), len(tensors) - len(self.program.constants)
        given = zip(
            [*self.program.variables, *self.program.constants],
            [*tensors[:first], *tensors[last:]],
            strict=True,
        )
        self.tensors, self.initial = (
            {buffer: each.contiguous() for buffer, each in given},
            tensors[first:last],
        )
        self._swapped = {carry.after: carry.before for carry in self.plan.state_gradients.values()}

    def new_results(self) -> list[Tensor]:
        steps, rows = self.sizes
        histories = [
            self.device.empty(steps + 1, rows, carry.before.width) for carry in self.plan.states.values()
        ]
        return [*histories, *map(self._new, self.program.kept)]

    def forward(self) -> list[Tensor]:
        """Each state's T + 1 values, with the initial one where the pass starts, and then what is kept."""
        results = self.new_results()
        for history, initial in zip(results, self.initial, strict=False):
            history[-1 if self._reverse else 0] = initial
        self.take(results)
        self.run(self.plan.forward)
        return results

    def backward(self, saved: list[Tensor], given: list[Tensor | None], wanted: list[bool]) -> list[Tensor]:
        """Of any history but the first, only the last step has a use."""
        plan, steps, reverse, variables = self.plan, self.sizes[0], self._reverse, self.program.variables
        self.take(saved)
        d_history = torch.zeros_like(saved[0]) if given[0] is None else given[0].contiguous()
        self.tensors[plan.gradients[plan.output]] = d_history[:-1] if reverse else d_history[1:]
        self.tensors |= {plan.gradients[each]: torch.zeros_like(self.tensors[each]) for each in variables}
        # Step t reads a state's gradient from one of a pair of matrices, and leaves it in the other.
        first, last = (0, steps % 2) if reverse else ((steps - 1) % 2, 1)
        pairs = [self.tensor(carry.before) for carry in plan.state_gradients.values()]
        for pair, gradient in zip(pairs[1:], given[1:], strict=True):
            if gradient is not None:
                pair[first] = gradient[0 if reverse else -1]
        self.run(plan.backward)
        found = [
            *(self.tensors[plan.gradients[each]] for each in variables),
            *(pair[last].clone() for pair in pairs),
        ]
        return [each for each, wants in zip(found, wanted, strict=False) if wants]

    def take(self, results: Sequence[Tensor]) -> None:
        for (before, after), history in zip(self.plan.states.values(), results, strict=False):
            early, late = history[:-1], history[1:]
            self.tensors[before], self.tensors[after] = (late, early) if self._reverse else (early, late)
        self.tensors |= dict(zip(self.program.kept, results[len(self.plan.states) :], strict=True))

    def run(self, steps: Iterable[Step]) -> None:
        device, tensor = self.device, self.tensor
        for step in steps:
            if isinstance(step, Map):
                path = path_of(device, step, *self.sizes).name if isinstance(step, Loop) else "map"
                device.run("run_compiled", calls.compiled_call(self, step, self.sizes, path, self._reverse))
            elif isinstance(step, Multiply) and step.heads == 1:
                factors = tensor(step.operand), tensor(step.weights[0])
                device.multiply(
                    tensor(step.result), *factors, "NT" if step.transposed else "NN", float(step.adds)
                )
            elif isinstance(step, Multiply):
                for each in calls.gemms_by_head(self, step):
                    device.gemm(*each[:4], each.beta)
            elif isinstance(step, WeightGradient) and step.forward.heads == 1:
                factors = tensor(step.forward.operand), tensor(step.d_result)
                device.multiply(tensor(step.gradient), *factors, "TN", float(step.adds))
            elif isinstance(step, WeightGradient):
                out, factors = device.array(tensor(step.gradient)), calls.factors_by_head(self, step)
                device.gemm(out, factors[0], factors[1], "TN", float(step.adds))
            else:
                total, terms = (
                    tensor(step.total)[..., step.start : step.start + step.width],
                    tensor(step.terms),
                )
                total += terms.sum_to_size(*[1] * (terms.dim() - total.dim()), *total.shape).reshape(
                    total.shape
                )

    def tensor(self, buffer: Buffer) -> Tensor:
        buffer = self._swapped.get(buffer, buffer)
        if buffer not in self.tensors:
            self.tensors[buffer] = self._new(buffer)
        return self.tensors[buffer]

    def layout(self, buffer: Buffer) -> Layout:
        layout = layout_of(self.tensor(buffer))
        if buffer in self._swapped:
            return Layout(layout.strides[0], layout.shape, (-layout.strides[0], *layout.strides[1:]))
        return layout

    def array(self, buffer: Buffer, layout: Layout, *, writes: bool = False) -> Any:
        return self.device.array(self.tensor(buffer), layout)

    def factor(self, weights: Buffer, *, by_head: bool = False) -> Any:
        matrix = self.tensor(weights).to(self.device.operand)
        return self.device.array(matrix if by_head else matrix.reshape(-1, weights.width))

    def with_margin(self, layout: Layout) -> Layout:
        return layout

    def _new(self, buffer: Buffer) -> Tensor:
        dtype, extent, (steps, rows) = (
            self.device.operand if buffer.is_operand else None,
            buffer.extent,
            self.sizes,
        )
        if buffer.rows_of is not None:
            assert isinstance(extent, tuple)
            return self.tensor(buffer.rows_of[0]).narrow(0, buffer.rows_of[1], extent[0])
        leading = {Extent.STEPS: (steps, rows), Extent.BATCH: (1, rows), Extent.PAIR: (2, rows)}
        tensor = self.device.empty(
            *(extent if isinstance(extent, tuple) else leading[extent]), buffer.width, dtype=dtype
        )
        return tensor if extent is Extent.STEPS else tensor.zero_()


def _buffers(steps: Iterable[Step]) -> dict[Buffer, None]:
    """With the matrices that views are of."""
    found = [buffer for step in steps for buffer in calls.buffers_of(step)]
    return dict.fromkeys([*found, *(buffer.rows_of[0] for buffer in found if buffer.rows_of)])


run_cell = Differentiable(
    "cell",
    _Layer,
    lambda settings: len(PROGRAMS[int(settings.split()[0])].plan.states),
)
