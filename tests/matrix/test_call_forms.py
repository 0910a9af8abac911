"""The ways in which programs written for Quagga use matrices and connectors."""

import inspect
import pickle
from unittest import mock

import numpy as np
import pytest

import pyquagga
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import CpuMatrix, GpuMatrix, Matrix, SparseMatrix
from tests.support.cuda_helpers import run_python
from tests.support.helpers import assert_close, assert_same, matrix, variable


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (Matrix.from_npa, "a, dtype=None, device_id=None"),
        (Matrix.empty, "nrows, ncols, dtype=None, device_id=None"),
        (Matrix.empty_like, "other, device_id=None"),
        (Matrix.to_host, "self, context=None"),
        (Matrix.assign_npa, "self, context, a, nrows=None, ncols=None"),
        (Matrix.sync_fill, "self, value"),
        (Matrix.same_shape, "self, other"),
        (Connector, "f_matrix, bu_device_id=None, b_context=None"),
    ],
)
def test_names_and_defaults(function, signature):
    parameters = inspect.signature(function).parameters.values()
    assert ", ".join(str(p.replace(annotation=p.empty)) for p in parameters) == signature


def test_sizes_serve_as_integers_and_a_gradient_may_be_assigned(backend):
    x = variable(np.ones((2, 3)))
    _, g = x.register_usage(0, 0)
    upstream = np.random.RandomState(0).rand(g.nrows, g.ncols)
    g.assign(Context(), Matrix.from_npa(upstream, "float"))
    x.add(Context(), x.backward_matrix)
    assert_same(x, 1 + upstream.astype(np.float32))
    assert (1, 2, 3)[: x.nrows] == (1, 2)


def test_a_block_of_ones_own_follows_the_size_of_its_input(backend):
    x = variable(np.zeros((3, 2)))
    sigmoid, y, sums = x.sigmoid, Matrix.empty_like(x), Matrix.empty(x.nrows, 1, x.dtype, 0)
    for x.nrows in (np.int32(1), np.int64(3)):
        sigmoid(Context(), y)
        sums.assign_hprod_sum(Context(), y, y)
        assert_same(sums, np.full((x.nrows, 1), 0.5))


def test_everything_is_true_even_when_empty(backend):
    assert all([Matrix.empty(0, 0), Connector(Matrix.empty(0, 0)), SparseMatrix(), SparseMatrix(0)])


@pytest.mark.gpu
def test_the_processor_type_may_be_flipped_again_and_again():
    made = []
    for pyquagga.processor_type in ["gpu", "cpu"] * 2:
        made.append((matrix([[1]]), Context(), Matrix.get_random_generator(0)))
    for m, context, _ in made:
        m.assign_sum(context, [m, m])
        m.add_gaussian_noise(context, made[0][2], 1, 0, m)
    assert [(type(m), m.to_host().item()) for m, *_ in made] == [(GpuMatrix, 3), (CpuMatrix, 3)] * 2


@pytest.mark.parametrize("side", [300, pytest.param(3000, marks=pytest.mark.large)])
def test_products_with_orthogonal_weights_pass_allclose(backend, rng, side):
    W = np.linalg.qr(rng.standard_normal((side, side)))[0].astype(np.float32)
    x, y = rng.uniform(-1, 1, (side, side)).astype(np.float32), Matrix.empty(side, side)
    expected = x.astype(np.float64) @ W
    for operations in ("NN", "NT", "TN", "TT"):
        factors = (matrix(a.T if op == "T" else a) for a, op in zip((x, W), operations, strict=True))
        y.assign_dot(Context(), *factors, *operations)
        assert np.allclose(y.to_host(), expected, atol=1e-5), operations


def test_each_class_can_be_imported_from_a_module_of_its_own_name():
    paths = [
        "Model",
        "blocks.DotBlock",
        "connector.Connector",
        "context.GpuContext",
        "learning.RunLoop",
        "learning.observers.Validator",
        "learning.policies.FixedValuePolicy",
        "learning.steps.NagStep",
        "learning.stopping_criteria.MaxIterCriterion",
        "matrix.ShapeElement",
        "utils.List",
    ]
    lines = [
        f"from pyquagga.{path} import {path.split('.')[-1]} as cls; import pyquagga.{path}; "
        f"print(isinstance(cls, type) and cls is pyquagga.{path})"
        for path in paths
    ]
    assert run_python("\n".join(lines)).split() == ["True"] * len(paths)


def test_those_modules_do_not_hide_their_classes():
    DotBlock = pyquagga.blocks.DotBlock
    assert pickle.loads(pickle.dumps(DotBlock)) is DotBlock
    before = dict(vars(DotBlock))
    for name in ("fprop", "state_dict"):  # its own, and an inherited one
        with mock.patch(f"pyquagga.blocks.DotBlock.{name}") as method:
            assert getattr(DotBlock, name) is method
    assert vars(DotBlock) == before


@pytest.mark.parametrize(("width", "quarter"), [(3, 0), (6, 1), (9, 2)])
def test_tanh_sigm_rounds_its_quarter_down(backend, rng, width, quarter):
    x = rng.standard_normal((2, width), np.float32)
    result = matrix(x)
    result.tanh_sigm(Context(), result, axis=1)
    assert_close(result, np.hstack([np.tanh(x[:, :quarter]), 1 / (1 + np.exp(-x[:, quarter:]))]))


def test_weights_may_have_spare_columns_but_not_too_few(backend):
    steps, w, total = [matrix([[1, 2]]), matrix([[10, 20]])], matrix([[2, 3, np.nan]]), matrix([[0, 0]])
    total.assign_sequential_weighted_sum(Context(), w, steps)
    assert_same(total, [[32, 64]])
    dL_du = matrix([[0], [0]])
    dL_du.add_attention_derivative(Context(), w, steps)
    assert_same(dL_du, [[32], [64]])
    with pytest.raises(ValueError, match=r"w must have shape \(1, 2\)"):
        total.assign_sequential_weighted_sum(Context(), w[:, :1], steps)
