// How the blocks of a team pass slabs to each other through L2.
//
// A flag beside the data would cost a fence and a second round trip. Instead the lowest bit of the data is
// the flag, and readers poll the data itself. Step s uses box s % 2 with the stamp s / 2 % 2, so what a box
// held two steps ago never passes for new. Nor is a box overwritten too soon: a block sends step s + 2 only
// after every teammate's step s + 1 has arrived, which each sent after reading step s.
#pragma once

#include "tiles.cuh"

// Seconds of polling. A cooperative launch keeps all blocks resident, so only a fault can get this far.
constexpr int MOST_POLLS = 1 << 24;

__device__ inline uint32_t stamp_of(int step) { return step >> 1 & 1; }

// Packs two values, rounding the first to one bit less so that the stamp displaces nothing (Veltkamp's split).
template <typename Format>
__device__ uint32_t pack_stamped(float low, float high, int step) {
    if constexpr (Format::PER_WORD == 2) {
        float scaled = __fmul_rn(low, float((1 << (25 - Format::BITS)) + 1));
        low = __fsub_rn(scaled, __fsub_rn(scaled, low));
    }
    return (Format::pack(low, high) & ~1u) | stamp_of(step);
}

// The slabs that a warp gets from its peers. Each word is stamped if EVERY_WORD, or else each vector.
template <typename Format, int PEERS, bool EVERY_WORD>
struct Inbox {
    Slab<Format> slabs[PEERS];
    int peers;  // how many of PEERS this warp has

    __device__ Inbox(int team_size) : peers(int(ceil_div(team_size - int(threadIdx.x / WARP), WARPS))) {}

    // Starts reading `box`, which has a slab from each block of the team, ready or not.
    __device__ __forceinline__ void request(const uint4* box) {
#pragma unroll
        for (int p = 0; p < PEERS; ++p) {
            if (p < peers) read(box, p);
        }
    }

    // Reads again whatever `request` found too early, until all of `step` is here.
    __device__ __forceinline__ void await(const uint4* box, int step) {
        for (int polls = 0;; ++polls) {
            bool late[PEERS], any = false;
#pragma unroll
            for (int p = 0; p < PEERS; ++p) any |= late[p] = p < peers && is_stale(slabs[p], step);
            if (!__any_sync(0xffffffff, any)) break;
            if (polls == MOST_POLLS) __trap();
#pragma unroll
            for (int p = 0; p < PEERS; ++p) {
                if (late[p]) read(box, p);
            }
        }
#pragma unroll
        for (Slab<Format>& slab : slabs) {
            for (uint4& v : slab.vectors) {
                v.x &= ~1u;
                if (EVERY_WORD) v.y &= ~1u, v.z &= ~1u, v.w &= ~1u;
            }
        }
    }

   private:
    __device__ __forceinline__ void read(const uint4* box, int p) {
        const uint4* slab = box + (threadIdx.x / WARP + p * WARPS) * Slab<Format>::SIZE + threadIdx.x % WARP;
        for (int v = 0; v < Slab<Format>::VECTORS; ++v) slabs[p].vectors[v] = load_coherent(slab + v * WARP);
    }

    static __device__ bool is_stale(const Slab<Format>& slab, int step) {
        uint32_t stamp = stamp_of(step), differing = 0;
        for (const uint4& v : slab.vectors) {
            differing |= v.x ^ stamp;
            if (EVERY_WORD) differing |= (v.y ^ stamp) | (v.z ^ stamp) | (v.w ^ stamp);
        }
        return differing & 1;
    }
};

// Sums travel in the space of a slab, lane to lane: as bfloat16 where the operands are, or else as float32.

template <typename Format>
__device__ void send_sums(uint4* slab, const Sums& sums, int step) {
    const auto& [a, b] = sums.at;
    uint4* ours = slab + threadIdx.x % WARP;
    if constexpr (Format::PER_WORD == 2) {
        store_coherent(ours, make_uint4(pack_stamped<Format>(a[0], a[1], step), Format::pack(a[2], a[3]),
                                        Format::pack(b[0], b[1]), Format::pack(b[2], b[3])));
    } else {
        for (int j = 0; j < 2; ++j) {
            const float* half = sums.at[j];
            store_coherent(ours + j * WARP, make_uint4((__float_as_uint(half[0]) & ~1u) | stamp_of(step), __float_as_uint(half[1]),
                                                       __float_as_uint(half[2]), __float_as_uint(half[3])));
        }
    }
}

template <typename Format>
__device__ void add_received(Sums& sums, const Slab<Format>& slab) {
    for (int v = 0; v < Slab<Format>::VECTORS; ++v) {
        const uint32_t words[4] = {slab.vectors[v].x, slab.vectors[v].y, slab.vectors[v].z, slab.vectors[v].w};
        for (int i = 0; i < 4; ++i) {
            if constexpr (Format::PER_WORD == 2) {
                sums.at[i / 2][i % 2 * 2] += __uint_as_float(words[i] << 16);
                sums.at[i / 2][i % 2 * 2 + 1] += __uint_as_float(words[i] & 0xffff0000);
            } else {
                sums.at[v][i] += __uint_as_float(words[i]);
            }
        }
    }
}
