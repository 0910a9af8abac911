"""Forecasts the next value of a numeric series with gaps, as a mean and a standard deviation.

    python -m examples.forecaster FILE COLUMN

FILE is a CSV file with a header, and a row for each of equally spaced times, the earliest first. An empty
cell, NA or NaN is a missing value. The first 70% of the rows train, the next 15% choose the best weights,
and the rest are scored.
"""

from __future__ import annotations

import argparse
import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import pyquagga as pq

LENGTH = 48  # of a training example
Z_90 = 1.645  # 90% of a Gaussian is within so many standard deviations of its mean.

Series = NDArray[np.float64]


def gaussian(scores: Any, y: Any) -> Any:
    """−ln p(y), less the constant ln √(2π)."""
    mean, log_std = pq.split(scores, 2)
    return log_std + 0.5 * ((y - mean) * pq.exp(-log_std)) ** 2


class Forecaster(pq.Network):
    past, value = pq.Vectors(2), pq.Vectors(1)
    scores = pq.Dense(pq.Lstm(past, 32), 2)
    loss = pq.Minimize(pq.Formula(gaussian, scores, value))  # It skips a value that is NaN.


def read_series(path: Path, column: str) -> Series:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows, values = csv.reader(file), []
        header = next(rows, [])
        if column not in header:
            raise ValueError(f"{path} has no column {column!r}, but {header}")
        for row in rows:
            cells = row or [""] * len(header)  # A blank line keeps its place in time.
            try:
                cell = dict(zip(header, cells, strict=True))[column].strip()
                values.append(math.nan if cell in ("", "NA") else float(cell))
            except ValueError:
                raise ValueError(f"{path}, line {rows.line_num}: {row} has no number as {column!r}") from None
    return np.array(values)


def past_of(values: Series) -> Series:
    """For each time, and one after the last: the value before it or else 0, and whether there was one."""
    before = np.append(np.nan, values)
    return np.stack([np.nan_to_num(before), ~np.isnan(before)], axis=1)


def forecast(series: Series, train_end: int, valid_end: int, steps: int) -> tuple[Series, Series]:
    """A mean and a standard deviation for each time and one after the last, from the values before it."""
    # By the training part alone: the later values' mean would tell the model about the future.
    centre, scale = np.nanmean(series[:train_end]), np.nanstd(series[:train_end])
    values = (series - centre) / scale
    past = past_of(values)
    train = [
        sliding_window_view(x[:train_end], LENGTH, axis=0).swapaxes(1, 2) for x in (past, values[:, None])
    ]
    # Validation reads the training part too, and is not scored on it.
    held_out = np.where(np.arange(valid_end) < train_end, np.nan, values[:valid_end])
    valid = [past[:valid_end]], [held_out[:, None]]

    network = Forecaster()
    network.fit(tuple(train), valid, steps=steps, lr=0.01, valid_every=50, patience=5)
    mean, log_std = network.predict("scores", past=[past])[0].T
    return centre + scale * mean, scale * np.exp(log_std)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Forecast a numeric series one step ahead.")
    parser.add_argument("file", type=Path)
    parser.add_argument("column", help="its name in the header")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    pq.processor_type = args.device or pq.processor_type
    try:
        series = read_series(args.file, args.column)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    train_end, valid_end = len(series) * 70 // 100, len(series) * 85 // 100
    parts = [part[~np.isnan(part)] for part in np.split(series, [train_end, valid_end])]
    if np.isinf(series).any():
        parser.error(f"{args.column!r} has a value that is not finite")
    if len(parts[0]) < LENGTH or np.ptp(parts[0]) == 0 or not all(map(len, parts)):
        parser.error(f"it takes {LENGTH} values that vary in the first 70%, and some in each later 15%")

    mean, std = forecast(series, train_end, valid_end, args.steps)
    known = np.flatnonzero(~np.isnan(series))
    scored = known[known >= valid_end]
    errors, changes = series[scored] - mean[scored], np.diff(series[known])[-len(scored) :]
    print(f"test RMSE: {np.sqrt(np.mean(errors**2)):.4g}")
    print(f"RMSE of repeating the last value: {np.sqrt(np.mean(changes**2)):.4g}")
    print(f"share within the 90% interval: {np.mean(np.abs(errors) < Z_90 * std[scored]):.3f}")
    print(f"next value: {mean[-1]:.6g} with a standard deviation of {std[-1]:.3g}")


if __name__ == "__main__":
    main()
