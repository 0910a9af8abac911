// What the pipelined kernels' instructions in cuda_src/products/wgmma.cuh do, as the PTX manual describes them.
#pragma once

#include "common/ptx.cuh"

#define HAS_WGMMA 1

constexpr int WARPGROUP = 128;

template <uint64_t NEXT_ROWS>
uint64_t matrix_descriptor(const uint4* matrices) {
    return matrices - dynamic_shared_memory() | NEXT_ROWS << 32;
}

inline uint64_t moved(uint64_t descriptor, int vectors) { return descriptor + vectors; }
inline uint4* held_shared_memory() { return dynamic_shared_memory(); }

// It may read its factors at any time until it is awaited, and here does so at the last moment.
inline void wgmma(float (&d)[32], uint64_t a, uint64_t b) {
    emulator::current->wgmmas.push_back([&d, a, b] {
        auto row_of = [](uint64_t matrix, int row) {
            const uint4* first = dynamic_shared_memory() + uint32_t(matrix) + row / 8 * (matrix >> 32) + row % 8;
            return reinterpret_cast<const uint16_t*>(first);
        };
        const int warp = threadIdx.x % WARPGROUP / 32, g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
        for (int i = 0; i < 32; ++i) {
            const uint16_t *x = row_of(a, 16 * warp + g + i / 2 % 2 * 8), *y = row_of(b, i / 4 * 8 + 2 * q + i % 2);
            for (int k = 0; k < 16; ++k) {
                const uint32_t bits[2] = {uint32_t(x[k / 8 * 64 + k % 8]) << 16, uint32_t(y[k / 8 * 64 + k % 8]) << 16};
                d[i] += reinterpret_cast<const float*>(bits)[0] * reinterpret_cast<const float*>(bits)[1];
            }
        }
    });
}

inline void fence_for_wgmma() {}
inline void begin_wgmmas() { __syncwarp(); }

inline void commit_wgmmas() {
    emulator::Thread& thread = *emulator::current;
    thread.earlier_wgmmas = thread.committed_wgmmas, thread.committed_wgmmas = thread.wgmmas.size();
}

inline void finish_wgmmas(size_t count) {
    emulator::Thread& thread = *emulator::current;
    for (size_t i = 0; i < count; ++i) thread.wgmmas[i]();
    thread.wgmmas.erase(thread.wgmmas.begin(), thread.wgmmas.begin() + count);
    thread.earlier_wgmmas = 0, thread.committed_wgmmas -= count;
    __syncwarp();
}

inline void await_all_but_the_last_wgmmas() { finish_wgmmas(emulator::current->earlier_wgmmas); }
inline void await_wgmmas(float (&)[32]) { finish_wgmmas(emulator::current->committed_wgmmas); }

template <int COUNT>
void give_up_registers() {}
template <int COUNT>
void claim_registers() {}

inline void arrive_at_barrier(int name, int threads) {
    emulator::arrive(emulator::current->block->named[name], threads);
}
inline void wait_at_barrier(int name, int threads) { emulator::wait(emulator::current->block->named[name], threads); }
