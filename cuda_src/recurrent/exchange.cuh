// How the blocks of a team pass slabs to each other through L2.
//
// A flag beside the data would cost a fence and a second round trip. Instead the data's lowest bit is the flag, and
// readers poll the data itself. Step s uses box s % 2 with the stamp s / 2 % 2, so what a box held two steps ago
// never passes for new. Nor is a box overwritten too soon: a block sends step s + 2 only after every teammate's
// step s + 1 has arrived, which each sent after reading step s.
#pragma once

#include "recurrent/tiles.cuh"

// Seconds of polling. A cooperative launch keeps all blocks resident, so only a fault can get this far.
constexpr int MAX_POLLS = 1 << 24;

__device__ inline uint32_t stamp_of(int step) { return step >> 1 & 1; }
__device__ inline uint32_t stamped(uint32_t bits, int step) { return (bits & ~1u) | stamp_of(step); }

// What a warp reads of a box, which has a slab from each block of the team: those of its PEERS, the blocks warp,
// warp + 8, ... Where the team is too small, the last one or two are stand-ins that must count for nothing.
//
// Whatever is written at once carries a stamp: STAMPS has their bits in a word, and WORDS of a vector have them.
template <int PEERS, uint32_t STAMPS, int WORDS>
struct Inbox {
    static constexpr int CERTAIN = PEERS <= 4 ? PEERS - 1 : PEERS - 2;

    uint4 slabs[PEERS];

    __device__ Inbox(int team_size) {
        for (int p = CERTAIN; p < PEERS; ++p) {
            uncertain[p - CERTAIN] = smaller(p * WARPS, team_size - 1 - int(threadIdx.x / WARP)) * WARP;
        }
    }

    __device__ bool is_real(int p) const { return p < CERTAIN || uncertain[p - CERTAIN] == p * THREADS; }

    // Starts reading, ready or not. `box` is this thread's address in it: that of vector threadIdx.x.
    __device__ __forceinline__ void request(const uint4* box) {
#pragma unroll
        for (int p = 0; p < PEERS; ++p)
            slabs[p] = load_coherent(box + (p < CERTAIN ? p * THREADS : uncertain[p - CERTAIN]));
    }

    // Reads again until all of `step` is here.
    __device__ __forceinline__ void await(const uint4* box, int step) {
        uint32_t expected = stamp_of(step) * STAMPS;
        for (int polls = 0;; ++polls) {
            uint32_t differing = 0;
#pragma unroll
            for (const uint4& slab : slabs) {
                const uint32_t words[4] = {slab.x, slab.y, slab.z, slab.w};
                for (int i = 0; i < WORDS; ++i) differing |= words[i] ^ expected;
            }
            if (!__any_sync(0xffffffff, differing & STAMPS)) return;
            request(box);
            if (polls == MAX_POLLS) __trap();
        }
    }

   private:
    int uncertain[PEERS - CERTAIN];  // offsets
};
