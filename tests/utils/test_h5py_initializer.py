import numpy as np
import pytest

from pyquagga.utils.initializers import H5pyInitializer
from tests.support.helpers import assert_same

h5py = pytest.importorskip("h5py")

VALUES = [[1, 0, 1], [0, 1, 1]]


@pytest.fixture
def write(tmp_path):
    def write(data, name="W", **options):
        with h5py.File(tmp_path / "weights.h5", "a") as file:
            file.create_dataset(name, data=data, **options)
        return tmp_path / "weights.h5"

    return write


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2", ">i8", "u1", "?"])
def test_any_real_numbers_come_as_native_float32(write, dtype, options):
    values = H5pyInitializer(write(np.array(VALUES, dtype), **options), "W")()
    assert (values.dtype, values.tolist()) == (np.dtype("=f4"), VALUES)


def test_it_reads_at_construction_and_each_call_gives_a_new_array(write):
    path = write(np.float32(VALUES), "layer/W")
    initializer = H5pyInitializer(str(path), "layer/W")
    path.unlink()
    initializer().fill(9)
    assert_same(initializer(), VALUES)


def test_infinities_and_nan_are_kept(write):
    assert_same(H5pyInitializer(write([[-np.inf, np.nan]]), "W")(), [[-np.inf, np.nan]])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot read parameters from .*absent\.h5: No such file"):
        H5pyInitializer(tmp_path / "absent.h5", "W")
    with pytest.raises(IsADirectoryError, match="cannot read parameters from"):
        H5pyInitializer(tmp_path, "W")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:20],
        lambda data: data[:-4],
        lambda data: data[:-8] + b"\xff" * 8,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"TREE", b"XXXX"),
        lambda data: b"1,0,1\n0,1,1\n",
    ],
)
def test_a_cut_damaged_or_foreign_file_is_named(write, damage):
    path = write(np.float32(VALUES), compression="gzip")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(OSError, match=r"weights\.h5: it is cut, damaged or not an HDF5 file"):
        H5pyInitializer(path, "W")


@pytest.mark.parametrize("key", ["w", "layer", ""])
def test_a_missing_key_lists_those_that_there_are(write, key):
    write(VALUES, "layer/b")
    with pytest.raises(KeyError, match=f"has no dataset '{key}'; it has 'W', 'layer/b'"):
        H5pyInitializer(write(VALUES), key)


@pytest.mark.parametrize("data", ["text", np.array([b"1.5"]), [[1j]], np.zeros(2, "f4,f4"), h5py.Empty("f4")])
def test_other_data_is_refused(write, data):
    with pytest.raises(ValueError, match=r"'W' in .*weights\.h5 must hold real numbers"):
        H5pyInitializer(write(data), "W")


def test_numbers_beyond_float32_are_refused(write):
    with pytest.raises(ValueError, match="too large for float32"):
        H5pyInitializer(write([[1e300]]), "W")
