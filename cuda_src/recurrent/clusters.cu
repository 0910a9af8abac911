// How many clusters a GPU can hold, which depends on how its SMs are grouped.
#include "common/cluster.cuh"
#include "common/common.cuh"

// The host tells from its launch bounds whether the code that this GPU runs has clusters.
static __global__ void __launch_bounds__(HAS_CLUSTERS ? THREADS : 1) occupy() {}

int quagga_resident_clusters(int32_t blocks, int32_t shared_bytes, int32_t* count) {
    cudaFuncAttributes compiled;
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {unsigned(blocks), 1, 1};
    cudaLaunchConfig_t config = {dim3(blocks), THREADS, size_t(shared_bytes), nullptr, &cluster, 1};
    *count = 0;
    RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, occupy));
    if (compiled.maxThreadsPerBlock < THREADS) return cudaSuccess;
    RETURN_IF_FAILED(cudaFuncSetAttribute(occupy, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    // A GPU refuses a size that it does not have.
    if (cudaFuncSetAttribute(occupy, cudaFuncAttributeNonPortableClusterSizeAllowed, blocks > 8) ||
        cudaOccupancyMaxActiveClusters(count, occupy, &config)) {
        *count = 0, cudaGetLastError();
    }
    return cudaSuccess;
}
