"""Optimizers. `notify` updates all parameters with a few launches, however many there are.

With `clip_norm`, gradients are taken as scaled down so that their joint norm is at most that, and
a step whose norm is not finite changes nothing. The gradient buffers themselves are left alone.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from pyquagga import _tracing
from pyquagga._replay import Replayer
from pyquagga.backends._arguments import UpdateRule
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._access import number
from pyquagga.matrix._stateful import State, Stateful

__all__ = ["AdamStep", "SgdStep"]

_Parameters = Iterable[Connector] | Mapping[str, Connector]


class _Policy(Protocol):
    @property
    def value(self) -> float: ...


class _Group:
    """The parameters that one launch can update: those of one device and dtype."""

    def __init__(self, parameters: list[Connector], moments: dict[Connector, list[Matrix]]) -> None:
        self._parameters, self._moments = parameters, moments
        like = parameters[0]._matrix
        # What changes from step to step lives on the device, where a replayed graph finds it.
        self.rate, self.steps, self.squared_norm, self.arrival = (
            like._zeros((1,), "float64", like.device_id) for _ in range(4)
        )

    @property
    def context(self) -> Context:
        return self.rate._context_for(None)

    def measure(self) -> None:
        context = self.context
        gradients = [self._flat(p.backward_matrix, Matrix._read) for p in self._parameters]
        context._launch(self.rate._backend.sum_of_squares, self.squared_norm._write(context), gradients)

    def update(self, rule: UpdateRule) -> None:
        context, tensors = self.context, []
        for parameter in self._parameters:
            gradient = self._flat(parameter.backward_matrix, Matrix._read)
            values, *moments = (
                self._flat(m, Matrix._modify) for m in (parameter._matrix, *self._moments[parameter])
            )
            tensors.append((values, gradient, *moments))
        scalars = self.rate._read(context), self.steps._modify(context), self.squared_norm._read(context)
        context._launch(self.rate._backend.update, rule, tensors, *scalars)

    def _flat(self, matrix: Matrix, access: Any) -> Any:
        layout = matrix._layout().flattened()
        if layout is None or (layout.strides != (1,) and layout.size > 1):
            raise ValueError(
                f"a step needs contiguous parameters, and {matrix!r} is a view or has lost columns"
            )
        return access(matrix, self.rate._context_for(None, matrix), layout)


class _Step(Stateful):
    def __init__(
        self,
        parameters: _Parameters,
        learning_rate_policy: _Policy,
        rule: UpdateRule,
        moments: tuple[str, ...],
    ) -> None:
        name = type(self).__name__
        self.parameters = list(
            dict.fromkeys(parameters.values() if isinstance(parameters, Mapping) else parameters)
        )
        if not self.parameters or not all(
            isinstance(p, Connector) and p.bpropagable for p in self.parameters
        ):
            raise ValueError(f"{name} needs Connectors with gradients, such as trainable_parameters.values()")
        if not hasattr(learning_rate_policy, "value"):
            raise TypeError(
                f"{name} takes its rate from a policy, such as FixedValuePolicy({learning_rate_policy!r})"
            )
        if rule.clip_norm is not None and not 0 < rule.clip_norm < math.inf:
            raise ValueError(f"{name}: clip_norm must be a positive number or None, not {rule.clip_norm}")
        self.learning_rate_policy = learning_rate_policy
        self.blocking_contexts: list[Context] = []  # Ordering is automatic, so there is none to wait for.
        self._rule, self._moment_names = rule, moments
        self._moments = {p: [Matrix.empty_like(p) for _ in moments] for p in self.parameters}
        alike = defaultdict(list)
        for p in self.parameters:
            alike[type(p._matrix), p.device_id, p.dtype].append(p)
        self._groups = [_Group(members, self._moments) for members in alike.values()]
        self._rate = 0.0
        self._replayed_update = Replayer(self._update)

    def notify(self) -> None:
        _tracing.forbid_replay()  # of whatever calls this, since the policy must be read each time
        rate = number(self.learning_rate_policy.value)
        if rate != self._rate:
            for group in self._groups:
                group.rate.fill(group.context, rate)
            self._rate = rate
        self._replayed_update()

    def _update(self) -> None:
        if self._rule.clip_norm is not None:
            self._measure()
        for group in self._groups:
            group.update(self._rule)

    def _measure(self) -> None:
        """Give every group the squared norm of all gradients."""
        first, *others = self._groups
        first.measure()
        for group in others:
            group.measure()
            first.arrival.assign(first.context, group.squared_norm)
            first.squared_norm.add(first.context, first.arrival)
        for group in others:
            group.squared_norm.assign(group.context, first.squared_norm)

    def _state(self) -> State:
        state: State = {f"steps.{i}": group.steps for i, group in enumerate(self._groups)}
        for i, moments in enumerate(self._moments.values()):
            state |= {f"{name}.{i}": moment for name, moment in zip(self._moment_names, moments, strict=True)}
        return state


class SgdStep(_Step):
    """``p -= rate * g``"""

    def __init__(
        self, parameters: _Parameters, learning_rate_policy: _Policy, *, clip_norm: float | None = None
    ) -> None:
        super().__init__(parameters, learning_rate_policy, UpdateRule("sgd", clip_norm), ())


class AdamStep(_Step):
    """Adam (Kingma and Ba, 2015). With m and v the moving means of g and g², at step t::

        p -= rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / sqrt(v + epsilon)

    ``epsilon_inside_root=False`` gives the paper's and PyTorch's form instead::

        p -= rate * (m / (1 - beta1**t)) / (sqrt(v / (1 - beta2**t)) + epsilon)
    """

    def __init__(
        self,
        parameters: _Parameters,
        learning_rate_policy: _Policy,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        epsilon_inside_root: bool = True,
        clip_norm: float | None = None,
    ) -> None:
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and epsilon >= 0):
            raise ValueError(
                f"AdamStep needs betas in [0, 1) and epsilon >= 0, not {beta1}, {beta2} and {epsilon}"
            )
        rule = UpdateRule("adam", clip_norm, float(beta1), float(beta2), float(epsilon), epsilon_inside_root)
        super().__init__(parameters, learning_rate_policy, rule, ("m", "v"))
