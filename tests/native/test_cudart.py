import ctypes
import inspect
import pickle
import threading
from contextlib import closing

import numpy as np
import pytest

from pyquagga import cudart
from tests.support.cuda_helpers import DeviceArrays, require_library, require_no_driver, run_python

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
ZEROS = np.zeros_like(VALUES)


@pytest.fixture
def runtime():
    require_library("cudart")


@pytest.fixture
def arrays():
    with closing(DeviceArrays()) as arrays:
        yield arrays


@pytest.fixture
def stream():
    stream = cudart.ct_cuda_stream()
    cudart.cuda_stream_create_with_flags(stream, "non_blocking")
    yield stream
    cudart.cuda_stream_destroy(stream)


def test_is_also_in_the_cuda_package():
    from pyquagga.cuda import cudart as same

    assert same is cudart


def test_status_becomes_an_error_with_its_name(runtime):
    cudart.check_cuda_status(0)
    with pytest.raises(cudart.CudaError, match=r"out of memory \(cudaErrorMemoryAllocation") as caught:
        cudart.check_cuda_status(2)
    assert caught.value.status == 2
    assert cudart.cuda_get_error_string(2) == "out of memory"


def test_error_can_be_sent_to_another_process():
    error = pickle.loads(pickle.dumps(cudart.CudaError(2, "out of memory")))
    assert (type(error), error.status, str(error)) == (cudart.CudaError, 2, "out of memory")


def test_runtime_version_needs_no_gpu(runtime):
    assert cudart.cuda_runtime_get_version() // 1000 in (12, 13)


def test_unknown_names_list_the_choices(runtime):
    with pytest.raises(ValueError, match=r"unknown kind of copy 'up'.*'host_to_device'"):
        cudart.cuda_memcpy(None, None, 0, "up")
    with pytest.raises(ValueError, match=r"unknown event flag 'fast'.*'disable_timing'"):
        cudart.cuda_event_create_with_flags(cudart.ct_cuda_event(), ["disable_timing", "fast"])


def test_numbers_that_would_wrap_are_refused(runtime):
    for size in (-1, 2**64 + 8):
        with pytest.raises(OverflowError):
            cudart.cuda_malloc(size)
    with pytest.raises(OverflowError):
        cudart.cuda_set_device(2**32)


ANSWER_WITHOUT_DRIVER = {
    "cuda_driver_get_version",
    "cuda_get_error_string",
    "cuda_get_last_error",
    "cuda_runtime_get_version",
}
CALLS = sorted({name for name in cudart.__all__ if name.startswith("cuda_")} - ANSWER_WITHOUT_DRIVER)


@pytest.mark.parametrize("name", CALLS)
def test_without_a_driver_every_call_reaches_the_runtime_and_says_so(runtime, name):
    require_no_driver()
    examples = {
        "attribute": "warp_size",
        "callback": print,
        "flags": "default",
        "handle": cudart.ct_cuda_ipc_mem_handle(),
        "stream": cudart.ct_cuda_stream(),
        "graph": cudart.ct_cuda_graph(),
        "graph_exec": cudart.ct_cuda_graph_exec(),
        **dict.fromkeys(["event", "start", "end"], cudart.ct_cuda_event()),
    }
    function = getattr(cudart, name)
    required = [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    with pytest.raises(cudart.CudaError, match="no NVIDIA driver"):
        function(*(examples.get(parameter, 0) for parameter in required))


def test_device_switches_only_when_needed_and_switches_back(monkeypatch):
    history = [0]
    monkeypatch.setattr(cudart, "cuda_get_device", lambda: history[-1])
    monkeypatch.setattr(cudart, "cuda_set_device", history.append)
    with cudart.device(None), cudart.device(0):
        assert history == [0]
    with pytest.raises(KeyError), cudart.device(1), cudart.device(2):
        raise KeyError
    assert history == [0, 1, 2, 1, 0]


@pytest.mark.gpu
class TestOnAGpu:
    def test_queries(self):
        gpu = cudart.cuda_get_device()
        assert 0 <= gpu < cudart.cuda_get_device_count()
        assert cudart.cuda_driver_get_version() >= 12000
        assert cudart.cuda_device_get_attribute("warp_size", gpu) == 32
        assert cudart.cuda_device_get_attribute("compute_capability_major", gpu) >= 7
        free, total = cudart.cuda_mem_get_info()
        assert 0 < free <= total

    def test_missing_gpu_is_refused_and_changes_nothing(self):
        gpu, missing = cudart.cuda_get_device(), cudart.cuda_get_device_count()
        with pytest.raises(cudart.CudaError, match="cudaErrorInvalidDevice"):
            cudart.cuda_set_device(missing)
        with pytest.raises(cudart.CudaError):
            cudart.cuda_device_can_access_peer(gpu, missing)
        with pytest.raises(cudart.CudaError):
            cudart.cuda_device_enable_peer_access(missing)
        assert cudart.cuda_get_device() == gpu

    def test_failure_leaves_no_error_behind(self):
        with pytest.raises(cudart.CudaError) as caught:
            cudart.cuda_malloc(2**42)
        assert caught.value.status == 2
        assert cudart.cuda_get_last_error() == 0

    def test_round_trip_through_pinned_memory(self, arrays, stream):
        source, target = arrays.put(VALUES), arrays.put(ZEROS)
        pinned = cudart.cuda_malloc_host(VALUES.nbytes, ctypes.c_float)
        cudart.cuda_memcpy_async(pinned, source, VALUES.nbytes, "device_to_host", stream)
        cudart.cuda_memcpy_async(target.value, pinned, VALUES.nbytes, "default", stream)
        cudart.cuda_stream_synchronize(stream)
        assert pinned[: VALUES.size] == VALUES.ravel().tolist()
        assert cudart.cuda_pointer_get_attributes(pinned).type == "host"
        cudart.cuda_free_host(pinned)
        np.testing.assert_array_equal(arrays.get(target), VALUES)

    def test_pointer_attributes(self, arrays):
        pointer = arrays.put(VALUES)
        attributes = cudart.cuda_pointer_get_attributes(pointer)
        assert attributes[:3] == ("device", cudart.cuda_get_device(), pointer.value)
        assert cudart.cuda_pointer_get_attributes(VALUES.ctypes.data).type == "unregistered"

    def test_pitched_copies(self, arrays, stream):
        source, corner = arrays.put(VALUES), np.zeros((3, 2), np.float32)
        target = arrays.put(corner)
        cudart.cuda_memcpy2d(corner.ctypes.data, 8, source, 24, 8, 3, "device_to_host")
        np.testing.assert_array_equal(corner, VALUES[:3, :2])
        cudart.cuda_memcpy2d_async(target, 8, source.value + 4, 24, 8, 3, "device_to_device", stream)
        np.testing.assert_array_equal(arrays.get(target), VALUES[:3, 1:3])

    def test_peer_copies(self, arrays, stream):
        gpu = cudart.cuda_get_device()
        source, first, second = arrays.put(VALUES), arrays.put(ZEROS), arrays.put(ZEROS)
        cudart.cuda_memcpy_peer(first, gpu, source, gpu, VALUES.nbytes)
        cudart.cuda_memcpy_peer_async(second, gpu, source, gpu, VALUES.nbytes, stream)
        np.testing.assert_array_equal(arrays.get(first), VALUES)
        np.testing.assert_array_equal(arrays.get(second), VALUES)

    def test_callback_holds_back_its_stream_and_those_that_wait(self, stream):
        other, event = cudart.ct_cuda_stream(), cudart.ct_cuda_event()
        cudart.cuda_stream_create(other)
        cudart.cuda_event_create_with_flags(event, ["disable_timing", "blocking_sync"])
        gate, calls = threading.Event(), []

        def wait_at_gate(stream, status, user_data):
            gate.wait(timeout=5)
            calls.append((stream.value, status, user_data))

        cudart.cuda_stream_add_callback(stream, wait_at_gate, "payload")
        cudart.cuda_event_record(event, stream)
        cudart.cuda_stream_wait_event(other, event)
        done_early = cudart.cuda_stream_query(stream), cudart.cuda_event_query(event)
        gate.set()
        cudart.cuda_stream_synchronize(other)
        cudart.cuda_stream_synchronize(stream)
        assert done_early == (False, False)
        assert calls == [(stream.value, 0, "payload")]
        assert cudart.cuda_event_query(event)
        assert cudart.cuda_stream_query(stream)
        cudart.cuda_event_destroy(event)
        cudart.cuda_stream_destroy(other)

    def test_events_time_work(self, arrays, stream):
        pointer = arrays.put(np.zeros(2**20, np.uint8))
        start, end = cudart.ct_cuda_event(), cudart.ct_cuda_event()
        cudart.cuda_event_create(start)
        cudart.cuda_event_create(end)
        cudart.cuda_event_record(start, stream)
        cudart.cuda_memset_async(pointer, 7, 2**20, stream)
        cudart.cuda_event_record(end, stream)
        cudart.cuda_event_synchronize(end)
        assert 0 < cudart.cuda_event_elapsed_time(start, end) < 5000
        assert (arrays.get(pointer) == 7).all()
        cudart.cuda_event_destroy(start)
        cudart.cuda_event_destroy(end)

    def test_captured_work_runs_only_when_launched(self, arrays, stream):
        source, target = arrays.put(VALUES), arrays.put(ZEROS)
        graph, executable = cudart.ct_cuda_graph(), cudart.ct_cuda_graph_exec()
        cudart.cuda_stream_begin_capture(stream)
        during = cudart.cuda_stream_is_capturing(stream)
        cudart.cuda_memcpy_async(target, source, VALUES.nbytes, "device_to_device", stream)
        cudart.cuda_stream_end_capture(stream, graph)
        assert (during, cudart.cuda_stream_is_capturing(stream)) == (True, False)
        cudart.cuda_graph_instantiate(executable, graph)
        cudart.cuda_graph_destroy(graph)
        np.testing.assert_array_equal(arrays.get(target), ZEROS)
        cudart.cuda_graph_launch(executable, stream)
        np.testing.assert_array_equal(arrays.get(target), VALUES)
        cudart.cuda_graph_exec_destroy(executable)

    def test_spoiled_capture_can_be_ended(self, stream):
        cudart.cuda_stream_begin_capture(stream)
        with pytest.raises(cudart.CudaError):
            cudart.cuda_stream_synchronize(stream)
        still_open = cudart.cuda_stream_is_capturing(stream)
        with pytest.raises(cudart.CudaError):
            cudart.cuda_stream_end_capture(stream, cudart.ct_cuda_graph())
        assert (still_open, cudart.cuda_stream_is_capturing(stream)) == (True, False)

    def test_flags_and_reset(self):
        code = """
            from pyquagga import cudart
            cudart.cuda_set_device_flags(["schedule_blocking_sync", "map_host"])
            pointer = cudart.cuda_malloc(2**26).value + 2**25  # Far from what a new context maps for itself.
            print(cudart.cuda_pointer_get_attributes(pointer).type)
            cudart.cuda_device_reset()
            cudart.cuda_set_device(0)
            print(cudart.cuda_pointer_get_attributes(pointer).type)
        """
        assert run_python(code).split() == ["device", "unregistered"]

    def test_forked_child_is_told_to_spawn_and_the_parent_goes_on(self):
        code = """
            import os
            from pyquagga import cudart
            pointer = cudart.cuda_malloc(1024)
            if os.fork() == 0:
                try:
                    cudart.cuda_malloc(1024)
                except cudart.CudaError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            cudart.cuda_free(pointer)
        """
        assert "'spawn') instead of fork" in run_python(code)

    def test_memory_is_shared_with_another_process(self, arrays):
        pointer, handle = arrays.put(VALUES), cudart.ct_cuda_ipc_mem_handle()
        try:
            cudart.cuda_ipc_get_mem_handle(handle, pointer)
        except cudart.CudaError as error:
            if "cudaErrorNotSupported" not in str(error):
                raise
            pytest.skip("this platform has no CUDA IPC")
        run_python(f"""
            from pyquagga import cudart
            cudart.cuda_set_device({cudart.cuda_get_device()})
            handle = cudart.ct_cuda_ipc_mem_handle.from_buffer_copy({bytes(handle)!r})
            pointer = cudart.cuda_ipc_open_mem_handle(handle)
            cudart.cuda_memset_async(pointer, 0, {VALUES.nbytes})
            cudart.cuda_device_synchronize()
            cudart.cuda_ipc_close_mem_handle(pointer)
        """)
        np.testing.assert_array_equal(arrays.get(pointer), ZEROS)
