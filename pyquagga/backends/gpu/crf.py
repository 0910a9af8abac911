"""A linear-chain conditional random field."""

from __future__ import annotations

from functools import partial

from pyquagga._base import dtypes
from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch, temporary
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.cuda._stream import Stream

# Each row has a gradient of the transitions to itself, and those are summed in a fixed order. With many tags,
# the rows take turns so that these have at most so many elements, which is 64 rows of 1,000 tags.
_MAX_ROW_GRADIENTS = 1 << 26


def crf_forward(
    stream: Stream,
    alphas: DeviceArray,
    log_sums: DeviceArray,
    rows: DeviceArray | None,
    scores: DeviceArray,
    transitions: DeviceArray,
    labels: DeviceArray | None,
    mask: DeviceArray | None,
) -> None:
    arrays = map(as_c, (alphas, log_sums, rows, scores, transitions, labels, mask))
    call_with_scratch("crf_forward", stream, *arrays, stream.bad_index)


def crf_backward(
    stream: Stream,
    dx: DeviceArray | None,
    dtransitions: DeviceArray | None,
    alphas: DeviceArray,
    log_sums: DeviceArray,
    transitions: DeviceArray,
    labels: DeviceArray | None,
    mask: DeviceArray | None,
    divisor: DeviceArray | None,
    beta: float,
    transitions_beta: float,
) -> None:
    batch, address = alphas.shape[1], None if divisor is None else divisor.address
    at_once = max(batch if dtransitions is None else _MAX_ROW_GRADIENTS // transitions.size, 1)
    for start in range(0, max(batch, 1), at_once):  # Even an empty batch has to apply `transitions_beta`.
        count = min(at_once, batch - start)
        rows = partial(_rows, start=start, count=count)
        by_row = None
        if dtransitions is not None:
            by_row = temporary(stream, "crf", (count, *transitions.shape), transitions.dtype)
        arrays = rows(dx), by_row, rows(alphas), rows(log_sums), transitions, rows(labels), rows(mask)
        call_with_scratch("crf_backward", stream, *map(as_c, arrays), address, beta, stream.bad_index)
        if dtransitions is not None and by_row is not None:
            total = dtransitions._replace(shape=(1, *dtransitions.shape), strides=(0, *dtransitions.strides))
            reduce_sum(stream, total, by_row, transitions_beta if start == 0 else 1.0)


def crf_viterbi(
    stream: Stream, path: DeviceArray, scores: DeviceArray, transitions: DeviceArray, mask: DeviceArray | None
) -> None:
    T, B, K = scores.shape
    sources = temporary(stream, "crf", (T + 1, B, K + 1), "int")
    call_with_scratch("crf_viterbi", stream, *map(as_c, (path, sources, scores, transitions, mask)))


def _rows(array: DeviceArray | None, start: int, count: int) -> DeviceArray | None:
    """``array[:, start : start + count]``"""
    if array is None:
        return None
    address = array.address + start * array.strides[1] * dtypes.ITEMSIZE[array.dtype]
    return array._replace(address=address, shape=(array.shape[0], count, *array.shape[2:]))
