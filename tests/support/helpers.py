"""The one numerical comparison, and a rig that holds blocks against the formulas in `reference`."""

import functools

import numpy as np

import pyquagga
from pyquagga import Model
from pyquagga.blocks import SequencerBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement, SparseMatrix
from pyquagga.utils import List
from tests.support.reference import Value, lift, stack

# The most that ‖actual - expected‖ / ‖expected‖ may be.
BOUNDS = {"float64": 1e-12, "fp32": 1e-5, "tf32": 3e-3, "mixed": 2e-2}
# One element's error, over its scale, may be this many times as much. Rounding errors are sums of many
# small independent ones, and so nearly normal. The worst of 10⁹ is then 6 standard deviations, which leaves
# room even for a result whose norm only just passes. A wrong element is off by about its whole scale.
ELEMENT_FACTOR = 10
NUMPY = {"float": np.float32, "float64": np.float64, "int": np.int32, "int64": np.int64, "bool": np.bool_}
FLOATS = ["float", "float64"]


def host(x):
    """An array of what a Matrix, a Connector, a List or a reference value holds."""
    if isinstance(x, Value):
        return x.array
    return np.asarray(x.to_host() if isinstance(x, (Matrix, Connector, List)) else x)


def element_scales(expected):
    """The size to which each element's rounding error is proportional.

    An element that is small by cancellation has the error of its terms, whose size its neighbours show. So
    take the largest of the element, and the root mean squares of the array and of each line through it.
    """
    squares = np.square(expected, dtype=np.float64)
    if not squares.size:
        return squares
    means = [squares.mean(axis, keepdims=True) for axis in (None, *range(squares.ndim))]
    return np.sqrt(functools.reduce(np.maximum, means, squares))


def assert_close(actual, expected, name="the result", bound=None):
    """Bound the error's norm and each element. `bound` is a key of BOUNDS, by default the actual dtype's."""
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}, not {expected.shape}"
    limit = BOUNDS[bound or ("float64" if actual.dtype == np.float64 else "fp32")]
    gaps = np.abs(actual.astype(np.float64) - expected)

    def worst(excess):
        place = tuple(map(int, np.unravel_index(np.argmax(excess), gaps.shape)))
        return f"at {place} of {gaps.shape} it is {actual[place]}, not {expected[place]}"

    error, norm = np.linalg.norm(gaps), np.linalg.norm(expected)
    assert error <= limit * norm, (
        f"{name} is off by {error:.3g} in a norm of {norm:.3g}, more than {limit:g} of it; {worst(gaps)}"
    )
    excess = gaps - ELEMENT_FACTOR * limit * element_scales(expected)
    assert np.all(excess <= 0), (
        f"{name} has {np.sum(excess > 0)} elements that are off by more than {ELEMENT_FACTOR * limit:g} of "
        f"their scale; {worst(excess)}"
    )


def assert_same(actual, expected, name="the result"):
    """Exactly equal, in shape too."""
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}, not {expected.shape}"
    np.testing.assert_array_equal(actual, expected, name)


def matrix(values, dtype="float", device_id=None):
    return Matrix.from_npa(np.asarray(values), dtype, device_id)


def variable(values, dtype="float", device_id=0):
    return Connector(matrix(values, dtype, device_id), device_id)


def constant(values, dtype="float"):
    return Connector(matrix(values, dtype))


def add_gradient(output, values):
    """Act as a consumer of a Connector or a List."""
    if isinstance(output, List):
        for step, row in zip(output, values, strict=True):
            add_gradient(step, row)
        return
    device = output.device_id
    gradient = output.register_usage(device, device)[1]
    gradient.add(Context.default(device), matrix(values, output.dtype, device))


def gradient_of(x):
    """The gradient of a Connector or a List as an array, even if it is sparse."""
    if isinstance(x, List):
        return np.array([gradient_of(step) for step in x])
    gradient = x.backward_matrix
    if isinstance(gradient, SparseMatrix):
        sparse, gradient = gradient, Matrix.empty_like(x)
        gradient.add(Context.default(x.device_id), sparse)
    return host(gradient)


def subclass(block_class):
    """The same block, but a user's: it is unrolled and never replayed."""
    return type(block_class.__name__, (block_class,), {})


def loss_of(block):
    context = Context.default()
    block.calculate_loss(context)
    context.synchronize()
    return block.loss


def normal(scale=1.0):
    return lambda rng, shape: scale * rng.standard_normal(shape)


def below(bound):
    return lambda rng, shape: rng.integers(bound, size=shape)


MASKS = {
    "binary": lambda rng, shape: rng.permutation(np.arange(np.prod(shape)) % 3 != 1).reshape(shape),
    "fractional": lambda rng, shape: rng.choice([0, 0.25, 0.5, 1], shape),
    "all": lambda rng, shape: np.zeros(shape),
}


class Rig:
    """Named inputs of T steps and B rows, which `check` fills afresh before it compares.

    `form` says how `apply` runs a block: on one 'step', on a 'whole' sequence, or 'unrolled'.
    If `trainable` is given, only the inputs that it names have gradients.
    """

    def __init__(self, form="whole", dtype="float", T=4, B=3, trainable=None):
        self.form, self.dtype, self._trainable = form, dtype, trainable
        self.T, self.B = ShapeElement(T), ShapeElement(B)
        self.inputs, self._draws = {}, {}
        self._full = {"T": T, "B": B}
        self._rng = np.random.default_rng(1)
        self._bound = "float64" if dtype == "float64" else pyquagga.precision

    def trains(self, name):
        return name in (self._trainable or {name})

    def adopt(self, name, connector, draw=None):
        self.inputs[name], self._draws[name] = connector, draw or normal()
        return connector

    def matrix(self, name, *sizes, draw=None, dtype=None, gradient=True):
        values = Matrix._kind()._zeros(sizes, dtype or self.dtype, 0)
        gradient = gradient and values.dtype in FLOATS and self.trains(name)
        return self.adopt(name, Connector(values, 0 if gradient else None), draw)

    def weights(self, name, rows, columns):
        return self.matrix(name, rows, columns, draw=normal(rows**-0.5))

    def data(self, name, width, **options):
        """An input with `width` columns for each step, lying in one buffer as a block's output does."""
        if self.form == "step":
            return self.matrix(name, self.B, width, **options)
        return List._of_steps(self.matrix(name, self.T, self.B, width, **options))

    def mask(self, kind, **options):
        return None if kind is None else self.data("mask", 1, draw=MASKS[kind], gradient=False, **options)

    def apply(self, block_class, params, data, output_names=None, prevs=None, **options):
        prevs = prevs or {}
        if self.form == "step":
            return block_class(*params, *data, *prevs.values(), **options)
        block_class = subclass(block_class) if self.form == "unrolled" else block_class
        return SequencerBlock(block_class, params, data, output_names, prevs, prevs.values(), **options)

    def expect(self, blocks, formula, **outputs):
        """``formula(values)`` gives each of `outputs` by name, and a loss block's `objective`.

        An output that is a Connector or a List gets a random gradient; a function is only read.
        """
        self.model, self._formula, self.outputs = Model(blocks), formula, outputs
        return self

    def resize(self, **sizes):
        for name, size in sizes.items():
            getattr(self, name)[:] = size

    def poison(self):
        """Leave NaN in every buffer, up to its capacity."""
        self.resize(**self._full)
        self.forward(lambda arrays: [a.fill(np.nan) for a in arrays.values() if a.dtype.kind == "f"])
        for output in self.consumed().values():
            add_gradient(output, host(output) * np.nan)
        self.model.bprop()

    def forward(self, edit=None):
        """Run forward on new inputs, and return them."""
        arrays = {
            name: np.asarray(self._draws[name](self._rng, each.shape)).astype(NUMPY[each.dtype])
            for name, each in self.inputs.items()
        }
        if edit:
            edit(arrays)
        for name, each in self.inputs.items():
            each.assign_npa(Context.default(), arrays[name])
            each.fprop()
        self.model.fprop()
        return arrays

    def check(self, edit=None, shared=False, bprops=1, seed=None, **sizes):
        """Compare every output and gradient, and return them.

        ``edit(arrays)`` may change the inputs; the reference takes a NaN among them as 0.
        If `shared`, another consumer has added to the gradient of each input first.
        """
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.resize(**sizes)
        values = _lifted(self.forward(edit))
        expected = dict(self._formula(values))
        objective = lift(expected.pop("objective", 0)).sum()
        self.upstream = {name: self._noise(expected[name].shape) for name in self.consumed()}
        for name, weights in self.upstream.items():
            add_gradient(self.outputs[name], weights)
            objective = (expected[name] * weights).sum() + objective
        objective.backward()
        actual = self._read_outputs()
        trained = {name: each for name, each in self.inputs.items() if each.bpropagable}
        for name, each in trained.items():
            before = self._noise(each.shape) if shared else 0
            expected[f"d{name}"] = before + bprops * values[name].gradient
            if shared:
                add_gradient(each, before)
        for _ in range(bprops):
            self.model.bprop()
        actual |= {f"d{name}": gradient_of(each) for name, each in trained.items()}
        self._compare(actual, expected)
        return actual

    def check_outputs(self):
        """Compare the outputs with what the inputs hold now."""
        values = _lifted({name: host(each) for name, each in self.inputs.items()})
        self._compare(self._read_outputs(), self._formula(values))

    def consumed(self):
        return {
            name: output
            for name, output in self.outputs.items()
            if not callable(output)
            and (output.elements[0] if isinstance(output, List) else output).bpropagable
        }

    def _noise(self, shape):
        return self._rng.standard_normal(shape).astype(NUMPY[self.dtype])

    def _read_outputs(self):
        return {name: host(each() if callable(each) else each) for name, each in self.outputs.items()}

    def _compare(self, actual, expected):
        for name, array in actual.items():
            wanted = host(expected[name])
            if array.shape == (0,) == wanted.shape[:1]:  # An empty List has no other axes.
                continue
            assert_close(array, wanted, f"{name} at T={self.T}, B={self.B}", self._bound)


class SeparateRig(Rig):
    """Its sequences are as users make them: a Connector for each step, the first and the fourth constant."""

    def __init__(self, **options):
        super().__init__("whole", **options)
        self._steps = {}

    def data(self, name, width, gradient=True, **options):
        self._steps[name] = [f"{name}.{t}" for t in range(self._full["T"])]
        steps = [
            self.matrix(step, self.B, width, gradient=gradient and t % 3 > 0, **options)
            for t, step in enumerate(self._steps[name])
        ]
        return List(steps, self.T)

    def expect(self, blocks, formula, **outputs):
        return super().expect(blocks, lambda values: formula(self._joined(values)), **outputs)

    def forward(self, edit=None):
        def edit_sequences(arrays):
            joined = self._joined(arrays)
            edit(joined)
            for name, steps in self._steps.items():
                arrays.update(zip(steps, joined[name], strict=False))

        return super().forward(edit and edit_sequences)

    def _joined(self, values):
        joined = dict(values)
        for name, steps in self._steps.items():
            parts = [joined.pop(step) for step in steps]
            joined[name] = (stack if isinstance(parts[0], Value) else np.stack)(parts)[: self.T.value]
        return joined


def rig_for(form, **options):
    """A Rig of that form, or a SeparateRig for 'separate'."""
    return SeparateRig(**options) if form == "separate" else Rig(form, **options)


def _lifted(arrays):
    return {name: Value(np.nan_to_num(a)) if a.dtype.kind == "f" else a for name, a in arrays.items()}
