// All steps of a built-in layer's pass in one launch, for many rows in bfloat16. pipeline.cuh has its products.
//
// A block runs the cell for 16 units, and a thread for four of them in two rows. Its 64 columns are four quarters
// of 16. Forward, those are the gates of its own units. Backward, they are the units of four blocks, over a quarter of
// the terms, and each of those blocks adds up the four parts that it is sent through L2.
#include "common/common.cuh"
#include "recurrent/formats.cuh"
#include "recurrent/pipeline.cuh"
#include "recurrent/step_units.cuh"

namespace {

constexpr int QUARTERS = BLOCK_COLUMNS / BLOCK_UNITS, N = UNITS_PER_THREAD;
constexpr int PART_VECTORS = WARPGROUP;  // that one block sends another

// Going backward, the blocks of a cluster have the same terms, and eight blocks send to each other.
__device__ int quarter_of_terms() { return blockIdx.x / PAIR % QUARTERS; }
__device__ int first_receiver() { return (blockIdx.x / (PAIR * QUARTERS) * PAIR + blockIdx.x % PAIR) * QUARTERS; }

// All steps but the first and the last have the second one's arguments, moved on.
template <typename AnyStep>
struct AllSteps {
    AnyStep of_kind[3];
    int last;

    __device__ const AnyStep& at(int count) const { return of_kind[count == last ? 2 : count > 0]; }
    __device__ int later(int count) const { return count == last || count == 0 ? 0 : count - 1; }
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

// The grid is (blocks, chunks), and a thread makes one vector. Columns are ordered so that wgmma gives a thread
// adjacent units.
template <bool FORWARD>
__global__ void pack(const Pipeline pipeline, const uint16_t* R, int64_t pitch, int hidden, int gates,
                     int64_t part_vectors, int tiles) {
    const int slices = blockDim.x / SLICE_VECTORS, group = threadIdx.x / GROUP_VECTORS;
    const int slice = blockIdx.y * slices + group % slices, first_term = threadIdx.x / 8 % 2 * 8;
    const int column = group / slices * 8 + threadIdx.x % 8, quarter = column / BLOCK_UNITS;
    const int place = column % 8 / 2 * N + column / 8 % 2 * 2 + column % 2;
    const int unit = (FORWARD ? blockIdx.x : first_receiver() + quarter) * BLOCK_UNITS + place;
    const int sender = FORWARD ? slice : quarter_of_terms() * (gridDim.x / QUARTERS) + slice / gates;
    const int gate = FORWARD ? quarter : slice % gates;
    Pack<uint16_t, 8> weights;
    for (int i = 0; i < 8; ++i) {
        const int term = sender * BLOCK_UNITS + first_term + i;
        const bool exists = term < hidden && unit < hidden && gate < gates;
        weights.at[i] = exists ? R[(FORWARD ? term : unit) * pitch + gate * hidden + (FORWARD ? unit : term)] : 0;
    }
    const int thread = (blockIdx.x * gridDim.y + blockIdx.y) * blockDim.x + threadIdx.x;
    const int threads = gridDim.x * gridDim.y * blockDim.x;
    store_pack(reinterpret_cast<uint16_t*>(pipeline.weights + thread), weights);
    for (int64_t i = thread; i < part_vectors; i += threads) pipeline.parts[i] = {~0u, ~0u, ~0u, ~0u};
    for (int tile = thread; tile < tiles; tile += threads) pipeline.counters[tile * COUNTER_WORDS] = 0;
}

#if HAS_WGMMA && HAS_CLUSTERS

// A thread's two rows of a tile, and its units.
struct Place {
    const Pipeline& pipeline;
    const int hidden, thread = threadIdx.x % WARPGROUP;
    const int own_unit = thread % 4 * N, unit = blockIdx.x * BLOCK_UNITS + own_unit;

    __device__ int own_row(int r) const { return thread / WARP * 16 + thread % WARP / 4 + 8 * r; }
    __device__ int row(int tile, int r) const { return tile * pipeline.plan.rows + own_row(r); }
    __device__ bool is_in_tile(int r) const { return own_row(r) < pipeline.plan.rows; }
    __device__ bool has_row(int tile, int r) const { return is_in_tile(r) && row(tile, r) < pipeline.batch; }
    __device__ bool is_live(int tile, int r) const { return has_row(tile, r) && unit < hidden; }
};

__device__ constexpr int sum_of(int quarter, int r, int i) { return 8 * quarter + i / 2 * 4 + 2 * r + i % 2; }

template <typename Cell, typename Member>
__device__ __forceinline__ void consume(const Pipeline& pipeline, const Member& member, const ForwardPass& pass) {
    const Place place = {pipeline, pass.at(0).hidden};
    const Biases<Cell, float, N> biases(pass.at(0), place.unit < place.hidden ? place.unit : 0);
    auto store = [&](int product, int tile, int r, const Pack<bfloat16, N>& h) {
        if (place.is_in_tile(r)) store_pack(member.operand_at(product, tile, 0, place.own_row(r), place.own_unit), h);
    };
    member.for_each_tile([&](int tile) {
        for (int r = 0; r < 2; ++r) {
            const Row row = {place.row(tile, r)};
            store(0, tile, r,
                  place.is_live(tile, r) ? pass.initial_h.load<bfloat16, N>(row, place.unit) : Pack<bfloat16, N>{});
        }
        member.publish(tile);
    });
#pragma unroll 1
    for (int count = 0; count <= pass.last; ++count) {
        member.for_each_tile([&](int tile) {
            auto row = [&](int r) { return Row{place.row(tile, r), pass.later(count)}; };
            ForwardUnits<Cell, float, bfloat16, N> units[2] = {};
            float sums[BLOCK_COLUMNS / 2];
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                if (place.is_live(tile, r)) units[r].load(pass.at(count), row(r), place.unit);
            }
            member.multiply(count, tile, sums);
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                Pack<float, N> products[Cell::GATES];
#pragma unroll
                for (int j = 0; j < Cell::GATES * N; ++j) {
                    const float sum = sums[sum_of(j / N, r, j % N)];
                    products[j / N].at[j % N] =
                        Cell::HAS_RECURRENT_BIAS ? sum + biases.of_products[j / N].at[j % N] : sum;
                }
                Pack<bfloat16, N> h = {};
                if (place.is_live(tile, r))
                    h = units[r].finish(pass.at(count), row(r), place.unit, biases.of_inputs, products);
                store(count + 1, tile, r, h);
            }
            member.publish(tile);
        });
    }
}

// The parts are [tile][receiver][quarter of the terms][thread] in bfloat16, with phase bits as in exchange.cuh. One buffer is
// enough, since no product starts before every block has read the parts of the one before.
__device__ uint4* part_at(const Place& place, int tile, int receiver, int quarter) {
    const int64_t part = (int64_t(tile) * gridDim.x + receiver) * QUARTERS + quarter;
    return place.pipeline.parts + part * PART_VECTORS + place.thread;
}

__device__ __forceinline__ void send_parts(const Place& place, int tile, uint32_t phase,
                                           const float (&sums)[BLOCK_COLUMNS / 2]) {
    uint4* first = part_at(place, tile, first_receiver(), quarter_of_terms());
#pragma unroll
    for (int k = 0; k < QUARTERS; ++k) {
        auto sum = [&](int r, int i) { return sums[sum_of(k, r, i)]; };
        auto first_pair = [&](int r) { return Bfloat16::pack_even(sum(r, 0), sum(r, 1)) | phase; };
        auto second_pair = [&](int r) { return Bfloat16::pack(sum(r, 2), sum(r, 3)); };
        const uint4 part = {first_pair(0), second_pair(0), first_pair(1), second_pair(1)};
        store_coherent_if(place.has_row(tile, 0), first + k * QUARTERS * PART_VECTORS, part);
    }
}

template <typename Units>
__device__ __forceinline__ void add_parts(const Place& place, int tile, uint32_t phase, Units (&units)[2]) {
    if (!place.has_row(tile, 0)) return;
    const uint4 *first = part_at(place, tile, blockIdx.x, 0), *last = first + (QUARTERS - 1) * PART_VECTORS;
    receive_batch<QUARTERS, false>(first, PART_VECTORS, last, phase, [&](int, const uint4& part) {
        const uint32_t pairs[] = {part.x, part.y, part.z, part.w};
        for (int j = 0; j < 2 * N; ++j) {
            units[j / N].dh.at[j % N] += __uint_as_float(j % 2 ? pairs[j / 2] & 0xffff0000 : pairs[j / 2] << 16);
        }
    });
}

// The gradients of the biases, over the rows of a warp's tiles. A lane has that of one unit in each gate.
template <typename Cell>
class BiasSums {
    static constexpr int GATES = Cell::GATES;

    float totals[Cell::HAS_RECURRENT_BIAS ? 2 : 1][GATES] = {};

   public:
    // The eight lanes that have the same units halve them among themselves twice as they add up their rows.
    __device__ __forceinline__ void add(const Place& place, int bias, const Pack<bfloat16, N> (&rows)[2][GATES]) {
        auto halve = [&](int distance, float low, float high) {
            const bool keeps_high = place.thread & distance;
            return (keeps_high ? high : low) + __shfl_xor_sync(0xffffffff, keeps_high ? low : high, distance);
        };
#pragma unroll
        for (int k = 0; k < GATES; ++k) {
            auto of_unit = [&](int i) { return float(rows[0][k].at[i]) + float(rows[1][k].at[i]); };
            const float even = halve(16, of_unit(0), of_unit(2)), odd = halve(16, of_unit(1), of_unit(3));
            const float sum = halve(8, even, odd);
            totals[bias][k] += halve(4, sum, sum);
        }
    }

    __device__ void store(const Place& place, const StepMatrix& accumulated) const {
        if (place.thread & 4 || place.unit >= place.hidden) return;
        const Row row = {int((blockIdx.y * CONSUMERS * WARPGROUP + threadIdx.x) / WARP)};
#pragma unroll
        for (int j = 0; j < sizeof(totals) / sizeof(float); ++j) {
            *accumulated.at<float, 1>(row, j * place.hidden + place.unit + place.thread % WARP / 8) =
                totals[j / GATES][j % GATES];
        }
    }
};

// The last step has no product before it, and the caller takes the one after the first.
template <typename Cell, typename Member>
__device__ __forceinline__ void consume(const Pipeline& pipeline, const Member& member, const BackwardPass& pass) {
    const Place place = {pipeline, pass.at(0).hidden};
    BiasSums<Cell> bias_sums;
#pragma unroll 1
    for (int count = pass.last, product = -1; count >= 0; --count, ++product) {
        member.for_each_tile([&](int tile) {
            auto row = [&](int r) { return Row{place.row(tile, r), pass.later(count)}; };
            BackwardUnits<Cell, float, bfloat16, N> units[2] = {};
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                if (place.is_live(tile, r)) units[r].load(pass.at(count), row(r), place.unit);
            }
            if (product >= 0) {
                float sums[BLOCK_COLUMNS / 2];
                member.multiply(product, tile, sums);
                send_parts(place, tile, product % 2, sums);
                add_parts(place, tile, product % 2, units);
            }
            Pack<bfloat16, N> d_inputs[2][Cell::GATES] = {}, d_products[2][Cell::GATES] = {};
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                if (place.is_live(tile, r))
                    units[r].finish(pass.at(count), row(r), place.unit, d_inputs[r], d_products[r]);
                for (int k = 0; k < Cell::GATES && place.is_in_tile(r); ++k) {
                    store_pack(member.operand_at(product + 1, tile, k, place.own_row(r), place.own_unit),
                               d_products[r][k]);
                }
            }
            member.publish(tile);
            bias_sums.add(place, 0, d_inputs);
            if constexpr (Cell::HAS_RECURRENT_BIAS) bias_sums.add(place, 1, d_products);
        });
    }
    bias_sums.store(place, pass.accumulated);
}

#endif

// The grid is (blocks, groups). Where the instructions are missing it is empty, which the host tells from its bounds.
template <typename Cell, typename Pass>
__global__ void __launch_bounds__(HAS_WGMMA&& HAS_CLUSTERS ? PIPELINE_THREADS : 1, 1)
    pipelined(const __grid_constant__ Pipeline pipeline, const __grid_constant__ Pass pass) {
#if HAS_WGMMA && HAS_CLUSTERS
    using Member = PipelineMember<PUBLISHED<Cell, Pass>, CHUNK_SLICES<Cell, Pass>>;
    const int warp = __shfl_sync(0xffffffff, threadIdx.x / WARP, 0), warpgroup = warp / (WARPGROUP / WARP);
    const Member member(pipeline, warpgroup < CONSUMERS ? warpgroup : warp % CONSUMERS);
    member.set_up();
    // A block must outlast what the other one sends it.
    if (warpgroup == CONSUMERS) {
        give_up_registers<32>();
        member.produce(Pass::FORWARD ? 0 : quarter_of_terms() * (gridDim.x / BLOCKS_PER_CHUNK));
        synchronize_cluster();
    } else {
        claim_registers<112>();
        consume<Cell>(pipeline, member, pass);
        synchronize_cluster();
    }
#endif
}

template <typename Cell, typename Pass>
int run(void* stream, Scratch* scratch, const PipelinePlan& plan, const Recurrence& layer, const Pass& pass) {
    constexpr int SLICES = CHUNK_SLICES<Cell, Pass>;
    const int batch = int(layer.history.shape[1]), hidden = int(layer.history.shape[2]);
    const int chunks = plan.blocks / BLOCKS_PER_CHUNK, tiles = int(ceil_div(batch, plan.rows));
    const int64_t weights = plan.blocks * chunks * SLICES * SLICE_VECTORS;
    const int64_t operands = int64_t(2 * tiles) * plan.blocks * PUBLISHED<Cell, Pass> * 2 * plan.rows;
    const int64_t parts = Pass::FORWARD ? 0 : int64_t(tiles) * plan.blocks * QUARTERS * PART_VECTORS;
    RETURN_IF_FAILED(reserve(scratch, (weights + operands + parts) * sizeof(uint4) + tiles * COUNTER_WORDS * 4));
    Pipeline pipeline = {plan, batch, length_of(layer) - !Pass::FORWARD, static_cast<uint4*>(scratch->data)};
    pipeline.operands = pipeline.weights + weights, pipeline.parts = pipeline.operands + operands;
    pipeline.counters = reinterpret_cast<uint32_t*>(pipeline.parts + parts);
    RETURN_IF_FAILED(launch(pack<Pass::FORWARD>, dim3(plan.blocks, chunks), SLICES * SLICE_VECTORS, stream, pipeline,
                            static_cast<const uint16_t*>(layer.R.data), layer.R.strides[0], hidden, int(Cell::GATES),
                            parts, tiles));

    auto kernel = pipelined<Cell, Pass>;
    RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, plan.shared_limit));
    cudaLaunchAttribute together[] = {{cudaLaunchAttributeClusterDimension}, {cudaLaunchAttributeCooperative}};
    together[0].val.clusterDim = {PAIR, 1, 1}, together[1].val.cooperative = 1;
    const dim3 grid(plan.blocks, unsigned(ceil_div(tiles, plan.tiles)));
    const cudaLaunchConfig_t config = {
        grid, PIPELINE_THREADS, size_t(shared_bytes_of(plan, SLICES)), static_cast<cudaStream_t>(stream), together, 2};
    return cudaLaunchKernelEx(&config, kernel, pipeline, pass);
}

}  // namespace

int quagga_has_pipelined(int32_t* has_it) {
    cudaFuncAttributes compiled;
    RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, pipelined<Rnn, ForwardPass>));
    *has_it = compiled.maxThreadsPerBlock >= PIPELINE_THREADS;
    return cudaSuccess;
}

int quagga_pipelined(void* stream, Scratch* scratch, const PipelinePlan* plan, const Recurrence* layer,
                     const RecurrenceGradients* d, const View* accumulated, int32_t* taken) {
    *taken = has_aligned_arrays(*layer, d);
    if (!*taken) return cudaSuccess;
    const int last = length_of(*layer) - 1;
    return with_cell(layer->cell, [&](auto cell) {
        using Cell = decltype(cell);
        if (d) {
            auto step = [&](int count) { return backward_step(*layer, *d, count); };
            const BackwardPass pass = {{{step(0), step(1), step(last)}, last}, *accumulated};
            return run<Cell>(stream, scratch, *plan, *layer, pass);
        }
        auto step = [&](int count) { return forward_step(*layer, count); };
        const ForwardPass pass = {{{step(0), step(1), step(last)}, last}, history_after(*layer, 0)};
        return run<Cell>(stream, scratch, *plan, *layer, pass);
    });
}
