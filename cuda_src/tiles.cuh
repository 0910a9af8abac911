// The tensor-core side of the persistent kernels: 32 x 32 tiles of R, kept on chip, times slabs of 32
// units by 8 batch rows.
//
// An MMA does not care in which order its K and M axes are listed, so long as both operands agree. The order
// here lets lane 4g + q read a slab as plain 16-byte vectors (row g, the q-th piece), and leaves it with the
// results for units 4g..4g+3 of rows 2q and 2q+1.
#pragma once

#include "common.cuh"
#include "ptx.cuh"

constexpr int UNITS = 32;  // of a block, one for each lane
constexpr int ROWS = 8;    // of a slab, one for each warp
constexpr int WARPS = THREADS / WARP;

// Operand formats. A word holds PER_WORD values, the first in its low bits, whose significand has BITS bits.

struct Float16 {
    static constexpr int PER_WORD = 2, BITS = 11;
    static __device__ uint32_t pack(float low, float high) {
        __half2_raw pair = __floats2half2_rn(low, high);
        return pair.x | uint32_t(pair.y) << 16;
    }
    static __device__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) { mma_float16(d, a, b0, b1); }
};

struct Bfloat16 {
    static constexpr int PER_WORD = 2, BITS = 8;
    static __device__ uint32_t pack(float low, float high) {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        return pair.x | uint32_t(pair.y) << 16;
    }
    static __device__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) { mma_bfloat16(d, a, b0, b1); }
};

struct Tf32 {
    static constexpr int PER_WORD = 1;
    static __device__ uint32_t pack(float value, float) { return round_to_tf32(value); }
    static __device__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) { mma_tf32(d, a, b0, b1); }
};

// One lane's share of a slab. In memory, vector v of lane l is at v * WARP + l.
template <typename Format>
struct Slab {
    static constexpr int VECTORS = 2 / Format::PER_WORD;
    static constexpr int SIZE = VECTORS * WARP;  // in memory, in vectors
    uint4 vectors[VECTORS];

    // The word that holds a unit of a row.
    static __device__ int word_of(int row, int unit) {
        int word = unit / Format::PER_WORD;
        return word / 16 * 4 * WARP + row * 16 + word % 16;
    }
};

// One lane's share of a tile's product with a slab: at[j][2 * i + e] is unit 4g + 2j + i of row 2q + e.
struct Sums {
    float at[2][4] = {};
};

// Sums in shared memory, by row and unit. The padding spreads a quarter-warp's stores over all banks.
struct alignas(16) SumTable {
    float at[ROWS][UNITS + 4];

    __device__ void store(const Sums& sums, int lane) {
        for (int e = 0; e < 2; ++e) {
            *reinterpret_cast<float4*>(&at[lane % 4 * 2 + e][lane / 4 * 4]) =
                make_float4(sums.at[0][e], sums.at[0][2 + e], sums.at[1][e], sums.at[1][2 + e]);
        }
    }
};

// A warp's tiles: one for each gate and each of its PEERS, the blocks warp, warp + 8, ... of the team. The
// first peers' tiles stay in registers and the rest in shared memory, where each thread has its own column.
template <typename Format, int GATES>
struct Weights {
    static constexpr int PEERS = 2 * Format::PER_WORD;
    static constexpr int FRAGMENTS = 4 * Slab<Format>::VECTORS;  // of a tile: by K step, then half of M
    static constexpr int IN_REGISTERS = smaller(PEERS, 36 / (GATES * FRAGMENTS));  // 144 of a thread's 255

    uint4 registers[IN_REGISTERS][GATES][FRAGMENTS];
    uint4* shared;

    static constexpr int64_t shared_bytes(int team_size) {
        return std::max<int64_t>(ceil_div(team_size, WARPS) - IN_REGISTERS, 0) * GATES * FRAGMENTS * THREADS * sizeof(uint4);
    }

    // weight(peer, gate, m, k) is the factor of input unit k in result unit m.
    template <typename Weight>
    __device__ void load(uint4* memory, int team_size, Weight weight) {
        shared = memory + threadIdx.x;
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int p = 0; p < PEERS; ++p) {
            int peer = threadIdx.x / WARP + p * WARPS;
            if (peer >= team_size) break;
#pragma unroll
            for (int gate = 0; gate < GATES; ++gate) {
#pragma unroll
                for (int f = 0; f < FRAGMENTS; ++f) {
                    auto word = [&](int i, int b) {
                        int m = lane / 4 * 4 + f % 2 * 2 + i;
                        int k = f / 4 * 16 + (lane % 4 * 4 + f / 2 % 2 * 2 + b) * Format::PER_WORD;
                        return Format::pack(weight(peer, gate, m, k), Format::PER_WORD == 2 ? weight(peer, gate, m, k + 1) : 0);
                    };
                    uint4 fragment = make_uint4(word(0, 0), word(1, 0), word(0, 1), word(1, 1));
                    if (p < IN_REGISTERS) {
                        registers[p % IN_REGISTERS][gate][f] = fragment;
                    } else {
                        shared[shared_index(p, gate, f)] = fragment;
                    }
                }
            }
        }
    }

    // sums += tile(p, gate) @ slab. Call it from unrolled loops, or the registers become local memory.
    __device__ __forceinline__ void multiply(Sums& sums, int p, int gate, const Slab<Format>& slab) const {
#pragma unroll
        for (int f = 0; f < FRAGMENTS; ++f) {
            uint4 a = p < IN_REGISTERS ? registers[p % IN_REGISTERS][gate][f] : shared[shared_index(p, gate, f)];
            const uint4& b = slab.vectors[f / 4];
            bool second = f / 2 % 2;
            Format::mma(sums.at[f % 2], a, second ? b.z : b.x, second ? b.w : b.y);
        }
    }

    static __device__ int shared_index(int p, int gate, int f) {
        return (((p - IN_REGISTERS) * GATES + gate) * FRAGMENTS + f) * THREADS;
    }
};
