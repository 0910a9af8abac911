// The tensor-core side of the persistent kernels: square tiles of R, kept on chip, times slabs.
//
// A slab is one block's units of 8 batch rows, row-major: 512 bytes, or one vector for each lane. An MMA does not
// care in which order its K and M axes are listed so long as both sides agree, and the order chosen here lets a
// lane use its vector of a slab as it comes.
#pragma once

#include "common/common.cuh"
#include "common/ptx.cuh"

constexpr int BAND = 8;  // batch rows, the N of an MMA
constexpr int WARPS = THREADS / WARP;

// Operand formats. A word holds PER_WORD values, the first in its low bits, and a block has 16 * PER_WORD units.

struct Float16 {
    using Bits = uint16_t;
    static constexpr int PER_WORD = 2;
    static __device__ uint32_t pack(float low, float high = 0) {
        constexpr float MOST = 65504;  // An infinity would turn the padding's zeros into NaN.
        __half2_raw pair = __floats2half2_rn(clamp(low, -MOST, MOST), clamp(high, -MOST, MOST));
        return pair.x | uint32_t(pair.y) << 16;
    }
    static __device__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) { mma_float16(d, a, b0, b1); }
};

struct Bfloat16 {
    using Bits = uint16_t;
    static constexpr int PER_WORD = 2;
    static __device__ uint32_t pack(float low, float high = 0) {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        return pair.x | uint32_t(pair.y) << 16;
    }
    static __device__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) { mma_bfloat16(d, a, b0, b1); }
};

struct Tf32 {
    using Bits = uint32_t;
    static constexpr int PER_WORD = 1;
    static __device__ uint32_t pack(float value, float = 0) { return round_to_tf32(value); }
    static __device__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) { mma_tf32(d, a, b0, b1); }
};

template <typename Format>
constexpr int UNITS = 16 * Format::PER_WORD;

// Lane 4g + q's share of a tile's product with a slab: at[j][2i + e] is unit 16j + 2g + i of row 2q + e.
template <typename Format>
struct Sums {
    float at[Format::PER_WORD][4] = {};
};

// The sums of all warps, in shared memory. They are stored as they lie in registers, and thread 32(4j + q) + 2u + e
// adds up unit 16j + u of row 2q + e. The padding spreads a quarter-warp's stores over all banks.
template <typename Format>
struct SumTable {
    float4 at[WARPS][Format::PER_WORD * 4][10];

    static __device__ bool has_cell() { return Format::PER_WORD == 2 || threadIdx.x < BAND * UNITS<Format>; }
    static __device__ int row() { return threadIdx.x / WARP % 4 * 2 + threadIdx.x % 2; }
    static __device__ int unit() { return threadIdx.x / WARP / 4 * 16 + threadIdx.x % WARP / 2; }

    __device__ void store(const Sums<Format>& sums) {
        for (int j = 0; j < Format::PER_WORD; ++j) {
            const float* quad = sums.at[j];
            at[threadIdx.x / WARP][4 * j + threadIdx.x % 4][threadIdx.x % WARP / 4] = {quad[0], quad[1], quad[2],
                                                                                       quad[3]};
        }
    }

    __device__ float total() const {
        auto of = [&](int warp) {
            return reinterpret_cast<const float*>(at[warp][threadIdx.x / WARP])[threadIdx.x % WARP];
        };
        return ((of(0) + of(1)) + (of(2) + of(3))) + ((of(4) + of(5)) + (of(6) + of(7)));
    }
};

// A lane's share of a tile is a few A fragments: by K step, then by 16 units of M.
template <typename Format>
constexpr int FRAGMENTS = 2 * Format::PER_WORD;

// weight(m, k) is the factor of the slab's unit k in the result's unit m.
template <typename Format, typename Weight>
__device__ uint4 make_fragment(int fragment, Weight weight) {
    constexpr int PER_WORD = Format::PER_WORD;
    auto word = [&](int i, int b) {
        int m = fragment % PER_WORD * 16 + threadIdx.x % WARP / 4 * 2 + i;
        int k = (threadIdx.x % 4 * 4 + fragment / PER_WORD * 2 + b) * PER_WORD;
        return Format::pack(weight(m, k), PER_WORD == 2 ? weight(m, k + 1) : 0);
    };
    return make_uint4(word(0, 0), word(1, 0), word(0, 1), word(1, 1));
}

// A warp's TILES tiles. What the registers cannot hold is in shared memory, where each thread has its own column;
// those fragments are spread evenly, so that reading them overlaps the products with the others.
template <typename Format, int TILES, int MAX_IN_REGISTERS>
struct Tiles {
    static constexpr int COUNT = TILES * FRAGMENTS<Format>;
    static constexpr int IN_REGISTERS = smaller(COUNT, MAX_IN_REGISTERS), IN_SHARED = COUNT - IN_REGISTERS;
    static constexpr int SHARED_BYTES = IN_SHARED * THREADS * sizeof(uint4);

    uint4 registers[IN_REGISTERS];
    uint4* shared;

    // `packed` is [block of a team][fragment][thread].
    __device__ __forceinline__ Tiles(const uint4* packed, uint4* memory) : shared(memory + threadIdx.x) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            uint4 fragment = packed[(blockIdx.x * COUNT + i) * THREADS + threadIdx.x];
            if (is_shared(i)) {
                shared[shared_before(i) * THREADS] = fragment;
            } else {
                registers[i - shared_before(i)] = fragment;
            }
        }
    }

    // sums += tile @ slab. Call it from unrolled loops, or the registers become local memory.
    __device__ __forceinline__ void multiply(Sums<Format>& sums, int tile, const uint4& slab) const {
#pragma unroll
        for (int f = 0; f < FRAGMENTS<Format>; ++f) {
            int i = tile * FRAGMENTS<Format> + f;
            uint4 a = is_shared(i) ? shared[shared_before(i) * THREADS] : registers[i - shared_before(i)];
            bool second = f / Format::PER_WORD;
            Format::mma(sums.at[f % Format::PER_WORD], a, second ? slab.z : slab.x, second ? slab.w : slab.y);
        }
    }

   private:
    static __device__ constexpr int shared_before(int i) { return i * IN_SHARED / COUNT; }
    static __device__ constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }
};
