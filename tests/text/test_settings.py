import pytest

from pyquagga.text._lm.defaults import apply_flags, default_settings
from pyquagga.text._settings import Settings


def choose(device, token_count, kind="char", **flags):
    return apply_flags(default_settings(device, kind, token_count, flags), flags, token_count)


def test_a_million_characters_get_the_medium_model_on_the_gpu_and_the_small_one_on_the_cpu():
    assert choose("gpu", 1_000_000) == Settings(512, 2, 128, 64, 128, 0.4, 3e-3, 2460, precision="mixed")
    small = choose("cpu", 1_000_000)
    assert (small.layers, small.hidden, small.precision) == (2, 128, "fp32")


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["char", "word"])
@pytest.mark.parametrize("token_count", [2, 500, 20_000, 10**9])
def test_defaults_fit_any_text_and_end(device, kind, token_count):
    settings = choose(device, token_count, kind)
    assert settings.batch * settings.length <= token_count
    assert 100 <= settings.steps <= 20_000


def test_epochs_count_in_the_batches_that_are_used():
    assert choose("cpu", 1000, batch=5, length=10, epochs=2.5).steps == 50
    assert choose("cpu", 1000, batch=500, length=10, epochs=3).steps == 3
