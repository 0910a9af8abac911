// Inline PTX for thread block clusters, whose blocks can write to each other's shared memory, and for the bulk copies
// that came with them.
#pragma once

#include "common/ptx.cuh"

// st.async came with CUDA 12.1.
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
#define HAS_CLUSTERS 1
#define WITH_CLUSTERS(...) __VA_ARGS__
#else
#define HAS_CLUSTERS 0
#define WITH_CLUSTERS(...)
#endif

// An mbarrier in shared memory. A phase ends once so many threads have arrived, and the bytes that they expect.
using Barrier = uint64_t;

__device__ inline void initialize(Barrier* barrier, int threads = 1) {
    WITH_CLUSTERS(asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" : : "r"(
                                   shared_address(barrier)),
                               "r"(threads) : "memory");)
}

__device__ inline void arrive_if(bool condition, Barrier* barrier) {
    WITH_CLUSTERS(
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p mbarrier.arrive.shared::cta.b64 _, [%1]; }" : : "r"(
                         uint32_t(condition)),
                     "r"(shared_address(barrier)) : "memory");)
}

// This is an arrival too.
__device__ inline void expect_bytes(Barrier* barrier, int bytes) {
    WITH_CLUSTERS(
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(shared_address(barrier)),
                     "r"(bytes) : "memory");)
}

// Whether the latest phase of that parity has ended. It may wait a little before it says no. The scope is the block's:
// all that is then read lies in its shared memory, and the cluster's scope would only add a flush of L1.
__device__ inline bool has_ended(Barrier* barrier, uint32_t parity) {
    uint32_t ended = 1;
    WITH_CLUSTERS(asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                               "selp.u32 %0, 1, 0, p; }" : "=r"(ended) : "r"(shared_address(barrier)),
                               "r"(parity) : "memory");)
    return ended;
}

__device__ inline void synchronize_cluster() {
    WITH_CLUSTERS(asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory");)
}

// One thread starts it, and its bytes are counted on the barrier.
__device__ inline void copy_in_bulk(uint4* target, const uint4* source, int bytes, Barrier* barrier) {
    WITH_CLUSTERS(
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" : : "r"(
                         shared_address(target)),
                     "l"(source), "r"(bytes), "r"(shared_address(barrier)) : "memory");)
}

// Into L2. The address and the size are rounded down to whole vectors.
__device__ inline void prefetch_in_bulk(const char* first, int bytes) {
    WITH_CLUSTERS(asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(uint64_t(first) / 16 * 16),
                               "r"(bytes / 16 * 16));)
}

// Lets bulk copies read what this thread has seen others store.
__device__ inline void fence_for_bulk_copies() {
    WITH_CLUSTERS(asm volatile("fence.proxy.async.global;" : : : "memory");)
}

// Stores to where `target` lies in another block's shared memory, and counts the bytes on that block's `barrier`.
#define STORE_TO_BLOCK_IF(type, value, ...)                                                                         \
    WITH_CLUSTERS(asm volatile("{ .reg .pred p; .reg .b32 a, b; setp.ne.u32 p, %0, 0;"                              \
                               "mapa.shared::cluster.u32 a, %1, %3; mapa.shared::cluster.u32 b, %2, %3;"            \
                               "@p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." type " [a], " value \
                               ", [b]; }" : : "r"(uint32_t(condition)),                                             \
                               "r"(shared_address(target)), "r"(shared_address(barrier)), "r"(block),               \
                               __VA_ARGS__ : "memory");)

__device__ inline void store_to_block_if(bool condition, int block, float* target, float x,
                                         Barrier* barrier){STORE_TO_BLOCK_IF("f32", "%4", "f"(x))}

__device__ inline void store_to_block_if(bool condition, int block, uint2* target, const uint2& v,
                                         Barrier* barrier){STORE_TO_BLOCK_IF("v2.b32", "{%4, %5}", "r"(v.x), "r"(v.y))}

__device__ inline void store_to_block_if(bool condition, int block, uint4* target, const uint4& v, Barrier* barrier) {
    STORE_TO_BLOCK_IF("v4.b32", "{%4, %5, %6, %7}", "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w))
}
