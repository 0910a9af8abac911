"""A linear-chain conditional random field."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch, temporary
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.cuda._stream import Stream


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
    shape = (alphas.shape[1], *transitions.shape)
    by_row = None if dtransitions is None else temporary(stream, "crf", shape, transitions.dtype)
    arrays = map(as_c, (dx, by_row, alphas, log_sums, transitions, labels, mask))
    address = None if divisor is None else divisor.address
    call_with_scratch("crf_backward", stream, *arrays, address, beta, stream.bad_index)
    if dtransitions is not None and by_row is not None:
        total = dtransitions._replace(shape=(1, *dtransitions.shape), strides=(0, *dtransitions.strides))
        reduce_sum(stream, total, by_row, transitions_beta)


def crf_viterbi(
    stream: Stream, path: DeviceArray, scores: DeviceArray, transitions: DeviceArray, mask: DeviceArray | None
) -> None:
    T, B, K = scores.shape
    sources = temporary(stream, "crf", (T + 1, B, K + 1), "int")
    call_with_scratch("crf_viterbi", stream, *map(as_c, (path, sources, scores, transitions, mask)))
