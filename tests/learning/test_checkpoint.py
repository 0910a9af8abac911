import errno
import itertools
import json
import os
import shutil

import numpy as np
import pytest

from pyquagga.learning._checkpoint import MANIFEST, VERSION, Checkpoint, CheckpointError

NAMES = ["a.json", "b.safetensors"]


def contents(number):
    return {"a.json": {"number": number}, "b.safetensors": {"x": np.full((2, 3), number, np.float32)}}


def number_in(path):
    files = Checkpoint(path).load(NAMES)
    assert (files["b.safetensors"]["x"] == files["a.json"]["number"]).all()
    return files["a.json"]["number"]


@pytest.fixture
def checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "run")
    checkpoint.save(contents(1))
    return checkpoint


def test_arrays_keep_their_values_shapes_and_types(checkpoint):
    arrays = {"transposed": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(7, np.int64)}
    checkpoint.save({"c.safetensors": arrays})
    loaded = checkpoint.load(["c.safetensors"])["c.safetensors"]
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_saving_again_keeps_other_files_and_leaves_no_litter(checkpoint):
    (checkpoint.path / "notes.txt").write_text("mine")
    checkpoint.save(contents(2))
    assert number_in(checkpoint.path) == 2
    assert sorted(os.listdir(checkpoint.path)) == [*NAMES, MANIFEST, "notes.txt"]


def test_a_kill_at_any_moment_leaves_one_whole_save(checkpoint, tmp_path, monkeypatch):
    moments = (tmp_path / f"moment{number}" for number in itertools.count())
    snapshots = []

    def with_snapshot(function):
        def call(*args, **kwargs):
            snapshots.append(shutil.copytree(checkpoint.path, next(moments)))
            return function(*args, **kwargs)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", with_snapshot(os.fsync))
        for name in ("rename", "replace", "rmdir"):
            patch.setattr(type(tmp_path), name, with_snapshot(getattr(type(tmp_path), name)))
        checkpoint.save(contents(2))

    numbers = [number_in(snapshot) for snapshot in snapshots]
    assert numbers == sorted(numbers)
    assert set(numbers) == {1, 2}
    for snapshot in snapshots:
        Checkpoint(snapshot).save(contents(3))
        assert number_in(snapshot) == 3
        assert sorted(os.listdir(snapshot)) == [*NAMES, MANIFEST]


def test_a_reader_overtaken_by_a_save_gets_the_new_one(checkpoint, monkeypatch):
    read = Checkpoint._read

    def read_after_a_save(self, name):
        if name == "b.safetensors":
            monkeypatch.undo()
            self.save(contents(2))
        return read(self, name)

    monkeypatch.setattr(Checkpoint, "_read", read_after_a_save)
    assert number_in(checkpoint.path) == 2


def test_a_full_disk_keeps_the_last_save(checkpoint, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(CheckpointError, match="No space left"):
        checkpoint.save(contents(2))
    assert number_in(checkpoint.path) == 1
    assert sorted(os.listdir(checkpoint.path)) == [*NAMES, MANIFEST]


@pytest.mark.parametrize("name", [*NAMES, MANIFEST])
@pytest.mark.parametrize("damage", ["cut", "edit", "remove"])
def test_a_damaged_file_is_refused_by_name(checkpoint, name, damage):
    file = checkpoint.path / name
    data = file.read_bytes()
    if damage == "remove":
        file.unlink()
    else:
        file.write_bytes(data[: len(data) // 2] if damage == "cut" else data.replace(b"2", b"3") + b" ")
    with pytest.raises(CheckpointError, match=name):
        checkpoint.load(NAMES)


def test_a_newer_version_asks_for_an_upgrade(checkpoint):
    (checkpoint.path / MANIFEST).write_text(json.dumps({"format": "pyquagga", "version": VERSION + 1}))
    with pytest.raises(CheckpointError, match=f"{MANIFEST} has format version {VERSION + 1}.*upgrade"):
        checkpoint.load(NAMES)


def test_two_writers_cannot_share_a_folder(checkpoint):
    with checkpoint.writing(), pytest.raises(CheckpointError, match="another run"), checkpoint.writing():
        pass
    with checkpoint.writing():
        checkpoint.save(contents(2))
    assert number_in(checkpoint.path) == 2


def test_a_folder_that_was_never_saved_to_is_removed(tmp_path):
    with Checkpoint(tmp_path / "run").writing():
        assert (tmp_path / "run").is_dir()
    assert not (tmp_path / "run").exists()
