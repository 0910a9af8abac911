// Here one kernel has ended before the next starts.
#pragma once

#include "common/common.cuh"

inline void await_previous_kernel() {}

template <typename Kernel, typename... Arguments>
int launch_dependent(int shared_bytes, Kernel kernel, dim3 grid, dim3 block, void* stream,
                     const Arguments&... arguments) {
    return launch_with(nullptr, shared_bytes, kernel, grid, block, stream, arguments...);
}
