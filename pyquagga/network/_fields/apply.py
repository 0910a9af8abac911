"""Any block as a field."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from pyquagga._base import dtypes
from pyquagga._base.fixed_arguments import is_built_in
from pyquagga.blocks import BatchNormBlock, LastSelectorBlock, MultiplyBlock, SequencerBlock
from pyquagga.blocks._core.block import is_loss
from pyquagga.blocks._core.order import with_inner_blocks
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.final_state import KeepLast
from pyquagga.blocks._sequences.forms import takes_by_step
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._methods.random import watching_generators
from pyquagga.network._core.builder import Builder, Init, Value, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._core.schema import Schema
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._onnx.blocks import translate
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.utils import List


class Parameter(Field):
    """A learnt array, named ``<field>.W``, for Apply to give to a block.

    Args:
        nrows: Its first size.
        ncols: Its second size, if it has one.
        more_sizes: Any further sizes.
        init: Its first values: a number, an array, or a function of (rng, shape). By default uniform within
            ±1/√n, where n is the first size or, with three axes or more, the product of the others.
        tied: Another Parameter, whose array it is.
        frozen: Whether training leaves it as it is. A frozen one can hold a block's running statistics.
    """

    def __init__(
        self,
        nrows: int | Deferred,
        ncols: int | Deferred | None = None,
        *more_sizes: int | Deferred,
        init: Init | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(tied=tied, frozen=frozen)
        self._shape = (nrows,) if ncols is None and not more_sizes else (nrows, ncols, *more_sizes)
        self._init = init

    def build(self, builder: Builder) -> Value:
        shape = builder._shape(self._shape)
        inputs = math.prod(shape[1:]) if len(shape) > 2 else shape[0]
        return Value(builder.parameter("W", shape, builder._init_or(self._init, uniform(inputs**-0.5))))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        return onnx.parameter("W")


class Apply(Field):
    """Any block as a field: ``block_class(*args, **kwargs)``, with Connectors in place of fields.

    A field's Connector has the batch as its first axis. Given sequences, the block runs on each step, as
    under SequencerBlock, and sees (B, D). One that would mix the examples of a batch is refused. A block
    that has `calculate_loss` is one of the network's losses.

    Arguments named `mask` and `device_id` are filled in unless they are given. So are the running statistics
    of a BatchNormBlock, as the frozen parameters ``<field>.running_mean`` and ``<field>.running_var``.

    The sequences must be equally long, unless the block's class has `aligned_arguments`: the groups of those
    that must be. It then gets the others whole at each step of the first, and each ``<name>_mask`` too.

    Args:
        block_class: A built-in block's class, or one of your own.
        args: Its arguments: fields, Options or anything else.
        output: The block's attribute that is the field's value. By default 'output', or the last of `states`.
        states: The width of each output that the block also takes from the step before, after `args`, by
            name. They start as zeros.
        reverse: Whether the steps run from the last to the first.
        stepwise: If False, the block gets whole sequences as Lists, as the pooling blocks do by default.
        kwargs: Its arguments by name.
    """

    def __init__(
        self,
        block_class: Callable[..., Any],
        /,
        *args: Any,
        output: str | None = None,
        states: Mapping[str, int | Deferred] | None = None,
        reverse: bool | Deferred = False,
        stepwise: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*(each for each in (*args, *kwargs.values()) if isinstance(each, Field)))
        self._block_class, self._args, self._kwargs = block_class, args, kwargs
        self._states, self._reverse = dict(states or {}), reverse
        self._carries_state = bool(self._states)
        self._names_output = output is not None
        self._output = output or next(reversed(self._states), "output")
        takes_lists = getattr(block_class, "_takes_lists", False)
        self._stepwise = not takes_lists if stepwise is None else stepwise

    def build(self, builder: Builder) -> Value:
        if not callable(self._block_class):
            raise TypeError(f"the first argument must be a block's class, not {self._block_class!r}")
        sequences = [each for each in self._inputs if builder.value(each).is_sequence]
        others = self._align(builder, sequences)
        steps = builder.value(sequences[0]) if sequences else None
        reverse, gives_loss = bool(builder.setting(self._reverse)), is_loss(self._block_class)
        if gives_loss and self._names_output:
            raise ValueError("a loss has no value to choose, so leave output out")
        meets_padding = gives_loss or reverse or not self._stepwise
        args, kwargs = self._arguments(builder, steps, meets_padding, others)
        with watching_generators() as generators:
            if steps and self._stepwise:
                block = self._sequencer(
                    builder, steps, args, kwargs, [] if gives_loss else [self._output], reverse
                )
            elif self._states or reverse:
                raise ValueError("states and reverse need a sequence to run over, step by step")
            else:
                block = self._block_class(*args, **kwargs | self._statistics(builder, args, kwargs))
        for generator in generators:  # Otherwise every fit, under any seed, would draw the same numbers.
            generator._branch(builder.seed())
        if steps and self._stepwise and any(isinstance(x, BatchNormBlock) for x in with_inner_blocks(block)):
            raise ValueError("BatchNormBlock would count a sequence's padding; use LayerNormBlock on steps")
        builder.add(block)
        if steps and builder._carries_state:
            self._keep_states(builder, block, steps)
        value = (
            Value(block) if gives_loss else self._result(builder, getattr(block, self._output, None), steps)
        )
        if steps and (not value.is_sequence or (reverse and self._states)):
            self._require_mask(builder)
        return value

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        kind = self._block_class
        if self._states or self._output != "output":
            raise NotImplementedError(f"the {self._output!r} of {getattr(kind, '__name__', kind)}")
        return translate(onnx, kind, inspect.signature(kind).bind_partial(*self._args, **self._kwargs))

    def _named_arguments(self) -> dict[str, Any]:
        return dict(inspect.signature(self._block_class).bind_partial(*self._args, **self._kwargs).arguments)

    def _align(self, builder: Builder, sequences: list[Field]) -> list[str]:
        """Returns the names of the arguments that need not be as long as the first sequence."""
        groups = getattr(self._block_class, "aligned_arguments", None)
        if groups is None:
            builder.align(*sequences)
            return []
        named = {
            name: each for name, each in self._named_arguments().items() if any(each is x for x in sequences)
        }
        first = next(iter(named), "")
        if any(each not in named.values() for each in sequences):
            raise TypeError(
                "with aligned_arguments, each sequence must be an argument with a name of its own"
            )
        groups = [*groups, (first, "mask"), *((name, f"{name}_mask") for name in named)]
        for group in groups:
            builder.align(*(named[name] for name in group if name in named))
        with_first = {first}
        while more := {name for group in groups if with_first & set(group) for name in group} - with_first:
            with_first |= more
        return [name for name in named if name not in with_first]

    def _arguments(
        self, builder: Builder, steps: Value | None, meets_padding: bool, others: list[str]
    ) -> tuple[list[Any], dict[str, Any]]:
        def argument(name: str | None, given: Any) -> Any:
            is_mask = name == "mask" and meets_padding
            if not isinstance(given, Field):
                setting = builder.setting(given)
                return _mask_of(builder, steps).steps if is_mask and steps and setting is None else setting
            value = _zero_on_padding(builder, given, steps) if is_mask and steps else builder.value(given)
            if not isinstance(value.output, Connector):
                raise ValueError(f"it needs values, but {builder._node_of(given).name} is a loss")
            return form_of(name, value)

        def form_of(name: str | None, value: Value) -> Any:
            is_whole = self._stepwise and name in others
            return value.steps if value.is_sequence and not is_whole else value.output

        parameters = inspect.signature(self._block_class).parameters
        by_position = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        names = itertools.chain(by_position, itertools.repeat(None))
        args = [argument(name, each) for name, each in zip(names, self._args, strict=False)]
        kwargs = {name: argument(name, each) for name, each in self._kwargs.items()}
        for name in by_position[len(args) :]:  # SequencerBlock wants its first sequence by position.
            if not steps or name not in kwargs or any(isinstance(each, List) for each in args):
                break
            args.append(kwargs.pop(name))
        missing = parameters.keys() - by_position[: len(args)] - kwargs.keys()
        if steps and "mask" in missing:
            mask = _mask_of(builder, steps).steps
            is_next = "mask" in by_position and by_position.index("mask") == len(args)
            if is_next:  # So it comes before the states.
                args.append(mask)
            else:
                kwargs["mask"] = mask
        if hasattr(self._block_class, "aligned_arguments"):
            for name, each in self._named_arguments().items():
                if f"{name}_mask" in missing and isinstance(each, Field) and builder.value(each).is_sequence:
                    kwargs[f"{name}_mask"] = form_of(name, _mask_of(builder, builder.value(each)))
        if "device_id" in missing:
            kwargs["device_id"] = builder.device_id
        return args, kwargs

    def _statistics(self, builder: Builder, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Connector]:
        """Training and inference have blocks of their own, which share nothing but parameters."""
        x = args[2] if len(args) > 2 else kwargs.get("x")
        if self._block_class is not BatchNormBlock or not isinstance(x, Connector) or x.ndim < 2:
            return {}
        return {
            name: builder._parameter(name, x.shape[1:2], start, frozen=True)
            for name, start in (("running_mean", 0.0), ("running_var", 1.0))
            if kwargs.get(name) is None
        }

    def _require_mask(self, builder: Builder) -> None:
        """Otherwise a result would depend on how far its batch is padded."""
        is_given = any(builder._is_mask(each) for each in self._inputs)
        parameters = inspect.signature(self._block_class).parameters
        is_filled_in = hasattr(self._block_class, "aligned_arguments") and any(
            f"{name}_mask" in parameters for name in parameters
        )
        if not (is_given or is_filled_in or "mask" in parameters):
            raise ValueError(
                "the block would take the padding for steps; give it an argument named mask, "
                "which is 0 there, or pass it the sequence's .mask"
            )

    def _sequencer(
        self,
        builder: Builder,
        steps: Value,
        args: list[Any],
        kwargs: dict[str, Any],
        outputs: list[str],
        reverse: bool,
    ) -> SequencerBlock:
        widths = [builder.size(f"the width of {name}", width) for name, width in self._states.items()]
        starts: list[Any] = list(widths)
        if builder._carries_state:
            outputs, starts = [*{*outputs, *self._states}], self._carried_states(builder, steps, widths)
        rest = outputs, self._states, starts, reverse
        named = [name for name, each in kwargs.items() if isinstance(each, List)]
        by_position = any(isinstance(each, List) for each in args)
        takes_whole = hasattr(self._block_class, "aligned_arguments")
        if by_position and not takes_whole and all(takes_by_step(self._block_class, name) for name in named):
            # In this form a built-in block can run all steps at once.
            first = next(i for i, each in enumerate(args) if isinstance(each, List))
            room, length = len(args[first].elements), args[first].length
            sequences = [x if isinstance(x, List) else List([x] * room, length) for x in args[first:]]
            device_id = kwargs.pop("device_id", builder.device_id)
            return SequencerBlock(self._block_class, args[:first], sequences, *rest, device_id, **kwargs)
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key, each in given.items() if isinstance(each, List)]

        def one_step(*steps_and_states: Any) -> Any:
            now = given | dict(zip(keys, steps_and_states, strict=False))
            positional = [now.pop(i) for i in range(len(args))]
            return self._block_class(*positional, *steps_and_states[len(keys) :], **now)

        return SequencerBlock(one_step, [], [given[key] for key in keys], *rest, builder.device_id)

    def _carried_states(self, builder: Builder, steps: Value, widths: list[int]) -> list[Connector]:
        graph, outputs = builder._graph, []
        for name, width in zip(self._states, widths, strict=True):
            carried = builder.add(CarriedState(graph.new_state(steps, width, 0.0), builder.device_id))
            graph.carried[f"{builder._node.name}.0.{name}"] = carried
            outputs.append(carried.output)
        return outputs

    def _keep_states(self, builder: Builder, block: SequencerBlock, steps: Value) -> None:
        mask = _mask_of(builder, steps).output
        for name in self._states:
            last = builder.add(LastSelectorBlock(getattr(block, name), mask=mask))
            builder.add(KeepLast(builder._graph.carried[f"{builder._node.name}.0.{name}"], last))

    def _result(self, builder: Builder, output: Any, steps: Value | None) -> Value:
        if isinstance(output, List) and steps:
            return steps.with_output(output)
        if isinstance(output, (Connector, Matrix)) and output.ndim:
            return Value(output)
        raise ValueError(
            f"the block has no Connector or List of them named {self._output!r}; choose with output="
        )


def chooses_blocks(node: Node) -> bool:
    """Whether the user, and not the library, has chosen its blocks."""
    field = node._field
    return isinstance(field, Apply) or not (is_built_in(type(field)) or isinstance(field, Schema))


def _mask_of(builder: Builder, steps: Value) -> Value:
    return steps.with_output(builder._graph.mask_of(steps, even_if_full=True))


def _zero_on_padding(builder: Builder, field: Field, steps: Value) -> Value:
    """The value of a field that is given as a mask, which must leave out the padding too."""
    mask = builder.value(field)
    is_data = isinstance(builder._node_of(field)._source._field, DataField)
    if builder._is_mask(field) or (is_data and mask.is_sequence) or not isinstance(mask.output, Connector):
        return mask
    if mask.output.dtype not in dtypes.FLOATS:
        raise ValueError("its mask would not be 0 on the padding; give it floats, or a sequence of the data")
    both = MultiplyBlock(_mask_of(builder, steps).output, mask.output, device_id=builder.device_id)
    return steps.with_output(builder.add(both).output)
