import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pyquagga
from pyquagga.blocks import ParameterContainer
from pyquagga.context import Context
from pyquagga.learning.observers import Hdf5Saver, Hdf5ValidationSaver
from pyquagga.utils.initializers import H5pyInitializer
from tests.support.helpers import assert_same, constant, variable
from tests.support.reporting import Log


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.fixture
def path(h5py, tmp_path):
    return tmp_path / "parameters.hdf5"


def saved(path, key="W"):
    return H5pyInitializer(path, key)().tolist()


def save(params, path):
    Hdf5ValidationSaver(params, path, None).notify(0)


def test_fault_23_every_observer_imports_even_without_h5py():
    names = (
        "Bproper, Fproper, Hdf5Saver, Hdf5ValidationSaver, TrainLossTracker, ValidAccuracyTracker, "
        "ValidLossTracker, Validator"
    )
    program = (
        "import sys; sys.modules['h5py'] = None\n"
        "from pyquagga.learning.observers import *\n"
        f"print(len([{names}]))"
    )
    root = Path(pyquagga.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True) == "8\n"


def test_missing_h5py_is_named_at_construction(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[hdf5\]'"):
        Hdf5Saver({}, 1, tmp_path / "parameters.hdf5", Log())
    with pytest.raises(ImportError, match=r"pip install '\.\[hdf5\]'"):
        H5pyInitializer(tmp_path / "parameters.hdf5", "W")


def test_the_file_has_a_float32_dataset_for_each_name_and_nothing_else(backend, h5py, path):
    save({"old": constant([[1]])}, path)
    save({"W": variable([[1, 2, 3], [4, 5, 6]]), "b": constant([[0.5, 7]], "float64")}, str(path))
    with h5py.File(path) as file:
        assert {name: (each.dtype, each[()].tolist(), len(each.attrs)) for name, each in file.items()} == {
            "W": (np.float32, [[1, 2, 3], [4, 5, 6]], 0),
            "b": (np.float32, [[0.5, 7]], 0),
        }
        assert not file.attrs
    assert os.listdir(path.parent) == [path.name]


def test_parameters_come_back_with_the_same_bits(backend, rng, path):
    values = rng.standard_normal((600, 500)).astype(np.float32)
    save(ParameterContainer(W={"init": lambda: values}).parameters, path)
    assert_same(ParameterContainer(W={"init": H5pyInitializer(path, "W")})["W"], values)


def test_saves_come_at_nonzero_multiples_of_the_period(backend, path):
    W, log, seen = variable([[0]]), Log(), []
    saver = Hdf5Saver({"W": W}, 2, path, log)
    for step in range(6):
        W.fill(Context(), step)
        saver.notify()
        seen.append(saved(path)[0][0] if path.exists() else None)
    assert seen == [None, None, 2, 2, 4, 4]
    assert log.lines == [f"Iteration {step}: saved parameters to {path}" for step in (2, 4)]


def test_fault_26_the_file_has_the_parameters_of_the_lowest_loss(backend, path):
    W, seen = variable([[0]]), []
    saver = Hdf5ValidationSaver({"W": W}, path, Log())
    for step, loss in enumerate([np.nan, 3, 4, np.nan, 3, 0, 0, 1, -1]):
        W.fill(Context(), step)
        saver.notify(loss)
        W.fill(Context(), -1)  # Training goes on at once.
        seen.append(saved(path)[0][0] if path.exists() else None)
    assert seen == [None, 1, 1, 1, 1, 5, 5, 5, 8]


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_fault_26_a_failed_save_keeps_the_old_file_and_may_be_repeated(
    backend, monkeypatch, path, call, error
):
    def fail(*arguments):
        raise error

    W = variable([[1]])
    saver = Hdf5ValidationSaver({"W": W}, path, Log())
    saver.notify(2)
    W.sync_fill(5)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        with pytest.raises(type(error), match=r"^$|cannot save parameters to .*hdf5: No space left"):
            saver.notify(1)
    assert (saved(path), os.listdir(path.parent)) == ([[1]], [path.name])
    saver.notify(1)
    assert saved(path) == [[5]]


def test_fault_26_a_reader_of_the_old_file_is_not_disturbed(h5py, path):
    save({"W": constant([[1]])}, path)
    with h5py.File(path) as old:
        save({"W": constant([[2]])}, path)
        assert (old["W"][()].tolist(), saved(path)) == ([[1]], [[2]])


def test_folders_are_made_by_the_first_save_and_not_before(path):
    deep = path.parent / "runs" / "first" / path.name
    saver = Hdf5ValidationSaver({"W": constant([[1]])}, deep, Log())
    assert os.listdir(path.parent) == []
    saver.notify(1)
    assert saved(deep) == [[1]]


def test_a_link_is_followed_and_the_files_mode_is_kept(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.touch()
    path.chmod(0o640)
    save({"W": constant([[1]])}, link)
    assert (link.is_symlink(), saved(path), path.stat().st_mode & 0o777) == (True, [[1]], 0o640)


def test_a_place_that_cannot_be_written_is_refused_at_construction(path):
    with pytest.raises(IsADirectoryError, match=r"cannot save parameters to .*: it is a folder"):
        Hdf5Saver({}, 1, path.parent, Log())
    path.touch()
    with pytest.raises(NotADirectoryError, match="cannot save parameters to"):
        Hdf5Saver({}, 1, path / "below" / "a file", Log())
    os.mkfifo(path.with_name("pipe"))
    with pytest.raises(OSError, match="not a regular file"):
        Hdf5ValidationSaver({}, path.with_name("pipe"), Log())


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_refused_at_construction(path):
    path.parent.chmod(0o500)
    with pytest.raises(PermissionError, match="cannot save parameters to"):
        Hdf5Saver({}, 1, path, Log())


def test_other_mistakes_are_named_at_construction(path):
    W = constant([[1]])
    with pytest.raises(ValueError, match="Hdf5Saver: period must be a whole number from 1, not 0"):
        Hdf5Saver({"W": W}, 0, path, Log())
    for params in ([W], {"W": np.ones((1, 1))}, ParameterContainer()):
        with pytest.raises(TypeError, match="params must map names to Connectors"):
            Hdf5Saver(params, 1, path, Log())
    for params in ({"": W}, {3: W}, {"W": W, "W/b": W}):
        with pytest.raises(ValueError, match="cannot be saved under the name"):
            Hdf5Saver(params, 1, path, Log())
