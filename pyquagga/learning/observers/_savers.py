"""Saving parameters to an HDF5 file, which H5pyInitializer reads back."""

from __future__ import annotations

import math
from collections.abc import Mapping

from pyquagga._system import hdf5, ranks
from pyquagga._system.atomic import FilePath
from pyquagga.connector import Connector
from pyquagga.learning._arguments import Logger, checked_logger
from pyquagga.learning.observers._periodic import Periodic
from pyquagga.matrix import Matrix

_Params = Mapping[str, Connector | Matrix]


class _Saver:
    def __init__(self, params: _Params, parameters_file_path: FilePath, logger: Logger | None) -> None:
        if not isinstance(params, Mapping) or not all(hasattr(p, "to_host") for p in params.values()):
            raise TypeError(
                f"{type(self).__name__}: params must map names to Connectors, "
                "as a ParameterContainer's `parameters` does"
            )
        self.params = params
        self.parameters_file_path = parameters_file_path
        self.logger = checked_logger(self, logger)
        hdf5.check_writable(parameters_file_path, params)

    def _save(self, occasion: str) -> None:
        arrays = ((name, p.to_host()) for name, p in self.params.items())
        ranks.current().first_alone("saving", lambda: hdf5.write(self.parameters_file_path, arrays))
        self.logger.info(f"{occasion}: saved parameters to {self.parameters_file_path}")


class Hdf5Saver(_Saver, Periodic):
    """Saves parameters to an HDF5 file periodically.

    Args:
        params: Connectors or matrices by name. Each becomes a float32 dataset of that name.
        period: Notifications are counted from 0, and it acts at each multiple of this after 0.
        parameters_file_path: The file. A save replaces it, and one that fails leaves it as it was.
        logger: Gets a line through its `info` method, as a ``logging.Logger`` does. None is silent.
    """

    def __init__(
        self, params: _Params, period: int, parameters_file_path: FilePath, logger: Logger | None
    ) -> None:
        Periodic.__init__(self, period)
        _Saver.__init__(self, params, parameters_file_path, logger)

    def _fire(self, iteration: int) -> None:
        self._save(f"Iteration {iteration}")


class Hdf5ValidationSaver(_Saver):
    """Saves parameters to an HDF5 file whenever it is notified of the lowest loss so far.

    `params`, `parameters_file_path` and `logger` are as in Hdf5Saver.
    """

    best_loss = math.inf

    def notify(self, loss: float) -> None:
        """Save if `loss` is below `best_loss`. NaN never is."""
        if loss < self.best_loss:
            self._save(f"Best loss {loss:.4f}")
            self.best_loss = loss
