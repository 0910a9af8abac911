"""Choosing the device that a model runs on."""

from pyquagga import _settings
from pyquagga._readers.errors import InputError
from pyquagga.context import Context


def usable_device(requested: str | None) -> str:
    """`requested`, or else the current processor type, once it is known to work."""
    device = _settings.one_of("device", requested or _settings.processor_type(), _settings.PROCESSOR_TYPES)
    try:
        with _settings.using(processor_type=device):
            Context.default()
    except RuntimeError as error:
        raise InputError(f"{str(error).rstrip('.')}; or pass --device cpu") from error
    return device
