"""One step of beam search."""

from __future__ import annotations

from pyquagga.backends._arguments import Beams
from pyquagga.backends.gpu.memory import as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def beam_step(stream: Stream, beams: Beams) -> None:
    _kernels.call("beam_step", stream.target, _kernels.Beams(*map(as_c, beams)))
