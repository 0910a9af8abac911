// Programmatic dependent launch: from sm_90 on, a kernel may start while the one before it on the stream is ending,
// which hides most of the gap between short kernels.
#pragma once

#include "common/common.cuh"

// A kernel that `launch_dependent` starts must call this before it touches global memory. It then lets the next start.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" : : : "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <typename Kernel, typename... Arguments>
int launch_dependent(int shared_bytes, Kernel kernel, dim3 grid, dim3 block, void* stream,
                     const Arguments&... arguments) {
    constexpr int FIRST_DRIVER_TO_CAPTURE_IT = 12030;
    int driver;
    cudaFuncAttributes compiled;
    RETURN_IF_FAILED(cudaDriverGetVersion(&driver));
    RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, kernel));
    // Code that was built for an older GPU does not wait, even on a newer one.
    bool is_possible = driver >= FIRST_DRIVER_TO_CAPTURE_IT && compiled.ptxVersion >= 90;
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    return launch_with(is_possible ? &early : nullptr, shared_bytes, kernel, grid, block, stream, arguments...);
}
