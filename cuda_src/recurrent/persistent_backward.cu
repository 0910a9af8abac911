// The persistent backward pass. At each step a block multiplies its own gate gradients by its columns of R, and
// posts to each teammate that one's part of dh. This moves a quarter of the bytes that gathering all gate
// gradients would.
#include "recurrent/persistent.cuh"

namespace {

// Gradients need bfloat16's range.
template <typename Operand>
using FormatOf = std::conditional_t<sizeof(Operand) == 2, Bfloat16, Tf32>;

// A lane's sums travel as one vector, with one stamp: as bfloat16 where the operands are, or else as float32.

__device__ uint4 to_mail(const Sums<Tf32>& sums, int step) {
    auto bits = [&](int i) { return __float_as_uint(sums.at[0][i]); };
    return make_uint4(stamped(bits(0), step), bits(1), bits(2), bits(3));
}

__device__ uint4 to_mail(const Sums<Bfloat16>& sums, int step) {
    const auto& [a, b] = sums.at;
    // Veltkamp's split rounds to 7 bits, so that the stamp displaces nothing and adds no bias.
    float scaled = __fmul_rn(a[0], float((1 << 17) + 1)), first = __fsub_rn(scaled, __fsub_rn(scaled, a[0]));
    return make_uint4(stamped(Bfloat16::pack(first, a[1]), step), Bfloat16::pack(a[2], a[3]),
                      Bfloat16::pack(b[0], b[1]), Bfloat16::pack(b[2], b[3]));
}

template <typename Format>
__device__ void add_mail(Sums<Format>& sums, const uint4& mail, float weight) {
    const uint32_t words[4] = {mail.x & ~1u, mail.y, mail.z, mail.w};
    for (int i = 0; i < 4 * Format::PER_WORD; ++i) {
        uint32_t bits = Format::PER_WORD == 1 ? words[i] : i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16;
        sums.at[i / 4][i % 4] += weight * __uint_as_float(bits);
    }
}

template <typename Cell, typename Format>
struct Memory {
    SumTable<Format> dh;
    uint4 d_products[Cell::GATES][WARP];  // a slab for each gate
    float2 carried[MAX_TURNS][THREADS];  // dh, apart from what comes through R, and dc
};

// 36 fragments are 144 registers, which is as many as leaves the rest unspilled.
template <typename Cell, typename Operand, int PEERS>
using Weights = Tiles<FormatOf<Operand>, PEERS * Cell::GATES, 36>;

template <typename Cell, typename Operand, int PEERS>
constexpr int SHARED_BYTES = sizeof(Memory<Cell, FormatOf<Operand>>) + Weights<Cell, Operand, PEERS>::SHARED_BYTES;

// A box has, for each receiver, a slab from each sender. Steps count from the one that ran last.
template <typename Cell, typename Operand, int PEERS>
__global__ __launch_bounds__(THREADS, 1) void backward(const Supplies supplies,
                                                       const __grid_constant__ Layer<Cell, float, Operand> layer,
                                                       const __grid_constant__ LayerGradients<float, Operand> d) {
    using Format = FormatOf<Operand>;
    using Bits = typename Format::Bits;
    auto& memory = *reinterpret_cast<Memory<Cell, Format>*>(dynamic_shared_memory());
    const Seat<Format> seat(layer.batch, layer.hidden);
    const bool has_cell = SumTable<Format>::has_cell();
    const int per_receiver = gridDim.x * WARP;
    const int incoming = blockIdx.x * per_receiver + threadIdx.x;
    const int outgoing = threadIdx.x / WARP * per_receiver + blockIdx.x * WARP + threadIdx.x % WARP;

    for (auto& of_turn : memory.carried) of_turn[threadIdx.x] = {};
    const Weights<Cell, Operand, PEERS> tiles(supplies.tiles, reinterpret_cast<uint4*>(&memory + 1));

    Inbox<PEERS, 1, 1> inbox(gridDim.x);
    auto receive = [&](const uint4* box, int step) {
        inbox.await(box, step);
        Sums<Format> sums;
#pragma unroll
        for (int p = 0; p < PEERS; ++p) add_mail(sums, inbox.slabs[p], inbox.is_real(p));
        memory.dh.store(sums);
        __syncthreads();
    };

    const uint4* box = supplies.box(blockIdx.y, 0) + incoming;
    inbox.request(box);
    auto position = [&](int band, int step) {
        return layer.position(layer.time_of(layer.steps - 1 - step), seat.row(band));
    };
    BackwardUnit<Cell, float, Operand> cell;
    auto load = [&](int band, int step) {
        cell.load(layer, d, position(band, step), step == layer.steps - 1, seat.row(band), seat.unit);
    };
    load(blockIdx.y, 0);
    for (int step = 0, band = blockIdx.y, turn = 0; step < layer.steps;) {
        Position at = position(band, step);
        if (step + PREFETCH_STEPS < layer.steps) {
            Position soon = layer.later(at, -PREFETCH_STEPS);
            prefetch_to_l2(&layer.kept(soon.packed, seat.unit));
            if (Cell::HAS_C) prefetch_to_l2(&layer.c(soon.spaced, seat.unit));
            if (Cell::USES_PREVIOUS_H) prefetch_to_l2(&layer.h(soon.spaced, seat.unit));
            if (d.h.data) prefetch_to_l2(&d.h(soon.spaced, seat.unit));
        }
        bool goes_on = band + gridDim.y < supplies.bands;
        int next_band = goes_on ? band + gridDim.y : blockIdx.y, next_step = step + !goes_on;
        const uint4* next_box = supplies.box(next_band, next_step) + incoming;

        receive(box, step);
        if (has_cell) {
            float2 carried = memory.carried[turn][threadIdx.x];
            carried.x += memory.dh.total();
            cell.template run<FastMath>(d.clip, carried.x, carried.y);
            for (int gate = 0; gate < Cell::GATES; ++gate) {
                reinterpret_cast<Bits*>(memory.d_products[gate])[seat.slot] = Bits(Format::pack(cell.d_product[gate]));
            }
            memory.carried[turn][threadIdx.x] = carried;
        }
        __syncthreads();

        // The products hide the next turn's loads. Another band's mail was posted a turn ago.
        load(next_band, smaller(next_step, layer.steps - 1));
        if (next_band != band) inbox.request(next_box);
        uint4 slabs[Cell::GATES];
        for (int gate = 0; gate < Cell::GATES; ++gate) slabs[gate] = memory.d_products[gate][threadIdx.x % WARP];
        uint4* outbox = supplies.box(band, step + 1) + outgoing;
#pragma unroll
        for (int p = 0; p < PEERS; ++p) {
            Sums<Format> sums;
#pragma unroll
            for (int gate = 0; gate < Cell::GATES; ++gate) tiles.multiply(sums, p * Cell::GATES + gate, slabs[gate]);
            if (inbox.is_real(p)) store_coherent(outbox + p * WARPS * per_receiver, to_mail(sums, step + 1));
        }
        if (has_cell && seat.is_live(band)) cell.store(d, layer.hidden, at, seat.unit);
        if (next_band == band) inbox.request(next_box);
        band = next_band, step = next_step, turn = goes_on ? turn + 1 : 0, box = next_box;
    }

    for (int band = blockIdx.y, turn = 0; band < supplies.bands; band += gridDim.y, ++turn) {
        box = supplies.box(band, layer.steps) + incoming;
        inbox.request(box);
        receive(box, layer.steps);
        if (has_cell && seat.is_live(band)) {
            float2 carried = memory.carried[turn][threadIdx.x];
            d.initial_h(seat.row(band), seat.unit) = carried.x + memory.dh.total();
            if (Cell::HAS_C) d.initial_c(seat.row(band), seat.unit) = carried.y;
        }
        __syncthreads();
    }
}

}  // namespace

int quagga_persistent_backward(void* stream, Scratch* scratch, const Recurrence* layer,
                               const RecurrenceGradients* gradients) {
    return dispatch<Bfloat16>(*layer, [&](auto& plan, auto cell, auto operand, auto peers) {
        using Cell = decltype(cell);
        using Operand = decltype(operand);
        constexpr int PEERS = decltype(peers)::value;
        return plan.template run<false>(backward<Cell, Operand, PEERS>, SHARED_BYTES<Cell, Operand, PEERS>, Cell::GATES,
                                        PEERS, stream, scratch, layer->R, *layer, *gradients);
    });
}
