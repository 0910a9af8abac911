"""Whatever goes wrong on a rank ends the job with its cause, and leaves no rank waiting."""

import subprocess
import sys
import textwrap

import pytest

from tests.parallel import launching
from tests.support import labelled

SCRIPT = """
import os, sys, time, types
import pyquagga as pq
from pyquagga import parallel
from tests.parallel.programs import Tagger, sentences

pq.processor_type = "cpu"

def fit(notify=lambda: None):
    Tagger().fit(sentences(9), epochs=3, observers=[types.SimpleNamespace(notify=notify)], verbose=False)

def fail():
    raise RuntimeError("the disk is " + "on fire")
"""
FAULTS = {
    "between steps": ("fit(lambda: parallel.rank() and fail())", "rank 1 of 2 has failed"),
    "on every rank": ("fit(fail)", "Traceback"),
    "before MPI has started": (
        "os.environ.get('PMI_RANK', os.environ.get('OMPI_COMM_WORLD_RANK')) == '1' and fail(); fit()",
        "Traceback",
    ),
    "while the other is busy": ("fail() if parallel.rank() else time.sleep(600)", "rank 1 of 2 has failed"),
    "in a backward pass, and caught": (
        """
        p = pq.blocks.ParameterContainer(W={"init": lambda: [[1.0]]})
        faulty = types.SimpleNamespace(bprop=lambda: parallel.rank() and fail())
        model = parallel.ParallelModel([p, faulty], lambda: 1)
        try:
            model.bprop()
        except RuntimeError:
            time.sleep(600)
        """,
        "rank 1 of 2 has failed",
    ),
}


def run(code):
    return launching.run(2, "-c", SCRIPT + textwrap.dedent(code))


@pytest.mark.parametrize("fault", FAULTS)
def test_an_exception_ends_the_job_and_is_shown_once(fault):
    code, heading = FAULTS[fault]
    job = run(code)
    assert job.returncode != 0
    assert heading in job.stderr
    assert job.stderr.count("RuntimeError: the disk is on fire") == 1


def test_a_failed_link_ends_a_job_that_is_waiting_for_the_gpu():
    job = run("""
        from pyquagga.parallel import _nccl, _transport

        # Busy at first, and then with ncclRemoteError on rank 1.
        answers = iter([0, _nccl.IN_PROGRESS, 6] if parallel.rank() else [])

        def poll(communicator, status):
            status.value = next(answers, 0)

        def name_of(status):
            return {6: b"remote process exited or there was a network error"}[status]

        _nccl.load = lambda: types.SimpleNamespace(ncclCommGetAsyncError=poll, ncclGetErrorString=name_of)
        _transport._SECONDS_BETWEEN_POLLS = 0.01
        communicator = object.__new__(_nccl.Communicator)
        communicator._handle = None
        _transport.Watchdog(communicator)
        time.sleep(600)
    """)
    assert job.returncode != 0
    assert "rank 1 of 2 has failed" in job.stderr
    assert "through NCCL failed: remote process exited or there was a network error" in job.stderr


def test_arrays_beyond_the_largest_count_go_in_pieces():
    job = run("""
        import numpy as np
        from pyquagga._system import mpi, ranks

        class Limited:
            def __init__(self, world):
                self.world = world

            def __getattr__(self, name):
                def call(*arguments):
                    assert arguments[-1].nbytes <= 100
                    getattr(self.world, name)(*arguments)

                return call

        assert mpi._MAX_MESSAGE_BYTES < 2**31
        mpi._MAX_MESSAGE_BYTES, job = 100, ranks.join()
        world, job._world = job._world, Limited(job._world)
        table = np.arange(91.0).reshape(7, 13)
        spread, summed = table + job.rank, table.astype(np.float32) + job.rank
        job.spread(spread)
        job.add_up(summed)
        job._world = world
        assert (spread == table).all() and (summed == 2 * table + 1).all()
    """)
    assert job.returncode == 0, job.stderr


def test_a_rank_that_leaves_early_is_named():
    job = run("fit(lambda: parallel.rank() and sys.exit())")
    assert job.returncode == 1
    assert "rank 0 is asking whether to stop while rank 1 is exiting" in job.stderr


def test_after_rank_is_called_an_exit_before_training_ends_the_job():
    job = run("parallel.rank() and sys.exit('no data here'); fit()")
    assert job.returncode != 0
    assert "no data here" in job.stderr
    assert "rank 0 is starting a run while rank 1 is exiting" in job.stderr


def test_mistakes_raise_on_every_rank(tmp_path):
    first, second = launching.results(2, "cpu", tmp_path, "refusals")["refusals"]
    assert first == second
    assert "ranks 0 and 1 differ in their training data" in first["data"]
    assert "rank 1 has ('CpuMatrix', 'float', (2, 3)), not ('CpuMatrix', 'float', (2, 2))" in first["model"]
    assert "it is a file" in first["folder"]
    assert "diverged" in first["divergence"]
    assert "standard input" in first["stdin"]


@pytest.fixture
def command(tmp_path):
    (tmp_path / "text").write_text(labelled.content("lm"), encoding="utf-8")
    return ["-m", "pyquagga", "train", "lm", tmp_path / "text", "--out", tmp_path / "run", "--device", "cpu"]


def test_the_commands_error_on_rank_0_is_one_line(command, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "notes").touch()
    job = launching.run(2, *command)
    [line] = [line for line in job.stderr.splitlines() if line.startswith(("pyquagga", "Traceback"))]
    assert (job.returncode, "is not empty" in line) == (1, True)


def as_if_launched(arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=launching.environment(**environment), capture_output=True, text=True, check=False
    )


@pytest.fixture
def without_mpi4py(tmp_path):
    """The command, in an interpreter that cannot import mpi4py."""
    return [
        "-c",
        "import sys, runpy; sys.modules['mpi4py'] = None; runpy.run_module('pyquagga', {}, '__main__')",
    ]


def test_ranks_without_mpi4py_do_not_train_apart(command, without_mpi4py, tmp_path):
    job = as_if_launched([*without_mpi4py, *command[2:]], PMI_RANK="1", PMI_SIZE="2")
    assert job.returncode == 1
    assert job.stderr.startswith("pyquagga: error: an MPI launcher started this process")
    assert ".[parallel]" in job.stderr
    assert not (tmp_path / "run").exists()


def test_a_missing_mpi_library_is_told_from_a_missing_mpi4py(command, tmp_path):
    pytest.importorskip("mpi4py")
    job = as_if_launched(command, PMI_RANK="1", PMI_SIZE="2", MPI4PY_LIBMPI=str(tmp_path / "libmpi.so"))
    assert job.returncode == 1
    assert "mpi4py cannot load an MPI library" in job.stderr
    assert "pip install mpich" in job.stderr
    assert ".[parallel]" not in job.stderr


@pytest.mark.parametrize(
    "environment",
    [{"PMI_SIZE": "1"}, {"PMI_SIZE": "2", "PYQUAGGA_PARALLEL": "0"}],
    ids=["lone", "independent"],
)
def test_a_lone_or_independent_process_needs_no_mpi4py(command, without_mpi4py, environment):
    job = as_if_launched([*without_mpi4py, *command[2:], "--steps=2"], PMI_RANK="0", **environment)
    assert job.returncode == 0, job.stderr


def test_a_launcher_of_another_mpi_is_refused(command):
    """Its ranks would each take themselves for the only one."""
    library = "types.SimpleNamespace(COMM_WORLD=types.SimpleNamespace(size=1), get_vendor=lambda: ['MPICH'])"
    code = f"""
import runpy, sys, types
sys.modules['mpi4py'] = types.SimpleNamespace(MPI={library})
runpy.run_module('pyquagga', {{}}, '__main__')
"""
    job = as_if_launched(["-c", code, *command[2:]], OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="4")
    assert job.returncode == 1
    assert "the launcher started 4 processes, but MPI sees 1" in job.stderr


def test_without_a_launcher_nothing_of_this_is_imported(command):
    code = """
import sys
from pyquagga.cli import main
assert main(sys.argv[1:]) == 0
unwanted = ("mpi4py", "pyquagga.parallel", "pyquagga._system.mpi")
print([name for name in sys.modules if name.startswith(unwanted)])
"""
    assert as_if_launched(["-c", code, *command[2:], "--steps=2"]).stdout == "[]\n"
