"""The kernels of attention, CTC and decoding, run on the CPU in place of their numpy twins."""

from pyquagga.backends import cpu, gpu
from pyquagga.cuda import _kernels
from tests.emulator.running import compiled, emulated

_SOURCE = """
#define THREADS_COOPERATE true
#include <cuda_runtime.h>
#include "{}"
"""
_FILES = {
    "attention_softmax": "sequences/attention.cu",
    "attention_softmax_backward": "sequences/attention.cu",
    "beam_step": "sequences/beam.cu",
    "ctc_forward": "losses/ctc.cu",
    "ctc_backward": "losses/ctc.cu",
    "fused_attention": "sequences/fused_attention.cu",
    "fused_attention_backward": "sequences/fused_attention.cu",
    "sample_rows": "elementwise/random.cu",
}


def _call(name, *arguments):
    function = getattr(compiled(_SOURCE.format(_FILES[name])), f"quagga_{name}")
    function.argtypes = _kernels.PROTOTYPES[f"quagga_{name}"]
    status = function(*arguments)
    assert status <= 0
    return status == 0


def emulate_sequence_kernels(monkeypatch):
    monkeypatch.setattr(_kernels, "call", _call)
    for name in _FILES:
        monkeypatch.setattr(cpu, name, emulated(getattr(gpu, name)))
