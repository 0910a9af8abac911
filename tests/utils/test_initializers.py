import numpy as np
import pytest

from pyquagga.utils import initializers
from pyquagga.utils.initializers import Constant, Orthogonal, StackedInitializer, Uniform, Xavier
from tests.support.helpers import assert_close, assert_same


@pytest.mark.parametrize("kind", [Constant, Uniform, Xavier, Orthogonal])
def test_each_returns_float32_of_its_shape(kind):
    values = kind(np.int64(3), 5)()
    assert (values.shape, values.dtype) == ((3, 5), np.float32)


def test_constant():
    assert_same(Constant(1, 2)(), [[0, 0]])
    assert_same(Constant(1, 2, 1.5)(), [[1.5, 1.5]])


@pytest.mark.parametrize(
    ("initializer", "low", "high"),
    [
        (Uniform(4, 20), -0.1, 0.1),
        (Uniform(4, 20, 2), -2, 2),
        (Uniform(4, 20, (1, 3)), 1, 3),
        (Xavier(4, 20), -0.5, 0.5),
    ],
)
def test_uniform_draws_come_from_the_modules_generator(initializer, low, high):
    expected = np.random.RandomState(42).uniform(low, high, (2, 4, 20))
    assert_close([initializer(), initializer()], expected)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 4)])
def test_orthogonal_has_all_singular_values_equal_to_the_gain(shape):
    assert_close(np.linalg.svd(Orthogonal(*shape, gain=2)(), compute_uv=False), [2] * min(shape))


@pytest.mark.parametrize("axis", [0, 1])
def test_stacked_draws_follow_a_replaced_generator(monkeypatch, axis):
    monkeypatch.setattr(initializers, "rng", np.random.RandomState(7))
    expected = np.concatenate(np.random.RandomState(7).uniform(-0.1, 0.1, (4, 2, 3)), axis)
    assert_close(StackedInitializer(Uniform(2, 3), 4, axis)(), expected)
