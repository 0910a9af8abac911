// What the producers and consumers of pipeline.cuh do in each pass of a built-in layer.
//
// A block runs the cell for 16 units, and a thread for four of them in two rows. Its 64 columns are four quarters
// of 16. Forward, those are the gates of its own units. Backward, they are the units of four blocks, over a quarter of
// the terms, and each of those blocks adds up the four parts that it is sent through L2.
#pragma once

#include "recurrent/formats.cuh"
#include "recurrent/pipeline.cuh"
#include "recurrent/step_units.cuh"

namespace pipelined {

constexpr int QUARTERS = BLOCK_COLUMNS / BLOCK_UNITS, N = UNITS_PER_THREAD;
constexpr int PART_VECTORS = WARPGROUP;  // that one block sends another

// Going backward, four blocks send to each other.
__device__ inline int quarter_of_terms() { return blockIdx.x % QUARTERS; }
__device__ inline int first_receiver() { return blockIdx.x / QUARTERS * QUARTERS; }

// All steps but the first and the last have the second one's arguments, moved on.
template <typename AnyStep>
struct AllSteps {
    AnyStep of_kind[3];
    int last;

    __device__ const AnyStep& at(int count) const { return of_kind[count == last ? 2 : count > 0]; }
    __device__ inline int later(int count) const { return count == last || count == 0 ? 0 : count - 1; }
};

struct ForwardPass : AllSteps<ForwardStep> {
    static constexpr bool FORWARD = true;

    StepMatrix initial_h;  // in the history
};

struct BackwardPass : AllSteps<BackwardStep> {
    static constexpr bool FORWARD = false;

    StepMatrix accumulated;
};

// Forward, a chunk is h of eight blocks. Backward, it is the gates of two.
template <typename Cell, typename Pass>
constexpr int PUBLISHED = Pass::FORWARD ? 1 : Cell::GATES;
template <typename Cell, typename Pass>
constexpr int CHUNK_SLICES = Pass::FORWARD ? BLOCKS_PER_CHUNK : BLOCKS_PER_CHUNK / QUARTERS * Cell::GATES;

#if HAS_PIPELINES

// A thread's two rows of a tile, and its units.
struct Place {
    const Pipeline& pipeline;
    const int tile, hidden, thread = threadIdx.x % WARPGROUP;
    const int own_unit = thread % 4 * N, unit = blockIdx.x * BLOCK_UNITS + own_unit;

    __device__ int own_row(int r) const { return thread / WARP * 16 + thread % WARP / 4 + 8 * r; }
    __device__ int row(int r) const { return tile * pipeline.plan.rows + own_row(r); }
    __device__ bool is_in_tile(int r) const { return own_row(r) < pipeline.plan.rows; }
    __device__ bool has_row(int r) const { return is_in_tile(r) && row(r) < pipeline.batch; }
    __device__ bool is_live(int r) const { return has_row(r) && unit < hidden; }

    // Calls body(r, row) for the live ones.
    template <typename Body>
    __device__ __forceinline__ void for_each_row(int later, Body body) const {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            if (is_live(r)) body(r, Row{row(r), later});
        }
    }
};

__device__ constexpr int sum_of(int quarter, int r, int i) { return 8 * quarter + i / 2 * 4 + 2 * r + i % 2; }

// A producer warp's share of a tile's rows. Whole rows come from device memory faster than a block's columns would.
__device__ inline void prefetch_rows(const Pipeline& pipeline, int tile, const StepMatrix& matrix, int later,
                                     int columns) {
    const int own_row = threadIdx.x % WARP * gridDim.x + blockIdx.x, row = tile * pipeline.plan.rows + own_row;
    if (!matrix.data || own_row >= pipeline.plan.rows || row >= pipeline.batch || columns < 8) return;
    prefetch_in_bulk(matrix.at<char, 2>({row, later}, 0), columns * int(matrix.column_bytes));
}

// It prefetches for the step after the product's.
template <typename Cell, typename Member, typename Pass>
__device__ __forceinline__ void produce(const Pipeline& pipeline, const Member& member, const Pass& pass) {
#pragma unroll 1
    for (int product = 0; product < pipeline.products; ++product) {
        member.fetch(product, Pass::FORWARD ? 0 : quarter_of_terms() * (gridDim.x / BLOCKS_PER_CHUNK));
        if (product + 1 == pipeline.products) return;
        const int count = Pass::FORWARD ? product + 1 : pass.last - 2 - product;
        const auto& step = pass.at(count);
        auto prefetch = [&](const StepMatrix& matrix, int per_unit) {
            prefetch_rows(pipeline, member.tile, matrix, pass.later(count), per_unit * step.hidden);
        };
        if constexpr (Pass::FORWARD) {
            prefetch(step.inputs, Cell::GATES);
        } else {
            prefetch(step.kept, Cell::KEPT), prefetch(step.given_dh, 1);
            prefetch(Cell::HAS_C ? step.previous_c : step.previous_h, Cell::HAS_C || Cell::USES_PREVIOUS_H);
        }
    }
}

// Both passes publish before they store their other results, which no block waits for.

template <typename Cell, typename Member>
__device__ __forceinline__ void consume(const Place& place, const Member& member, const ForwardPass& pass) {
    if (!member.has_tile()) return;
    const Biases<Cell, float, N> biases(pass.at(0), place.unit < place.hidden ? place.unit : 0);
    ForwardUnits<Cell, float, bfloat16, N> units[2];
    auto publish = [&](int product) {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            if (place.is_in_tile(r))
                store_pack(member.operand_at(product, 0, place.own_row(r), place.own_unit), units[r].history);
        }
        member.publish();
    };
    place.for_each_row(0, [&](int r, Row row) { pass.initial_h.load_if_present(row, place.unit, units[r].history); });
    publish(0);
#pragma unroll 1
    for (int count = 0; count <= pass.last; ++count) {
        const ForwardStep& step = pass.at(count);
        const int later = pass.later(count);
        float sums[BLOCK_COLUMNS / 2];
        for (auto& each : units) each.forget_step();
        place.for_each_row(later, [&](int r, Row row) { units[r].load(step, row, place.unit); });
        member.multiply(count, sums);
        place.for_each_row(later, [&](int r, Row row) {
            Pack<float, N> products[Cell::GATES];
#pragma unroll
            for (int j = 0; j < Cell::GATES * N; ++j) {
                const float sum = sums[sum_of(j / N, r, j % N)];
                products[j / N].at[j % N] = Cell::HAS_RECURRENT_BIAS ? sum + biases.of_products[j / N].at[j % N] : sum;
            }
            units[r].run(step, row, place.unit, biases.of_inputs, products);
        });
        publish(count + 1);
        place.for_each_row(later, [&](int r, Row row) { units[r].store(step, row, place.unit); });
    }
}

// The parts are [tile][receiver][quarter of the terms][thread] in bfloat16, with phase bits as in exchange.cuh. One
// buffer is enough, since no product starts before every block has read the parts of the one before.
__device__ inline uint4* part_at(const Place& place, int receiver, int quarter) {
    const int64_t part = (int64_t(place.tile) * gridDim.x + receiver) * QUARTERS + quarter;
    return place.pipeline.parts + part * PART_VECTORS + place.thread;
}

__device__ __forceinline__ void send_parts(const Place& place, uint32_t phase, const float (&sums)[BLOCK_COLUMNS / 2]) {
    uint4* first = part_at(place, first_receiver(), quarter_of_terms());
#pragma unroll
    for (int k = 0; k < QUARTERS; ++k) {
        auto sum = [&](int r, int i) { return sums[sum_of(k, r, i)]; };
        auto first_pair = [&](int r) { return Bfloat16::pack_even(sum(r, 0), sum(r, 1)) | phase; };
        auto second_pair = [&](int r) { return Bfloat16::pack(sum(r, 2), sum(r, 3)); };
        const uint4 part = {first_pair(0), second_pair(0), first_pair(1), second_pair(1)};
        store_coherent_if(place.has_row(0), first + k * QUARTERS * PART_VECTORS, part);
    }
}

template <typename Units>
__device__ __forceinline__ void add_parts(const Place& place, uint32_t phase, Units (&units)[2]) {
    if (!place.has_row(0)) return;
    const uint4 *first = part_at(place, blockIdx.x, 0), *last = first + (QUARTERS - 1) * PART_VECTORS;
    receive_batch<QUARTERS, false>(first, PART_VECTORS, last, phase, [&](int, const uint4& part) {
        const uint32_t pairs[] = {part.x, part.y, part.z, part.w};
        for (int j = 0; j < 2 * N; ++j) {
            units[j / N].dh.at[j % N] += __uint_as_float(j % 2 ? pairs[j / 2] & 0xffff0000 : pairs[j / 2] << 16);
        }
    });
}

// The gradients of the biases, over the rows of a warp. A lane has that of one unit in each gate.
template <typename Cell>
class BiasSums {
    static constexpr int GATES = Cell::GATES;

    float totals[Cell::HAS_RECURRENT_BIAS ? 2 : 1][GATES] = {};

   public:
    // The eight lanes that have the same units halve them among themselves twice as they add up their rows.
    __device__ __forceinline__ void add(const Place& place, int bias, const Pack<bfloat16, N>* first_row,
                                        const Pack<bfloat16, N>* second_row) {
        auto halve = [&](int distance, float low, float high) {
            const bool keeps_high = place.thread & distance;
            return (keeps_high ? high : low) + __shfl_xor_sync(0xffffffff, keeps_high ? low : high, distance);
        };
#pragma unroll
        for (int k = 0; k < GATES; ++k) {
            auto of_unit = [&](int i) { return float(first_row[k].at[i]) + float(second_row[k].at[i]); };
            const float even = halve(16, of_unit(0), of_unit(2)), odd = halve(16, of_unit(1), of_unit(3));
            const float sum = halve(8, even, odd);
            totals[bias][k] += halve(4, sum, sum);
        }
    }

    __device__ void store(const Place& place, const StepMatrix& accumulated) const {
        if (place.thread & 4 || place.unit >= place.hidden) return;
        const Row row = {int(((place.pipeline.first_group + blockIdx.y) * CONSUMERS * WARPGROUP + threadIdx.x) / WARP)};
#pragma unroll
        for (int j = 0; j < sizeof(totals) / sizeof(float); ++j) {
            *accumulated.at<float, 1>(row, j * place.hidden + place.unit + place.thread % WARP / 8) =
                totals[j / GATES][j % GATES];
        }
    }
};

// The last step has no product before it, and the caller takes the one after the first.
template <typename Cell, typename Member>
__device__ __forceinline__ void consume(const Place& place, const Member& member, const BackwardPass& pass) {
    BackwardUnits<Cell, float, bfloat16, N> units[2];
    BiasSums<Cell> bias_sums;
#pragma unroll 1
    for (int count = pass.last, product = -1; count >= 0 && member.has_tile(); --count, ++product) {
        const BackwardStep& step = pass.at(count);
        const int later = pass.later(count);
        for (auto& each : units) each.forget_step();
        place.for_each_row(later, [&](int r, Row row) { units[r].load(step, row, place.unit); });
        if (product >= 0) {
            float sums[BLOCK_COLUMNS / 2];
            member.multiply(product, sums);
            send_parts(place, product % 2, sums);
            add_parts(place, product % 2, units);
        }
        place.for_each_row(later, [&](int r, Row row) { units[r].run(step, row, place.unit); });
#pragma unroll
        for (int j = 0; j < 2 * Cell::GATES; ++j) {
            const int r = j % 2, k = j / 2;
            if (place.is_in_tile(r))
                store_pack(member.operand_at(product + 1, k, place.own_row(r), place.own_unit), units[r].d_products[k]);
        }
        member.publish();
        place.for_each_row(later, [&](int r, Row row) { units[r].store(step, row, place.unit); });
        bias_sums.add(place, 0, units[0].d_inputs, units[1].d_inputs);
        if constexpr (Cell::HAS_RECURRENT_BIAS) bias_sums.add(place, 1, units[0].d_products, units[1].d_products);
    }
    bias_sums.store(place, pass.accumulated);
}

#endif

}  // namespace pipelined
