// The persistent forward pass. At each step a block posts its units of h, and multiplies the whole of h by its
// columns of R, each warp taking a share of the sum.
#include "recurrent/persistent.cuh"

namespace {

// h lies within ±1, so float16 has range enough for it, and bits to spare for the stamp.
template <typename Operand>
using FormatOf = std::conditional_t<sizeof(Operand) == 2, Float16, Tf32>;

template <typename Cell, typename Format>
struct Memory {
    SumTable<Format> products[2][Cell::GATES];  // Two sets, so that one barrier a turn is enough.
    float2 states[MAX_TURNS][THREADS];         // h and c
};

// 40 fragments are 160 registers, which is as many as leaves the rest unspilled.
template <typename Cell, typename Operand, int PEERS>
using Weights = Tiles<FormatOf<Operand>, PEERS * Cell::GATES, 40>;

template <typename Cell, typename Operand, int PEERS>
constexpr int SHARED_BYTES = sizeof(Memory<Cell, FormatOf<Operand>>) + Weights<Cell, Operand, PEERS>::SHARED_BYTES;

// A box has a slab from each block.
template <typename Cell, typename Operand, int PEERS>
__global__ __launch_bounds__(THREADS, 1) void forward(const Supplies supplies,
                                                      const __grid_constant__ Layer<Cell, float, Operand> layer) {
    using Format = FormatOf<Operand>;
    using Bits = typename Format::Bits;
    auto& memory = *reinterpret_cast<Memory<Cell, Format>*>(dynamic_shared_memory());
    const Seat<Format> seat(layer.batch, layer.hidden);
    const bool has_cell = SumTable<Format>::has_cell();
    auto post = [&](int band, int step, float h) {
        auto slab = reinterpret_cast<Bits*>(supplies.box(band, step) + blockIdx.x * WARP);
        store_coherent(slab + seat.slot, Bits(stamped(Format::pack(h), step)));
    };

    for (int band = blockIdx.y, turn = 0; has_cell && band < supplies.bands; band += gridDim.y, ++turn) {
        int row = seat.row(band);
        float h = layer.initial_h(row, seat.unit);
        post(band, 0, h);
        memory.states[turn][threadIdx.x] = {h, layer.initial_c.or_zero(row, seat.unit)};
        if (seat.is_live(band)) layer.history_at(layer.position(layer.time_of(-1), row).packed, seat.unit) = Operand(h);
    }
    const Biases<Cell, float> biases(layer, seat.unit);
    const Weights<Cell, Operand, PEERS> tiles(supplies.tiles, reinterpret_cast<uint4*>(&memory + 1));
    // Neighbouring lanes take different gates, so that one instruction prefetches all that the warp will read.
    const int column_to_prefetch = threadIdx.x / 2 % Cell::GATES * layer.hidden + seat.unit;

    Inbox<PEERS, Format::PER_WORD == 2 ? 0x10001 : 1, 4> inbox(gridDim.x);
    const uint4* box = supplies.box(blockIdx.y, 0) + threadIdx.x;
    inbox.request(box);
    for (int step = 0, band = blockIdx.y, turn = 0, set = 0; step < layer.steps; set ^= 1) {
        Position at = layer.position(layer.time_of(step), seat.row(band));
        bool goes_on = band + gridDim.y < supplies.bands;
        int next_band = goes_on ? band + gridDim.y : blockIdx.y, next_step = step + !goes_on;
        const uint4* next_box = supplies.box(next_band, next_step) + threadIdx.x;
        if (step + PREFETCH_STEPS < layer.steps) {
            prefetch_to_l2(&layer.inputs(layer.later(at, PREFETCH_STEPS).packed, column_to_prefetch));
        }

        inbox.await(box, step);
        // Only now: loads that were under way would hold up the mail, and the products hide these.
        ForwardUnit<Cell, float, Operand> cell;
        cell.load(layer, at, seat.unit);
        Sums<Format> sums[Cell::GATES];
#pragma unroll
        for (int tile = 0; tile < PEERS * Cell::GATES; ++tile) {
            tiles.multiply(sums[tile % Cell::GATES], tile, inbox.slabs[tile / Cell::GATES]);
        }
        for (int gate = 0; gate < Cell::GATES; ++gate) memory.products[set][gate].store(sums[gate]);
        if (next_band != band) inbox.request(next_box);  // Another band's mail was posted a turn ago.
        __syncthreads();

        if (has_cell) {
            float product[Cell::GATES];
            for (int gate = 0; gate < Cell::GATES; ++gate) product[gate] = memory.products[set][gate].total();
            float2 state = memory.states[turn][threadIdx.x];
            cell.template run<FastMath>(product, biases, state.x, state.y);
            post(band, step + 1, state.x);
            memory.states[turn][threadIdx.x] = state;
            if (seat.is_live(band)) cell.store(layer, at, seat.unit, state.x, state.y);
        }
        if (next_band == band) inbox.request(next_box);
        band = next_band, step = next_step, turn = goes_on ? turn + 1 : 0, box = next_box;
    }
}

}  // namespace

// The backward pass has the same plan, and needs less shared memory.
int quagga_persistent_fit(int32_t cell_kind, int32_t operand_dtype, int64_t batch, int64_t hidden, int32_t* fit,
                          int32_t* blocks) {
    auto measure = [](auto& plan, auto cell, auto operand, auto peers) {
        using Cell = decltype(cell);
        using Operand = decltype(operand);
        constexpr int PEERS = decltype(peers)::value;
        return plan.measure(forward<Cell, Operand, PEERS>, SHARED_BYTES<Cell, Operand, PEERS>);
    };
    return dispatch<Float16>(cell_kind, operand_dtype, batch, hidden, measure, [&](auto& plan) {
        *fit = plan.fit;
        *blocks = int32_t(plan.teams * plan.team_size);
        return 0;
    });
}

int quagga_persistent_forward(void* stream, Scratch* scratch, const Recurrence* layer) {
    return dispatch<Float16>(*layer, [&](auto& plan, auto cell, auto operand, auto peers) {
        using Cell = decltype(cell);
        using Operand = decltype(operand);
        constexpr int PEERS = decltype(peers)::value;
        return plan.template run<true>(forward<Cell, Operand, PEERS>, SHARED_BYTES<Cell, Operand, PEERS>, Cell::GATES,
                                       PEERS, stream, scratch, layer->R, *layer);
    });
}
