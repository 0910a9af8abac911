"""Moving rows by index, and moving the steps of a sequence in and out of one buffer."""

from __future__ import annotations

from collections.abc import Sequence

from pyquagga.backends.gpu.memory import DeviceArray, as_c, as_c_list, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def count_up(stream: Stream, out: DeviceArray) -> None:
    _kernels.call("count_up", stream.target, as_c(out))


def gather_rows(stream: Stream, out: DeviceArray, table: DeviceArray, indexes: DeviceArray) -> None:
    _kernels.call("gather_rows", stream.target, as_c(out), as_c(table), as_c(indexes), stream.bad_index)


def scatter_add_rows(
    stream: Stream, table: DeviceArray, indexes: DeviceArray, rows: DeviceArray, alpha: float
) -> None:
    call_with_scratch(
        "scatter_add_rows", stream, as_c(table), as_c(indexes), as_c(rows), alpha, stream.bad_index
    )


def clear_rows(stream: Stream, table: DeviceArray, indexes: DeviceArray) -> None:
    _kernels.call("clear_rows", stream.target, as_c(table), as_c(indexes), stream.bad_index)


def stack_steps(stream: Stream, out: DeviceArray, steps: Sequence[DeviceArray]) -> None:
    _kernels.call("stack_steps", stream.target, as_c(out), as_c_list(steps))


def add_to_steps(stream: Stream, steps: Sequence[DeviceArray | None], x: DeviceArray) -> None:
    _kernels.call("add_to_steps", stream.target, as_c_list(steps), as_c(x))
