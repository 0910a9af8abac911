"""Every Matrix method that computes, with its arguments and its formula in numpy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Operand(NamedTuple):
    """A matrix whose sizes `shape` spells, or with three letters a sequence of them."""

    shape: str
    draw: Callable = lambda rng, shape: rng.standard_normal(shape)
    dtype: str | None = None  # None is the float dtype under test.


class Case(NamedTuple):
    """`arguments` are in the method's order. A static method has no S, which is self.

    `formula` takes the operands in that order, and gives what those that `results` names become.
    """

    method: str
    formula: Callable
    results: list[str]
    arguments: dict


GENERATOR = object()


def sizes(B=5, D=7, T=3, V=6):
    derived = {"F": 4 * B, "G": 4 * D, "W": D + V}
    return {"B": B, "D": D, "T": T, "V": V} | derived | {str(n): n for n in range(5)}


def case(method, formula, results="S", /, **arguments):
    return Case(method, formula, results.split(), arguments)


def indexes(shape):
    """Below V, and with repeats."""
    return Operand(shape, lambda rng, shape: rng.choice([0, 2, 3], shape), "int")


def mask(shape):
    return Operand(shape, lambda rng, shape: rng.choice([0, 0.25, 1], shape))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def tanh_sigm(x, axis):
    first, *rest = np.split(x, 4, axis)
    values = [np.tanh(first), *map(sigmoid, rest)]
    slopes = [np.cosh(first) ** -2, *(1 / (2 + 2 * np.cosh(part)) for part in rest)]
    return np.concatenate(values, axis), np.concatenate(slopes, axis)


def through_softmax(p, g):
    """By the Jacobian, diag(p) - p pᵀ."""
    return np.einsum("bij,bj->bi", p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :]), g)


def onehot(ids, count):
    return np.eye(count)[ids.ravel()]


def scattered(S, ids, rows):
    """The rows of a (T, B, D) sequence, added up by (B, T) indexes."""
    return np.einsum("btv,tbd->vd", np.eye(len(S))[ids], rows)


X, ROW, COLUMN, STEPS = Operand("BD"), Operand("1D"), Operand("B1"), Operand("TBD")
BT, BV, DB, DV, VD = map(Operand, ["BT", "BV", "DB", "DV", "VD"])
POSITIVE = Operand("BD", lambda rng, shape: rng.random(shape))
HALF_ZERO = Operand("BD", lambda rng, shape: rng.choice([0, 0, -2, 0.5], shape))
LENGTHS = Operand("B1", lambda rng, shape: rng.integers(-1, 9, shape), "int")

# fmt: off
CASES = [
    case("assign", lambda S, a: a, S=X, a=X),
    case("assign_transpose", lambda S, a: a.T, S=X, a=DB),
    case("fill", lambda S: np.full(S.shape, 1.5), S=X, value=1.5),
    case("fill", lambda S, m: np.where(m == 1, 1.5, S), S=X, value=1.5, mask=mask("BD")),
    case("fill", lambda S, m: np.where(m == 0.25, -2, S), S=X, value=-2.0, mask=mask("B1"), true_value=0.25),

    case("scale", lambda S: S / 2, S=X, alpha=0.5),
    case("scale", lambda S, out: -3 * S, "out", S=X, alpha=-3.0, out=X),
    case("clip", lambda S: S.clip(-0.5, 0.25), S=X, min_value=-0.5, max_value=0.25),
    case("clip", lambda S, out: S.clip(-9, 0.5), "out", S=X, min_value=-9.0, max_value=0.5, out=X),
    case("add_scaled", lambda S, a: S + a / 2, S=X, alpha=0.5, a=X),
    case("add_scaled", lambda S, a: S + a / 2, S=X, alpha=0.5, a=ROW),
    case("add", lambda S, a: S + a, S=X, a=X),
    case("sub", lambda S, a: S - a, S=X, a=X),
    case("assign_add", lambda S, a, b: a + b, S=X, a=X, b=X),
    case("assign_sub", lambda S, a, b: a - b, S=X, a=X, b=X),
    case("assign_scaled_addition", lambda S, a, b: (a + b) / 4, S=X, alpha=0.25, a=X, b=X),
    case("assign_scaled_subtraction", lambda S, a, b: (a - b) / 4, S=X, alpha=0.25, a=X, b=X),
    case("add_scaled_subtraction", lambda S, a, b: S + (a - b) / 4, S=X, alpha=0.25, a=X, b=X),
    case("assign_sum", lambda S, ms: ms.sum(0), S=X, matrices=STEPS),
    case("add_sum", lambda S, ms: S + ms.sum(0), S=X, matrices=STEPS),
    case("hprod", lambda S, a: S * a, S=X, a=X),
    case("hprod", lambda S, a: S * a, S=X, a=COLUMN),
    case("assign_hprod", lambda S, a, b: a * b, S=X, a=X, b=X),
    case("assign_hprod", lambda S, a, b, c: a * b * c, S=X, a=X, b=X, c=X),
    case("add_hprod", lambda S, a, b: S + a * b, S=X, a=X, b=X),
    case("add_hprod", lambda S, a, b, c: a * b * c + S / 2, S=X, a=X, b=X, c=X, alpha=0.5),
    case("add_scaled_hprod", lambda S, a, b: S / 2 - 3 * a * b, S=X, a=X, b=X, alpha=0.5, beta=-3.0),
    case("assign_sum_hprod", lambda S, a, b, c, d: a * b + c * d, S=X, a=X, b=X, c=X, d=X),
    case("assign_sum_hprod", lambda S, a, b, c, d, e: a * b * c + d * e, S=X, a=X, b=X, c=X, d=X, e=X),
    case("assign_sum_hprod", lambda S, a, b, c, d, e, f, g, h, i, j, k: a*b*c + d*e + f*g + h*i + j*k,
         S=X, **dict.fromkeys("abcdefghijk", X)),
    case("assign_hprod_sum", lambda S, a, b: (a * b).sum(1, keepdims=True), S=COLUMN, a=X, b=X),
    case("add_scaled_div_sqrt", lambda S, a, b: S - 2 * a / np.sqrt(b + 0.125),
         S=X, alpha=-2.0, a=X, b=POSITIVE, epsilon=0.125),
    case("add_dot", lambda S, a, b: S + a @ b, S=X, a=BV, b=VD),
    case("add_dot", lambda S, a, b: a.T @ b / 2 - 2 * S,
         S=DV, a=X, b=BV, matrix_operation_a="T", matrix_operation_b="N", alpha=0.5, beta=-2.0),
    case("assign_dot", lambda S, a, b: a @ b, S=X, a=BV, b=VD),
    case("assign_dot", lambda S, a, b: a @ b.T,
         S=BV, a=X, b=VD, matrix_operation_a="N", matrix_operation_b="T"),
    case("argmax", lambda S, out: S.argmax(1)[:, None], "out", S=BV, out=indexes("B1")),
    case("argmax", lambda S, out: S.argmax(0)[None], "out", S=VD, out=indexes("1D"), axis=0),

    case("tanh", lambda S, y: np.tanh(S), "tanh_matrix", S=X, tanh_matrix=X),
    case("tanh", lambda S, y, dy: (np.tanh(S), np.cosh(S) ** -2), "tanh_matrix derivative_matrix",
         S=X, tanh_matrix=X, derivative_matrix=X),
    case("sigmoid", lambda S, y: sigmoid(S), "sigmoid_matrix", S=X, sigmoid_matrix=X),
    case("sigmoid", lambda S, y, dy: (sigmoid(S), 1 / (2 + 2 * np.cosh(S))),
         "sigmoid_matrix derivative_matrix", S=X, sigmoid_matrix=X, derivative_matrix=X),
    case("relu", lambda S, y: S * (S > 0), "relu_matrix", S=X, relu_matrix=X),
    case("relu", lambda S, y, dy: (S * (S > 0), 1.0 * (S > 0)), "relu_matrix derivative_matrix",
         S=HALF_ZERO, relu_matrix=X, derivative_matrix=X),
    case("tanh_sigm", lambda S, y: tanh_sigm(S, 0)[0], "tanh_sigm_matrix",
         S=Operand("FD"), tanh_sigm_matrix=Operand("FD")),
    case("tanh_sigm", lambda S, y, dy: tanh_sigm(S, 1), "tanh_sigm_matrix derivative_matrix",
         S=Operand("BG"), tanh_sigm_matrix=Operand("BG"), derivative_matrix=Operand("BG"), axis=1),
    case("softmax", lambda S, p: softmax(S), "softmax_matrix", S=X, softmax_matrix=X),
    case("add_softmax_derivative", lambda S, p, g: S + through_softmax(p, g),
         S=X, softmax_matrix=POSITIVE, deriv_matrix=X),
    case("add_softmax_derivative", lambda S, p, g: S / 2 + through_softmax(p, g),
         S=X, softmax_matrix=POSITIVE, deriv_matrix=X, beta=0.5),
    case("assign_softmax_derivative", lambda S, p, g: through_softmax(p, g),
         S=X, softmax_matrix=POSITIVE, deriv_matrix=X),
    case("add_softmax_ce_derivative", lambda S, p, y: S + (p - onehot(y, p.shape[1])) / len(p),
         S=BV, probs=BV, target_classes=indexes("B1")),
    case("assign_softmax_ce_derivative", lambda S, p, y: (p - onehot(y, p.shape[1])) / len(p),
         S=BV, probs=BV, target_classes=indexes("B1")),

    case("assign_mask_zeros", lambda S, a, b: a * (b != 0), S=X, a=X, b=HALF_ZERO),
    case("add_mask_zeros", lambda S, a, b: S + a * (b != 0), S=X, a=X, b=HALF_ZERO),
    case("assign_masked_addition", lambda S, m, a, b: m * a + (1 - m) * b, S=X, mask=mask("BD"), a=X, b=X),
    case("assign_masked_addition", lambda S, m, a, b: m * a + (1 - m) * b, S=X, mask=mask("B1"), a=X, b=X),
    case("add_hprod_one_minus_mask", lambda S, m, a: S + (1 - m) * a, S=X, mask=mask("BD"), a=X),
    case("add_hprod_one_minus_mask", lambda S, m, a: S + (1 - m) * a, S=X, mask=mask("B1"), a=X),
    case("mask_column_numbers_row_wise", lambda S, n: 1.0 * (np.arange(S.shape[1]) < n),
         S=X, numbers=LENGTHS),

    # Only what is certain. The distributions have tests of their own.
    case("dropout", lambda S, out: S, "out", S=X, generator=GENERATOR, dropout_prob=0.0, out=X),
    case("dropout", lambda S, out: 0 * S, "out", S=X, generator=GENERATOR, dropout_prob=1.0, out=X),
    case("add_gaussian_noise", lambda S, out: S + 1.5, "out",
         S=X, generator=GENERATOR, mean=1.5, std=0.0, out=X),
    case("assign_gaussian_noise", lambda S: np.full(S.shape, 1.5),
         S=X, generator=GENERATOR, mean=1.5, std=0.0),

    case("slice_rows", lambda S, i, out: S[i[:, 0]], "out", S=VD, row_indxs=indexes("B1"), out=X),
    case("slice_rows", lambda S, i, out: S[i[:, 0]], "out",
         S=indexes("V1"), row_indxs=indexes("B1"), out=indexes("B1")),
    case("slice_columns", lambda S, i, out: S[:, i[0]], "out", S=DV, column_indxs=indexes("1B"), out=DB),
    case("slice_columns_and_transpose", lambda S, i, out: S[:, i[0]].T, "out",
         S=DV, column_indxs=indexes("1B"), out=X),
    case("slice_rows_batch", lambda S, i, outs: S[i.T], "dense_matrices",
         S=VD, rows_indxs=indexes("BT"), dense_matrices=STEPS),
    case("add_scaled_rows_slice", lambda S, i, a: S + onehot(i, len(S)).T @ a / 2,
         S=VD, row_indxs=indexes("B1"), alpha=0.5, a=X),
    case("add_rows_slice", lambda S, i, a: S + onehot(i, len(S)).T @ a, S=VD, row_indxs=indexes("B1"), a=X),
    case("add_scaled_columns_slice", lambda S, i, a: S + a @ onehot(i, S.shape[1]) / 2,
         S=DV, column_indxs=indexes("1B"), alpha=0.5, a=DB),
    case("add_columns_slice", lambda S, i, a: S + a @ onehot(i, S.shape[1]),
         S=DV, column_indxs=indexes("1B"), a=DB),
    case("add_scaled_rows_batch_slice", lambda S, i, ms: S + scattered(S, i, ms) / 2,
         S=VD, rows_indxs=indexes("BT"), alpha=0.5, dense_matrices=STEPS),
    case("add_rows_batch_slice", lambda S, i, ms: S + scattered(S, i, ms),
         S=VD, rows_indxs=indexes("BT"), dense_matrices=STEPS),

    case("assign_hstack", lambda S, ms: np.hstack(ms), S=Operand("BG"), matrices=Operand("4BD")),
    case("assign_vstack", lambda S, ms: np.vstack(ms), S=Operand("FD"), matrices=Operand("4BD")),
    case("hsplit", lambda S, ms: np.split(S, 4, 1), "matrices", S=Operand("BG"), matrices=Operand("4BD")),
    case("vsplit", lambda S, ms: np.split(S, 4, 0), "matrices", S=Operand("FD"), matrices=Operand("4BD")),
    case("hsplit", lambda S, ms: [S[:, 2:], S[:, 1:3]], "matrices",
         S=Operand("B4"), matrices=Operand("2B2"), col_slices=[(2, 4), (1, 3)]),
    case("vsplit", lambda S, ms: [S[2:], S[1:3]], "matrices",
         S=Operand("4D"), matrices=Operand("22D"), row_slices=[(2, 4), (1, 3)]),
    case("batch_hstack", lambda x, y, out: np.concatenate([x, y], 2), "output_sequence",
         x_sequence=STEPS, y_sequence=Operand("TBV"), output_sequence=Operand("TBW")),
    case("batch_hsplit", lambda z, x, y: np.split(z, [x.shape[2]], 2), "x_sequence y_sequence",
         input_sequence=Operand("TBW"), x_sequence=STEPS, y_sequence=Operand("TBV")),
    case("tile", lambda S, a: a.repeat(len(S), 0), S=X, axis=0, a=ROW),
    case("tile", lambda S, a: a.repeat(S.shape[1], 1), S=X, axis=1, a=COLUMN),
    case("assign_repeat", lambda S, a: np.tile(a, (4, 1)), S=Operand("FD"), a=X, repeats=4, axis=0),
    case("assign_repeat", lambda S, a: np.tile(a, (1, 4)), S=Operand("BG"), a=X, repeats=4, axis=1),
    case("add_repeat_derivative", lambda S, a: S + sum(np.split(a, 4, 0)),
         S=X, a=Operand("FD"), repeats=4, axis=0),
    case("add_repeat_derivative", lambda S, a: S + sum(np.split(a, 4, 1)),
         S=X, a=Operand("BG"), repeats=4, axis=1),

    case("assign_sequential_sum_pooling", lambda S, ms: ms.sum(0), S=X, matrices=STEPS),
    case("assign_sequential_mean_pooling", lambda S, ms: (ms / len(ms)).sum(0), S=X, matrices=STEPS),
    case("assign_sequential_weighted_sum", lambda S, w, ms: np.einsum("bt,tbd->bd", w, ms),
         S=X, w=BT, matrices=STEPS),
    case("sequentially_tile", lambda a, ms: a[None].repeat(len(ms), 0), "matrices", a=X, matrices=STEPS),
    case("assign_dL_dpre_a", lambda S, g, a, ms: through_softmax(a, np.einsum("bd,tbd->bt", g, ms)),
         S=BT, derivative=X, a=BT, matrices=STEPS),
    case("add_attention_derivative", lambda S, g, ms: S + np.einsum("bt,tbd->d", g, ms)[:, None],
         S=Operand("D1"), dL_dpre_a=BT, matrices=STEPS),
    case("add_attention_tile",
         lambda g, a, pre, u, ms: ms + np.einsum("bt,bd->tbd", a, g) + np.einsum("bt,d->tbd", pre, u[:, 0]),
         "matrices_derivs", derivative=X, a=BT, dL_dpre_a=BT, u=Operand("D1"), matrices_derivs=STEPS),
]
# fmt: on
