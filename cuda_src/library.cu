// What the library says about itself, so that Python can decide whether it is safe to call.
// These signatures must never change: they are called on libraries of any age.

#include <cuda_runtime.h>

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

// Compiled for the same architectures as every other kernel, so it stands for them all.
__global__ void probe_kernel() {}

}  // namespace

// The digest of the sources that this library was built from. The Makefile computes it.
EXPORTED const char* quagga_source_digest() { return QUAGGA_SOURCE_DIGEST; }

// The architectures with machine code, such as "75 90". The last one has PTX too.
EXPORTED const char* quagga_architectures() { return QUAGGA_ARCHITECTURES; }

// The version of the runtime that is linked in, such as 13000.
EXPORTED int quagga_runtime_version() { return CUDART_VERSION; }

EXPORTED const char* quagga_error_string(int status) { return cudaGetErrorString(static_cast<cudaError_t>(status)); }

// Returns 0 if the current GPU can run this library's kernels, or else the reason as a cudaError_t.
EXPORTED int quagga_probe() {
    cudaFuncAttributes attributes;
    const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
    cudaGetLastError();  // The next launch must not inherit the failure.
    return status;
}
