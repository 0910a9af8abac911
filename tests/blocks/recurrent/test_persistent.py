"""The persistent kernels at the sizes where their work is divided differently, and when they are chosen."""

import pytest

import pyquagga
from tests.support import block_cases as cases
from tests.support.helpers import Rig, assert_same

pytestmark = pytest.mark.gpu

# A block has 32 units, or 16 in TF32, and a band 8 rows. Each 8 blocks more make another kernel variant, and
# the widest keep weights in shared memory. A team gets several bands once there are too few SMs for one each.
LAYERS = [  # precision, B, H
    ("mixed", 1, 96),
    ("mixed", 7, 200),
    ("tf32", 1, 96),
    ("mixed", 150, 257),
    ("mixed", 20, 650),
    ("mixed", 75, 1000),
    ("mixed", 9, 1024),
    ("tf32", 7, 200),
    ("tf32", 100, 333),
    ("tf32", 9, 512),
    ("tf32", 20, 650),
    ("tf32", 3, 780),
    ("tf32", 27, 1024),
]


def layer(precision, cell, T, B, H, dtype="float", **options):
    pyquagga.processor_type, pyquagga.precision = "gpu", precision
    return cases.recurrent(Rig(dtype=dtype, T=T, B=B), cell, D=5, H=H, **options)


@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize(("precision", "B", "H"), LAYERS)
def test_matches_the_reference_and_repeats_its_bits(precision, cell, B, H):
    rig = layer(precision, cell, 6, B, H, mask="binary", reverse=B % 2 == 1, clip=1.5)
    if rig.block.blocks[0].path.name != "persistent":
        pytest.skip(rig.block.blocks[0].path.reason)
    first = rig.check(cases.spoil_masked_rows, seed=0)
    rig.check(T=3, B=(B + 1) // 2)
    for name, again in rig.check(cases.spoil_masked_rows, seed=0, T=6, B=B).items():
        assert_same(again, first[name], name)


@pytest.mark.parametrize("precision", ["tf32", "mixed"])
def test_error_does_not_build_up_over_a_long_sequence(precision):
    layer(precision, "lstm", 300, 3, 70, consumed="h").check()


@pytest.mark.parametrize(
    ("precision", "T", "B", "H", "reason"),
    [
        ("fp32", 4, 2, 32, "need 'tf32' or 'mixed'"),
        ("mixed", 1, 2, 32, "so little work"),
        ("mixed", 4, 2, 1100, "does not fit on chip"),
        ("tf32", 4, 2, 1030, "does not fit on chip"),
        ("mixed", 4, 20_000, 32, "batch is large"),
    ],
)
def test_other_layers_run_step_by_step_and_say_why(precision, T, B, H, reason):
    rig = layer(precision, "rnn", T, B, H)
    path = rig.block.blocks[0].path
    assert path.name == "per-step"
    assert reason in path.reason or "sm_80" in path.reason
    rig.check()


def test_an_initial_state_beyond_float16_stays_finite():
    def enlarge(arrays):
        arrays["h0"][0, 0] = 7e4

    rig = layer("mixed", "rnn", 3, 2, 20, consumed="")
    rig.check(enlarge)
