"""Starting ranks on this host, with MPICH or Open MPI."""

import functools
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SECONDS = 180  # Only a hang takes that long.
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # MPICH: no network.
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "UCX_TLS": "self,sm",
    # Open MPI 4 and 5: likewise, and as root, with more ranks than cores.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "NCCL_SOCKET_IFNAME": "lo",
}


def environment(**more):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | SETTINGS | {"PYTHONPATH": path} | more


def start(ranks, *arguments, **more):
    """`python ARGUMENTS` as that many ranks."""
    launcher, problem = _launcher()
    if problem:
        pytest.skip(problem)
    return _start(launcher, ranks, arguments, more)


def finish(job):
    try:
        out, err = job.communicate(timeout=SECONDS)
    except subprocess.TimeoutExpired:
        job.terminate()  # The launcher passes it on, which it could not do with a kill.
        pytest.fail(f"the job hangs:\n{job.communicate(timeout=SECONDS)[1]}")
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def run(ranks, *arguments, **more):
    return finish(start(ranks, *arguments, **more))


def results(ranks, device, folder, *programs):
    """By name, what each rank returned from those functions of `programs.py`. They share one job."""
    job = run(ranks, "-m", "tests.parallel.programs", device, folder, *programs)
    assert job.returncode == 0, job.stderr
    found = [pickle.loads((folder / f"rank{rank}.pickle").read_bytes()) for rank in range(ranks)]
    return {name: [each[name] for each in found] for name in programs}


def _start(launcher, ranks, arguments, more):
    command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment(**more), text=True, **pipes)


@functools.cache
def _launcher():
    """The mpirun whose ranks find each other, or why there is none."""
    remedy = "run `pip install mpi4py mpich`"
    # That of a wheel lies beside the interpreter, and is the one whose library mpi4py prefers.
    found = [shutil.which("mpirun", path=path) for path in (os.path.dirname(sys.executable), None)]
    problem = f"there is no mpirun; {remedy}"
    for launcher in dict.fromkeys(filter(None, found)):
        probe = "from mpi4py import MPI; assert MPI.COMM_WORLD.size == 2, 'mpi4py has another MPI'"
        job = finish(_start(launcher, 2, ["-c", probe], {}))
        if job.returncode == 0:
            return launcher, None
        problem = f"{launcher} cannot start mpi4py ({job.stderr.strip()[-300:]}); {remedy}"
    return None, problem
