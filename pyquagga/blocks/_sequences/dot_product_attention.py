"""Scaled dot-product attention (Vaswani et al., 2017)."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any, SupportsIndex

from pyquagga._base import tracing
from pyquagga._ops.attention import Attention, FusedAttention, Gradients, Operands, UnfusedAttention
from pyquagga.blocks._core.block import call_each
from pyquagga.blocks._sequences.over_steps import ReadsSteps, Steps
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List


class DotProductAttentionBlock(ReadsSteps):
    """For each query and head, the mean of the values, weighted by ``softmax(query · keys / √(D / heads))``.

    A sequence is a List of (B, width), or one (steps, B, width) Connector. `output` has the form of `queries`
    and the width of `values`. A query without keys gives zeros.

    Args:
        queries: A sequence of T steps and width D, or one (B, D).
        keys: A sequence of S steps and width D.
        values: A sequence of S steps.
        keys_mask: (B, S), or a sequence of (B, 1). Keys and values where it is 0 may hold anything.
        device_id: The block's device; None means the current one.
        heads: Into how many equal parts the columns are cut, each with weights of its own.
        causal: Whether query t sees only the keys 0..t.
    """

    capturable = True
    aligned_arguments = (("keys", "values"),)
    _attention = tracing.TrackedAttribute[
        Attention
    ]()  # as the latest `fprop` ran it, which `bprop` must match

    def __init__(
        self,
        queries: Steps,
        keys: Steps,
        values: Steps,
        keys_mask: Steps | None = None,
        device_id: SupportsIndex | None = None,
        *,
        heads: SupportsIndex = 1,
        causal: bool = False,
    ) -> None:
        super().__init__(keys, keys_mask, device_id, "keys")
        self._heads, self._is_causal, dtype = operator.index(heads), bool(causal), self.x.dtype
        (self._queries, self._dL_dqueries), (self._values, self._dL_dvalues) = (
            self._variable(name, self._as_one(self._as_sequence(name, given)), dtype)
            for name, given in (("queries", queries), ("values", values))
        )
        self._check_shapes()
        self._result = self._new_output((*self._queries._sizes[:-1], self._values._sizes[2]), dtype)
        by_step = isinstance(queries, (List, list, tuple))
        self.output: Any = List._of_steps(self._result) if by_step else self._result

        operand, _ = self.x._operand_format(self._precision)
        q, k, v = (
            self._new_matrix(_with_steps(each)._sizes, operand)
            for each in (self._queries, self.x, self._values)
        )
        mask = None if self._mask is None else self._new_matrix((self._batch, self._length), dtype)
        self._operands = Operands(q, k, v, mask)
        self._averaging: tuple[UnfusedAttention, Connector] | None = None  # once `weights` is in use
        if FusedAttention.suits(self._operands, self._heads):
            self._attention = FusedAttention(
                self._operands, self._heads, self._is_causal, self._has_gradients
            )
        else:
            self._attention = self._unfused

    @cached_property
    def weights(self) -> Connector:
        """Their mean over the heads, (T, B, S) or (B, S), without a gradient, from the next `fprop` on."""
        mean = self._new_constant((*self._queries._sizes[:-1], self._length), self.x.dtype)
        self._averaging = self._unfused, mean
        tracing.rewire()
        return mean

    def fprop(self) -> None:
        self._check_mask()
        self._check_shapes()
        call_each(self._stacks, "fprop")
        context, y = self.x._context_for(self.context), _with_steps(self._result._matrix)
        if self._averaging is not None:
            self._attention = self._unfused
        if self._has_scores:
            self._prepare_keys_and_values(context)
            self._attention.forward(context, y, _with_steps(self._queries))
        else:
            y.fill(context, 0.0)
        self._result.fprop()
        if self._averaging is not None:
            unfused, mean = self._averaging
            unfused.average_heads(context, _with_steps(mean._matrix))
            mean.fprop()

    def bprop(self) -> None:
        if not (self._has_gradients and self._has_scores):
            return
        dq = None if self._dL_dqueries is None else _with_steps(self._dL_dqueries)
        dy, y = _with_steps(self._result._dense_gradient), _with_steps(self._result._matrix)
        gradients = Gradients(dq, self.dL_dx, self._dL_dvalues)
        self._attention.backward(self.x._context_for(self.context), gradients, dy, y)
        call_each(self._stacks, "bprop")

    @cached_property
    def _unfused(self) -> UnfusedAttention:
        """Made only if needed, since its memory grows with the product of the lengths."""
        return UnfusedAttention(self._operands, self._heads, self._is_causal, self._precision)

    @property
    def _has_scores(self) -> bool:
        return bool(self._queries.nelems and self.x.nelems)

    def _prepare_keys_and_values(self, context: Context) -> None:
        """A decoder asks at every step, but its keys and values change only once."""
        _, k, v, mask = self._operands
        sources = [self.x, self._values] if self._mask is None else [self.x, self._values, self._mask]
        if all(each._equals(k) for each in sources):
            return
        for operand, source in ((k, self.x), (v, self._values)):
            if self._mask is None:
                operand._apply(context, "copy", source)
            else:  # A weight of 0 would not keep NaN out of a product.
                operand._apply(context, "select", self._mask, source, options=(0, 0))
        if self._mask is not None and mask is not None:
            mask._apply(context, "copy", self._mask._selected(2, 0)._transposed())
        for each in sources:
            each._mark_cast_valid(k)

    def _check_shapes(self) -> None:
        (S, B, D), queries, values = self.x.shape, self._queries, self._values
        if queries.ndim not in (2, 3) or queries.shape[-2:] != (B, D):
            raise self._error(f"queries must have steps of shape {(B, D)}, not the shape {queries.shape}")
        if values.ndim != 3 or values.shape[:2] != (S, B):
            raise self._error(f"values must have {S} steps of {B} rows, not the shape {values.shape}")
        for each in (self.x, queries, values):
            width = each.shape[-1]
            if self._heads < 1 or not width or width % self._heads:
                raise self._error(f"{self._heads} heads cannot share a width of {width} equally")
            if width != each._capacities[-1]:
                raise self._error("the widths of its inputs cannot shrink")


def _with_steps(x: Matrix) -> Matrix:
    return x if x.ndim == 3 else x._with_unit_axis(0)
