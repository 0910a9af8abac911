"""The two ways to run a block class over a sequence: all steps in one block, or a block for each."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyquagga.blocks._core.block import Input, call_each, is_capturable
from pyquagga.blocks._core.criterion import Criterion
from pyquagga.blocks._sequences.initial_state import InitialStateSelection
from pyquagga.blocks._sequences.shared_gradients import SharedGradients
from pyquagga.blocks._sequences.stacked_list import Stack, can_stack
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._methods.random import watching_generators
from pyquagga.utils import List


@dataclass(frozen=True)
class Plan:
    """A SequencerBlock's arguments."""

    block_class: Callable[..., Any]
    params: Sequence[Any]
    sequences: Sequence[List | None]
    keyword_sequences: dict[str, List]
    prev_names: Sequence[str]
    paddings: Sequence[Input]
    reverse: bool
    options: dict[str, Any]
    length: ShapeElement
    device_id: int

    def build(self, inputs: Sequence[Any], prevs: Sequence[Any], **more: Any) -> Any:
        if "device_id" in self.argument_names()[len(self.params) + len(inputs) + len(prevs) :]:
            more["device_id"] = self.device_id
        return self.block_class(*self.params, *inputs, *prevs, **self.options | more)

    def argument_names(self) -> list[str]:
        """The block's parameters by name, with ``*args`` repeated for each argument that it takes."""
        given = len(self.params) + len(self.sequences) + len(self.prev_names)
        names: list[str] = []
        for name, parameter in inspect.signature(self.block_class).parameters.items():
            names += [name] * (given - len(names) if parameter.kind is parameter.VAR_POSITIONAL else 1)
        return names

    def reduction(self) -> Any:
        """The option of that name, or else a built-in criterion's default."""
        is_criterion = isinstance(self.block_class, type) and issubclass(self.block_class, Criterion)
        default = inspect.signature(self.block_class).parameters.get("reduction") if is_criterion else None
        return self.options.get("reduction", default and default.default)

    def step_before(self, t: int) -> int | None:
        """The step that runs just before step t at the present length, if one does."""
        before = t + 1 if self.reverse else t - 1
        return before if 0 <= before < self.length else None

    def fits_one_block(self) -> bool:
        # Only the class's own word counts: a subclass may do anything at each step.
        per_step = getattr(self.block_class, "__dict__", {}).get("_per_step_arguments")
        if per_step is None or tuple(self.prev_names) != getattr(self.block_class, "_recurrent_states"):  # noqa: B009
            return False
        if hasattr(self.block_class, "_axis_of_a_step") and self.options.get("axis", 0) not in range(-2, 2):
            return False  # A step lacks that axis, which the time axis must not stand in for.
        if not all(can_stack(each.elements) for each in self.keyword_sequences.values()):
            return False
        names = self.argument_names()
        fixed = [*zip(names, self.params, strict=False), *self.options.items()]
        if not all(self._serves_every_step(value) for name, value in fixed if name in per_step):
            return False
        after_sequences = names[len(self.params) + len(self.sequences) :]
        if after_sequences[: len(self.prev_names)] != [f"prev_{name}" for name in self.prev_names]:
            return False
        if all(map(_is_constant, self.sequences)) and not getattr(self.block_class, "_takes_steps", False):
            return False
        return all(
            _is_constant(sequence)
            or (name in per_step and sequence is not None and can_stack(sequence.elements))
            for name, sequence in zip(names[len(self.params) :], self.sequences, strict=False)
        )

    def _serves_every_step(self, value: Any) -> bool:
        """Whether `value` can be given, as it is, where the block would take a whole sequence."""
        is_one_step = isinstance(value, (Connector, Matrix)) and value.ndim <= 2
        return value is None or (is_one_step and getattr(self.block_class, "_broadcasts", False))


def takes_by_step(block_class: Any, name: str) -> bool:
    """Whether a List under that keyword is a sequence. A block of one's own may want the List itself."""
    return name in getattr(block_class, "_per_step_arguments", ())


def _is_constant(sequence: List | None) -> bool:
    """Whether every step has the same plain value, such as None for a mask."""
    if sequence is None:
        return True
    first = sequence.elements[0]
    plain = first is None or isinstance(first, (str, int, float))
    return plain and all(type(element) is type(first) and element == first for element in sequence.elements)


class WholeSequence:
    """One block on (T, B, D) inputs, whose cost in Python does not grow with T."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._stacks: list[Stack] = []
        inputs = [self._whole(sequence) for sequence in plan.sequences]
        more = {name: self._whole(sequence) for name, sequence in plan.keyword_sequences.items()}
        if plan.prev_names:
            more["reverse"] = plan.reverse
        if getattr(plan.block_class, "_takes_steps", False):
            more["steps"] = plan.length
        if (axis := getattr(plan.block_class, "_axis_of_a_step", None)) is not None:
            more["axis"] = plan.options.get("axis", axis) % 2 + 1
        self.block = plan.build(inputs, plan.paddings, **more)
        self.members = [self.block]
        self.blocks = [_StepOfBlock(self.block, plan, t) for t in range(plan.length.capacity)]

    @property
    def capturable(self) -> bool:
        return is_capturable(self.block)

    def output(self, name: str) -> List:
        if isinstance(whole := getattr(self.block, name), Connector):
            return List._of_steps(whole)
        return List([getattr(step, name) for step in self.blocks], self._plan.length)

    def fprop(self) -> None:
        call_each([*self._stacks, self.block], "fprop")

    def bprop(self) -> None:
        call_each([self.block, *self._stacks], "bprop")

    def calculate_loss(self, context: Context) -> None:
        self.block.calculate_loss(context)

    def result(self, name: str) -> Any:
        return getattr(self.block, name)

    def _whole(self, sequence: List | None) -> Any:
        if sequence is None or _is_constant(sequence):
            return None if sequence is None else sequence.elements[0]
        self._stacks.append(Stack(sequence, self._plan.length, self._plan.device_id))
        return self._stacks[-1].output


class _StepOfBlock:
    """Step t of a block that runs whole sequences. Its attributes are views, made on demand."""

    def __init__(self, block: Any, plan: Plan, t: int) -> None:
        self._block, self._plan, self._t = block, plan, t

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._block, name)
        prefix, _, state = name.partition("prev_")
        before = self._plan.step_before(self._t)
        if state in self._plan.prev_names and before is not None:
            previous = getattr(self._block, state)._steps[before]
            if not prefix:
                return previous._matrix
            return previous._dense_gradient if previous.bpropagable else None
        if isinstance(value, Connector) and value.ndim > 2:
            return value._steps[self._t]
        if isinstance(value, Matrix) and value.ndim > 2:
            return value[self._t]
        return value[self._t] if isinstance(value, list) else value

    def __setattr__(self, name: str, value: Any) -> None:
        """The steps share the block's settings, such as a dropout probability."""
        if not name.startswith("_") and (hasattr(self._block, name) or name in self._block._fixed_names):
            setattr(self._block, name, value)
        else:
            super().__setattr__(name, value)


class Unrolled:
    """A block for each step, each wired to the one before it."""

    def __init__(self, plan: Plan) -> None:
        if plan.reduction() == "mean":
            raise ValueError(
                "SequencerBlock: reduction='mean' needs all steps in one built-in block, "
                "which a subclass, or steps of different shapes, rule out"
            )
        self._plan = plan
        self._results: dict[str, Any] = {}
        self.blocks: list[Any] = [None] * plan.length.capacity
        self._steps: list[list[Any]] = [
            [] for _ in self.blocks
        ]  # Each block, after its InitialStateSelections.
        prevs = plan.paddings
        for t in self._in_order(len(self.blocks)):
            if plan.reverse and t + 1 < len(self.blocks):
                self._steps[t] = [
                    InitialStateSelection(*pair, t, plan.length)
                    for pair in zip(prevs, plan.paddings, strict=True)
                ]
                prevs = [selection.output for selection in self._steps[t]]
            with watching_generators() as generators:
                self.blocks[t] = plan.build(
                    [None if s is None else s.elements[t] for s in plan.sequences],
                    prevs,
                    **{name: s.elements[t] for name, s in plan.keyword_sequences.items()},
                )
            for generator in generators:
                generator._branch(t)
            self._steps[t].append(self.blocks[t])
            prevs = [getattr(self.blocks[t], name) for name in plan.prev_names]
        self.members = self.blocks
        self._backward = SharedGradients(self._steps, plan.length)

    @property
    def capturable(self) -> bool:
        return all(map(is_capturable, self.blocks))

    def output(self, name: str) -> List:
        return List([getattr(block, name) for block in self.blocks], self._plan.length)

    def fprop(self) -> None:
        call_each(self._active(), "fprop")

    def bprop(self) -> None:
        self._backward.bprop(self._active())

    def calculate_loss(self, context: Context) -> None:
        active = self.blocks[: self._plan.length]
        call_each(active, "calculate_loss", context)
        context.add_callback(self._collect_results, active)

    def result(self, name: str) -> Any:
        return self._results.get(name)

    def _collect_results(self, blocks: list[Any]) -> None:
        self._results = {name: [getattr(block, name, None) for block in blocks] for name in ("loss", "count")}
        if isinstance(self.blocks[0], Criterion) and self._plan.reduction() == "sum":
            self._results = {"loss": float(sum(self._results["loss"])), "count": 1.0}

    def _in_order(self, length: int) -> range:
        return range(length)[:: -1 if self._plan.reverse else 1]

    def _active(self) -> list[Any]:
        return [block for t in self._in_order(self._plan.length.value) for block in self._steps[t]]
