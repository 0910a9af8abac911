"""Every ctypes declaration agrees with its C header and resolves in its library. No GPU is needed."""

import ctypes
import enum
import re
import sys
from pathlib import Path

import pytest

from pyquagga._native import cublas_api, cudart_api, libraries
from pyquagga.cuda import _kernels, _library
from tests.support.c_declarations import mismatches
from tests.support.cuda_helpers import ROOT, run_python

CU12_FOLDERS = {"cudart": "cuda_runtime", "cublas": "cublas"}
APIS = {"cudart": cudart_api, "cublas": cublas_api}

# The CUDA 12 runtime's wheel lacks the compiler's headers, and cuBLAS needs only the half types' names.
EMPTY_MACROS = "__host__ __device__ __device_builtin__ __cudart_builtin__ CUDARTAPI CUDARTAPI_CDECL"
STAND_INS = {
    "crt/host_defines.h": "".join(f"#define {name}\n" for name in EMPTY_MACROS.split())
    + "#define __align__(n) alignas(n)\n#define __builtin_align__(n) alignas(n)\n",
    "cuda_fp16.h": "struct __half;\n",
    "cuda_bf16.h": "struct __nv_bfloat16;\n",
}


def installed(library, major, file):
    """Return a file of a wheel, or for CUDA 13 of a toolkit too, or skip the test."""
    roots = [Path(entry, "nvidia", CU12_FOLDERS[library] if major == 12 else "cu13") for entry in sys.path]
    for root in roots + libraries._toolkits():
        has_library = any(root.glob(f"lib*/lib{library}.so.{major}"))
        if has_library and (found := next(root.glob(file), None)):
            return found
    pytest.skip(f"{library} of CUDA {major} is not installed")


def signatures(api):
    return {
        name: (ctypes.c_char_p if name in api.RETURNING_TEXT else ctypes.c_int, arguments)
        for name, arguments in api.PROTOTYPES.items()
    }


def c_constants(header, tables, spelled=()):
    """Key the values of each table by the header's identifier that reads like the prefix and the name."""

    def plain(name):
        return name.replace("_", "").lower()

    identifiers = {plain(name): name for name in re.findall(r"\b(?:cuda|CUDA_|CUBLAS_)\w+", header)}
    spelled = dict(spelled)
    return {
        identifiers[plain(spelled.get(prefix + name, prefix + name))]: value
        for prefix, table in tables.items()
        for name, value in table.items()
    }


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "crt").mkdir()
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("major", [12, 13])
def test_cudart_matches_its_header(folder, major):
    api, types = cudart_api, installed("cudart", major, "include/driver_types.h")
    tables = {
        "cudaMemcpy": api.COPY_KINDS,
        "cudaMemoryType": api.MEMORY_TYPES,
        "cudaStreamCaptureMode": api.CAPTURE_MODES,
        "cudaStream": api.STREAM_FLAGS,
        "cudaEvent": api.EVENT_FLAGS,
        "cudaIpcMem": api.IPC_FLAGS,
        "cudaDevice": api.DEVICE_FLAGS,
        "cudaDevAttr": api.DEVICE_ATTRIBUTES,
        "cudaError": {
            name: getattr(api, name)
            for name in ("INITIALIZATION_ERROR", "INSUFFICIENT_DRIVER", "NO_DEVICE", "NOT_READY")
        },
    }
    constants = c_constants(types.read_text(), tables, {"cudaDevicedefault": "cudaDeviceScheduleAuto"})
    attributes = api.RawPointerAttributes
    if major == 12:
        attributes = type(attributes.__name__, (ctypes.Structure,), {"_fields_": attributes._fields_[:-1]})
    structs = {"cudaPointerAttributes": attributes, "cudaIpcMemHandle_t": api.ct_cuda_ipc_mem_handle}
    source = "#include <cuda_runtime_api.h>"
    assert mismatches(folder, source, [types.parent], signatures(api), structs, constants) == []


@pytest.mark.parametrize("major", [12, 13])
def test_cublas_matches_its_header(folder, major):
    api, header = cublas_api, installed("cublas", major, "include/cublas_api.h").read_text()
    types = installed("cudart", major, "include/library_types.h")
    # The header overloads some functions for C++, which would make their types ambiguous.
    renamed = re.sub(r"(static inline cublasStatus_t\s+)(cublasGemm)", r"\1overloaded_\2", header)
    (folder / "cublas_api.h").write_text(renamed)
    tables = {
        "CUBLAS_OP_": api.OPERATIONS,
        "CUBLAS_POINTER_MODE_": api.POINTER_MODES,
        "CUBLAS_GEMM_": api.ALGORITHMS,
        "CUBLAS_MATH_": api.MATH_MODES,
        "CUBLAS_COMPUTE_": api.COMPUTE_TYPES,
        "CUBLAS_STATUS_": {"not_initialized": api.NOT_INITIALIZED},
        "CUDA_R_": api.DATA_TYPES,
    }
    codes = {
        "float16": "16F",
        "bfloat16": "16BF",
        "float32": "32F",
        "float64": "64F",
        "int8": "8I",
        "int32": "32I",
    }
    spelled = {f"CUDA_R_{name}": f"CUDA_R_{code}" for name, code in codes.items()}
    spelled |= {
        f"CUBLAS_MATH_{mode}": f"CUBLAS_{mode}_MATH" for mode in ("default", "pedantic", "tf32_tensor_op")
    }
    constants = c_constants(header + types.read_text(), tables, spelled)
    source = "#define CUBLASAPI\n#include <cublas_api.h>"
    assert mismatches(folder, source, [types.parent], signatures(api), {}, constants) == []


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("library", APIS)
def test_nvidia_functions_resolve(library, major):
    path = installed(library, major, f"lib*/lib{library}.so.{major}")
    # In another process, so that this one keeps a single copy of each library.
    missing = run_python(f"""
        import ctypes
        library = ctypes.CDLL({str(path)!r})
        print(*(name for name in {list(APIS[library].PROTOTYPES)} if not hasattr(library, name)))
    """)
    assert missing == ""


def declared_in_python(base):
    classes = (
        value for value in vars(_kernels).values() if isinstance(value, type) and issubclass(value, base)
    )
    return {cls.__name__: cls for cls in classes if cls.__module__ == _kernels.__name__}


def test_kernels_match_their_header(tmp_path):
    text = "".join((ROOT / "cuda_src" / name).read_text() for name in ("kernels.h", "recurrent/launch.h"))
    header = re.sub(r"//.*|/\*[\s\S]*?\*/", "", text)
    structs = declared_in_python(ctypes.Structure)
    enums = {name: cls.__members__ for name, cls in declared_in_python(enum.IntEnum).items()}
    assert set(re.findall(r"QUAGGA_API\s+int\s+(\w+)\s*\(", header)) == set(_kernels.PROTOTYPES)
    assert set(re.findall(r"typedef\s+struct\s*\w*\s*{[^}]*}\s*(\w+)", header)) == set(structs)
    c_enums = {
        alias or tag: set(re.findall(r"(?:^|,)\s*(\w+)", members))
        for tag, members, alias in re.findall(r"\benum\s*(\w*)[^{;]*{([^}]*)}\s*(\w*)", header)
        if alias or tag
    }
    assert c_enums == {name: set(members) for name, members in enums.items()}

    functions = {name: (ctypes.c_int, arguments) for name, arguments in _kernels.PROTOTYPES.items()}
    constants = {name: value for members in enums.values() for name, value in members.items()}
    assert (
        mismatches(tmp_path, '#include "kernels.h"', [ROOT / "cuda_src"], functions, structs, constants) == []
    )


def test_kernels_resolve():
    if not _library.PATH.exists():
        pytest.skip("the kernels are not built")
    library = _library.load()
    assert [name for name in _kernels.PROTOTYPES if not hasattr(library, name)] == []


def test_differences_are_noticed(tmp_path):
    class Pair(ctypes.Structure):
        _fields_ = (("first", ctypes.c_int32), ("second", ctypes.c_double))

    source = "struct Pair { int first; long second; }; enum { ONE = 1 }; int f(Pair*, long); int g(void*);"
    functions = {"f": (ctypes.c_int, [ctypes.POINTER(Pair), ctypes.c_int]), "g": (ctypes.c_int, [])}
    assert mismatches(tmp_path, source, [], functions, {"Pair": Pair}, {"ONE": 2}) == [
        "ONE: 1 in C, 2 in Python",
        "text<decltype(f)>(): (i4,*Pair,i8) in C, (i4,*Pair,i4) in Python",
        "text<decltype(g)>(): (i4,*opaque) in C, (i4) in Python",
        "text<decltype(Pair::second)>(): i8 in C, f8 in Python",
    ]
