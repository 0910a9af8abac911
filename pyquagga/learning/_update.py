"""What every step has in common: one fused, replayed update of all parameters.

Plain descent scatters a sparse gradient's rows straight into the parameter. A rule with moments scatters them
into a table of zeros, and runs the dense kernel on that; clipping by norm uses the table too. It is allocated
only if needed, and cleaned by clearing just the touched rows.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Protocol

from pyquagga._base import tracing
from pyquagga._base.fixed_arguments import FixedArguments, is_built_in
from pyquagga._replay import Replayer
from pyquagga.backends._arguments import NORM_SCALE, UpdateRule
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, SparseMatrix
from pyquagga.matrix._core.access import number
from pyquagga.matrix._core.view import matrix_of
from pyquagga.matrix._stateful import State, Stateful

Parameters = Iterable[Connector] | Mapping[str, Connector]


class Policy(Protocol):
    @property
    def value(self) -> float: ...


class Step(FixedArguments, Stateful):
    """`moments` names the rule's m and v, where it has them."""

    _assignable = ("learning_rate_policy", "momentum_policy", "blocking_contexts")

    def __init__(
        self,
        parameters: Parameters,
        rule: UpdateRule,
        moments: str,
        learning_rate_policy: Policy,
        momentum_policy: Policy | None = None,
    ) -> None:
        name = type(self).__name__
        given = parameters.values() if isinstance(parameters, Mapping) else parameters
        self.parameters = [] if isinstance(given, Connector) else list(dict.fromkeys(given))
        if not self.parameters or not all(getattr(p, "bpropagable", None) is True for p in self.parameters):
            raise ValueError(f"{name} needs Connectors with gradients, such as trainable_parameters.values()")
        policies: dict[str, Policy | None] = {"learning rate": learning_rate_policy}
        if rule.name != "adam" and "m" in moments:
            policies["momentum"] = momentum_policy
        for role, policy in policies.items():
            if not hasattr(policy, "value"):
                raise TypeError(
                    f"{name} takes its {role} from a policy, such as FixedValuePolicy({policy!r})"
                )
        if rule.clip_norm is not None and not 0 < rule.clip_norm < math.inf:
            raise ValueError(f"{name}: clip_norm must be a positive number or None, not {rule.clip_norm}")
        self.learning_rate_policy, self.momentum_policy = learning_rate_policy, momentum_policy
        self.blocking_contexts: list[Context] = []  # Ordering is automatic, so there is none to wait for.
        self._rule = rule
        self._members = [_Member(parameter, moments) for parameter in self.parameters]
        alike = defaultdict(list)
        for member in self._members:
            alike[type(member.values), member.values.device_id, member.values.dtype].append(member)
        self._groups = [_Group(members) for members in alike.values()]
        self._settings = [0.0, 0.0]  # as the devices have them
        self._replayed_update = Replayer(self._update)

    def notify(self) -> None:
        """Update every parameter from its gradient, at the policies' present values. This never waits."""
        tracing.forbid_replay()  # of whatever calls this, since the policies must be read each time
        for place, policy in enumerate((self.learning_rate_policy, self.momentum_policy)):
            if policy is not None and (value := number(policy.value)) != self._settings[place]:
                for group in self._groups:
                    group.setting[place].fill(group.context, value)
                self._settings[place] = value
        try:
            self._replayed_update()
        except BaseException:
            for member in self._members:
                member.start_afresh()
            raise

    @property
    def _updates(self) -> Matrix:
        """How many there have been, which leaves out the steps whose gradient's norm was not finite."""
        return self._groups[0].steps

    def _argument_names(self) -> set[str]:
        """With the names that other libraries' optimizers have for what a policy gives here."""
        others = {"learning_rate", "lr", "momentum"} if is_built_in(type(self)) else set()
        return super()._argument_names() | others

    def _fix_names(self) -> None:
        super()._fix_names()
        if (
            is_built_in(type(self)) and self.momentum_policy is None
        ):  # Its rule has no momentum to give it to.
            self._fixed_names = {*self._fixed_names, "momentum_policy"}

    def _update(self) -> None:
        gradients = [group.gradients() for group in self._groups]
        if self._rule.clip_norm is not None:
            for group, own in zip(self._groups, gradients, strict=True):
                group.measure(*own)
            self._share_norm()
        for group, own in zip(self._groups, gradients, strict=True):
            group.update(self._rule, *own)

    def _share_norm(self) -> None:
        first, *others = self._groups
        for group in others:
            first.received_norm.assign(first.context, group.squared_norm)
            first.squared_norm.add(first.context, first.received_norm)
        for group in others:
            group.squared_norm.assign(group.context, first.squared_norm)

    def _state(self) -> State:
        state: State = {f"steps.{i}": group.steps for i, group in enumerate(self._groups)}
        for i, member in enumerate(self._members):
            state |= {f"{name}.{i}": moment for name, moment in member.moments.items()}
        return state


class _Member:
    def __init__(self, parameter: Connector, moments: str) -> None:
        self.parameter, self.values = parameter, parameter._matrix
        self.moments = {name: Matrix.empty_like(parameter) for name in moments}

    @cached_property
    def zeros(self) -> Matrix:
        """Room to add up a sparse gradient. Whoever does so calls `erase` afterwards."""
        return Matrix.empty_like(self.values)

    def gradient(self, context: Context) -> Matrix | SparseMatrix:
        """The parameter's gradient, on the parameter's device."""
        if type(self.parameter) is not Connector:
            tracing.forbid_replay()  # A user's class may go by state that a trace cannot see.
        gradient = self.parameter.backward_matrix
        if isinstance(gradient, SparseMatrix):
            return gradient
        dense = matrix_of(gradient)
        dense._require_shape("a parameter's gradient", self.values.shape)
        dense._require("a parameter's gradient", self.values.dtype)
        if dense.device_id == self.values.device_id:
            return dense
        self._received_gradient.assign(context, dense)
        return self._received_gradient

    def erase(self, context: Context, gradient: SparseMatrix) -> None:
        for table, indexes, rows in gradient._as_rows_of(self.zeros):
            table._clear_rows(context, table._indexes_of(rows, indexes))

    def start_afresh(self) -> None:
        """An update that failed halfway may have left its gradient in `zeros`."""
        if "zeros" in vars(self):
            self.zeros.fill(self.zeros._context_for(None), 0)

    @cached_property
    def _received_gradient(self) -> Matrix:
        return Matrix.empty_like(self.values)


_Dense = dict[_Member, Matrix]
_Sparse = dict[_Member, SparseMatrix]


class _Group:
    """The parameters that one launch can update: those of one device and dtype.

    Moments decay everywhere, so a rule that has them sees a sparse gradient as a dense one. Plain
    descent, and its norm, visit only the rows that were touched.
    """

    def __init__(self, members: list[_Member]) -> None:
        self._members = members
        like = members[0].values
        # What changes from step to step lives on the device, where a replayed graph finds it.
        self._settings = like._zeros((2,), "float64", like.device_id)
        self.setting = self._settings[0], self._settings[1]  # the learning rate and the momentum
        self.steps = like._zeros((1,), "float64", like.device_id)
        self._applied_learning_rate = Matrix.empty_like(self.steps)
        self._product = Matrix.empty_like(self.steps)
        self.squared_norm = like._zeros((2,), "float64", like.device_id)  # as `sum_of_squares` leaves it
        self._plain_square, self._scaled_square = self.squared_norm[0:1], self.squared_norm[1:2]
        self.received_norm = Matrix.empty_like(self.squared_norm)  # another device's

    @property
    def context(self) -> Context:
        return self.steps._context_for(None)

    def gradients(self) -> tuple[_Dense, _Sparse]:
        dense, sparse = {}, {}
        for member in self._members:
            gradient = member.gradient(self.context)
            if isinstance(gradient, SparseMatrix):
                sparse[member] = gradient
                if member.moments:
                    dense[member] = member.zeros
                    dense[member].add(self.context, gradient)
            else:
                dense[member] = gradient
        return dense, sparse

    def measure(self, dense: _Dense, sparse: _Sparse) -> None:
        context = self.context
        arrays = [self._flat(gradient, Matrix._read) for gradient in dense.values()]
        context._launch(self.steps._backend.sum_of_squares, self.squared_norm._write(context), arrays)
        for member, gradient in sparse.items():
            if member not in dense:
                # With G the sum of the additions, ‖G‖² = Σ rows · G[indexes], however the indexes repeat.
                member.zeros.add(context, gradient)
                for table, indexes, rows in gradient._as_rows_of(member.zeros):
                    sums = rows._temporary("update")
                    table.slice_rows(context, indexes, sums)
                    self._add_to_squared_norm(rows, sums)
                member.erase(context, gradient)

    def _add_to_squared_norm(self, a: Matrix, b: Matrix) -> None:
        """Add ``Σ a * b``, in both of the norm's forms. This overwrites b."""
        context = self.context
        self._product._sum_of(context, a, weights=b)
        self._plain_square.add(context, self._product)
        if a.dtype == "float64":  # Its products may have overflowed, which those of float32 never do.
            b.scale(context, NORM_SCALE)
            self._scaled_square._sum_of(context, a, weights=b, beta=1.0)
        else:
            self._scaled_square.add_scaled(context, NORM_SCALE, self._product)

    def update(self, rule: UpdateRule, dense: _Dense, sparse: _Sparse) -> None:
        context, tensors = self.context, []
        for member, gradient in dense.items():
            slope = self._flat(gradient, Matrix._read)
            written = (member.values, member.moments.get("m"), member.moments.get("v"))
            values, m, v = (None if each is None else self._flat(each, Matrix._modify) for each in written)
            tensors.append((values, slope, m, v))
        counts = self.steps._modify(context), self._applied_learning_rate._write(context)
        scalars = self._settings._read(context), *counts, self.squared_norm._read(context)
        context._launch(self.steps._backend.update, rule, tensors, *scalars)
        for member, additions in sparse.items():
            if member in dense:
                member.erase(context, additions)
                continue
            for table, indexes, rows in additions._as_rows_of(member.values):
                descent = rows._temporary("update")
                descent._apply(context, "weigh", self._applied_learning_rate, rows)
                table.add_scaled_rows_slice(context, indexes, -1.0, descent)

    def _flat(self, matrix: Matrix, access: Any) -> Any:
        layout = matrix._layout().flattened()
        if layout is None or (layout.strides != (1,) and layout.size > 1):
            raise ValueError(
                f"a step needs contiguous parameters, and {matrix!r} is a view or has lost columns"
            )
        return access(matrix, self.steps._context_for(None, matrix), layout)
