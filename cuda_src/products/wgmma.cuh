// Hopper's warpgroup matrix instructions, which only the sm_90a target has.
#pragma once

#include "common/ptx.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WGMMA 1
#else
#define HAS_WGMMA 0
#endif

constexpr int WARPGROUP = 128;

#if HAS_WGMMA

// Describes N x 16 elements of 16 bits in shared memory, stored as 8 x 8 matrices of 128 bytes each: the two that
// hold rows 0 to 7, then NEXT_ROWS vectors from their start the two that hold rows 8 to 15, and so on. Adding 1 to it
// moves it by a vector.
template <uint64_t NEXT_ROWS = 16>
__device__ uint64_t matrix_descriptor(const uint4* matrices) {
    constexpr uint64_t NEXT_COLUMNS = 8;
    constexpr uint32_t WITHIN_BLOCK = 0x3ffff;  // In a cluster, the bits above these name the block.
    return (shared_address(matrices) & WITHIN_BLOCK) / 16 | NEXT_COLUMNS << 16 | NEXT_ROWS << 32;
}

// The same as adding, where the compiler cannot see that nothing carries out of the lower word.
__device__ inline uint64_t moved(uint64_t descriptor, int vectors) {
    return descriptor >> 32 << 32 | uint32_t(descriptor) + vectors;
}

// `dynamic_shared_memory`, for tight loops. The shuffle keeps the compiler from working it out again at every use.
__device__ inline uint4* held_shared_memory() {
    const uint32_t address = __shfl_sync(0xffffffff, shared_address(dynamic_shared_memory()), 0);
    return static_cast<uint4*>(__cvta_shared_to_generic(address));
}

#define EIGHT_SUMS(i)                                                                                           \
    "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), \
        "+f"(d[i + 7])
#define THIRTY_TWO_SUMS(i) EIGHT_SUMS(i), EIGHT_SUMS(i + 8), EIGHT_SUMS(i + 16), EIGHT_SUMS(i + 24)
#define FIRST_32_OPERANDS                                                    \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

// Starts d (64 x N) = a (64 x 16) @ bᵀ, plus d if ADD, in bfloat16. Each warp holds 16 rows of d and a, as for
// mma.sync.

template <bool ADD>
__device__ void wgmma(float (&d)[32], const uint4& a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32_OPERANDS
                 "}, {%32, %33, %34, %35}, %36, %37, 1, 1, 0;"
                 : THIRTY_TWO_SUMS(0)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(int(ADD)));
}

template <bool ADD>
__device__ void wgmma(float (&d)[64], const uint4& a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" FIRST_32_OPERANDS
                 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
                 "}, {%64, %65, %66, %67}, %68, %69, 1, 1, 0;"
                 : THIRTY_TWO_SUMS(0), THIRTY_TWO_SUMS(32)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(int(ADD)));
}

// Starts d += a @ bᵀ, with both in shared memory.
__device__ inline void wgmma(float (&d)[32], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32_OPERANDS
                 "}, %32, %33, 1, 1, 1, 0, 0;"
                 : THIRTY_TWO_SUMS(0)
                 : "l"(a), "l"(b));
}

// These go before and after a group of them.
__device__ inline void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
__device__ inline void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

__device__ inline void await_all_but_the_last_wgmmas() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" : : : "memory");
}

// Naming the sums keeps the compiler from reading them before the wait.
template <int COUNT>
__device__ void await_wgmmas(float (&d)[COUNT]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : : : "memory");
    for (float& sum : d) asm volatile("" : "+f"(sum));
}

// The inverse of `load_matrices`.
__device__ inline void store_matrices(uint4* row, const uint4& v) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(shared_address(row)), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                 : "memory");
}

// Lets wgmma see this thread's stores to shared memory, once a barrier has been passed too.
__device__ inline void fence_for_wgmma() { asm volatile("fence.proxy.async.shared::cta;" : : : "memory"); }

// Moves registers between the warpgroups of a block, so that each thread of this one has COUNT.
template <int COUNT>
__device__ void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(COUNT));
}
template <int COUNT>
__device__ void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(COUNT));
}

// A predicate is cheaper than the branch that the compiler would put around it.
__device__ inline void prefetch_to_l2_if(const void* address, bool is_wanted) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0]; }"
                 :
                 : "l"(address), "r"(int(is_wanted)));
}

// Named barriers, which open when `threads` have arrived or are waiting.
__device__ inline void arrive_at_barrier(int name, int threads) {
    asm volatile("bar.arrive %0, %1;" : : "r"(name), "r"(threads) : "memory");
}
__device__ inline void wait_at_barrier(int name, int threads) {
    asm volatile("bar.sync %0, %1;" : : "r"(name), "r"(threads) : "memory");
}

#endif
