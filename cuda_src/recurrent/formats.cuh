// The formats in which the persistent kernels multiply on tensor cores.
//
// A chunk is 64 bytes of a row of the operand. A warp multiplies a tile, which is 16 x CHUNK weights, by a chunk of 8
// rows, of which each lane has one vector. An MMA does not care in which order its K axis is listed so long as both
// sides agree, and the order that pack.cu gives the weights lets a lane use its vector as it comes.
#pragma once

#include "recurrent/program.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int MMA_ROWS = 8, MMA_UNITS = 16;

// A lane's share of a tile: the A fragments of two MMAs.
struct Tile {
    uint4 first, second;
};

// Lane 4g + q's share of the result: the tile's rows g and g + 8, each for the operand's rows 2q and 2q + 1.
using Sums = float[4];

// A word holds PER_WORD values, the first in its low bits. `pack` takes values that have been through `saturate`, and
// `pack_even` leaves the word's lowest bit 0, for the phase. Up to MAX_HELD_CHUNKS of an operand are worth registers.
// Sums pass between blocks in the format Sent.

struct Bfloat16;
struct Float32;

// For operands that are known to be small, where it is eight times finer than bfloat16.
struct Float16 {
    using Bits = uint16_t;
    using Math = FastMath;
    using Sent = Bfloat16;
    using FourValues = uint2;
    static constexpr int PER_WORD = 2, CHUNK = 32, MAX_HELD_CHUNKS = 8;

    // An infinity would turn the padding's zeros into NaN.
    static __device__ float saturate(float x) { return clamp(x, -65504.0f, 65504.0f); }
    static __device__ uint32_t pack(float low, float high = 0) { return round_to_float16_pair(low, high); }
    static __device__ uint32_t pack_even(float low, float high) { return pack(low, high) & ~1u; }
    static __device__ uint32_t pack_weights(float low, float high) { return pack(saturate(low), saturate(high)); }
    static __device__ __forceinline__ void multiply(Sums& sums, const Tile& tile, const uint4& x) {
        mma_float16(sums, tile.first, x.x, x.y);
        mma_float16(sums, tile.second, x.z, x.w);
    }
};

// For gradients, where there is no bfloat16. A block scales each row of its own to float16's range.
struct ScaledFloat16 : Float16 {
    static __device__ float saturate(float x) { return x; }
};

template <typename Format>
constexpr bool IS_SCALED = false;
template <>
inline constexpr bool IS_SCALED<ScaledFloat16> = true;

struct Bfloat16 {
    using Bits = uint16_t;
    using Math = FastMath;
    using Sent = Bfloat16;
    using FourValues = uint2;
    static constexpr int PER_WORD = 2, CHUNK = 32, MAX_HELD_CHUNKS = 8;

    static __device__ float saturate(float x) { return x; }
    static __device__ uint32_t pack(float low, float high = 0) { return round_to_bfloat16_pair(low, high); }
    // With so few bits, dropping one would be a bias. Veltkamp's split rounds to 7 instead.
    static __device__ uint32_t pack_even(float low, float high) {
        float scaled = __fmul_rn(low, float((1 << 17) + 1));
        return pack(__fsub_rn(scaled, __fsub_rn(scaled, low)), high) & ~1u;
    }
    static __device__ uint32_t pack_weights(float low, float high) { return pack(low, high); }
    static __device__ __forceinline__ void multiply(Sums& sums, const Tile& tile, const uint4& x) {
        mma_bfloat16(sums, tile.first, x.x, x.y);
        mma_bfloat16(sums, tile.second, x.z, x.w);
    }
};

struct Tf32 {
    using Bits = uint32_t;
    using Math = FastMath;
    using Sent = Float32;
    using FourValues = uint4;
    static constexpr int PER_WORD = 1, CHUNK = 16, MAX_HELD_CHUNKS = 8;

    static __device__ float saturate(float x) { return x; }
    static __device__ uint32_t pack(float value, float = 0) { return round_to_tf32(value); }
    static __device__ uint32_t pack_even(float value, float) { return pack(value) & ~1u; }
    static __device__ uint32_t pack_weights(float low, float high) { return pack(low, high); }
    static __device__ __forceinline__ void multiply(Sums& sums, const Tile& tile, const uint4& x) {
        mma_tf32(sums, tile.first, x.x, x.y);
        mma_tf32(sums, tile.second, x.z, x.w);
    }
};

// Float32's accuracy and range from three TF32 products (Ootomo and Yokota, 2022): with each factor split into a high
// part and the rest, a b ≈ a_low b_high + a_high b_low + a_high b_high.
struct Float32 {
    using Bits = uint32_t;
    using Math = AccurateMath;
    using Sent = Float32;
    using FourValues = uint4;
    static constexpr int PER_WORD = 1, CHUNK = 16, MAX_HELD_CHUNKS = 4;

    static __device__ float saturate(float x) { return x; }
    static __device__ uint32_t pack(float value, float = 0) { return __float_as_uint(value); }
    static __device__ uint32_t pack_even(float value, float) { return pack(value) & ~1u; }

    // Tensor cores ignore the last 13 bits. A weight is kept rounded to the others, with its remainder in those 13,
    // offset by half their range, which makes it two instructions to split.
    static __device__ uint32_t pack_weights(float weight, float) {
        uint32_t bits = __float_as_uint(weight), high = (bits + HALF) & HIGH;
        if (!isfinite(weight)) return bits;
        bool is_same_binade = high >> 23 == bits >> 23;
        return is_same_binade ? bits + HALF : high + HALF - (high - bits) / 2;
    }

    // Tensor cores truncate as they add. So each chunk is summed from zero, smallest terms first, and added outside.
    static __device__ __forceinline__ void multiply(Sums& sums, const Tile& tile, const uint4& x) {
        const uint4 first = each(tile.first, remainder_of_weight), second = each(tile.second, remainder_of_weight);
        const uint4 high = each(x, high_part), low = each(x, low_part);
        Sums chunk = {};
        mma_tf32(chunk, first, high.x, high.y);
        mma_tf32(chunk, tile.first, low.x, low.y);
        mma_tf32(chunk, second, high.z, high.w);
        mma_tf32(chunk, tile.second, low.z, low.w);
        mma_tf32(chunk, tile.first, high.x, high.y);
        mma_tf32(chunk, tile.second, high.z, high.w);
        for (int i = 0; i < 4; ++i) sums[i] += chunk[i];
    }

   private:
    static constexpr uint32_t HIGH = 0xffffe000, HALF = 0x1000;

    static __device__ uint32_t minus(uint32_t a, uint32_t b) {
        return __float_as_uint(__uint_as_float(a) - __uint_as_float(b));
    }
    static __device__ uint32_t remainder_of_weight(uint32_t bits) {
        return minus(bits, keep_and_set(bits, HIGH, HALF));
    }
    // Rounding may turn a NaN's high part into 0, but its low part stays NaN.
    static __device__ uint32_t high_part(uint32_t bits) { return (bits + HALF) & HIGH; }
    static __device__ uint32_t low_part(uint32_t bits) { return minus(bits, high_part(bits)); }
    static __device__ __forceinline__ uint4 each(const uint4& v, uint32_t (&f)(uint32_t)) {
        return {f(v.x), f(v.y), f(v.z), f(v.w)};
    }
};
