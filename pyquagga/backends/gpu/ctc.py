"""Connectionist temporal classification."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch
from pyquagga.cuda._stream import Stream


def ctc_forward(
    stream: Stream,
    rows: DeviceArray,
    alphas: DeviceArray | None,
    betas: DeviceArray | None,
    log_likelihoods: DeviceArray,
    log_probs: DeviceArray,
    labels: DeviceArray,
    mask: DeviceArray | None,
    labels_mask: DeviceArray | None,
) -> None:
    arrays = rows, alphas, betas, log_likelihoods, log_probs, labels, mask, labels_mask
    call_with_scratch("ctc_forward", stream, *map(as_c, arrays), stream.bad_index)


def ctc_backward(
    stream: Stream,
    dx: DeviceArray,
    alphas: DeviceArray,
    betas: DeviceArray,
    log_likelihoods: DeviceArray,
    log_probs: DeviceArray,
    labels: DeviceArray,
    mask: DeviceArray | None,
    labels_mask: DeviceArray | None,
    divisor: DeviceArray,
    beta: float,
) -> None:
    arrays = dx, alphas, betas, log_likelihoods, log_probs, labels, mask, labels_mask
    call_with_scratch("ctc_backward", stream, *map(as_c, arrays), divisor.address, beta, stream.bad_index)
