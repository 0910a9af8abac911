"""The per-step path on the GPU, at the sizes where its kernels divide their work differently."""

import pytest

import pyquagga
from pyquagga.backends import gpu
from pyquagga.backends._arguments import Path
from tests.support import block_cases as cases
from tests.support.helpers import Rig, assert_same

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _per_step(_settings, monkeypatch):
    pyquagga.processor_type = "gpu"
    monkeypatch.setattr(gpu, "recurrence_path", lambda *_: Path("per-step", "a test asks for it"))


# A thread has one unit of 13, and several of the others. The largest layer's products are sliced.
@pytest.mark.parametrize(("B", "H"), [(3, 13), (5, 20), (130, 640)])
@pytest.mark.parametrize("options", cases.RECURRENT_VARIANTS.values(), ids=cases.RECURRENT_VARIANTS)
@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize("precision", ["fp32", "tf32", "mixed"])
def test_matches_the_reference_and_repeats_its_bits(precision, cell, options, B, H):
    pyquagga.precision = precision
    rig = cases.recurrent(Rig(T=4, B=B), cell, D=5, H=H, **options)
    assert rig.block.blocks[0].path.name == "per-step"
    spoil = cases.spoil_masked_rows if "mask" in options else None
    rig.check()  # This registers the states' consumers, before which 'mixed' rounds them.
    first = rig.check(spoil, seed=0)
    rig.check(T=1, B=(B + 1) // 2)
    for name, again in rig.check(spoil, seed=0, T=4, B=B).items():
        assert_same(again, first[name], name)
