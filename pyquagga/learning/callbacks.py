"""Logs for the `callbacks` of `Network.fit`. Under mpirun, only rank 0 writes."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyquagga._base import errors
from pyquagga._system import atomic, ranks

__all__ = ["CsvLogger", "TensorBoardLogger"]

_HEADER = "step,name,value\n"
_FLUSH_SECONDS = 5


class _Logger:
    """A run that was killed has logged steps that it never saved. A resumed one logs them again."""

    _is_open = False

    def __call__(self, step: int, scores: Mapping[str, float]) -> None:
        if not ranks.current().is_main_rank:
            return
        if not self._is_open:
            self._open(step, scores)
            self._is_open = True
        self._write(step, scores)

    def _open(self, step: int, scores: Mapping[str, float]) -> None:
        """Drop what was logged from this point on."""
        raise NotImplementedError

    def _write(self, step: int, scores: Mapping[str, float]) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        self._is_open = False


class CsvLogger(_Logger):
    """Writes a row of ``step,name,value`` for each score. A resumed run goes on from its saved step.

    Args:
        path: The file. A new run replaces an earlier run's log, but no other file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._logged_lines()

    def _open(self, step: int, scores: Mapping[str, float]) -> None:
        kept = [_HEADER]
        for line in self._logged_lines():
            logged_step, name, _ = next(csv.reader([line]))
            if int(logged_step) > step or (int(logged_step) == step and name in scores):
                break
            kept.append(line)
        atomic.write(self._path, "".join(kept).encode(), "the log")

    def _write(self, step: int, scores: Mapping[str, float]) -> None:
        rows = io.StringIO()
        csv.writer(rows, lineterminator="\n").writerows((step, *score) for score in scores.items())
        with self._path.open("a", encoding="utf-8") as file:
            file.write(rows.getvalue())

    def _logged_lines(self) -> list[str]:
        """The whole ones: a kill may have cut the last."""
        if not self._path.exists():
            return []
        with self._path.open(encoding="utf-8", errors="replace") as file:
            if file.readline(len(_HEADER)) not in ("", _HEADER):
                raise FileExistsError(f"{self._path} is not a CsvLogger's file; move it, or choose another")
            return [line for line in file if line.endswith("\n")]


class TensorBoardLogger(_Logger):
    """Writes each score as a scalar for TensorBoard. It needs the `tensorboard` extra.

    Args:
        folder: Where the event files go. Give each run its own.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise errors.missing_extra("TensorBoardLogger", "tensorboardX", "tensorboard") from error
        # Made absolute, since tensorboardX would take a name such as "s3:run" for a bucket's.
        self._folder, self._writer_class = os.path.abspath(folder), SummaryWriter
        self._writer: Any = None

    def _open(self, step: int, scores: Mapping[str, float]) -> None:
        self._writer = self._writer_class(
            self._folder,
            purge_step=step,
            flush_secs=_FLUSH_SECONDS,
            filename_suffix=f".{step:012}",  # The rest of the name repeats within a second.
        )

    def _write(self, step: int, scores: Mapping[str, float]) -> None:
        for name, value in scores.items():
            self._writer.add_scalar(name, value, step)

    def _close(self) -> None:
        if self._is_open:
            self._writer.close()
        super()._close()
