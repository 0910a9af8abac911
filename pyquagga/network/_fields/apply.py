"""Any block as a field."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from pyquagga.blocks import BatchNormBlock, SequencerBlock
from pyquagga.blocks._core.block import Block, is_loss
from pyquagga.blocks._core.order import with_inner_blocks
from pyquagga.blocks._sequences.forms import takes_by_step
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._methods.random import watching_generators
from pyquagga.network._core.builder import Builder, Init, Value, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._onnx.blocks import translate
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.utils import List


class Parameter(Field):
    """A learnt array of one size or more, named ``<field>.W``, for Apply to give to a block.

    At first it is within ±1/√n, where n is its first size or, as for filters with three axes or more, the
    product of the others. A `frozen` one is also the place for a block's running statistics.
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


def _check_batch_norms(block: Any, by_step: bool) -> None:
    for member in with_inner_blocks(block):
        if isinstance(member, BatchNormBlock) and by_step:
            raise ValueError("BatchNormBlock would count a sequence's padding; use LayerNormBlock on steps")
        if isinstance(member, BatchNormBlock) and member._state():
            raise ValueError(
                "a BatchNormBlock within the block would keep its running statistics from inference; "
                "pass it frozen Parameters as running_mean and running_var"
            )


class Apply(Field):
    """``block_class(*args, **kwargs)``, with Connectors in place of fields. Its value is the `output`.

    Given sequences, the block runs on each step, as under SequencerBlock. `states` then names the
    outputs that it also takes from the step before, after `args`, with their widths; they start as zeros,
    and the last is the default `output`. Unless `stepwise`, it gets Lists instead, as the built-in
    pooling blocks do by themselves. A block that has `calculate_loss` is one of the network's losses.

    Arguments named `mask` and `device_id` are filled in unless they are given. So are the running statistics
    of a BatchNormBlock, as the frozen parameters ``<field>.running_mean`` and ``<field>.running_var``.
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
        self._output = output or next(reversed(self._states), "output")
        takes_lists = getattr(block_class, "_takes_lists", False)
        self._stepwise = not takes_lists if stepwise is None else stepwise

    def build(self, builder: Builder) -> Value:
        if not callable(self._block_class):
            raise TypeError(f"the first argument must be a block's class, not {self._block_class!r}")
        sequences = [each for each in self._inputs if builder.value(each).is_sequence]
        builder.align(*sequences)
        steps = builder.value(sequences[0]) if sequences else None
        args, kwargs = self._arguments(builder, steps)
        reverse = bool(builder.setting(self._reverse))
        scores = is_loss(self._block_class)
        with watching_generators() as generators:
            if steps and self._stepwise:
                block = self._sequencer(builder, args, kwargs, [] if scores else [self._output], reverse)
            elif self._states or reverse:
                raise ValueError("states and reverse need a sequence to run over, step by step")
            else:
                block = self._block_class(*args, **kwargs | self._statistics(builder, args, kwargs))
        for generator in generators:  # Otherwise every fit, under any seed, would draw the same numbers.
            generator._branch(builder.seed())
        _check_batch_norms(block, by_step=bool(steps and self._stepwise))
        builder.add(block)
        builder._node._min_rows = max(
            each._fewest_rows if isinstance(each, Block) else 1 for each in with_inner_blocks(block)
        )
        value = Value(block) if scores else self._result(builder, getattr(block, self._output, None), steps)
        if steps and (value.timeline is None or (reverse and self._states)):
            self._require_mask(builder)
        return value

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        kind = self._block_class
        if self._states or self._output != "output":
            raise NotImplementedError(f"the {self._output!r} of {getattr(kind, '__name__', kind)}")
        return translate(onnx, kind, inspect.signature(kind).bind_partial(*self._args, **self._kwargs))

    def _arguments(self, builder: Builder, steps: Value | None) -> tuple[list[Any], dict[str, Any]]:
        def argument(given: Any) -> Any:
            if not isinstance(given, Field):
                return builder.setting(given)
            value = builder.value(given)
            if not isinstance(value.output, Connector):
                raise ValueError(f"it needs values, but {builder._node_of(given).name} is a loss")
            return value.steps if value.is_sequence else value.output

        args = [argument(each) for each in self._args]
        kwargs = {name: argument(each) for name, each in self._kwargs.items()}
        parameters = inspect.signature(self._block_class).parameters
        by_position = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        for name in by_position[len(args) :]:  # SequencerBlock wants its first sequence by position.
            if not steps or name not in kwargs or any(isinstance(each, List) for each in args):
                break
            args.append(kwargs.pop(name))
        missing = parameters.keys() - by_position[: len(args)] - kwargs.keys()
        if steps and "mask" in missing:
            mask = List._of_steps(builder._graph.mask_of(steps, even_if_full=True))
            if by_position[len(args) :][:1] == ["mask"]:  # So it comes before the states.
                args.append(mask)
            else:
                kwargs["mask"] = mask
        if "device_id" in missing:
            kwargs["device_id"] = builder.device_id
        return args, kwargs

    def _statistics(self, builder: Builder, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Connector]:
        """Training and inference have blocks of their own, which share nothing but parameters."""
        x = args[2] if args[2:] else kwargs.get("x")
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
        if not is_given and "mask" not in inspect.signature(self._block_class).parameters:
            raise ValueError(
                "the block would take the padding for steps; give it an argument named mask, "
                "which is 0 there, or pass it the sequence's .mask"
            )

    def _sequencer(
        self, builder: Builder, args: list[Any], kwargs: dict[str, Any], outputs: list[str], reverse: bool
    ) -> SequencerBlock:
        widths = [builder.size(f"the width of {name}", width) for name, width in self._states.items()]
        rest = outputs, self._states, widths, reverse
        named = [name for name, each in kwargs.items() if isinstance(each, List)]
        by_position = any(isinstance(each, List) for each in args)
        if by_position and all(takes_by_step(self._block_class, name) for name in named):
            # In this form a built-in block can run all steps at once.
            first, steps = next((i, each) for i, each in enumerate(args) if isinstance(each, List))
            room, length = len(steps.elements), steps.length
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

    def _result(self, builder: Builder, output: Any, steps: Value | None) -> Value:
        if isinstance(output, List) and steps:
            return steps.with_output(output)
        if isinstance(output, (Connector, Matrix)) and output.ndim:
            return Value(output)
        raise ValueError(
            f"the block has no Connector or List of them named {self._output!r}; choose with output="
        )
