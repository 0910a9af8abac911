import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture
def place(backend, monkeypatch):
    """PyTorch's name for the device. CPU tensors take the numpy backend in place of the parent class."""
    from pyquagga.torch import _modules

    if backend == "cpu":
        choose = _modules._path_for
        monkeypatch.setattr(_modules, "_path_for", lambda *call: choose(*call[:-1], True))
    return "cuda" if backend == "gpu" else "cpu"
