"""Running a block over a sequence."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, SupportsIndex

from pyquagga._base import dtypes as _dtypes
from pyquagga._base import tracing
from pyquagga._base.fixed_arguments import named_arguments
from pyquagga._base.tracing import tracked_attributes
from pyquagga.blocks._core.block import Block, Input, call_each, is_loss
from pyquagga.blocks._core.collecting import collecting
from pyquagga.blocks._core.order import has_own_passes, own_outputs, with_inner_blocks
from pyquagga.blocks._recurrent.recurrence import RecurrentBlock
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.forms import Plan, Unrolled, WholeSequence, takes_by_step
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._methods.random import watching_generators
from pyquagga.matrix._stateful import State, Stateful
from pyquagga.utils import List


class SequencerBlock(Block):
    """Acts as ``block_class(*params, *[s[t] for s in sequences], *prevs, **options)`` for each step t.

    Built-in blocks run all steps at once; other classes are unrolled. Either way ``blocks[t]`` has the
    attributes of step t. A cell of one's own that is a CompositeBlock of built-in blocks is replayed, and the
    gradients of its DotBlocks' weights are taken once over all steps.

    A setting that the steps' blocks let you assign, such as `dropout_prob`, may be assigned here for all.

    Args:
        block_class: The block of one step.
        params: The arguments that all steps share, such as weights.
        sequences: Lists with an argument for each step, usually (B, D). The first sets the length T. None
            stands for a sequence of Nones.
        output_names: Attributes of the block. Each becomes an attribute here: a List in input order.
        prev_names: The attributes of the step before that each step takes as `prevs`.
        paddings: The `prevs` of the step that runs first, each (B, H). An integer stands for zeros of that
            width. Built-in cells need none.
        reverse: Whether the steps run from T - 1 down to 0.
        device_id: The block's device; None means the current one.
        carry_state: Whether each batch starts from the last state of the batch before, as in truncated
            backpropagation through time. The paddings then serve only at first and after `reset_state`.
        options: Keyword arguments of the block. An input of a built-in block may be a List here too, as the
            mask of SseBlock must be.
    """

    _step_settings: Mapping[str, Sequence[Any]] = MappingProxyType({})  # by name, the blocks that have it

    def __init__(
        self,
        block_class: Callable[..., Any],
        params: Iterable[Any],
        sequences: Iterable[List | Sequence[Any] | None],
        output_names: Iterable[str] | None = None,
        prev_names: Iterable[str] | None = None,
        paddings: Iterable[Input | int | None] | None = None,
        reverse: bool = False,
        device_id: SupportsIndex | None = None,
        *,
        carry_state: bool = False,
        **options: Any,
    ) -> None:
        params, prev_names = list(params), list(prev_names or ())
        output_names = list(output_names or ())
        if taken := set(output_names) & {*dir(SequencerBlock), "blocks"}:
            raise self._error(f"{min(taken)!r} is its own attribute; leave it out of output_names")
        paddings = [None] * len(prev_names) if paddings is None else list(paddings)
        if isinstance(block_class, functools.partial) and not block_class.args:
            options, block_class = block_class.keywords | options, block_class.func
        lists = [None if each is None else self._as_list(each) for each in sequences]
        names = [
            key for key, each in options.items() if isinstance(each, List) and takes_by_step(block_class, key)
        ]
        by_keyword = {name: options.pop(name) for name in names}
        first = lists[0] if lists else None
        if first is None or not first.elements:
            raise self._error("the first of sequences sets the length, so it must be a List with elements")
        if len(paddings) != len(prev_names):
            raise self._error(f"{len(prev_names)} prev_names need as many paddings, not {len(paddings)}")
        if carry_state and not prev_names:
            raise self._error("carry_state needs prev_names to carry")
        self._length = first.length
        self._sequences: dict[Any, List] = {
            i: each for i, each in enumerate(lists) if each is not None
        } | by_keyword
        self._check_lengths()
        for sequence in self._sequences.values():
            self._length._reserve(len(sequence.elements))
        steps = [sequence.elements[0] for sequence in self._sequences.values()]
        inputs = [x for x in (*steps, *paddings, *params) if hasattr(x, "_matrix")]
        super().__init__(inputs[0] if inputs else Matrix.empty(0, 0), device_id)

        starts = [self._padding(each, block_class, params, [*steps, *paddings]) for each in paddings]
        # What this block makes, it runs itself, so a CompositeBlock around it must not collect that.
        with collecting() as parts:
            self._carried = [CarriedState(each, self.device_id) for each in starts] if carry_state else []
        starts = [state.output for state in self._carried] or starts
        self._plan = Plan(
            block_class,
            params,
            lists,
            by_keyword,
            prev_names,
            starts,
            reverse,
            options,
            self._length,
            self.device_id,
        )
        with collecting() as more_parts, watching_generators() as self._generators:
            self._form = WholeSequence(self._plan) if self._plan.fits_one_block() else Unrolled(self._plan)
        self.blocks = self._form.blocks
        self._inner_blocks = [*{id(b): b for b in (*parts, *more_parts, *self._form.members)}.values()]
        for member in self._form.members:
            self._results += own_outputs(member, output_names)
        for state, name in zip(self._carried, prev_names, strict=False):
            state.check(first := getattr(self.blocks[0], name))
            first._matrix._storage.note_exact_consumer()
        for name in output_names:
            if not hasattr(self._form.members[0], name):
                raise self._error(f"{type(self._form.members[0]).__name__} has no output named {name!r}")
            setattr(self, name, self._form.output(name))

    def __getattr__(self, name: str) -> Any:
        """Only reached for a name that is not among the outputs, which are set per instance."""
        if name in self._step_settings:
            return getattr(self._step_settings[name][0], name)
        raise AttributeError(f"this SequencerBlock has no attribute {name!r}; is it among its output_names?")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._step_settings:
            super().__setattr__(name, value)
            return
        for block in self._step_settings[name]:
            setattr(block, name, value)
        if not all(name in tracked_attributes(type(block)) for block in self._step_settings[name]):
            tracing.rewire()

    @property
    def capturable(self) -> bool:
        """Whether a Model replays it. Unless assigned, whether the blocks of all its steps allow that."""
        return bool(vars(self).get("capturable", self._form.capturable))

    @capturable.setter
    def capturable(self, value: bool) -> None:
        vars(self)["capturable"] = value

    @property
    def is_loss(self) -> bool:
        """Whether the block that it runs is a loss."""
        return is_loss(self._form.members[0])

    @property
    def loss(self) -> Any:
        """What `calculate_loss` last found: a list by step, or one number under 'mean' or 'sum'."""
        return self._form.result("loss")

    @property
    def count(self) -> Any:
        """The weight of what `loss` is a mean of, in the same form."""
        return self._form.result("count")

    def fprop(self) -> None:
        """Run the steps of the present length."""
        self._check_lengths()
        call_each([*self._carried, self._form], "fprop")
        if self._length:
            last = self.blocks[0 if self._plan.reverse else self._length.value - 1]
            for state, name in zip(self._carried, self._plan.prev_names, strict=False):
                state.keep(getattr(last, name))

    def bprop(self) -> None:
        """Backpropagate through those steps, from the one that ran last."""
        call_each([self._form, *self._carried], "bprop")

    def calculate_loss(self, context: Context) -> None:
        """Over a loss block, set `loss` and `count` once `context` has caught up."""
        self._form.calculate_loss(context)

    def reset_state(self) -> None:
        """Start the next batch from the paddings again."""
        call_each(self._carried, "reset")

    def set_training_mode(self) -> None:
        """Put the blocks of all steps into training mode, in which dropout and noise are on."""
        call_each(self._form.members, "set_training_mode")

    def set_testing_mode(self) -> None:
        """Put the blocks of all steps into testing mode, in which dropout and noise are off."""
        call_each(self._form.members, "set_testing_mode")

    def _fix_names(self) -> None:
        """Each argument of the steps' blocks is either passed on to them when assigned, or fixed."""
        super()._fix_names()
        own = {*self._fixed_names, *vars(self), *dir(type(self))}
        arguments = {*named_arguments(self._plan.block_class), *self._plan.options}
        if isinstance(first := self._form.members[0], Block):
            arguments.update(first._argument_names())
        arguments -= own
        settings = defaultdict(list)
        tracked: Callable[[type], set[str]] = functools.cache(tracked_attributes)
        for member in self._form.members:
            for block in with_inner_blocks(member):
                for name in tracked(type(block)) - own:
                    settings[name].append(block)
            if has_own_passes(member):
                for name in arguments & getattr(member, "__dict__", {}).keys():
                    if not isinstance(getattr(member, name), (Connector, Matrix, List)):
                        settings[name].append(member)
        self._step_settings = dict(settings)
        self._fixed_names = {*self._fixed_names, *arguments}

    def _state(self) -> State:
        state = super()._state()
        for name, carried in zip(self._plan.prev_names, self._carried, strict=False):
            state |= {f"{name}.{part}": item for part, item in carried._state().items()}
        known = set(map(id, state.values()))
        for t, member in enumerate(self._form.members):  # such as the running statistics of each step
            kept = member._state() if isinstance(member, Stateful) else {}
            state |= {f"blocks.{t}.{name}": item for name, item in kept.items() if id(item) not in known}
        return state

    def _padding(self, padding: Any, block_class: Any, params: Sequence[Any], batches: Sequence[Any]) -> Any:
        """Zeros for a width, or for None if a built-in cell's R gives the width."""
        if padding is None and isinstance(block_class, type) and issubclass(block_class, RecurrentBlock):
            R = dict(zip(inspect.signature(block_class).parameters, params, strict=False)).get("R")
            padding = getattr(R, "nrows", None)
        if padding is None:
            raise self._error("a cell of your own needs paddings: initial states, or widths for zeros")
        if not isinstance(padding, (numbers.Integral, ShapeElement)):
            return padding
        batch = next((x.nrows for x in batches if hasattr(x, "nrows")), None)
        if batch is None:
            raise self._error("zero states take the batch size from a sequence or another padding")
        dtypes = (x.dtype for x in (*params, *batches) if hasattr(x, "nrows") and x.dtype in _dtypes.FLOATS)
        return Connector(self._matrix_kind._zeros((batch, padding), next(dtypes, "float"), self.device_id))

    def _as_list(self, sequence: List | Sequence[Any]) -> List:
        if isinstance(sequence, (Connector, Matrix)):
            raise TypeError(f"{type(self).__name__}: each sequence is a List of steps, not a single matrix")
        return sequence if isinstance(sequence, List) else List(sequence)

    def _check_lengths(self) -> None:
        for key, sequence in self._sequences.items():
            if len(sequence) < self._length:
                raise self._error(
                    f"sequence {key} has {len(sequence)} steps, but the first has {self._length}"
                )
