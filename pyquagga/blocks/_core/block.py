"""What the built-in blocks have in common."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any, ClassVar, NoReturn, SupportsIndex

from pyquagga._base import dtypes, settings
from pyquagga._base.fixed_arguments import FixedArguments
from pyquagga._base.tracing import TrackedAttribute
from pyquagga.blocks._core.collecting import announce
from pyquagga.connector import Connector, as_connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.storage import Storage
from pyquagga.matrix._methods.random import Generator
from pyquagga.matrix._stateful import State, Stateful
from pyquagga.utils import List

Input = Connector | Matrix  # A Matrix is a constant, unless it is a view of a Connector with a gradient.

_PASSES = {
    "fprop": "The forward pass: compute the outputs from the inputs, and zero the outputs' gradients.",
    "bprop": "The backward pass: add this block's part to the gradient of each input that has one.",
}


class _DefaultContext:
    """The calling thread's default context on the block's device, unless a subclass assigns its own."""

    def __get__(self, block: Block, owner: type | None = None) -> Context:
        return block._matrix_kind._context_kind._default(block.device_id)


class BlockBase(FixedArguments):
    """Has every Model notice an assignment that decides whether the block can be replayed."""

    _outdating_recordings = ("capturable", "fprop", "bprop")


class Block(BlockBase, Stateful):
    context = f_context = b_context = _DefaultContext()

    # A class that can run a whole sequence at once names, in its own body, the arguments that may
    # then have a leading time axis, and the outputs that it feeds from each step to the next.
    _per_step_arguments: ClassVar[tuple[str, ...]]
    _recurrent_states: ClassVar[tuple[str, ...]] = ()
    _broadcasts: ClassVar[bool] = False  # Whether some of those arguments may lack the axis that others have.
    _takes_steps: ClassVar[bool] = False  # Whether it must be told the length, which no input may show.
    _takes_lists: ClassVar[bool] = False  # Whether its inputs are whole sequences, and never single steps.
    _axis_of_a_step: ClassVar[int]  # The default of an option `axis`, which a leading time axis must shift.
    # A class whose bprop never reads the output says so in its own body; a consumer may then overwrite it.
    _forgets_output: ClassVar[bool]

    _is_causal = False  # Whether along `_mixed_sizes` a result depends only on what comes before it.
    # A Network clears this outside training, so that a block that also draws in testing gives one answer.
    _may_draw = True
    _generators: Sequence[Generator] = ()
    _min_rows = 1  # that a batch must have for it to train
    _arguments: Sequence[Any]  # The inputs by position, in a block that GradientBlock can differentiate.

    def __init__(self, like: Input, device_id: SupportsIndex | None) -> None:
        """Take the backend from the input `like`, and the precision from the settings."""
        self._matrix_kind = type(self._connector(like)._matrix)
        self.device_id = self._matrix_kind._context_kind._resolve_device(device_id)
        self._precision = settings.precision()
        self._has_gradients = False
        self._sources: list[Input] = []  # What it reads and writes, for a Model to check its order.
        self._results: list[Storage] = []
        announce(self)

    def __init_subclass__(cls, **options: Any) -> None:
        """Both passes mean the same in every block, so `help` gets their docstrings from here."""
        super().__init_subclass__(**options)
        for name, docstring in _PASSES.items():
            if isinstance(method := vars(cls).get(name), FunctionType) and method.__doc__ is None:
                method.__doc__ = docstring

    def __deepcopy__(self, memo: dict[int, Any]) -> NoReturn:
        """Copies of its matrices would no longer be views of one another, or share their sizes."""
        raise TypeError(f"a {type(self).__name__} cannot be copied; build another, and use load_state_dict")

    def _state(self) -> State:
        return {f"draws.{i}": generator._draws for i, generator in enumerate(self._generators)}

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        """The sizes of the input axes along which it combines or picks elements, if its output can keep them.

        A Network refuses a block that lists the size of the batch here, or whose output lacks that size.
        """
        return ()

    def _constant(self, x: Input) -> Matrix:
        """Register an input that gets no gradient."""
        matrix = self._connector(x).register_usage(self.device_id)
        if matrix._backend is not self._matrix_kind._backend:
            raise self._error(
                "some inputs are on the CPU and some on the GPU; make them under one processor_type"
            )
        self._sources.append(x)
        return matrix

    def _variable(self, name: str, x: Input, dtype: str | None = None) -> tuple[Matrix, Matrix | None]:
        """Register a floating-point input, and return it with its gradient buffer, if it has one."""
        matrix = self._constant(x)
        matrix._require(f"{type(self).__name__}: {name}", *([dtype] if dtype else dtypes.FLOATS))
        if not self._connector(x).bpropagable:
            return matrix, None
        self._has_gradients = True
        return self._connector(x).register_usage(self.device_id, self.device_id)

    def _product_input(self, name: str, x: Input, dtype: str) -> tuple[Matrix, Matrix | None]:
        """Like `_variable`, for an input that only products read. In 'mixed' they round it anyway."""
        storage = self._connector(x)._matrix._storage
        was_exact, found = storage.has_exact_consumers, self._variable(name, x, dtype)
        storage.has_exact_consumers = was_exact or self._precision != "mixed"
        return found

    def _variable_or_constant(self, name: str, x: Input) -> tuple[Matrix, Matrix | None]:
        """Like `_variable`, but an input without a gradient may have any dtype."""
        return self._variable(name, x) if self._connector(x).bpropagable else (self._constant(x), None)

    def _optional(self, name: str, x: Input | None, dtype: str) -> tuple[Matrix | None, Matrix | None]:
        return (None, None) if x is None else self._variable(name, x, dtype)

    def _new_matrix(self, sizes: Sequence[SupportsIndex], dtype: str, *, deferred: bool = False) -> Matrix:
        if deferred:
            matrix = self._matrix_kind._allocate(sizes, dtype, self.device_id, deferred=True)
        else:
            matrix = self._matrix_kind._zeros(sizes, dtype, self.device_id)
        self._results.append(matrix._storage)
        matrix._storage.makers += (weakref.ref(self),)
        return matrix

    def _new_constant(self, sizes: Sequence[SupportsIndex], dtype: str) -> Connector:
        """An output without a gradient."""
        return Connector(self._new_matrix(sizes, dtype))

    def _new_generator(self, seed: SupportsIndex) -> Generator:
        self._generators = [*self._generators, self._matrix_kind.get_random_generator(seed, self.device_id)]
        return self._generators[-1]

    def _new_output(self, sizes: Sequence[SupportsIndex], dtype: str, *, deferred: bool = False) -> Connector:
        """An output; make it after registering the inputs, which decide whether it has a gradient."""
        matrix = self._new_matrix(sizes, dtype, deferred=deferred)
        matrix._storage.expendable = "_forgets_output" in vars(type(self))
        output = Connector(matrix, self.device_id if self._has_gradients else None)
        if deferred:
            output._defer_gradient(follows_values=True)
        return output

    def _output_over(self, x: Matrix) -> Connector:
        """An output in the memory of the input x."""
        x._storage.makers += (weakref.ref(self),)
        return Connector(x._take_over(), self.device_id if self._has_gradients else None)

    def _axis_of(self, x: Matrix, axis: SupportsIndex) -> int:
        """`axis` as counted from the front."""
        if not -x.ndim <= operator.index(axis) < x.ndim:
            raise self._error(f"x of shape {x.shape} has no axis {axis}")
        return operator.index(axis) % x.ndim

    def _expect(self, name: str, matrix: Matrix | None, *shapes: tuple[int, ...]) -> None:
        if matrix is not None and matrix.shape not in shapes:
            raise self._error(
                f"{name} must have shape {shapes[0]} to fit the other inputs, not {matrix.shape}"
            )

    def _error(self, message: str) -> ValueError:
        return ValueError(f"{type(self).__name__}: {message}")

    def _connector(self, x: Input | None) -> Connector:
        if isinstance(x, Matrix):
            return as_connector(x)
        if x is None or isinstance(x, List) or not hasattr(x, "bpropagable"):
            advice = "run a List through SequencerBlock, and wrap an array with Matrix.from_npa"
            if isinstance(x, Stateful):
                advice = "pass the block's result, such as .output"
            raise TypeError(f"{type(self).__name__} takes Connectors, not {type(x).__name__}: {advice}")
        return x


class Modes:
    """For blocks that know whether they are training, as they are at first, or testing."""

    training_mode = TrackedAttribute[bool]()

    def set_training_mode(self) -> None:
        """Compute as in training from the next `fprop` on. This is the mode at first."""
        self.training_mode = True

    def set_testing_mode(self) -> None:
        """Compute as in validation and prediction from the next `fprop` on."""
        self.training_mode = False


def is_capturable(block: object) -> bool:
    """Whether `block` says that replaying its launches is as good as running it.

    The declaration is not inherited, since a subclass may add any side effect.
    """
    if not all(map(is_capturable, getattr(block, "_composed_of", ()))):
        return False
    if "capturable" in getattr(block, "__dict__", ()):
        return bool(vars(block)["capturable"])
    declared = "capturable" in vars(type(block)) and bool(getattr(block, "capturable"))  # noqa: B009
    return declared and not is_patched(block)


def is_loss(block: Any) -> bool:
    """What a block, or its class, says in `is_loss`, or else whether it has `calculate_loss`."""
    return bool(getattr(block, "is_loss", hasattr(block, "calculate_loss")))


def is_patched(block: object) -> bool:
    """Whether a pass has been replaced on this very instance."""
    return not {"fprop", "bprop"}.isdisjoint(getattr(block, "__dict__", ()))


def call_each(blocks: Iterable[object], method: str, *arguments: Any) -> None:
    """Call a method on the blocks that have it."""
    for block in blocks:
        if hasattr(block, method):
            getattr(block, method)(*arguments)
