"""Recording a pass's calls and replaying them on other tensors, with a C function that runs on the host."""

import contextlib
import ctypes
import types

import pytest
import torch

from pyquagga._native.ffi import StatusError
from pyquagga._native.recording import note_call
from pyquagga.backends.gpu.memory import DeviceArray, as_c_list
from pyquagga.cuda._kernels import View
from pyquagga.torch import _stream
from tests.emulator.running import compiled

SOURCE = """
#include "kernels.h"
extern "C" int subtract(float* out, const View* terms, int n) {
    auto a = static_cast<float*>(terms[0].data), b = static_cast<float*>(terms[1].data);
    for (int i = 0; i < n; ++i) out[i] = a[i * terms[0].strides[0]] - (b ? b[i * terms[1].strides[0]] : 0);
    return out[0] == 13 ? 7 : 0;
}
"""


class Subtraction:
    """``(a - b)[1:]``, by way of scratch memory. It counts how often Python works out the arguments."""

    def __init__(self):
        self.launches, self._subtract = 0, compiled(SOURCE).subtract
        self._subtract.argtypes = [ctypes.c_void_p, ctypes.POINTER(View), ctypes.c_int]
        self._subtract.errcheck = note_call

    def __call__(self, a, b, extra=()):
        stream, n = _stream.TorchStream(torch.device("cpu")), len(a)
        out = torch.full((n - 1,), torch.nan)

        def launch():
            self.launches += 1
            stream.scratch("outgrown", 4)
            between = stream.scratch("outgrown", 4 * n).address
            terms = [DeviceArray(x.data_ptr(), "float", (n,), x.stride(), None) for x in (a, *(extra or [b]))]
            self._subtract(between, as_c_list(terms), n)
            rest = DeviceArray(between + 4, "float", (n - 1,), (1,), None)
            self._subtract(out.data_ptr(), as_c_list([rest, None]), n - 1)

        stream.replay(launch, "subtract", [out, None, a, b])
        return out


@pytest.fixture
def subtract(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(_stream._devices, "made_current", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(_stream, "_thread", _stream._Thread())
    monkeypatch.setattr(_stream, "DIRECT_RUNS", 1)
    return Subtraction()


def check(subtract, pairs):
    results = [subtract(a, b) for a, b in pairs]
    for result, (a, b) in zip(results, pairs, strict=True):
        assert torch.equal(result, (a - b)[1:])


def test_the_third_run_and_later_ones_replay_on_their_own_tensors(subtract):
    check(subtract, [(torch.randn(5), torch.randn(5)) for _ in range(6)])
    assert subtract.launches == 2


def test_other_sizes_and_strides_have_their_own_recordings(subtract):
    check(
        subtract,
        [(torch.randn(n * step)[::step], torch.randn(n)) for n, step in [(5, 1), (7, 1), (5, 2)] * 4],
    )
    assert subtract.launches == 6


def test_tensors_that_were_the_same_or_overlapped_may_then_differ(subtract):
    x = torch.randn(8)
    check(
        subtract, [(x[:5], x[:5])] * 3 + [(x[:5], x[2:7])] * 3 + [(x[:5], torch.randn(5)) for _ in range(3)]
    )
    check(subtract, [(x[:5], x[2:7])])


def test_the_recording_that_was_used_longest_ago_is_dropped(subtract, monkeypatch):
    monkeypatch.setattr(_stream, "_MAX_RECORDINGS", 2)
    check(subtract, [(torch.randn(n), torch.randn(n)) for rare in range(3, 9) for n in (2, rare)])
    assert subtract.launches == 2 + 6
    assert len(_stream._thread.replays) == 2


def test_a_tensor_that_was_not_declared_is_refused(subtract):
    a, b, other = torch.randn(3, 5)
    subtract(a, b, [other])
    with pytest.raises(ValueError, match="lies in none of its regions"):
        subtract(a, b, [other])


def test_a_replayed_call_that_fails_raises(subtract):
    check(subtract, [(torch.randn(5), torch.randn(5)) for _ in range(2)])
    with pytest.raises(StatusError, match="subtract failed with the status 7"):
        subtract(torch.full((5,), 13.0), torch.zeros(5))
