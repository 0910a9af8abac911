// The built-in cells as programs of the persistent kernel. Operand is the type of what GEMMs read.
//
// Under a mask, each state is mask * new + (1 - mask) * previous. At 0 and 1 it is selected, not multiplied, since
// what is left out may be NaN. Resets share the mask's branch.
#pragma once

#include <type_traits>

#include "common/common.cuh"
#include "recurrent/cells.cuh"
#include "recurrent/program.cuh"

namespace builtin {

// What a unit keeps for the backward pass, side by side so that it is one access. Activations lie within ±1, so
// where operands have 16 bits they are kept as float16, which is finer than bfloat16.
template <typename Cell, typename Operand>
struct alignas(Cell::KEPT * sizeof(Operand)) Kept {
    using Value = std::conditional_t<sizeof(Operand) == 2, __half, float>;
    // Whole words, since the compiler would take halves apart as soon as they are loaded, and so wait for them.
    using Word = std::conditional_t<Cell::KEPT * sizeof(Value) % 4 == 0, uint32_t, uint16_t>;

    Word words[Cell::KEPT * sizeof(Value) / sizeof(Word)];

    __device__ void assign(const float (&values)[Cell::KEPT]) {
        Value narrowed[Cell::KEPT];
        for (int k = 0; k < Cell::KEPT; ++k) narrowed[k] = values[k];
        memcpy(words, narrowed, sizeof(words));
    }
    __device__ void read(float (&values)[Cell::KEPT]) const {
        Value narrowed[Cell::KEPT];
        memcpy(narrowed, words, sizeof(words));
        for (int k = 0; k < Cell::KEPT; ++k) values[k] = narrowed[k];
    }
};

// The steps of `view` from `first` on, in the `direction` 1 or -1.
template <typename T, typename Element = T>
Steps<T> steps_of(const View& view, int64_t first, int direction) {
    if (!view.data) return {};
    constexpr int PER_ITEM = sizeof(T) / sizeof(Element);
    return {static_cast<T*>(view.data) + first * view.strides[0] / PER_ITEM,
            int(direction * view.strides[0] / PER_ITEM), int(view.strides[1] / PER_ITEM)};
}

// An array of float32 that, where operands have 16 bits, may be one of them instead. Both are loaded by whole words,
// since two loads under opposite conditions would wait for each other.
template <typename Operand>
struct EitherSteps {
    Steps<float> words = {};
    int is_narrow = 0;

    EitherSteps() = default;

    EitherSteps(const View& view, int64_t first, int direction) : is_narrow(view.dtype == BFLOAT16) {
        words = (is_narrow ? steps_of<float, bfloat16> : steps_of<float>)(view, first, direction);
    }

    __device__ int narrow() const { return sizeof(Operand) == 2 ? is_narrow : 0; }

    template <bool HELD>
    __device__ Series<float, HELD> series(int row, int unit) const {
        return {words, row, unit >> narrow()};
    }

    __device__ float value_in(float word, int unit) const {
        return __uint_as_float(__float_as_uint(word) << 16 * (narrow() & ~unit) & ~0u << 16 * narrow());
    }

    __device__ void store_in(float& word, int unit, float value) const {
        if (narrow()) reinterpret_cast<Operand*>(&word)[unit & 1] = Operand(value);
        if (!narrow()) word = value;
    }
};

inline StridedMatrix matrix_of(const View& view) {
    return {static_cast<float*>(view.data), view.strides[0], view.strides[view.rank == 2]};
}

// What the arguments of both passes have.
struct Common {
    int of_gate[4];  // its first column
    bool has_flags;  // a mask, or resets

    explicit Common(const Recurrence& r) : has_flags(r.mask.data || r.reset.data) {
        for (int k = 0; k < 4; ++k) of_gate[k] = r.places[k] * int(r.history.shape[2]);
    }
};

// And their Places.
template <typename Cell, typename Operand, bool HELD>
struct CommonPlaces {
    int row, unit;
    Series<Kept<Cell, Operand>, HELD> kept;
    Series<float, HELD> mask;

    CommonPlaces() = default;

    template <typename Arguments>
    __device__ CommonPlaces(const Arguments& a, int row, int unit)
        : row(row), unit(unit), kept(a.kept, row, unit), mask(a.mask, row, 0) {}

    template <typename Arguments, typename Inputs>
    __device__ void load_flags(const Arguments& a, int step, Inputs& inputs) const {
        if (!a.has_flags) return;
        inputs.mask = a.mask.data ? mask(step) : 1;
        if (a.reset.data) inputs.reset = Series<float, false>(a.reset, row, 0)(step);
    }
};

template <typename Cell, typename Operand>
struct Program {
    using Element = Operand;
    static constexpr int PRODUCTS = 1, ROW_SUMS = 0, GATES = Cell::GATES;
    static __host__ __device__ constexpr int gates(int) { return GATES; }
};

template <typename Cell, typename Operand>
struct Forward : Program<Cell, Operand> {
    static constexpr bool FORWARD = true, INPUTS_FOLLOW_PRODUCT = true, OUTPUTS_PRECEDE_PRODUCT = false;
    static constexpr int ACCUMULATORS = 0, GATES = Cell::GATES;

    struct Arguments : Common {
        Steps<Operand> inputs, history;
        Steps<Kept<Cell, Operand>> kept;
        Steps<float> mask, reset, h;
        EitherSteps<Operand> c;
        StridedMatrix bias, recurrent_bias, initial_h, initial_c, restart_h, restart_c;

        Arguments(const Recurrence& r, const RecurrenceGradients*) : Common(r) {
            int64_t first = r.reverse ? r.history.shape[0] - 2 : 0;
            int direction = r.reverse ? -1 : 1;
            inputs = steps_of<Operand>(r.inputs, first, direction);
            history = steps_of<Operand>(r.history, first + !r.reverse, direction);  // The initial h is its step -1.
            kept = steps_of<Kept<Cell, Operand>, Operand>(r.kept, first, direction);
            mask = steps_of<float>(r.mask, first, direction), reset = steps_of<float>(r.reset, first, direction);
            h = steps_of<float>(r.h, first, direction), c = {r.c, first, direction};
            bias = matrix_of(r.bias), recurrent_bias = matrix_of(r.recurrent_bias);
            initial_h = matrix_of(r.initial_h), initial_c = matrix_of(r.initial_c);
            restart_h = matrix_of(r.restart_h), restart_c = matrix_of(r.restart_c);
        }
    };
    template <bool HELD>
    struct Places : CommonPlaces<Cell, Operand, HELD> {
        Series<Operand, HELD> inputs, history;
        Series<float, HELD> h, c;

        Places() = default;

        __device__ Places(const Arguments& a, int row, int unit)
            : Places::CommonPlaces(a, row, unit),
              inputs(a.inputs, row, unit),
              history(a.history, row, unit),
              h(a.h, row, unit),
              c(a.c.template series<HELD>(row, unit)) {}
    };
    struct Parameters {
        float bias[GATES], recurrent_bias[GATES];
    };
    struct State {
        float h, c;
    };
    struct Inputs {
        Operand gates[GATES];
        float mask, reset;
    };
    struct Outputs {
        Kept<Cell, Operand> kept;
        float h;
        State state;  // after any reset
    };

    static __device__ void load_parameters(const Arguments& a, int unit, Parameters& parameters) {
        for (int k = 0; k < GATES; ++k) {
            parameters.bias[k] = a.bias.or_zero(0, a.of_gate[k] + unit);
            parameters.recurrent_bias[k] = a.recurrent_bias.or_zero(0, a.of_gate[k] + unit);
        }
    }

    static __device__ void begin(const Arguments& a, int row, int unit, State& state) {
        state = {a.initial_h(row, unit), a.initial_c.or_zero(row, unit)};
        Series<Operand, false>(a.history, row, unit)(-1) = Operand(state.h);
    }

    template <bool HELD>
    static __device__ void load(const Arguments& a, const Places<HELD>& at, int step, Inputs& inputs) {
        for (int k = 0; k < GATES; ++k) inputs.gates[k] = at.inputs(step, a.of_gate[k]);
        at.load_flags(a, step, inputs);
    }

    template <typename Each>
    static __device__ void prefetch(const Arguments& a, Each each) {
        each(a.inputs), each(a.mask), each(a.reset);
    }

    template <typename Kernel, int E>
    static __device__ __forceinline__ void step(Kernel& kernel, const Arguments& a, const Parameters& parameters,
                                                const Inputs (&inputs)[E], State (&states)[E], Outputs (&outputs)[E]) {
        float previous_h[E], products[GATES][E];
        for (int e = 0; e < E; ++e) previous_h[e] = states[e].h;
        kernel.template multiply<0>(previous_h, products);
#pragma unroll
        for (int e = 0; e < E; ++e) {
            float input[GATES], product[GATES], kept[Cell::KEPT];
            for (int k = 0; k < GATES; ++k) {
                input[k] = float(inputs[e].gates[k]) + parameters.bias[k];
                product[k] = Cell::HAS_RECURRENT_BIAS ? products[k][e] + parameters.recurrent_bias[k] : products[k][e];
            }
            auto& [h, c] = outputs[e].state = states[e];
            Cell::template forward<typename Kernel::Math>(input, product, h, c, kept);
            outputs[e].h = h;
            outputs[e].kept.assign(kept);
        }
        if (a.has_flags) {
#pragma unroll
            for (int e = 0; e < E; ++e) {
                auto& [h, c] = outputs[e].state;
                h = weigh(inputs[e].mask, h) + weigh(1 - inputs[e].mask, states[e].h);
                c = weigh(inputs[e].mask, c) + weigh(1 - inputs[e].mask, states[e].c);
                outputs[e].h = h;
                if (inputs[e].reset != 0) {
                    h = a.restart_h.or_zero(kernel.row(e), kernel.unit);
                    if (Cell::HAS_C) c = a.restart_c.or_zero(kernel.row(e), kernel.unit);
                }
            }
        }
        for (int e = 0; e < E; ++e) states[e] = outputs[e].state;
    }

    template <bool HELD>
    static __device__ void store(const Arguments& a, const Places<HELD>& at, int step, const Outputs& outputs, float*) {
        if (a.kept.data) at.kept(step) = outputs.kept;
        at.history(step) = Operand(outputs.state.h);
        if (a.h.data) at.h(step) = outputs.h;
        if (Cell::HAS_C) a.c.store_in(at.c(step), at.unit, outputs.state.c);
    }

    static __device__ void end(const Arguments&, int, int, const State&) {}
};

// The accumulators are the gradient of the bias, and then that of any recurrent bias.
template <typename Cell, typename Operand>
struct Backward : Program<Cell, Operand> {
    static constexpr bool FORWARD = false, INPUTS_FOLLOW_PRODUCT = false, OUTPUTS_PRECEDE_PRODUCT = true;
    static constexpr int GATES = Cell::GATES, ACCUMULATORS = Cell::HAS_RECURRENT_BIAS ? 2 * GATES : GATES;

    struct Arguments : Common {
        int last_step;
        float clip;
        Steps<Kept<Cell, Operand>> kept;
        Steps<float> mask, reset, dc;
        EitherSteps<Operand> previous_c, dh;
        Steps<Operand> previous_h, d_inputs, d_products;
        StridedMatrix initial_c, d_initial_h, d_initial_c, d_restart_h, d_restart_c;

        Arguments(const Recurrence& r, const RecurrenceGradients* d)
            : Common(r), last_step(int(r.history.shape[0] - 2)), clip(float(d->clip)) {
            int first = r.reverse ? 0 : last_step, direction = r.reverse ? 1 : -1;
            kept = steps_of<Kept<Cell, Operand>, Operand>(r.kept, first, direction);
            mask = steps_of<float>(r.mask, first, direction), reset = steps_of<float>(r.reset, first, direction);
            previous_h = steps_of<Operand>(r.history, first + r.reverse, direction);
            previous_c = {r.c, first + direction, direction};
            dh = {d->h, first, direction}, dc = steps_of<float>(d->c, first, direction);
            d_inputs = steps_of<Operand>(d->inputs, first, direction);
            d_products = steps_of<Operand>(d->products, first, direction);
            initial_c = matrix_of(r.initial_c);
            d_initial_h = matrix_of(d->initial_h), d_initial_c = matrix_of(d->initial_c);
            d_restart_h = matrix_of(d->restart_h), d_restart_c = matrix_of(d->restart_c);
        }
    };
    template <bool HELD>
    struct Places : CommonPlaces<Cell, Operand, HELD> {
        Series<Operand, HELD> previous_h, d_inputs, d_products;
        Series<float, HELD> previous_c, dh;

        Places() = default;

        __device__ Places(const Arguments& a, int row, int unit)
            : Places::CommonPlaces(a, row, unit),
              previous_h(a.previous_h, row, unit),
              d_inputs(a.d_inputs, row, unit),
              d_products(a.d_products.data, a.d_inputs, row, unit),
              previous_c(a.previous_c.template series<HELD>(row, unit)),
              dh(a.dh.template series<HELD>(row, unit)) {}
    };
    struct Parameters {};
    struct State {
        float dh, dc;
    };
    struct Inputs {
        Kept<Cell, Operand> kept;
        Operand previous_h;
        float mask, reset, previous_c, dh, dc;
    };
    struct Outputs {
        float d_input[GATES], d_product[GATES];
    };

    static __device__ void load_parameters(const Arguments&, int, Parameters&) {}
    static __device__ void begin(const Arguments&, int, int, State&) {}

    template <bool HELD>
    static __device__ void load(const Arguments& a, const Places<HELD>& at, int step, Inputs& inputs) {
        inputs.kept = at.kept(step);
        if (Cell::USES_PREVIOUS_H) inputs.previous_h = at.previous_h(step);
        if (Cell::HAS_C)
            inputs.previous_c = __ldg(step < a.last_step ? &at.previous_c(step) : &a.initial_c(at.row, at.unit));
        if (a.dh.words.data) inputs.dh = at.dh(step);
        if (Cell::HAS_C && a.dc.data) inputs.dc = Series<float, false>(a.dc, at.row, at.unit)(step);
        at.load_flags(a, step, inputs);
    }

    template <typename Each>
    static __device__ void prefetch(const Arguments& a, Each each) {
        each(a.kept), each(a.mask), each(a.reset), each(a.dh.words);
        if (Cell::USES_PREVIOUS_H) each(a.previous_h);
        if (Cell::HAS_C) each(a.previous_c.words);
    }

    template <typename Kernel, int E>
    static __device__ __forceinline__ void step(Kernel& kernel, const Arguments& a, const Parameters&,
                                                const Inputs (&inputs)[E], State (&states)[E], Outputs (&outputs)[E]) {
        auto add_given = [&](int e) {
            states[e].dh += a.dh.value_in(inputs[e].dh, kernel.unit), states[e].dc += inputs[e].dc;
        };
        auto through_cell = [&](int e) {
            float kept[Cell::KEPT];
            inputs[e].kept.read(kept);
            const float word = inputs[e].previous_c;
            const float previous_c = kernel.step < a.last_step ? a.previous_c.value_in(word, kernel.unit) : word;
            Cell::template backward<typename Kernel::Math>(kept, float(inputs[e].previous_h), previous_c, a.clip,
                                                           states[e].dh, states[e].dc, outputs[e].d_input,
                                                           outputs[e].d_product);
        };
        if (a.has_flags) {
#pragma unroll
            for (int e = 0; e < E; ++e) {
                if (inputs[e].reset != 0) {
                    if (a.d_restart_h.data) a.d_restart_h(kernel.row(e), kernel.unit) += states[e].dh;
                    if (Cell::HAS_C && a.d_restart_c.data) a.d_restart_c(kernel.row(e), kernel.unit) += states[e].dc;
                    states[e] = {};
                }
                add_given(e);
                const float mask = inputs[e].mask;
                // The cell gets the mask's share of each gradient, and the rest goes around it.
                const State around = {weigh(1 - mask, states[e].dh), weigh(1 - mask, states[e].dc)};
                states[e] = {mask * states[e].dh, mask * states[e].dc};
                through_cell(e);
                if (mask == 0) states[e] = {}, outputs[e] = {};
                states[e].dh += around.dh, states[e].dc += around.dc;
            }
        } else {
#pragma unroll
            for (int e = 0; e < E; ++e) add_given(e), through_cell(e);
        }
        float d_products[GATES][E], through_product[E];
        for (int i = 0; i < GATES * E; ++i) d_products[i % GATES][i / GATES] = outputs[i / GATES].d_product[i % GATES];
        kernel.template multiply_transposed<0>(d_products, through_product);
        for (int e = 0; e < E; ++e) states[e].dh += through_product[e];
    }

    template <bool HELD>
    static __device__ void store(const Arguments& a, const Places<HELD>& at, int step, const Outputs& outputs,
                                 float* accumulators) {
        for (int k = 0; k < GATES; ++k) {
            at.d_inputs(step, a.of_gate[k]) = Operand(outputs.d_input[k]);
            accumulators[k] += outputs.d_input[k];
            if constexpr (Cell::HAS_RECURRENT_BIAS) {
                at.d_products(step, a.of_gate[k]) = Operand(outputs.d_product[k]);
                accumulators[GATES + k] += outputs.d_product[k];
            }
        }
    }

    static __device__ void end(const Arguments& a, int row, int unit, const State& state) {
        a.d_initial_h(row, unit) = state.dh;
        if (Cell::HAS_C) a.d_initial_c(row, unit) = state.dc;
    }
};

}  // namespace builtin
