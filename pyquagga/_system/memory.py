"""How much host memory is left.

Linux grants almost any allocation and kills the process when it is used, so sizes are checked beforehand.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

# For cgroups 2 and 1: the folder, and in it the limit's file and the statistic of what cannot be reclaimed.
_CONTROL_GROUPS = (
    (Path("/sys/fs/cgroup"), "memory.max", "anon"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "total_rss"),
)


def available_bytes() -> int:
    """What this process can still use, within the limits of its container or batch job."""
    bounds = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError):
        bounds.append(1024 * _statistic(Path("/proc/meminfo"), "MemAvailable:"))
    groups = _own_control_groups()
    for root, limit, usage in _CONTROL_GROUPS:
        for folder in (root / group for group in groups):
            with contextlib.suppress(OSError, ValueError):
                bounds.append(int((folder / limit).read_text()) - _statistic(folder / "memory.stat", usage))
    return min(bounds)


def format_bytes(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"


def _own_control_groups() -> set[Path]:
    """The groups that hold this process, with their ancestors, relative to the root group."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for name in re.findall(
            r"^\d+:(?:memory)?:/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE
        ):
            groups.update([Path(name), *Path(name).parents])
    return groups


def _statistic(file: Path, name: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(name) + 1])
