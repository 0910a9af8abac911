// All steps of a built-in layer's pass in one launch, for many rows in bfloat16.
#include "common/common.cuh"
#include "recurrent/pipelined_passes.cuh"

namespace pipelined {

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

// The grid is (blocks, groups). Where the instructions are missing it is empty, which the host tells from its bounds.
template <typename Cell, typename Pass>
__global__ void __launch_bounds__(HAS_PIPELINES ? PIPELINE_THREADS : 1, 1)
    all_steps(const __grid_constant__ Pipeline pipeline, const __grid_constant__ Pass pass) {
#if HAS_PIPELINES
    using Member = PipelineMember<PUBLISHED<Cell, Pass>, CHUNK_SLICES<Cell, Pass>>;
    const int warp = __shfl_sync(0xffffffff, threadIdx.x / WARP, 0), warpgroup = warp / (WARPGROUP / WARP);
    const Member member(pipeline, warpgroup < CONSUMERS ? warpgroup : warp % CONSUMERS);
    member.set_up();
    if (warpgroup == CONSUMERS) {
        give_up_registers<32>();
        if (member.has_tile()) produce<Cell>(pipeline, member, pass);
    } else {
        claim_registers<112>();
        consume<Cell>({pipeline, member.tile, pass.at(0).hidden}, member, pass);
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

    auto kernel = all_steps<Cell, Pass>;
    RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, plan.shared_limit));
    cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
    together.val.cooperative = 1;
    for (int groups_left = int(ceil_div(tiles, plan.tiles)); groups_left > 0; groups_left -= plan.groups) {
        const dim3 grid(plan.blocks, smaller(plan.groups, groups_left));
        RETURN_IF_FAILED(launch_with(&together, shared_bytes_of(plan, SLICES), kernel, grid, PIPELINE_THREADS, stream,
                                     pipeline, pass));
        pipeline.first_group += plan.groups;
    }
    return cudaSuccess;
}

}  // namespace pipelined

int quagga_has_pipelined(int32_t* has_it) {
    cudaFuncAttributes compiled;
    RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, pipelined::all_steps<Rnn, pipelined::ForwardPass>));
    *has_it = compiled.maxThreadsPerBlock >= PIPELINE_THREADS;
    return cudaSuccess;
}

int quagga_pipelined(void* stream, Scratch* scratch, const PipelinePlan* plan, const Recurrence* layer,
                     const RecurrenceGradients* d, const View* accumulated, int32_t* taken) {
    using namespace pipelined;
    *taken = has_aligned_arrays(*layer, d);
    if (!*taken) return cudaSuccess;
    const int last = length_of(*layer) - 1;
    // The states and their gradients stay in registers from step to step.
    return with_cell(layer->cell, [&](auto cell) {
        using Cell = decltype(cell);
        if (d) {
            auto step = [&](int count) {
                BackwardStep step = backward_step(*layer, *d, count);
                step.later_dh = step.later_dc = {};
                if (count) step.dh = step.dc = {};
                return step;
            };
            const BackwardPass pass = {{{step(0), step(1), step(last)}, last}, *accumulated};
            return run<Cell>(stream, scratch, *plan, *layer, pass);
        }
        auto step = [&](int count) {
            ForwardStep step = forward_step(*layer, count);
            step.carried_c = {};
            if (count) step.previous_h = step.previous_c = {};
            return step;
        };
        const ForwardPass pass = {{{step(0), step(1), step(last)}, last}, history_after(*layer, 0)};
        return run<Cell>(stream, scratch, *plan, *layer, pass);
    });
}
