"""The softmax between the two products of attention."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def attention_softmax(
    stream: Stream, weights: DeviceArray, scores: DeviceArray, mask: DeviceArray | None, causal: bool
) -> None:
    _kernels.call("attention_softmax", stream.target, *map(as_c, (weights, scores, mask)), causal)


def attention_softmax_backward(
    stream: Stream, d_scores: DeviceArray, weights: DeviceArray, d_weights: DeviceArray
) -> None:
    _kernels.call("attention_softmax_backward", stream.target, *map(as_c, (d_scores, weights, d_weights)))
