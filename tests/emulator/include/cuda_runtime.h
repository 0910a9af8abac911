// Enough of CUDA to run the persistent kernels on a CPU. Each thread is a coroutine, and the blocks of one group run
// together, at uneven speeds, so that a missing barrier or a reused buffer gives a wrong result.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __shared__ static  // Only kernels whose blocks never meet have any.

struct dim3 {
    unsigned x, y, z = 1;
    dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};
struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

struct Barrier {
    int arrived = 0, generation = 0;
};

struct Warp {
    Barrier barrier;
    float offered[2][32][16];  // what each lane brings to a warp's instruction, for this one and the next
};

struct Block {
    Barrier barrier;
    std::vector<Warp> warps;
    std::vector<uint4> shared;
    Barrier of_cluster;  // The first block's serves all.
    Barrier named[16];
};

// An asynchronous copy that has been started, in the thread's group of that number. No source means zeros.
struct Copy {
    void* target;
    const void* source;
    int bytes, group;
};

struct Thread {
    jmp_buf resume;
    Block* block;
    const Barrier* awaited = nullptr;
    int generation = 0;
    bool started = false, finished = false;
    std::vector<Copy> copies;
    int committed_groups = 0;
    std::vector<std::function<void()>> wgmmas;        // that have been started
    size_t earlier_wgmmas = 0, committed_wgmmas = 0;  // before the last group, and with it
};

inline Thread* current;
inline jmp_buf scheduler;
inline std::function<void()> kernel;

#ifndef THREADS_COOPERATE  // Define it for kernels whose threads wait for each other without dynamic shared memory.
#define THREADS_COOPERATE false
#endif

inline void yield() {
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

inline void arrive(Barrier& barrier, int threads) {
    if (++barrier.arrived == threads) barrier.arrived = 0, ++barrier.generation;
}

inline void wait(Barrier& barrier, int threads) {
    current->awaited = &barrier, current->generation = barrier.generation;
    arrive(barrier, threads);
    yield();
}

// Every lane offers its values, and gets those of all.
inline auto offer(const float* values, int count) {
    Warp& warp = current->block->warps[threadIdx.x / 32];
    auto all = warp.offered[warp.barrier.generation % 2];
    memcpy(all[threadIdx.x % 32], values, count * sizeof(float));
    wait(warp.barrier, 32);
    return all;
}

inline void start() {
    kernel();
    current->finished = true;
    _longjmp(scheduler, 1);
}

inline void resume(Thread& thread, char* stack, size_t stack_bytes) {
    current = &thread;
    if (_setjmp(scheduler)) return;
    if (thread.started) _longjmp(thread.resume, 1);
    thread.started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = stack_bytes;
    makecontext(&context, start, 0);
    setcontext(&context);
}

// Runs the blocks first, first + 1, ... of row blockIdx.y. False means that they wrote beyond their shared memory.
inline bool run_blocks(int first, int count, size_t shared_bytes) {
    constexpr size_t STACK_BYTES = 32 << 10, GUARD = 4096;
    const uint4 nan = {~0u, ~0u, ~0u, ~0u};
    const int size = blockDim.x;
    std::vector<Block> blocks(count, {{}, std::vector<Warp>(size / 32), std::vector(shared_bytes / 16 + GUARD, nan)});
    std::vector<Thread> threads(count * size);
    std::unique_ptr<char[]> stacks(new char[threads.size() * STACK_BYTES]);
    std::minstd_rand random;
    for (size_t left = threads.size(); left;) {
        const int warp = random() % (threads.size() / 32);
        for (int turns = 1 + random() % 8; turns--;) {
            for (int i = 32 * warp; i < 32 * warp + 32; ++i) {
                Thread& thread = threads[i];
                if (thread.finished || (thread.awaited && thread.awaited->generation == thread.generation)) continue;
                thread.block = &blocks[i / size], thread.awaited = nullptr;
                threadIdx.x = i % size, blockIdx.x = first + i / size;
                resume(thread, &stacks[i * STACK_BYTES], STACK_BYTES);
                left -= thread.finished;
            }
        }
    }
    return std::all_of(blocks.begin(), blocks.end(), [&](const Block& block) {
        return std::all_of(block.shared.end() - GUARD, block.shared.end(), [](uint4 v) { return v.x == ~0u; });
    });
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::current->block->barrier, blockDim.x); }
inline void __threadfence_system() {}
inline void atomicMax(uint32_t* address, uint32_t x) { *address = std::max(*address, x); }
inline void __trap() { abort(); }

template <typename To, typename From>
To reinterpret_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}

inline float __uint_as_float(uint32_t bits) { return reinterpret_bits<float>(bits); }
inline uint32_t __float_as_uint(float x) { return reinterpret_bits<uint32_t>(x); }
inline float __ldg(const float* address) { return *address; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fsub_rn(float a, float b) { return a - b; }

template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
    float bits[sizeof(T) / sizeof(float)];
    memcpy(bits, &value, sizeof(T));
    memcpy(&value, emulator::offer(bits, sizeof(T) / sizeof(float))[lane], sizeof(T));
    return value;
}

inline void __syncwarp() { __shfl_sync(~0u, 0, 0); }

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

inline uint32_t __ballot_sync(unsigned, bool vote) {
    const float own = vote;
    const auto votes = emulator::offer(&own, 1);
    uint32_t bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= uint32_t(votes[lane][0]) << lane;
    return bits;
}

enum { cudaSuccess, cudaErrorInvalidValue, cudaErrorIllegalAddress = 700 };
enum { cudaLaunchAttributeCooperative, cudaLaunchAttributeClusterDimension };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributeNonPortableClusterSizeAllowed };

using cudaStream_t = void*;

struct cudaLaunchAttribute {
    int id;
    struct {
        int cooperative;
        struct {
            unsigned x, y, z;
        } clusterDim;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attributes;
    unsigned attribute_count;
};

inline int cudaMemsetAsync(void* address, int byte, size_t count, cudaStream_t) {
    memset(address, byte, count);
    return cudaSuccess;
}

struct cudaFuncAttributes {
    int maxThreadsPerBlock = 1024;
};

template <typename Kernel>
int cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
    return cudaSuccess;
}

template <typename Kernel>
int cudaFuncSetAttribute(Kernel, int, int) {
    return cudaSuccess;
}

template <typename... Parameters, typename... Arguments>
int cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), const Arguments&... arguments) {
    gridDim = config->grid, blockDim = config->block;
    emulator::kernel = [&] { kernel(arguments...); };
    const int together = config->attribute_count ? gridDim.x : 1;
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
        for (unsigned first = 0; first < gridDim.x; first += together) {
            if (config->shared_bytes || THREADS_COOPERATE) {
                if (!emulator::run_blocks(first, together, config->shared_bytes)) return cudaErrorIllegalAddress;
            } else {  // Without shared memory, the threads of these kernels never wait for each other.
                blockIdx.x = first;
                for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) emulator::kernel();
            }
        }
    }
    return cudaSuccess;
}
