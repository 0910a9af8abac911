// All steps of a recurrent layer's pass in one launch, with the weights on chip. program.cuh says what it runs, and
// tiling.cuh how the work is divided. Every sum has a fixed order.
#pragma once

#include "recurrent/products.cuh"
#include "recurrent/row_sums.cuh"

template <typename Program, typename Format, typename Tiling>
class PersistentKernel {
    using Arguments = typename Program::Arguments;
    using GroupProducts = Products<Format, Tiling, Program::FORWARD>;

    static constexpr int PREFETCH_STEPS = Tiling::SINGLE_BLOCK ? 8 : 4;  // Enough to cover a trip to device memory.
    // Accumulators move to memory this often, since a float32 sum of thousands of terms in a row would lose digits.
    static constexpr int FLUSH_STEPS = 128;
    static constexpr int MAX_REGISTERS = 255;

    const Tiling place;

   public:
    using Math = typename Format::Math;
    static constexpr int ELEMENTS = Tiling::ELEMENTS;

    int step = 0;
    const int unit = place.unit;

    __device__ int row(int element) const { return first_row + place.row(element); }

    template <int PRODUCT, int GATES>
    __device__ __forceinline__ void multiply(const float (&x)[ELEMENTS], float (&results)[GATES][ELEMENTS]) {
        float factor[1][ELEMENTS];
        for (int e = 0; e < ELEMENTS; ++e) factor[0][e] = x[e];
        zero_beyond_width(factor);
        products.multiply(weights[PRODUCT], [&] { PRODUCT == 0 ? load_and_store() : void(); }, factor[0], results);
    }

    template <int PRODUCT, int GATES>
    __device__ __forceinline__ void multiply_transposed(const float (&gradients)[GATES][ELEMENTS],
                                                        float (&y)[ELEMENTS]) {
        float factors[GATES][ELEMENTS];
        for (int i = 0; i < GATES * ELEMENTS; ++i) factors[i % GATES][i / GATES] = gradients[i % GATES][i / GATES];
        zero_beyond_width(factors);
        products.multiply_transposed(weights[PRODUCT], [&] { PRODUCT == 0 ? load_and_store() : void(); }, factors, y);
    }

    template <int FIRST, int N>
    __device__ __forceinline__ void sum_rows(float (&values)[N][ELEMENTS]) {
        zero_beyond_width(values);
        row_sums.template sum<FIRST>(values, rows);
    }

    template <int FIRST, int P>
    __device__ __forceinline__ void moments(const float (&x)[P][ELEMENTS], float (&results)[2][ELEMENTS], int width) {
        row_sums.template moments<FIRST>(x, results, rows, width);
    }

    __device__ PersistentKernel(const Launch& launch, const Arguments& arguments)
        : launch(launch), arguments(arguments), products(place, launch), row_sums(place, launch) {}

    __device__ __forceinline__ void run() {
        typename Program::Parameters parameters = {};
        if (unit < launch.width) Program::load_parameters(arguments, unit, parameters);
#pragma unroll
        for (int p = 0; p < Program::PRODUCTS; ++p) {
            const int gates = Program::gates(p), tiles = GroupProducts::tiles(gates, launch.tiles[p]);
            const int used = products.own_tiles(gates, tiles);
            weights[p].load(place, launch.weights[p], tiles, used, launch.shared_weights[p]);
        }
        if (Tiling::CLUSTER) products.set_up(), row_sums.set_up(), synchronize_cluster();
        for (first_row = blockIdx.y * launch.rows; first_row < launch.batch; first_row += gridDim.y * launch.rows) {
            rows = smaller(launch.rows, launch.batch - first_row);
            live_elements =
                unit < launch.width ? (rows + Tiling::ROW_STRIDE - 1 - place.row(0)) / Tiling::ROW_STRIDE : 0;
            products.begin_tile(rows);
            choose_line_to_prefetch();
            for (int early = 1; early < PREFETCH_STEPS; ++early) prefetch();
            typename Program::State states[ELEMENTS] = {};
            for (int e = 0; e < ELEMENTS; ++e) latest_inputs[e] = {}, outputs[e] = {};
            for_each_live([&](int e) { Program::begin(arguments, row(e), unit, states[e]); });
            for (int e = 0; HOLDS_PLACES && e < ELEMENTS; ++e) held_places[e] = {arguments, row(e), unit};
            if (LOADS_AHEAD) load(0);
#pragma unroll 1
            for (step = 0; step < launch.steps; ++step) {
                typename Program::Inputs inputs[ELEMENTS];
                for (int e = 0; e < ELEMENTS; ++e) inputs[e] = latest_inputs[e], previous_outputs[e] = outputs[e];
                Program::step(*this, arguments, parameters, LOADS_AHEAD ? inputs : latest_inputs, states, outputs);
                row_sums.end_step();
                if (Program::ACCUMULATORS && step % FLUSH_STEPS == FLUSH_STEPS - 1) flush();
            }
            if (!Program::OUTPUTS_PRECEDE_PRODUCT) store(launch.steps - 1, outputs);
            for_each_live([&](int e) { Program::end(arguments, row(e), unit, states[e]); });
        }
        flush();
    }

   private:
    // Whether a step's inputs are loaded during the step before. An exchange through L2 is long enough to hide the
    // loads.
    static constexpr bool LOADS_AHEAD = Tiling::SINGLE_BLOCK || Tiling::CLUSTER || !Program::INPUTS_FOLLOW_PRODUCT;

    // Roughly how many registers a step needs with its Places: for weights, for each element, and for the rest.
    static __host__ __device__ constexpr int registers_with_places() {
        int tiles = 0;
        for (int p = 0; p < Program::PRODUCTS; ++p) tiles += GroupProducts::tiles(Program::gates(p), MAX_REGISTERS);
        constexpr int BYTES = 2 * sizeof(typename Program::Inputs) + sizeof(typename Program::Outputs) +
                              sizeof(typename Program::State) + sizeof(typename Program::template Places<true>) / 2;
        return 8 * tiles + ELEMENTS * BYTES / 4 + (Format::MAX_HELD_CHUNKS < 8 ? 120 : 80);
    }
    static constexpr bool HOLDS_PLACES = registers_with_places() <= MAX_REGISTERS;
    using Places = typename Program::template Places<HOLDS_PLACES>;

    const Launch& launch;
    const Arguments& arguments;
    GroupProducts products;
    RowSums<Tiling, Program::ROW_SUMS> row_sums;
    Weights<Tiling::REGISTER_TILES / Program::PRODUCTS> weights[Program::PRODUCTS];
    int first_row = 0, rows = 0;  // of the batch tile
    int live_elements = 0;
    Places held_places[ELEMENTS];
    typename Program::Inputs latest_inputs[ELEMENTS] = {};
    typename Program::Outputs outputs[ELEMENTS] = {}, previous_outputs[ELEMENTS] = {};
    float accumulators[Program::ACCUMULATORS ? Program::ACCUMULATORS : 1] = {};
    bool has_flushed = false;
    const char* line = nullptr;  // that was last prefetched
    int line_stride = 0, lines_left = 0;

    __device__ __forceinline__ Places places(int e) const {
        return HOLDS_PLACES ? held_places[e] : Places(arguments, row(e), unit);
    }

    template <typename Body>
    __device__ __forceinline__ void for_each_live(Body body) const {
        if (live_elements == ELEMENTS) {  // The usual case has no branch between elements, which then overlap.
#pragma unroll
            for (int e = 0; e < ELEMENTS; ++e) body(e);
        } else {
#pragma unroll
            for (int e = 0; e < ELEMENTS - 1; ++e) {
                if (e < live_elements) body(e);
            }
        }
    }

    template <int N>
    __device__ __forceinline__ void zero_beyond_width(float (&values)[N][ELEMENTS]) const {
#pragma unroll
        for (int i = 0; i < N * ELEMENTS; ++i) {
            if (unit >= launch.width) values[i % N][i / N] = 0;
        }
    }

    __device__ __forceinline__ void load(int of_step) {
        for_each_live([&](int e) { Program::load(arguments, places(e), of_step, latest_inputs[e]); });
    }

    __device__ __forceinline__ void store(int of_step, const typename Program::Outputs (&finished)[ELEMENTS]) {
        for_each_live([&](int e) { Program::store(arguments, places(e), of_step, finished[e], accumulators); });
    }

    // Product 0 calls this while it waits for other things.
    __device__ __forceinline__ void load_and_store() {
        // Branches cost more than a load or a store too many. Before step 0 the outputs are zeros, soon overwritten.
        const int to_load = LOADS_AHEAD ? smaller(step + 1, launch.steps - 1) : step;
        const int to_store = Program::OUTPUTS_PRECEDE_PRODUCT || step == 0 ? step : step - 1;
        for_each_live([&](int e) {
            Program::load(arguments, places(e), to_load, latest_inputs[e]);
            const auto& finished = Program::OUTPUTS_PRECEDE_PRODUCT ? outputs[e] : previous_outputs[e];
            Program::store(arguments, places(e), to_store, finished, accumulators);
        });
        prefetch();
    }

    // In each array the rows of a batch tile lie together. The group's threads take one of those cache lines each.
    __device__ __forceinline__ void choose_line_to_prefetch() {
        constexpr int LINE_BYTES = 128;
        int index = threadIdx.x * Tiling::blocks() + blockIdx.x;
        lines_left = 0;
        Program::prefetch(arguments, [&](const auto& array) {
            constexpr int BYTES = sizeof(*array.data);
            int bytes = rows * array.row_stride * BYTES, lines = (bytes + LINE_BYTES - 1) / LINE_BYTES;
            if (index >= 0 && index < lines) {
                line = reinterpret_cast<const char*>(array.data + first_row * array.row_stride) + index * LINE_BYTES;
                line_stride = array.step_stride * BYTES;
                lines_left = launch.steps - 2;  // Not the last step's, which an array of previous states lacks.
            }
            index -= lines;
        });
    }

    __device__ __forceinline__ void prefetch() {
        line += line_stride;
        if (lines_left-- > 0) prefetch_to_l2(line);
    }

    __device__ __forceinline__ void flush() {
        if (Program::ACCUMULATORS == 0 || unit >= launch.width) return;
        int part = blockIdx.y * Tiling::ROW_STRIDE + place.row(0);
        float* own = launch.accumulated + part * Program::ACCUMULATORS * launch.width + unit;
#pragma unroll
        for (int i = 0; i < Program::ACCUMULATORS; ++i) accumulators[i] += has_flushed ? own[i * launch.width] : 0;
#pragma unroll
        for (int i = 0; i < Program::ACCUMULATORS; ++i) own[i * launch.width] = accumulators[i], accumulators[i] = 0;
        has_flushed = true;
    }
};

// One that is not ON_TURING is empty there.
template <typename Program, typename Format, typename Tiling, bool ON_TURING>
__global__ __launch_bounds__(THREADS, 1) void persistent(const __grid_constant__ Launch launch, const __grid_constant__
                                                         typename Program::Arguments arguments) {
    if constexpr ((ON_TURING SINCE_AMPERE(|| true)) && (HAS_CLUSTERS || !Tiling::CLUSTER)) {
        PersistentKernel<Program, Format, Tiling>(launch, arguments).run();
    }
}
