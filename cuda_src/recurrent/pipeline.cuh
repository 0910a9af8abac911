// The products of a recurrent pass over many rows, with Hopper's bulk copies and warpgroup MMAs.
//
// A block holds 64 columns of weights in shared memory, and multiplies batch tiles of up to 64 rows by them: four at
// most, since the buffers of more would not stay in L2. Each tile has a consumer warpgroup, and a producer warp that
// copies its operands from L2 into a ring of stages. The tiles take turns on the ring, so that while one multiplies,
// the others run the cell and wait for the group's other blocks. Weights that do not fit pass through the ring too.
//
// Blocks publish their part of an operand in wgmma's own layout, and count that on the tile's counter. An operand has
// two buffers, which are enough for the reason that exchange.cuh gives.
#pragma once

#include "common/packs.cuh"
#include "products/wgmma.cuh"
#include "recurrent/exchange.cuh"

#define HAS_PIPELINES (HAS_WGMMA && HAS_CLUSTERS)

constexpr int CONSUMERS = 4, PIPELINE_THREADS = (CONSUMERS + 1) * WARPGROUP;
constexpr int BLOCK_UNITS = 16, BLOCK_COLUMNS = 64;
// A slice is 16 terms of each row or column, as one wgmma takes them. A stage holds a chunk of up to eight slices, as
// [group of 8 rows][slice][half of its terms][row].
constexpr int GROUP_VECTORS = 16, SLICE_VECTORS = 2 * BLOCK_COLUMNS, BLOCKS_PER_CHUNK = 8;
constexpr int COUNTER_WORDS = 32;  // Each has a cache line of its own.

struct Pipeline {
    PipelinePlan plan;
    int batch, products;
    uint4* weights;      // [block][chunk]
    uint4* operands;     // [tile][buffer][chunk]
    uint4* parts;        // of the backward pass's sums
    uint32_t* counters;  // [tile]
    int first_group;     // after those of earlier launches
};

// Shared memory has the resident chunks of weights, the stages, and the barriers.
__host__ __device__ inline int barriers_offset(const PipelinePlan& plan, int chunk_slices) {
    return (plan.resident_chunks + plan.stages) * chunk_slices * SLICE_VECTORS;
}

inline int shared_bytes_of(const PipelinePlan& plan, int chunk_slices) {
    return (barriers_offset(plan, chunk_slices) + plan.stages + 1) * sizeof(uint4);
}

#if HAS_PIPELINES

// A producer warp or a consumer warpgroup. Each block publishes PUBLISHED slices, and a chunk has SLICES.
template <int PUBLISHED, int SLICES>
class PipelineMember {
    static constexpr int STAGE_VECTORS = SLICES * SLICE_VECTORS, WARPS = WARPGROUP / WARP, NONE = -1;
    // The first of each kind of named barrier.
    static constexpr int CONSUMER_TURNS = 1, PRODUCER_TURNS = 1 + CONSUMERS, PUBLISHING = 1 + 2 * CONSUMERS;

    const Pipeline& pipeline;
    const PipelinePlan& plan;
    const int member;  // its number among those of its kind
    uint4* const memory = held_shared_memory();
    const int lane = __shfl_sync(0xffffffff, threadIdx.x % WARP, threadIdx.x % WARP);
    const int first_tile = (pipeline.first_group + blockIdx.y) * plan.tiles;
    const int tiles = smaller(plan.tiles, (pipeline.batch - 1) / plan.rows + 1 - first_tile);

   public:
    const int tile = first_tile + member;

    __device__ bool has_tile() const { return member < tiles; }

    __device__ PipelineMember(const Pipeline& pipeline, int member)
        : pipeline(pipeline), plan(pipeline.plan), member(member) {}

    // All threads call this first.
    __device__ void set_up() const {
        if (threadIdx.x < plan.stages) initialize(filled(threadIdx.x)), initialize(emptied(threadIdx.x), WARPS);
        if (threadIdx.x == 0) initialize(resident_loaded());
        fence_for_wgmma();  // It serves bulk copies too.
        __syncthreads();
        if (threadIdx.x == 0) {
            const int bytes = plan.resident_chunks * STAGE_VECTORS * sizeof(uint4);
            expect_bytes(resident_loaded(), bytes);
            copy_in_bulk(memory, own_weights(), bytes, resident_loaded());
        }
    }

    // A producer's part in a product. The block's terms of the operand begin at `first_chunk`.
    __device__ __forceinline__ void fetch(int product, int first_chunk) const {
        const int vectors = SLICES * operand_slice();
        const uint4* source = operand(product) + first_chunk * vectors;
        Position next = start_of(product);
        auto fill_stage = [&](const uint4* from, int arriving) {
            await_phase(emptied(next.stage), next.parity ^ 1);
            __syncwarp();  // A lane that lagged could miss that phase.
            if (lane == 0) {
                expect_bytes(filled(next.stage), arriving * sizeof(uint4));
                copy_in_bulk(memory + offset_of(next.stage), from, arriving * sizeof(uint4), filled(next.stage));
            }
            advance(next);
        };
        const uint32_t published = (product + 1) * plan.blocks;
#pragma unroll 1
        for (int polls = 0; acquire(pipeline.counters + tile * COUNTER_WORDS) < published; ++polls) {
            limit_polling(polls);
        }
        fence_for_bulk_copies();
        await_turn(PRODUCER_TURNS, WARP, product);
#pragma unroll 1
        for (int chunk = 0; chunk < chunks(); ++chunk, source += vectors) {
            fill_stage(source, vectors);
            if (chunk >= plan.resident_chunks) fill_stage(own_weights() + chunk * STAGE_VECTORS, STAGE_VECTORS);
        }
        __syncwarp();
        pass_turn(PRODUCER_TURNS, WARP, product);
    }

    // A consumer's. Thread 32w + 4g + q gets rows 16w + g and 16w + g + 8, and columns 2q and 2q + 1 of every 8.
    __device__ __forceinline__ void multiply(int product, float (&sums)[BLOCK_COLUMNS / 2]) const {
        const uint64_t matrices = matrix_descriptor<SLICES * GROUP_VECTORS>(memory);
        Position next = start_of(product);
        auto take_stage = [&] {
            const int stage = next.stage;
            await_phase(filled(stage), next.parity);
            advance(next);
            return stage;
        };
        // Of the chunk in use, one lane gives back the operand's stage, and another any of weights.
        int in_use = NONE;
        auto release = [&] { arrive_if(in_use != NONE, emptied(in_use)); };
        for (float& sum : sums) sum = 0;
        await_phase(resident_loaded(), 0);
        await_turn(CONSUMER_TURNS, WARPGROUP, product);
#pragma unroll 1
        for (int chunk = 0; chunk < chunks(); ++chunk) {
            const int of_rows = take_stage(), of_columns = chunk < plan.resident_chunks ? NONE : take_stage();
            const uint64_t rows = moved(matrices, offset_of(of_rows));
            const uint64_t columns =
                moved(matrices, of_columns == NONE ? chunk * STAGE_VECTORS : offset_of(of_columns));
            begin_wgmmas();
            // In a tile of fewer than 64 rows, the sums of the others go unused.
#pragma unroll
            for (int s = 0; s < SLICES; ++s)
                wgmma(sums, moved(rows, s * GROUP_VECTORS), moved(columns, s * GROUP_VECTORS));
            commit_wgmmas();
            await_all_but_the_last_wgmmas();
            release();
            in_use = lane == 0 ? of_rows : lane == 1 ? of_columns : NONE;
        }
        pass_turn(CONSUMER_TURNS, WARPGROUP, product);
        await_wgmmas(sums);
        release();
    }

    // Where four adjacent units of a row go, in one of the block's slices of the product's operand.
    __device__ bfloat16* operand_at(int product, int own_slice, unsigned row, unsigned unit) const {
        const unsigned slice = blockIdx.x * PUBLISHED + own_slice;
        const int group = (slice / SLICES * (plan.rows / 8) + row / 8) * SLICES + slice % SLICES;
        return reinterpret_cast<bfloat16*>(operand(product) + (group * GROUP_VECTORS + unit / 8 * 8 + row % 8)) +
               unit % 8;
    }

    // The warpgroup has stored its part of the tile's next operand.
    __device__ void publish() const {
        wait_at_barrier(PUBLISHING + member, WARPGROUP);
        if (threadIdx.x % WARPGROUP == 0) increment_and_release(pipeline.counters + tile * COUNTER_WORDS);
    }

   private:
    struct Position {
        int stage;
        uint32_t parity;  // of the times that the ring has gone round
    };

    __device__ int chunks() const { return unsigned(plan.blocks) / BLOCKS_PER_CHUNK; }
    __device__ int operand_slice() const { return 2 * plan.rows; }
    __device__ int offset_of(int stage) const { return (plan.resident_chunks + stage) * STAGE_VECTORS; }
    __device__ Barrier* filled(int stage) const {
        return reinterpret_cast<Barrier*>(memory + barriers_offset(plan, SLICES) + stage);
    }
    __device__ Barrier* emptied(int stage) const { return filled(stage) + 1; }
    __device__ Barrier* resident_loaded() const { return filled(plan.stages); }
    __device__ const uint4* own_weights() const { return pipeline.weights + blockIdx.x * chunks() * STAGE_VECTORS; }
    __device__ uint4* operand(int product) const {
        return pipeline.operands + int64_t(2 * tile + product % 2) * (plan.blocks * PUBLISHED * operand_slice());
    }

    __device__ Position start_of(int product) const {
        const unsigned period = 2 * plan.stages, earlier = product % period * tiles + member;
        const int position = earlier * (2 * chunks() - plan.resident_chunks) % period;
        return position < plan.stages ? Position{position, 0} : Position{position - plan.stages, 1};
    }

    __device__ void advance(Position& position) const {
        if (++position.stage == plan.stages) position = {0, position.parity ^ 1};
    }

    // Out of turn, a parity could be mistaken for that of an earlier round.
    __device__ void await_turn(int barriers, int threads, int product) const {
        if (tiles > 1 && (product || member)) wait_at_barrier(barriers + member, 2 * threads);
    }

    __device__ void pass_turn(int barriers, int threads, int product) const {
        const int next = member + 1 < tiles ? member + 1 : 0;
        if (tiles > 1 && (next || product + 1 < pipeline.products)) arrive_at_barrier(barriers + next, 2 * threads);
    }
};

#endif
