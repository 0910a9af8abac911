"""Losses against class labels. Samples whose mask is 0 may hold anything, as may their labels."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga._base import dtypes
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._core.criterion import IDENTITY, Criterion
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.access import read_each


class NllBlock(Criterion):
    """The negative log-likelihood: a loss whose terms are ``-weight[t] * x[t]`` for each label t.

    Args:
        x: Log-probabilities, (N, C, ...) or (..., C).
        true_labels: Integers: (N, ...) for the first shape of x, and (..., 1) for the second. A lone sample
            (C,) may have a label of shape ().
        mask: Weights in the labels' shape, or None.
        weight: A constant weight for each class, (C,), or None.
        reduction: 'mean' divides the terms' sum by ``Σ weight[t]``, and 'sum' does not.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "true_labels", "mask")

    def __init__(
        self,
        x: Input,
        true_labels: Input,
        mask: Input | None = None,
        *,
        weight: Input | None = None,
        reduction: str = "mean",
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, mask, reduction, device_id)
        self.true_labels = self._constant(true_labels)
        self.true_labels._require("NllBlock: true_labels", *dtypes.INTEGERS)
        self.weight = None if weight is None else self._constant(weight)
        self._has_column = self.true_labels.ndim == self.x.ndim
        self._axis = self.x.ndim - 1 if self._has_column else min(1, self.x.ndim - 1)
        self._check_shapes()
        sizes = self._as_column(self.true_labels)._sizes
        self._losses, self._weights = (self._new_matrix(sizes, self.x.dtype) for _ in range(2))

    def fprop(self) -> None:
        self._check_shapes()
        context = self._losses._context_for(self.context)
        labels, mask = (
            self._as_column(self.true_labels),
            None if self.mask is None else self._as_column(self.mask),
        )
        operands = self.x._with_axis_last(self._axis), labels, self.weight, mask
        arrays = read_each(context, *operands)
        results = self._losses._write(context), self._weights._write(context)
        context._launch(self.x._backend.nll_forward, *results, *arrays)
        self._add_up(IDENTITY, self._losses, None, self._weights)

    def bprop(self) -> None:
        if self.dL_dx is None or not self.x.nelems:
            return
        context = self._losses._context_for(self.context)
        alpha, weights = self._slopes_of_terms(self._losses, self._weights)
        arrays = read_each(context, self._as_column(self.true_labels), weights)
        dL_dx = self.dL_dx._with_axis_last(self._axis)._modify(context)
        context._launch(self.x._backend.nll_backward, dL_dx, *arrays, alpha)

    def _as_column(self, by_sample: Matrix) -> Matrix:
        return by_sample if self._has_column else by_sample._with_unit_axis(by_sample.ndim)

    def _check_shapes(self) -> None:
        *samples, classes = self.x._with_axis_last(self._axis).shape
        if not classes:
            raise self._error(f"x of shape {self.x.shape} has no classes")
        self._expect("true_labels", self.true_labels, (*samples, 1) if self._has_column else tuple(samples))
        self._expect("mask", self.mask, self.true_labels.shape)
        self._expect("weight", self.weight, (classes,))


class MultiLabelMarginBlock(Criterion):
    """A hinge loss for samples that have several labels.

    A sample's term is ``Σ max(0, 1 - x[t] + x[i]) / C`` over its labels t and all other classes i.

    Args:
        x: The scores, (..., C).
        true_labels: Integers, (..., C). A sample's labels end at its first -1.
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        reduction: `loss` is the 'mean' of the unmasked terms, or their 'sum'.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "true_labels", "mask")

    def __init__(
        self,
        x: Input,
        true_labels: Input,
        mask: Input | None = None,
        *,
        reduction: str = "mean",
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, mask, reduction, device_id)
        self.true_labels = self._constant(true_labels)
        self.true_labels._require("MultiLabelMarginBlock: true_labels", *dtypes.INTEGERS)
        self._check_shapes()
        self._losses = self._new_matrix((*self.x._sizes[:-1], 1), self.x.dtype)
        self._slopes = self._new_matrix(self.x._sizes, self.x.dtype)  # Kept, so that pairs are visited once.

    def fprop(self) -> None:
        self._check_shapes()
        context = self._losses._context_for(self.context)
        arrays = read_each(context, self.x, self.true_labels, self.mask)
        results = self._losses._write(context), self._slopes._write(context)
        context._launch(self.x._backend.multilabel_margin, *results, *arrays)
        self._add_up(IDENTITY, self._losses, None, self._row_weights())

    def bprop(self) -> None:
        if self.dL_dx is not None and self.x.nelems:
            alpha, weights = self._slopes_of_terms(self._losses, self._row_weights())
            self.dL_dx._evaluate(
                self.context, IDENTITY, "value", self._slopes, None, weights, alpha=alpha, beta=1.0
            )

    def _check_shapes(self) -> None:
        if not self.x.shape[-1]:
            raise self._error(f"x of shape {self.x.shape} has no classes")
        self._expect("true_labels", self.true_labels, self.x.shape)
        self._expect("mask", self.mask, self.x._shape_across(-1))
