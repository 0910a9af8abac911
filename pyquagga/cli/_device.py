"""Choosing the device that a command runs on."""

import pyquagga
from pyquagga.context import Context
from pyquagga.text._errors import InputError


def use_device(requested: str | None) -> str:
    """Makes `requested`, or else the best one, the current device, and returns its name."""
    if requested is not None:
        pyquagga.processor_type = requested
    try:
        Context.default()
    except RuntimeError as error:
        raise InputError(f"{str(error).rstrip('.')}; or pass --device cpu") from error
    return str(pyquagga.processor_type)
