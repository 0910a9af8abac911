"""Any block as a field."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyquagga.blocks import SequencerBlock, SequentialHorizontalStackBlock
from pyquagga.blocks._over_steps import OverSteps
from pyquagga.blocks._stack import Stack, can_stack
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.network._builder import Builder, Init, Value, uniform
from pyquagga.network._field import Deferred, Field
from pyquagga.utils import List


class Parameter(Field):
    """A learnt matrix, named ``<field>.W``, for Apply to give to a block. At first within ±1/√nrows."""

    def __init__(
        self,
        nrows: int | Deferred,
        ncols: int | Deferred,
        *,
        init: Init | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(tied=tied, frozen=frozen)
        self._shape, self._init = (nrows, ncols), init

    def _build(self, builder: Builder) -> Value:
        nrows, ncols = (builder.size(*each) for each in zip(("nrows", "ncols"), self._shape, strict=True))
        init = builder.setting(self._init)
        return Value(builder.parameter("W", (nrows, ncols), uniform(nrows**-0.5) if init is None else init))


class Apply(Field):
    """``block_class(*args, **kwargs)``, with Connectors in place of fields. Its value is the block's `output`.

    Given sequences, the block runs on each step, as under SequencerBlock. `states` then names the
    outputs that it also takes from the step before, after `args`, with their widths; they start as zeros,
    and the last is the default `output`. Unless `stepwise`, it gets Lists instead, as the built-in
    pooling blocks do by themselves. A block that has `calculate_loss` is one of the network's losses.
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
        takes_lists = isinstance(block_class, type) and issubclass(
            block_class, (OverSteps, SequentialHorizontalStackBlock)
        )
        self._stepwise = not takes_lists if stepwise is None else stepwise

    def _build(self, builder: Builder) -> Value:
        if not callable(self._block_class):
            raise TypeError(f"the first argument must be a block's class, not {self._block_class!r}")
        sequences = [each for each in self._inputs if builder.value(each).timeline is not None]
        builder.align(*sequences)
        args = [self._argument(builder, each) for each in self._args]
        kwargs = {name: self._argument(builder, each) for name, each in self._kwargs.items()}
        is_loss = hasattr(self._block_class, "calculate_loss")
        if sequences and self._stepwise:
            block = self._sequencer(builder, args, kwargs, [] if is_loss else [self._output])
        elif self._states:
            raise ValueError("states need a sequence to run over, step by step")
        else:
            block = self._block_class(*args, **kwargs)
        builder.add(block)
        if is_loss:
            return Value(block)
        timeline = builder.value(sequences[0]).timeline if sequences else None
        return self._result(builder, getattr(block, self._output, None), timeline)

    def _argument(self, builder: Builder, given: Any) -> Any:
        if not isinstance(given, Field):
            return builder.setting(given)
        value = builder.value(given)
        return value.output if value.timeline is None else List._of_steps(value.output)

    def _sequencer(
        self, builder: Builder, args: list[Any], kwargs: dict[str, Any], outputs: list[str]
    ) -> SequencerBlock:
        widths = [builder.size(f"the width of {name}", width) for name, width in self._states.items()]
        block_class, params, sequences, options = self._as_sequencer_arguments(args, kwargs)
        reverse = bool(builder.setting(self._reverse))
        return SequencerBlock(
            block_class,
            params,
            sequences,
            outputs,
            self._states,
            widths,
            reverse,
            builder.device_id,
            **options,
        )

    def _as_sequencer_arguments(
        self, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, Sequence[Any], Any, Any]:
        """Where the sequences come last, a built-in block can run all steps at once."""
        first = next((i for i, each in enumerate(args) if isinstance(each, List)), len(args))
        if first < len(args) and not any(isinstance(each, List) for each in kwargs.values()):
            steps = args[first]
            rest = [
                x if isinstance(x, List) else List([x] * len(steps.elements), steps.length)
                for x in args[first:]
            ]
            return self._block_class, args[:first], rest, kwargs
        keys = [key for key, each in (*enumerate(args), *kwargs.items()) if isinstance(each, List)]
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs  # type: ignore[operator]

        def one_step(*steps_and_states: Any) -> Any:
            now = given | dict(zip(keys, steps_and_states, strict=False))
            positional = [now.pop(i) for i in range(len(args))]
            return self._block_class(*positional, *steps_and_states[len(keys) :], **now)

        return one_step, [], [given[key] for key in keys], {}

    def _result(self, builder: Builder, output: Any, timeline: str | None) -> Value:
        if isinstance(output, List) and timeline is not None and can_stack(output.elements):
            whole = output._whole or builder.add(Stack(output, output.length, builder.device_id)).output
            return Value(whole, timeline)
        if isinstance(output, (Connector, Matrix)) and output.ndim == 2:
            return Value(output if isinstance(output, Connector) else Connector(output))
        raise ValueError(
            f"the block has no Connector or List of them named {self._output!r}; choose with output="
        )
