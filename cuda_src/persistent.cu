// All steps of a recurrent layer in one launch, with R on chip.
//
// The batch is cut into bands of 8 rows, which never interact. A team of ceil(H / 32) blocks, one to an SM,
// holds a copy of R and serves some of the bands in turn, so one band's mail is under way while the next is
// computed. A block owns all gates of 32 units, and a thread one unit of one row.
//
// Forward, a block posts its 32 units of h and multiplies the whole of h by its columns of R. Backward, it
// multiplies its own gate gradients by the same columns and posts to each teammate that one's part of dh,
// which moves a quarter of the bytes that gathering all gate gradients would. Every sum has a fixed order.
#include <type_traits>

#include "mail.cuh"
#include "recurrence.cuh"

namespace {

constexpr int MOST_BANDS = 8;      // for one team. Beyond that, cuBLAS's larger tiles win.
constexpr int PREFETCH_STEPS = 3;  // Enough to cover a trip to device memory.

struct FastMath {
    static __device__ float tanh(float x) { return approximate_tanh(x); }
    static __device__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
};

// h lies within ±1, so float16 has range enough for it, and a bit to spare for the stamp. Gradients need
// bfloat16's range.
template <typename Operand, bool FORWARD>
using FormatOf = std::conditional_t<std::is_same_v<Operand, float>, Tf32, std::conditional_t<FORWARD, Float16, Bfloat16>>;

// Where a thread stands. The grid is (blocks of a team, teams).
struct Seat {
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int member = blockIdx.x, team_size = gridDim.x;
    int unit = member * UNITS + lane;
    int bands;  // that this team serves

    __device__ Seat(int batch) : bands(int(ceil_div(ceil_div(batch, ROWS) - blockIdx.y, gridDim.y))) {}

    __device__ int band(int turn) const { return blockIdx.y + turn * gridDim.y; }
    __device__ int row(int turn) const { return band(turn) * ROWS + warp; }

    // This thread's element, summed over the warps that have peers.
    __device__ float total(const SumTable (&of_warp)[WARPS]) const {
        float terms[WARPS];
        for (int w = 0; w < WARPS; ++w) terms[w] = w < team_size ? of_warp[w].at[warp][lane] : 0;
        return ((terms[0] + terms[1]) + (terms[2] + terms[3])) + ((terms[4] + terms[5]) + (terms[6] + terms[7]));
    }
};

template <typename Layer>
__device__ float weight_at(const Layer& layer, int from_unit, int gate, int to_unit) {
    if (from_unit >= layer.hidden || to_unit >= layer.hidden) return 0;
    return float(layer.R.data[from_unit * int(layer.R.strides[1]) + gate * layer.hidden + to_unit]);
}

// One instruction covers the block's gates of a row: eight lanes to a gate, each a 16-byte piece.
template <typename Cell, typename Layer>
__device__ void prefetch_gates(const Layer& layer, const Seat& seat, int64_t t, int row) {
    int gate = seat.lane / 8, unit = seat.member * UNITS + seat.lane % 8 * 4;
    if (gate < Cell::GATES && unit < layer.hidden) prefetch_to_l2(&layer.gates(t, row, gate * layer.hidden + unit));
}

template <typename Cell>
struct ForwardMemory {
    SumTable products[2][Cell::GATES][WARPS];  // Two sets, so that one barrier a turn is enough.
    float2 states[MOST_BANDS][THREADS];        // h and c
};

// `mail` is [band][box][sender], in slabs.
template <typename Cell, typename Operand>
__global__ __launch_bounds__(THREADS, 1) void forward(const __grid_constant__ Layer<float, Operand> layer, uint4* mail) {
    using Format = FormatOf<Operand, true>;
    using Tiles = Weights<Format, Cell::GATES>;
    auto& memory = *reinterpret_cast<ForwardMemory<Cell>*>(dynamic_shared_memory());
    const Seat seat(layer.batch);
    const int steps = int(layer.steps);
    auto is_live = [&](int turn) { return seat.unit < layer.hidden && seat.row(turn) < layer.batch; };
    auto box = [&](int turn, int step) {
        return mail + (seat.band(turn) * 2 + (step & 1)) * seat.team_size * Slab<Format>::SIZE;
    };
    auto post = [&](int turn, int step, float h) {
        float neighbour = Format::PER_WORD == 2 ? __shfl_xor_sync(0xffffffff, h, 1) : 0;
        auto slab = reinterpret_cast<uint32_t*>(box(turn, step) + seat.member * Slab<Format>::SIZE);
        if (seat.lane % Format::PER_WORD == 0) {
            store_coherent(slab + Slab<Format>::word_of(seat.warp, seat.lane), pack_stamped<Format>(h, neighbour, step));
        }
    };

    for (int turn = 0; turn < seat.bands; ++turn) {
        float2 state = {};
        if (is_live(turn)) {
            state = {layer.initial_h(0, seat.row(turn), seat.unit), layer.initial_c.or_zero(0, seat.row(turn), seat.unit)};
            layer.history(layer.reverse ? steps : 0, seat.row(turn), seat.unit) = Operand(state.x);
        }
        memory.states[turn][threadIdx.x] = state;
        post(turn, -1, 0);  // Whatever an earlier launch left there must not pass for step 1.
        post(turn, 0, state.x);
    }
    Biases<Cell, float> biases;
    if (seat.unit < layer.hidden) biases.load(layer, seat.unit);
    Tiles tiles;
    tiles.load(reinterpret_cast<uint4*>(&memory + 1), seat.team_size, [&](int peer, int gate, int m, int k) {
        return weight_at(layer, peer * UNITS + k, gate, seat.member * UNITS + m);
    });
    synchronize_grid();

    Inbox<Format, Tiles::PEERS, true> inbox(seat.team_size);
    inbox.request(box(0, 0));
    for (int step = 0, set = 0; step < steps; ++step) {
        int t = layer.reverse ? steps - 1 - step : step;
        for (int turn = 0; turn < seat.bands; ++turn, set ^= 1) {
            int row = seat.row(turn);
            ForwardUnit<Cell, float> cell;
            if (is_live(turn)) cell.load(layer, t, row, seat.unit);
            if (row < layer.batch && step + PREFETCH_STEPS < steps) {
                prefetch_gates<Cell>(layer, seat, layer.reverse ? t - PREFETCH_STEPS : t + PREFETCH_STEPS, row);
            }

            inbox.await(box(turn, step), step);
            Sums sums[Cell::GATES];
#pragma unroll
            for (int p = 0; p < Tiles::PEERS; ++p) {
                if (p >= inbox.peers) break;
#pragma unroll
                for (int gate = 0; gate < Cell::GATES; ++gate) tiles.multiply(sums[gate], p, gate, inbox.slabs[p]);
            }
            inbox.request(turn + 1 < seat.bands ? box(turn + 1, step) : box(0, step + 1));
            if (inbox.peers) {
                for (int gate = 0; gate < Cell::GATES; ++gate) memory.products[set][gate][seat.warp].store(sums[gate], seat.lane);
            }
            __syncthreads();

            float product[Cell::GATES];
            for (int gate = 0; gate < Cell::GATES; ++gate) product[gate] = seat.total(memory.products[set][gate]);
            float2& state = memory.states[turn][threadIdx.x];
            cell.h = state.x;
            cell.c = state.y;
            cell.template run<FastMath>(product, biases);  // A thread without a unit is masked, so its h stays 0.
            post(turn, step + 1, cell.h);
            state = {cell.h, cell.c};
            if (is_live(turn)) cell.store(layer, t, row, seat.unit);
        }
    }
}

template <typename Cell>
struct BackwardMemory {
    SumTable dh[WARPS];
    uint4 d_products[Cell::GATES][Slab<Tf32>::SIZE];  // a slab for each gate
    float2 carried[MOST_BANDS][THREADS];              // dh, apart from what comes through R, and dc
};

// `mail` is [band][box][receiver][sender], in slabs. Steps count from the one that ran last.
template <typename Cell, typename Operand>
__global__ __launch_bounds__(THREADS, 1) void backward(const __grid_constant__ Layer<float, Operand> layer,
                                                       const __grid_constant__ LayerGradients<float, Operand> d, uint4* mail) {
    using Format = FormatOf<Operand, false>;
    using Tiles = Weights<Format, Cell::GATES>;
    constexpr int SLAB = Slab<Format>::SIZE;
    auto& memory = *reinterpret_cast<BackwardMemory<Cell>*>(dynamic_shared_memory());
    const Seat seat(layer.batch);
    const int steps = int(layer.steps);
    auto is_live = [&](int turn) { return seat.unit < layer.hidden && seat.row(turn) < layer.batch; };
    auto box = [&](int turn, int step, int receiver) {
        return mail + ((seat.band(turn) * 2 + (step & 1)) * seat.team_size + receiver) * seat.team_size * SLAB;
    };

    // Step 0 finds zeros waiting, and step 1 a box that nothing from an earlier launch can pass in.
    for (int turn = 0; turn < seat.bands; ++turn) {
        memory.carried[turn][threadIdx.x] = {};
        for (int sender = seat.warp; sender < seat.team_size; sender += WARPS) {
            for (int step : {-1, 0}) send_sums<Format>(box(turn, step, seat.member) + sender * SLAB, {}, step);
        }
    }
    Tiles tiles;
    tiles.load(reinterpret_cast<uint4*>(&memory + 1), seat.team_size, [&](int peer, int gate, int m, int k) {
        return weight_at(layer, peer * UNITS + m, gate, seat.member * UNITS + k);
    });
    synchronize_grid();

    Inbox<Format, Tiles::PEERS, false> inbox(seat.team_size);
    auto request_after = [&](int turn, int step) {
        inbox.request(turn + 1 < seat.bands ? box(turn + 1, step, seat.member) : box(0, step + 1, seat.member));
    };
    auto receive = [&](int turn, int step) {
        inbox.await(box(turn, step, seat.member), step);
        Sums sums;
#pragma unroll
        for (int p = 0; p < Tiles::PEERS; ++p) {
            if (p < inbox.peers) add_received(sums, inbox.slabs[p]);
        }
        memory.dh[seat.warp].store(sums, seat.lane);
        __syncthreads();
        float2 later = memory.carried[turn][threadIdx.x];
        return make_float2(later.x + seat.total(memory.dh), later.y);
    };

    request_after(-1, 0);
    for (int step = 0; step < steps; ++step) {
        int t = layer.reverse ? step : steps - 1 - step;
        for (int turn = 0; turn < seat.bands; ++turn) {
            int row = seat.row(turn);
            BackwardUnit<Cell, float> cell;
            if (is_live(turn)) cell.load(layer, d, t, row, seat.unit);
            if (row < layer.batch && step + PREFETCH_STEPS < steps) {
                int soon = layer.reverse ? t + PREFETCH_STEPS : t - PREFETCH_STEPS;
                prefetch_gates<Cell>(layer, seat, soon, row);
                if (is_live(turn) && Cell::KEEPS_C) prefetch_to_l2(&layer.c(soon, row, seat.unit));
                if (is_live(turn) && Cell::USES_PREVIOUS_H) prefetch_to_l2(&layer.h(soon, row, seat.unit));
                if (is_live(turn) && d.h.data) prefetch_to_l2(&d.h(soon, row, seat.unit));
            }

            float2 later = receive(turn, step);
            cell.template run<FastMath>(later.x, later.y, d.clip);  // A thread without a unit is masked.
            for (int gate = 0; gate < Cell::GATES; ++gate) {
                auto word = reinterpret_cast<uint32_t*>(memory.d_products[gate]) + Slab<Format>::word_of(seat.warp, seat.lane);
                uint32_t packed = Format::pack(cell.d_product[gate], 0);
                if (Format::PER_WORD == 2) {
                    reinterpret_cast<uint16_t*>(word)[seat.lane % 2] = uint16_t(packed);
                } else {
                    *word = packed;
                }
            }
            __syncthreads();

            Slab<Format> slabs[Cell::GATES];
            for (int gate = 0; gate < Cell::GATES; ++gate) {
                for (int v = 0; v < Slab<Format>::VECTORS; ++v) slabs[gate].vectors[v] = memory.d_products[gate][v * WARP + seat.lane];
            }
#pragma unroll
            for (int p = 0; p < Tiles::PEERS; ++p) {
                if (p == Tiles::PEERS / 2) request_after(turn, step);  // By now the last turn's mail is in.
                if (p >= inbox.peers) continue;
                Sums sums;
#pragma unroll
                for (int gate = 0; gate < Cell::GATES; ++gate) tiles.multiply(sums, p, gate, slabs[gate]);
                send_sums<Format>(box(turn, step + 1, seat.warp + p * WARPS) + seat.member * SLAB, sums, step + 1);
            }
            memory.carried[turn][threadIdx.x] = {cell.dh, cell.dc};
            if (is_live(turn)) cell.store(d, layer.hidden, t, row, seat.unit);
        }
    }
    for (int turn = 0; turn < seat.bands; ++turn) {
        float2 initial = receive(turn, steps);
        request_after(turn, steps);
        if (is_live(turn)) d.initial_h(0, seat.row(turn), seat.unit) = initial.x;
        if (is_live(turn) && Cell::C_IS_STATE) d.initial_c(0, seat.row(turn), seat.unit) = initial.y;
        __syncthreads();
    }
}

// How a layer is spread over the current card.
template <typename Cell, typename Operand>
struct Plan {
    using Format = FormatOf<Operand, true>;
    using Tiles = Weights<Format, Cell::GATES>;

    Fit fit = FITS;
    int64_t team_size, bands, teams = 0;
    int most_shared = 0;

    Plan(int64_t batch, int64_t hidden) : team_size(ceil_div(hidden, UNITS)), bands(ceil_div(batch, ROWS)) {}

    int make() {
        int device, processors, cooperative;
        cudaFuncAttributes compiled;
        RETURN_IF_FAILED(cudaGetDevice(&device));
        RETURN_IF_FAILED(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
        RETURN_IF_FAILED(cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
        RETURN_IF_FAILED(cudaDeviceGetAttribute(&cooperative, cudaDevAttrCooperativeLaunch, device));
        RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, forward<Cell, Operand>));
        teams = std::min(bands, processors / team_size);
        if (compiled.ptxVersion < 80 || !cooperative) {
            fit = CARD_TOO_OLD;
        } else if (team_size > std::min(processors, Tiles::PEERS * WARPS) || shared_bytes<ForwardMemory<Cell>>() > most_shared ||
                   shared_bytes<BackwardMemory<Cell>>() > most_shared) {
            fit = TOO_WIDE;
        } else if (bands > teams * MOST_BANDS) {
            fit = TOO_MANY_ROWS;
        }
        return cudaSuccess;
    }

    template <typename Memory>
    int64_t shared_bytes() const {
        return sizeof(Memory) + Tiles::shared_bytes(int(team_size));
    }

    // A cooperative launch, since blocks wait for each other. A box holds `slabs_in_box` for each sender.
    template <typename Memory, typename... Parameters, typename... Arguments>
    int launch(void (*kernel)(Parameters...), void* stream, Scratch* scratch, int64_t slabs_in_box, const Arguments&... arguments) {
        RETURN_IF_FAILED(make());
        if (fit != FITS) return cudaErrorInvalidValue;
        RETURN_IF_FAILED(reserve(scratch, bands * 2 * team_size * slabs_in_box * Slab<Format>::SIZE * sizeof(uint4)));
        // The limit belongs to the kernel, not the launch, so it must suit every size that a graph holds.
        RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared));
        cudaLaunchAttribute cooperative = {};
        cooperative.id = cudaLaunchAttributeCooperative;
        cooperative.val.cooperative = 1;
        cudaLaunchConfig_t config = {dim3(unsigned(team_size), unsigned(teams)), dim3(THREADS), size_t(shared_bytes<Memory>()),
                                     static_cast<cudaStream_t>(stream), &cooperative, 1};
        return cudaLaunchKernelEx(&config, kernel, arguments..., static_cast<uint4*>(scratch->data));
    }
};

// Calls body(cell, operand), with a value of each type.
template <typename Body>
int dispatch(int cell_kind, int operand_dtype, Body body) {
    return with_cell(cell_kind, [&](auto cell) { return operand_dtype == BFLOAT16 ? body(cell, bfloat16()) : body(cell, float()); });
}

}  // namespace

int quagga_persistent_fit(int32_t cell_kind, int32_t operand_dtype, int64_t batch, int64_t hidden, int32_t* fit) {
    return dispatch(cell_kind, operand_dtype, [&](auto cell, auto operand) {
        Plan<decltype(cell), decltype(operand)> plan(batch, hidden);
        int status = plan.make();
        *fit = plan.fit;
        return status;
    });
}

int quagga_persistent_forward(void* stream, Scratch* scratch, const Recurrence* layer) {
    return dispatch(layer->cell, layer->R.dtype, [&](auto cell, auto operand) {
        using Cell = decltype(cell);
        using Operand = decltype(operand);
        Plan<Cell, Operand> plan(layer->h.shape[1], layer->h.shape[2]);
        return plan.template launch<ForwardMemory<Cell>>(forward<Cell, Operand>, stream, scratch, 1, Layer<float, Operand>(*layer));
    });
}

int quagga_persistent_backward(void* stream, Scratch* scratch, const Recurrence* layer, const RecurrenceGradients* gradients) {
    return dispatch(layer->cell, layer->R.dtype, [&](auto cell, auto operand) {
        using Cell = decltype(cell);
        using Operand = decltype(operand);
        Plan<Cell, Operand> plan(layer->h.shape[1], layer->h.shape[2]);
        return plan.template launch<BackwardMemory<Cell>>(backward<Cell, Operand>, stream, scratch, plan.team_size,
                                                          Layer<float, Operand>(*layer), LayerGradients<float, Operand>(*gradients));
    });
}
