"""The readers, with their flags and what a model remembers as keywords."""

import pytest

from pyquagga._readers.columns import Choice, Request
from pyquagga._readers.labels import KnownLabels


def request(known=(), chosen=None, **flags):
    return Request(**flags, known=KnownLabels(known), trained=chosen or Choice())


def warned(read, path, **options):
    """What `read` gives, and its one warning."""
    warnings = []
    result = read(path, warnings.append, **options)
    if len(warnings) != 1:
        pytest.fail(f"expected one warning, not {warnings}")
    return result, warnings[0]
