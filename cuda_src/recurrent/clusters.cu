// How many clusters a GPU can hold, which depends on how its SMs are grouped.
#include "common/cluster.cuh"
#include "common/common.cuh"

// The host tells from its launch bounds whether the code that this GPU runs has clusters.
static __global__ void __launch_bounds__(HAS_CLUSTERS ? THREADS : 1) occupy() {}

int quagga_resident_clusters(int32_t blocks, int32_t shared_bytes, int32_t* count) {
    cudaFuncAttributes compiled;
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {unsigned(blocks), 1, 1};
    cudaLaunchConfig_t config = {dim3(blocks), THREADS, size_t(shared_bytes), nullptr, &cluster, 0};
    int largest = *count = 0;
    RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, occupy));
    if (compiled.maxThreadsPerBlock < THREADS) return cudaSuccess;
    RETURN_IF_FAILED(cudaFuncSetAttribute(occupy, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    RETURN_IF_FAILED(cudaFuncSetAttribute(occupy, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    RETURN_IF_FAILED(cudaOccupancyMaxPotentialClusterSize(&largest, occupy, &config));
    config.numAttrs = 1;
    return blocks > largest ? cudaSuccess : cudaOccupancyMaxActiveClusters(count, occupy, &config);
}
