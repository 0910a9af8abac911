// Inline PTX, for the instructions that CUDA C++ does not expose.
#pragma once

#include "common/device.cuh"

// For older architectures these compile to nothing, and the launchers never choose a kernel that needs them.
#if __CUDA_ARCH__ >= 800
#define SINCE_AMPERE(...) __VA_ARGS__
#else
#define SINCE_AMPERE(...)
#endif

// d (16 x 8) += a (16 x K) @ b (K x 8), where K is 16 for 16-bit operands and 8 for TF32.
#define DEFINE_MMA(name, shape, type)                                                                          \
    __device__ inline void name(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) {                     \
        SINCE_AMPERE(asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                       \
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(d[0]),       \
                         "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), \
                         "r"(b1));)                                                                            \
    }

#if __CUDA_ARCH__ >= 800
DEFINE_MMA(mma_float16, "m16n8k16", "f16")
#else
// Turing takes half as many terms at once.
__device__ inline void mma_float16(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
#endif
DEFINE_MMA(mma_bfloat16, "m16n8k16", "bf16")
DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")

__device__ inline uint32_t round_to_tf32(float x) {
    uint32_t bits = 0;
    SINCE_AMPERE(asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));)
    return bits;
}

__device__ inline uint32_t round_to_float16_pair(float low, float high) {
    uint32_t bits = 0;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %2; cvt.rn.f16.f32 b, %1; mov.b32 %0, {a, b}; }"
        : "=r"(bits)
        : "f"(high), "f"(low));
#endif
    return bits;
}

__device__ inline uint32_t round_to_bfloat16_pair(float low, float high) {
    uint32_t bits = 0;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
    auto rounded = [](float x) {
        const uint32_t wide = __float_as_uint(x);
        return x != x ? 0x7fffu : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    };
    bits = rounded(low) | rounded(high) << 16;
#endif
    return bits;
}

// Relative error at most 2^-11, which is TF32's own.
__device__ inline float approximate_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// Within one unit in the last place.
__device__ inline float approximate_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Within two units in the last place, and exact for 0 and -inf.
__device__ inline float approximate_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float approximate_sigmoid(float x) {
    return approximate_reciprocal(1 + approximate_exp2(x * -1.44269504f));  // -log2(e)
}

// Makes the value seem new, so that nothing computed from it is moved out of a loop. It costs no instruction.
__device__ inline void hide_from_compiler(uint4& v) { asm volatile("" : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)); }

// The same for an address, whose sum is then not taken apart and added up again at every use.
__device__ inline void hide_from_compiler(char*& address) { asm volatile("" : "+l"(address)); }

// so_far | (a ^ b), in one instruction even where only one bit of it is then tested.
__device__ inline uint32_t or_difference(uint32_t so_far, uint32_t a, uint32_t b) {
    asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(so_far) : "r"(a), "r"(b));
    return so_far;
}

// (bits & kept) | set, in one instruction even where both are constants.
__device__ inline uint32_t keep_and_set(uint32_t bits, uint32_t kept, uint32_t set) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(kept), "r"(set));
    return bits;
}

// Accesses that go to L2, where all blocks see the same memory. Each is indivisible up to 64 bits.

__device__ inline uint4 load_coherent(const uint4* address) {
    uint4 v;
    asm volatile(
        "{ .reg .b64 a, b; ld.relaxed.gpu.global.v2.b64 {a, b}, [%4]; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b; }"
        : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
        : "l"(address)
        : "memory");
    return v;
}

__device__ inline uint2 load_coherent(const uint2* address) {
    uint64_t pair;
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(pair) : "l"(address) : "memory");
    return {uint32_t(pair), uint32_t(pair >> 32)};
}

__device__ inline uint32_t load_coherent(const uint32_t* address) {
    uint32_t word;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
    return word;
}

// Whoever acquires the new count sees all stores that this thread has made, or has passed a barrier with.
__device__ inline void increment_and_release(uint32_t* counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
}

__device__ inline uint32_t acquire(const uint32_t* counter) {
    uint32_t count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
}

// The condition is the instruction's own, where the compiler would branch around it.
#define STORE_IF(registers, instruction, ...)                                       \
    asm volatile("{ .reg .pred p; .reg .b64 a, b; setp.ne.u32 p, %0, 0; " registers \
                 "@p st.relaxed.gpu.global." instruction "; }"                      \
                 :                                                                  \
                 : "r"(uint32_t(condition)), "l"(address), __VA_ARGS__              \
                 : "memory")

__device__ inline void store_coherent_if(bool condition, uint4* address, const uint4& v) {
    STORE_IF("mov.b64 a, {%2, %3}; mov.b64 b, {%4, %5}; ", "v2.b64 [%1], {a, b}", "r"(v.x), "r"(v.y), "r"(v.z),
             "r"(v.w));
}

__device__ inline void store_coherent_if(bool condition, uint2* address, const uint2& v) {
    STORE_IF("mov.b64 a, {%2, %3}; ", "b64 [%1], a", "r"(v.x), "r"(v.y));
}

__device__ inline void store_coherent_if(bool condition, uint32_t* address, uint32_t word) {
    STORE_IF("", "u32 [%1], %2", "r"(word));
}

__device__ inline void prefetch_to_l2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

__device__ inline uint32_t shared_address(const void* pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

// Starts copying to shared memory through L1, or zeroes the target if the source does not exist.
__device__ inline void copy_async(uint4* target, const uint4* source, bool exists) {
    SINCE_AMPERE(asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" : : "r"(shared_address(target)),
                              "l"(source), "r"(exists ? 16 : 0) : "memory");)
}

__device__ inline void copy_async(float* target, const float* source, bool exists) {
    SINCE_AMPERE(asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" : : "r"(shared_address(target)),
                              "l"(source), "r"(exists ? 4 : 0) : "memory");)
}

// The same straight from L2, for what a block reads only once.
__device__ inline void copy_async_past_l1(uint4* target, const uint4* source, bool exists) {
    SINCE_AMPERE(asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(shared_address(target)),
                              "l"(source), "r"(exists ? 16 : 0) : "memory");)
}

// Ends a group of those copies.
__device__ inline void commit_copies() { SINCE_AMPERE(asm volatile("cp.async.commit_group;" : : : "memory");) }

// Waits for all this thread's groups but the latest LEFT.
template <int LEFT>
__device__ void await_copies() {
    SINCE_AMPERE(asm volatile("cp.async.wait_group %0;" : : "n"(LEFT) : "memory");)
}

// Four 8 x 8 matrices of 16-bit elements, whose rows in shared memory the lanes name in turn. Lane 4g + t gets word t
// of row g of each.
#define DEFINE_LOAD(name, option)                                                                 \
    __device__ inline uint4 name(const uint4* row) {                                              \
        uint4 v;                                                                                  \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)                                 \
                     : "r"(shared_address(row))                                                   \
                     : "memory");                                                                 \
        return v;                                                                                 \
    }

DEFINE_LOAD(load_matrices, "")
DEFINE_LOAD(load_matrices_transposed, ".trans")

__device__ inline uint4* dynamic_shared_memory() {
    extern __shared__ uint4 memory[];
    return memory;
}
