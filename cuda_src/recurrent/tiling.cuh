// How a layer is spread over blocks and threads, and a warp's weights on chip.
//
// The batch is cut into tiles of rows, which never interact. A group of blocks, one to an SM, holds a copy of the
// weights and takes a batch tile through all steps, and then its next. A block owns UNITS units, and a thread one of
// them in ELEMENTS rows. A group of a single block needs no exchange, and one that is a CLUSTER has a faster one.
//
// BLOCKS is the size of a group, or 0 for any. Knowing it takes the loops and branches out of a step, a tenth of its
// time.
#pragma once

#include "recurrent/formats.cuh"
#include "recurrent/launch.h"

template <int UNITS_, int ELEMENTS_, int BLOCKS_, bool CLUSTER_, int REGISTER_TILES_>
struct Tiling {
    static constexpr int UNITS = UNITS_, ELEMENTS = ELEMENTS_, BLOCKS = BLOCKS_, REGISTER_TILES = REGISTER_TILES_;
    static constexpr bool SINGLE_BLOCK = BLOCKS == 1, CLUSTER = CLUSTER_;
    static constexpr int ROW_STRIDE = THREADS / UNITS;  // from one element of a thread to the next
    static constexpr int ROWS = round_up(ELEMENTS * ROW_STRIDE, MMA_ROWS);
    static_assert(!CLUSTER || (BLOCKS > 1 && UNITS >= WARP && ROWS == ELEMENTS * ROW_STRIDE));

    static __device__ int blocks() { return BLOCKS ? BLOCKS : gridDim.x; }

    // A thread's coordinates. The shuffles hide their origin from the compiler, which would otherwise read the thread's
    // number again at every step, slowly, to save a register.
    const unsigned thread = __shfl_sync(0xffffffff, threadIdx.x, threadIdx.x % WARP);
    // Products number the warps from the last. Where few have a share, they are then not those with the first rows.
    const unsigned product_warp = __shfl_sync(0xffffffff, WARPS - 1 - threadIdx.x / WARP, 0);
    const int unit = __shfl_sync(0xffffffff, blockIdx.x* UNITS + threadIdx.x % UNITS, threadIdx.x % WARP);

    __device__ unsigned lane() const { return thread % WARP; }
    __device__ unsigned own_unit() const { return thread % UNITS; }
    __device__ int row(int element) const { return thread / UNITS + element * ROW_STRIDE; }
};

// A warp's tiles for one product. Those beyond IN_REGISTERS are in shared memory, where each thread has its own column.
template <int IN_REGISTERS>
struct Weights {
    static constexpr int REGISTER_TILES = IN_REGISTERS;

    Tile registers[IN_REGISTERS];  // Index them only with constants, or they become local memory.
    int count, shared;

    // `packed` is [block][tile][fragment][warp][lane], with `tiles` for each warp, of which this one uses `used`.
    template <typename Tiling>
    __device__ __forceinline__ void load(const Tiling& place, const void* packed, int tiles, int used, int offset) {
        const uint4* own = static_cast<const uint4*>(packed) + blockIdx.x * tiles * 2 * THREADS;
        own += place.product_warp * WARP + place.lane();
        count = used, shared = offset + place.thread;
#pragma unroll
        for (int i = 0; i < IN_REGISTERS; ++i) {
            if (i < tiles) registers[i] = {own[2 * i * THREADS], own[(2 * i + 1) * THREADS]};
        }
#pragma unroll 4
        for (int i = 2 * IN_REGISTERS; i < 2 * tiles; ++i) {
            dynamic_shared_memory()[shared + (i - 2 * IN_REGISTERS) * THREADS] = own[i * THREADS];
        }
    }

    // Calls body(i, tile) for each run of STRIDE tiles, where tile(j) is tile i * STRIDE + j. There are at least RUNS.
    template <int STRIDE, int RUNS, typename Body>
    __device__ __forceinline__ void for_each(Body body) const {
        constexpr int UNROLLED = RUNS > ceil_div(IN_REGISTERS, STRIDE) ? RUNS : ceil_div(IN_REGISTERS, STRIDE);
#pragma unroll
        for (int i = 0; i < UNROLLED; ++i) {
            if (i >= RUNS && i * STRIDE >= count) return;
            body(i, [&](int j) {
                int tile = i * STRIDE + j;
                return tile < IN_REGISTERS ? opaque(registers[smaller(tile, IN_REGISTERS - 1)]) : from_shared(tile);
            });
        }
#pragma unroll 1
        for (int i = UNROLLED; i * STRIDE < count; ++i) body(i, [&](int j) { return from_shared(i * STRIDE + j); });
    }

   private:
    __device__ __forceinline__ Tile from_shared(int tile) const {
        const uint4* own = dynamic_shared_memory() + shared + (tile - IN_REGISTERS) * 2 * THREADS;
        return {own[0], own[THREADS]};
    }

    // Otherwise the compiler splits float32 weights once, before the first step, into twice the registers.
    static __device__ __forceinline__ Tile opaque(Tile tile) {
        hide_from_compiler(tile.first), hide_from_compiler(tile.second);
        return tile;
    }
};
