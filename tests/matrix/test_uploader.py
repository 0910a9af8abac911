"""Uploading several arrays at once."""

import numpy as np
import pytest

import pyquagga
from pyquagga.context import Context
from pyquagga.cuda import _kernels
from pyquagga.matrix import Matrix, ShapeElement, _uploader
from pyquagga.matrix._uploader import Uploader
from tests.support.helpers import NUMPY, assert_same


def sequences(dtypes, steps, rows, width):
    """Of (T, B, width), with T and B in common."""
    sizes = ShapeElement(steps), ShapeElement(rows), width
    return [Matrix._kind()._zeros(sizes, dtype, 0) for dtype in dtypes]


@pytest.mark.parametrize("width", [1, 3, 5000], ids=["ids", "vectors", "beyond a staging slot"])
def test_each_matrix_gets_the_shape_and_values_of_its_array(backend, rng, width, monkeypatch):
    monkeypatch.setattr(_uploader, "_MAX_PREPARED", 3)
    matrices, context, seen = sequences([*NUMPY, "float"], 7, 5, width), Context.default(), []
    upload = Uploader(matrices)
    for steps, rows in [(7, 5), (2, 5), (7, 5), (3, 1), (2, 5), (0, 2), (1, 1), (7, 5)]:
        arrays = [rng.integers(-99, 99, (steps, 2 * rows, width))[:, ::2] for _ in matrices]
        upload(context, arrays)
        for matrix, array in zip(matrices, arrays, strict=True):
            seen.append((matrix.to_host(context), array.astype(NUMPY[matrix.dtype])))
            array[...] = 0
    context.synchronize()
    for found, expected in seen:
        assert_same(found, expected)


def test_a_batch_is_not_overwritten_by_those_that_are_queued_after_it(backend):
    ids, values = matrices = sequences(["int", "float"], 40, 32, 1)
    context, upload, total = (
        Context.default(),
        Uploader(matrices),
        Matrix.from_npa(np.zeros((40, 32, 1), "i")),
    )
    for step in range(1500):  # The staging ring goes round, in slots and in bytes.
        upload(context, [np.full((40, 32, 1), step), np.ones((40, 32, 1), bool)])
        total.add(context, ids)
    assert_same(total, np.full((40, 32, 1), sum(range(1500)), np.int32))
    assert_same(values, np.ones((40, 32, 1), np.float32))


@pytest.mark.parametrize(
    ("shapes", "message"), [([(8, 5, 1)] * 2, "does not fit"), ([(3, 5, 1), (4, 5, 1)], "shares its sizes")]
)
def test_shapes_that_do_not_fit_are_refused(backend, shapes, message):
    with pytest.raises(ValueError, match=message):
        Uploader(sequences(["int", "float"], 7, 5, 1))(Context.default(), list(map(np.zeros, shapes)))


@pytest.mark.gpu
def test_small_arrays_take_one_call(monkeypatch):
    pyquagga.processor_type = "gpu"
    upload, calls, call = Uploader(sequences(["int", "int", "float"], 7, 5, 1)), [], _kernels.call
    monkeypatch.setattr(_kernels, "call", lambda name, *rest: calls.append(name) or call(name, *rest))
    upload(Context.default(), [np.ones((7, 5, 1))] * 3)
    assert calls == ["elementwise"]
