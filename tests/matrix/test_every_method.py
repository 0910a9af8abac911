"""Every Matrix method against its reference, in every way that it can be called."""

import ctypes
import inspect
import itertools

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import CpuMatrix, GpuMatrix, Matrix
from pyquagga.utils import List
from tests.matrix.cases import CASES, GENERATOR, Operand, sizes
from tests.support.helpers import FLOATS, NUMPY, assert_close, assert_same, host, matrix, variable

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.method)


def junk(shape, dtype):
    return matrix(np.full(shape, np.nan if dtype in FLOATS else -77), dtype)


def whole(shape, dtype):
    return junk(shape, dtype)


def strided(shape, dtype):
    return junk((shape[0] + 2, 2 * shape[1] + 2), dtype)[-2:0:-1, 1:-1:2]


def shrunk(shape, dtype):
    m = junk((shape[0] + 2, shape[1] + 3), dtype)
    m.nrows, m.ncols = shape
    return m


def everything_in(m):
    """All of the memory that `m` is a part of."""
    layout = m._layout()._replace(offset=0, shape=(m._storage.size,), strides=(1,))
    return host(m._with_layout(layout))


class Call:
    """A case on actual matrices. `parts` has a list of them for each operand: its steps, or itself."""

    def __init__(self, case, rng, dtype="float", place=whole, **changed):
        self.case, self._rng = case, rng
        self.operands = {name: each for name, each in case.arguments.items() if isinstance(each, Operand)}
        self.shapes = {name: [sizes(**changed)[n] for n in x.shape] for name, x in self.operands.items()}
        self.parts = {}
        for name, operand in self.operands.items():
            *steps, rows, columns = self.shapes[name]
            self.parts[name] = [place((rows, columns), operand.dtype or dtype) for _ in np.ndindex(*steps)]
        self.arguments = {
            name: Matrix.get_random_generator(1) if given is GENERATOR else given
            for name, given in case.arguments.items()
        }
        self.refill()

    def refill(self):
        for name, operand in self.operands.items():
            for m in self.parts[name]:
                m.assign_npa(Context.default(), operand.draw(self._rng, m.shape).astype(NUMPY[m.dtype]))

    def values(self):
        arrays = {name: np.reshape(list(map(host, ms)), self.shapes[name]) for name, ms in self.parts.items()}
        return {name: a.astype(self.operands[name].dtype or np.float64) for name, a in arrays.items()}

    def expected(self, values):
        results = self.case.formula(*values.values())
        return dict(zip(self.case.results, results if self.case.results[1:] else [results], strict=True))

    def given(self):
        return self.arguments | {
            name: parts if len(self.shapes[name]) == 3 else parts[0] for name, parts in self.parts.items()
        }

    def run(self, context=None):
        given = self.given()
        getattr(given.pop("S", Matrix), self.case.method)(context or Context.default(), *given.values())

    def check(self, run=None, values=None, note=""):
        """The results are right, and whatever is not a result is as it was."""
        values = values or self.values()
        expected = self.expected(values)
        (run or self.run)()
        written = [m for name in expected for m in self.parts[name]]
        for name, parts in self.parts.items():
            wanted = np.reshape(expected.get(name, values[name]), (len(parts), *self.shapes[name][-2:]))
            for m, array in zip(parts, wanted, strict=True):
                if name in expected:
                    assert_close(m, array, f"{name} {note}")
                elif not any(m is each for each in written):
                    assert_same(m, array, f"the input {name} {note}")

    def check_refused(self, note):
        matrices = [m for parts in self.parts.values() for m in parts]
        before = list(map(host, matrices))
        with pytest.raises(ValueError, match=r"shape|dtype"):
            self.run()
        for m, array in zip(matrices, before, strict=True):
            assert_same(m, array, f"an operand of a call with {note}")


@every_case
def test_on_whole_strided_and_shrunk_matrices(backend, rng, case):
    for dtype, place in itertools.product(FLOATS, [whole, strided, shrunk]):
        call = Call(case, rng, dtype, place)
        call.check(note=f"({dtype}, {place.__name__})")
        for m in (m for name in case.results for m in call.parts[name] if place is not whole):
            memory = everything_in(m)
            assert np.count_nonzero(~np.isnan(memory) & (memory != -77)) == m.nelems


@every_case
def test_on_empty_and_single_sizes(backend, rng, case):
    for changed in [{"B": 0}, {"D": 0}, {"T": 0}, {"B": 1, "D": 1, "T": 1}]:
        Call(case, rng, **changed).check(note=str(changed))


@every_case
def test_by_keywords_with_connectors_lists_and_c_floats_on_another_context(backend, rng, case):
    def dressed(given):
        if isinstance(given, list) and isinstance(given[0], Matrix):
            return List(map(Connector, [*given, junk((1, 1), "float")]), len(given))
        forms = {float: ctypes.c_float, int: np.int64, CpuMatrix: Connector, GpuMatrix: Connector}
        return forms.get(type(given), lambda x: x)(given)

    call = Call(case, rng)
    given = {name: dressed(each) for name, each in call.given().items()}
    method = getattr(given.pop("S", Matrix), case.method)
    call.check(lambda: method(context=Context(), **given))


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if any(len(getattr(x, "shape", "")) == 3 for x in case.arguments.values())],
    ids=lambda case: case.method,
)
def test_a_sequence_may_be_one_matrix_or_an_iterator(backend, rng, case):
    call = Call(case, rng)
    given, values = call.given(), call.values()
    method = getattr(given.pop("S", Matrix), case.method)
    sequences = [name for name, shape in call.shapes.items() if len(shape) == 3]
    call.check(lambda: method(Context(), **given | {name: iter(given[name]) for name in sequences}))
    for name in sequences:
        given[name] = matrix(values[name])
        call.parts[name] = list(given[name])
    call.check(lambda: method(Context(), **given))


@every_case
def test_a_result_may_be_any_input_of_its_shape(backend, rng, case):
    call = Call(case, rng, B=4, D=4, T=4, V=4)
    call.check()
    for result, name in itertools.product(case.results, call.parts):
        # The first step of one and the last of the other, so that the order of steps cannot hide a fault.
        for ours, theirs in {(0, len(call.parts[name]) - 1), (len(call.parts[result]) - 1, 0)}:
            own, other = call.parts[result][ours], call.parts[name][theirs]
            if name not in case.results and (own.shape, own.dtype) == (other.shape, other.dtype):
                call.refill()
                call.parts[result][ours] = other
                call.check(note=f"when {result} is {name}")
                call.parts[result][ours] = own


@every_case
def test_results_may_be_gradients_that_were_just_reset(backend, rng, case):
    call = Call(case, rng)
    values = call.values()
    for name in (name for name in case.results if call.operands[name].dtype is None):
        owners = [variable(host(m)) for m in call.parts[name]]
        call.parts[name], values[name] = [owner.backward_matrix for owner in owners], 0 * values[name]
        for owner in owners:
            owner.backward_matrix.fill(Context.default(), np.nan)
            owner.fprop()
    call.check(values=values)


@every_case
def test_a_result_that_is_only_assigned_may_hold_nan(backend, rng, case):
    call = Call(case, rng)
    values = call.values()
    for name in (name for name in case.results if call.operands[name].dtype is None):
        poisoned = values | {name: np.nan * values[name]}
        if not np.isnan(call.expected(poisoned)[name]).any():
            for m in call.parts[name]:
                m.fill(Context.default(), np.nan)
    call.check(values=values)


@every_case
def test_replayed_inside_a_capturable_block(backend, rng, case):
    class Block:
        capturable = True

        def fprop(self):
            runs.append(call.run(context))

    call, context, runs = Call(case, rng, place=shrunk), Context(), []
    model = Model([Block()])
    for _ in range(3):
        call.refill()
        call.check(model.fprop)
    assert len(runs) == 1


@every_case
def test_a_wrong_shape_or_dtype_is_refused_before_anything_changes(backend, rng, case):
    call = Call(case, rng)
    for name, parts in call.parts.items():
        right = parts[-1]
        if name != "S":
            parts[-1] = matrix(np.ones(np.add(right.shape, 2)), right.dtype)
            call.check_refused(f"{name} too large")
        fits_any_dtype = case.method == "mask_column_numbers_row_wise"
        if (name in case.results or right.dtype == "int") and not fits_any_dtype:
            parts[-1] = matrix(np.ones(right.shape), "float" if right.dtype == "int" else "int")
            call.check_refused(f"{name} of another dtype")
        parts[-1] = right


# The methods that compute nothing, called on [[1, 2]]: arguments, what to look at, and what it must be.
def described(m):
    return m.dtype, m.device_id, host(m).tolist()


def returned(look=lambda result: result):
    return lambda m, result: look(result)


def afterwards(m, result):
    return host(m).tolist()


def noise(generator):
    (m := Matrix.empty(1, 3)).assign_gaussian_noise(Context(), generator, 0, 1)
    return host(m).tolist()


def is_seeded(generator):
    return [noise(Matrix.get_random_generator(seed)) for seed in (6, 7, 8)].index(noise(generator))


OTHERS = [
    ("from_npa", lambda: (np.array([[1.5]]), "int", 0), returned(described), ("int", 0, [[1]])),
    ("empty", lambda: (2, 1, "float64", 0), returned(described), ("float64", 0, [[0], [0]])),
    ("empty_like", lambda: (matrix([[7]], "int"), 0), returned(described), ("int", 0, [[0]])),
    ("get_random_generator", lambda: (7,), returned(is_seeded), 1),
    ("get_setable_attributes", tuple, returned({"nrows", "ncols", "last_modif_context"}.issubset), True),
    ("array_to_dtypes", lambda: (np.ones(1, np.int32),), returned(lambda x: x[:2]), ("int", np.int32)),
    ("str_to_dtype", lambda: ("float",), returned(), np.float32),
    ("str_to_dtypes", lambda: ("int",), returned(), (np.int32, ctypes.c_int32)),
    ("wait_matrices", lambda: (Context(), variable([[3]]).backward_matrix), afterwards, [[1, 2]]),
    ("to_host", tuple, returned(lambda a: (a.dtype, a.tolist())), (np.float32, [[1, 2]])),
    ("assign_npa", lambda: (Context(), np.full((1, 1), 3, np.float32)), afterwards, [[3]]),
    ("sync_fill", lambda: (ctypes.c_float(0.5),), afterwards, [[0.5, 0.5]]),
    ("same_shape", lambda: (variable([[3, 4]]),), returned(), True),
    ("same_shape", lambda: (matrix([[1], [2]]),), returned(), False),
    # As an array. tests/arrays holds these against numpy.
    ("copy", tuple, returned(described), ("float", 0, [[1, 2]])),
    ("astype", lambda: (np.int64,), returned(described), ("int64", 0, [[1, 2]])),
    ("reshape", lambda: (-1,), returned(described), ("float", 0, [1, 2])),
    ("squeeze", lambda: (0,), returned(described), ("float", 0, [1, 2])),
    ("transpose", lambda: (1, 0), returned(described), ("float", 0, [[1], [2]])),
    ("sum", lambda: (1,), returned(described), ("float", 0, [3])),
    ("prod", lambda: (1, "int"), returned(described), ("int", 0, [2])),
    ("mean", tuple, returned(described), ("float", 0, 1.5)),
    ("max", lambda: (1, True), returned(described), ("float", 0, [[2]])),
    ("min", tuple, returned(described), ("float", 0, 1)),
    ("all", tuple, returned(described), ("bool", 0, True)),
    ("any", lambda: (0,), returned(described), ("bool", 0, [True, True])),
]


@pytest.mark.parametrize(("method", "arguments", "look", "expected"), OTHERS, ids=[row[0] for row in OTHERS])
def test_methods_that_make_copy_or_describe(backend, method, arguments, look, expected):
    m = matrix([[1, 2]])
    assert look(m, getattr(m, method)(*arguments())) == expected


def test_the_item_of_a_matrix_is_its_one_element(backend):
    assert matrix([[1, 2]])[0, 1].item() == 2


@pytest.mark.parametrize("kind", [CpuMatrix, GpuMatrix])
def test_every_public_method_has_a_reference(kind):
    """The tests above look each method up by the name in its row, so a row cannot test another."""
    public = {name for name, _ in inspect.getmembers(kind, callable) if not name.startswith("_")}
    assert public == {case.method for case in CASES} | {row[0] for row in OTHERS} | {"item"}
