// All steps of a recurrent layer in one launch, with R on chip: what the two passes share.
//
// The batch is cut into bands of 8 rows, which never interact. A team of blocks, one to an SM, holds a copy of R
// and serves some of the bands in turn, so that one band's mail is under way while the next is computed. A block
// owns all gates of 32 units, or 16 in TF32, and a thread one unit of one row. Every sum has a fixed order.
#pragma once

#include "recurrent/exchange.cuh"
#include "recurrent/recurrence.cuh"

constexpr int MAX_TURNS = 8;      // bands for one team. Beyond that, cuBLAS's larger tiles win.
constexpr int PREFETCH_STEPS = 4;  // Enough to cover a trip to device memory.

struct FastMath {
    static __device__ float tanh(float x) { return approximate_tanh(x); }
    static __device__ float sigmoid(float x) { return approximate_sigmoid(x); }
};

// Where a thread stands. The grid is (blocks of a team, teams). A thread past the edge of the layer repeats the
// work of the last unit or row, which keeps branches out of the loop; it meets only zero weights and stores nothing.
template <typename Format>
struct Seat {
    int slot = SumTable<Format>::row() * UNITS<Format> + SumTable<Format>::unit();  // in a slab
    int unit, live_rows, last_row;

    __device__ Seat(int batch, int hidden) {
        int own = blockIdx.x * UNITS<Format> + SumTable<Format>::unit();
        unit = smaller(own, hidden - 1);
        live_rows = own < hidden ? batch : 0;
        last_row = batch - 1;
    }

    __device__ int row(int band) const { return smaller(band * BAND + SumTable<Format>::row(), last_row); }
    __device__ bool is_live(int band) const { return band * BAND + SumTable<Format>::row() < live_rows; }
};

// What a kernel gets besides the layer.
struct Supplies {
    const uint4* tiles;  // [block of a team][peer][gate][fragment][thread]
    uint4* mail;         // [box][band][box_size]
    int bands, box_size;

    __device__ uint4* box(int band, int step) const { return mail + unsigned(((step & 1) * bands + band) * box_size); }
};

// Packs R into tiles and empties the mail, but for the backward pass's step 0, which finds zeros waiting.
// The grid is (blocks of a team, fragments of a lane).
template <typename Format, bool FORWARD>
__global__ void supply(Strided<float> R, int hidden, int gates, uint4* tiles, uint4* mail, int per_box) {
    int tile = blockIdx.y / FRAGMENTS<Format>, thread = (blockIdx.x * gridDim.y + blockIdx.y) * THREADS + threadIdx.x;
    int ours = blockIdx.x * UNITS<Format>, theirs = (tile / gates * WARPS + threadIdx.x / WARP) * UNITS<Format>;
    tiles[thread] = make_fragment<Format>(blockIdx.y % FRAGMENTS<Format>, [&](int m, int k) {
        int from = theirs + (FORWARD ? k : m), to = ours + (FORWARD ? m : k);
        float weight = R(smaller(from, hidden - 1), tile % gates * hidden + smaller(to, hidden - 1));
        return from < hidden && to < hidden ? weight : 0.0f;
    });
    for (int i = thread; i < 2 * per_box; i += gridDim.x * gridDim.y * THREADS) {
        uint32_t word = FORWARD || i >= per_box ? ~0u : 0;
        mail[i] = make_uint4(word, word, word, word);
    }
}

// How a layer is spread over the current card.
template <typename Format>
struct Plan {
    int64_t team_size, bands, teams = 0;
    int most_shared = 0;
    Fit fit = FITS;

    Plan(int64_t batch, int64_t hidden) : team_size(ceil_div(hidden, UNITS<Format>)), bands(ceil_div(batch, BAND)) {}

    // Calls body(peers), with the number of peers of a warp as a constant, if the team is not too large.
    template <typename Body>
    int with_peers(Body body) {
        int64_t peers = ceil_div(team_size, WARPS);
        if (peers == 1) return body(std::integral_constant<int, 1>());
        if (peers == 2) return body(std::integral_constant<int, 2>());
        if (peers == 3) return body(std::integral_constant<int, 3>());
        if (peers == 4) return body(std::integral_constant<int, 4>());
        if constexpr (Format::PER_WORD == 1) {
            if (peers <= 6) return body(std::integral_constant<int, 6>());
            if (peers <= 8) return body(std::integral_constant<int, 8>());
        }
        fit = TOO_WIDE;
        return cudaSuccess;
    }

    template <typename Kernel>
    int measure(Kernel kernel, int shared_bytes) {
        int device, processors, cooperative;
        cudaFuncAttributes compiled;
        RETURN_IF_FAILED(cudaGetDevice(&device));
        RETURN_IF_FAILED(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
        RETURN_IF_FAILED(cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
        RETURN_IF_FAILED(cudaDeviceGetAttribute(&cooperative, cudaDevAttrCooperativeLaunch, device));
        RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, kernel));
        teams = std::min(bands, processors / team_size);
        fit = compiled.ptxVersion < 80 || !cooperative ? GPU_TOO_OLD
              : !teams || shared_bytes > most_shared   ? TOO_WIDE
              : bands > teams * MAX_TURNS             ? TOO_MANY_ROWS
                                                       : FITS;
        // As few teams as finish in the same number of turns, which leaves SMs for other work.
        if (fit == FITS) teams = ceil_div(bands, ceil_div(bands, teams));
        return cudaSuccess;
    }

    // A cooperative launch, since blocks wait for each other.
    template <bool FORWARD, typename Kernel, typename... Arguments>
    int run(Kernel kernel, int shared_bytes, int gates, int peers, void* stream, Scratch* scratch, const View& R,
            const Arguments&... arguments) {
        RETURN_IF_FAILED(measure(kernel, shared_bytes));
        if (fit != FITS) return cudaErrorInvalidValue;
        int fragments = peers * gates * FRAGMENTS<Format>;
        int64_t tile_vectors = team_size * fragments * THREADS;
        int64_t box_size = (FORWARD ? 1 : team_size) * team_size * WARP;
        RETURN_IF_FAILED(reserve(scratch, (tile_vectors + 2 * bands * box_size) * sizeof(uint4)));
        uint4 *tiles = static_cast<uint4*>(scratch->data), *mail = tiles + tile_vectors;
        RETURN_IF_FAILED(launch(supply<Format, FORWARD>, dim3(unsigned(team_size), fragments), THREADS, stream, R,
                                int(R.shape[0]), gates, tiles, mail, int(bands * box_size)));

        RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
        cudaLaunchAttribute cooperative = {};
        cooperative.id = cudaLaunchAttributeCooperative;
        cooperative.val.cooperative = 1;
        return launch_with(&cooperative, shared_bytes, kernel, dim3(unsigned(team_size), unsigned(teams)), THREADS,
                           stream, Supplies{tiles, mail, int(bands), int(box_size)}, arguments...);
    }
};

// Calls body(plan, cell, operand, peers) with a value of each type, unless the layer is too wide, and then
// finish(plan). `Narrow` is the format for 16-bit operands.
template <typename Narrow, typename Body, typename Finish>
int dispatch(int cell_kind, int operand_dtype, int64_t batch, int64_t hidden, Body body, Finish finish) {
    return with_cell(cell_kind, [&](auto cell) {
        auto with_format = [&](auto format, auto operand) {
            Plan<decltype(format)> plan(batch, hidden);
            RETURN_IF_FAILED(plan.with_peers([&](auto peers) { return body(plan, cell, operand, peers); }));
            return finish(plan);
        };
        return operand_dtype == BFLOAT16 ? with_format(Narrow(), bfloat16()) : with_format(Tf32(), float());
    });
}

template <typename Narrow, typename Body>
int dispatch(const Recurrence& layer, Body body) {
    if (!fits_32_bits(layer)) return cudaErrorInvalidValue;
    return dispatch<Narrow>(layer.cell, layer.history.dtype, layer.h.shape[1], layer.h.shape[2], body,
                            [](auto& plan) -> int { return plan.fit == FITS ? 0 : cudaErrorInvalidValue; });
}
