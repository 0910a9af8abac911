// Launching kernels, and reporting from them to the host.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "common/device.cuh"
#include "kernels.h"

#define RETURN_IF_FAILED(call)                  \
    do {                                        \
        if (int status = (call)) return status; \
    } while (0)

// Enough blocks for `work` items, at most; kernels stride over the rest.
inline unsigned blocks_for(int64_t work, int per_block = THREADS) {
    return unsigned(std::min<int64_t>(ceil_div(work, per_block), 1 << 20));
}

// An empty grid is no work, not an error.
template <typename... Parameters, typename... Arguments>
int launch_with(cudaLaunchAttribute* attribute, int shared_bytes, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                void* stream, const Arguments&... arguments) {
    if (!grid.x || !grid.y) return cudaSuccess;
    cudaLaunchConfig_t config = {
        grid, block, size_t(shared_bytes), static_cast<cudaStream_t>(stream), attribute, attribute ? 1u : 0u};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename Kernel, typename... Arguments>
int launch(Kernel kernel, dim3 grid, dim3 block, void* stream, const Arguments&... arguments) {
    return launch_with(nullptr, 0, kernel, grid, block, stream, arguments...);
}

inline int reserve(Scratch* scratch, int64_t nbytes) {
    if (scratch->nbytes >= nbytes) return cudaSuccess;
    scratch->nbytes = nbytes;
    return NEEDS_SCRATCH;
}

// Calls `body` with a value of the type that arithmetic on `dtype` is done in.
template <typename Body>
int with_real_type(int dtype, Body body) {
    return dtype == FLOAT64 ? body(double()) : body(float());
}

template <typename Body>
int with_any_type(int dtype, Body body) {
    return dtype >= INT32 ? body(int64_t()) : with_real_type(dtype, body);
}

// Whether `index` is valid. If not, the host will hear of it, and the caller must touch no memory for it.
__device__ inline bool check_index(int64_t index, int64_t bound, volatile BadIndex* report) {
    if (index >= 0 && index < bound) return true;
    if (!report->raised) {
        report->index = index;
        report->bound = bound;
        __threadfence_system();
        report->raised = 1;
    }
    return false;
}
