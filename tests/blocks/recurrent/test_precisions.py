"""The recurrent layers on tensor cores, against the float64 reference."""

import pytest

import pyquagga
from tests.support import block_cases as cases
from tests.support.helpers import Rig, assert_same

pytestmark = pytest.mark.gpu

SIZES = [  # T, B, D, H
    (1, 1, 9, 17),
    (5, 3, 7, 13),
    (6, 16, 32, 64),
    (4, 33, 50, 130),
]
VARIANTS = {
    "plain": {},
    "masked": {"mask": "binary"},
    "reverse, blended and clipped": {"mask": "fractional", "reverse": True, "clip": 0.25},
    "reverse, bare": {"reverse": True, "bias": False, "consumed": "h"},
}
every_size = pytest.mark.parametrize(("T", "B", "D", "H"), SIZES)


@pytest.fixture(params=["fp32", "tf32", "mixed"], autouse=True)
def _precision(request, _settings):
    pyquagga.processor_type, pyquagga.precision = "gpu", request.param


@pytest.fixture(params=cases.CELLS)
def cell(request):
    return request.param


@every_size
@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_outputs_and_gradients(cell, T, B, D, H, options):
    rig = cases.recurrent(Rig(T=T, B=B), cell, D=D, H=H, **options)
    rig.check(cases.spoil_masked_rows if "mask" in options else None)


@every_size
@pytest.mark.parametrize("reverse", [False, True])
def test_shrinking_among_nans_and_regrowing_to_the_same_bits(cell, T, B, D, H, reverse):
    rig = cases.recurrent(Rig(T=T, B=B), cell, D=D, H=H, mask="binary", reverse=reverse)
    rig.check()  # This registers the states' consumers, before which 'mixed' rounds them.
    first = rig.check(seed=0)
    rig.poison()
    rig.check(T=(T + 1) // 2, B=(B + 1) // 2)
    rig.check(T=0)
    for name, again in rig.check(seed=0, T=T, B=B).items():
        assert_same(again, first[name], name)


@pytest.mark.parametrize("form", ["step", "unrolled"])
def test_one_step_at_a_time(cell, form):
    cases.recurrent(Rig(form, B=5), cell, D=7, H=13, mask="binary").check(cases.spoil_masked_rows)
