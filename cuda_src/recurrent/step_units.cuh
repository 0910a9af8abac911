// A built-in cell's step for N adjacent units of one row: `load` what it needs besides the product, `run` it, and
// `store` the results. States that the step's arguments lack stay as they are, so one object can take many steps.
//
// T is the type of states and arithmetic, and Operand that of what the products read. Under a mask, each state is
// mask * new + (1 - mask) * previous.
#pragma once

#include "recurrent/activations.cuh"
#include "recurrent/step_arguments.cuh"

template <typename T>
__device__ bool is_set(const StepMatrix& flags, Row row) {
    return flags.data && *flags.at<T, 1>(row, 0) != 0;
}

template <typename Operand>
using MathFor = std::conditional_t<sizeof(Operand) == 2, FastMath, ExactMath>;

// Activations lie within ±1, so where operands have 16 bits they are kept as float16, which is finer than bfloat16.
template <typename Operand>
using KeptType = std::conditional_t<sizeof(Operand) == 2, __half, Operand>;

template <typename Cell, typename T, int N>
struct Biases {
    Pack<T, N> of_inputs[Cell::GATES], of_products[Cell::GATES] = {};

    __device__ Biases(const ForwardStep& step, int unit) {
        for (int k = 0; k < Cell::GATES; ++k) {
            const int column = k * step.hidden + unit;
            of_inputs[k] = step.bias.load_or_zeros<T, N>({}, column);
            if (Cell::HAS_RECURRENT_BIAS) of_products[k] = step.recurrent_bias.load_or_zeros<T, N>({}, column);
        }
    }
};

template <typename Cell, typename T, typename Operand, int N>
struct ForwardUnits {
    static constexpr int GATES = Cell::GATES, KEPT = Cell::KEPT;

    Pack<T, N> h = {}, c = {};
    Words<N * sizeof(Operand)> inputs[GATES] = {};  // Taking them apart would wait for their loads.
    T mask = 1;
    Pack<KeptType<Operand>, N * KEPT> all_kept = {};
    Pack<Operand, N> history = {};  // the next product's operand

    // Where calls are under conditions, this tells the compiler that only the states need their registers.
    __device__ __forceinline__ void forget_step() { *this = {h, c}; }

    __device__ __forceinline__ void load(const ForwardStep& step, Row row, int unit) {
        for (int k = 0; k < GATES; ++k)
            inputs[k] = load_words<N>(step.inputs.at<Operand, N>(row, k * step.hidden + unit));
        step.previous_h.load_if_present(row, unit, h);
        if (Cell::HAS_C) step.previous_c.load_if_present(row, unit, c);
        if (is_set<T>(step.previous_reset, row)) h = step.restart_h.load_or_zeros<T, N>(row, unit);
        mask = step.mask.data ? *step.mask.at<T, 1>(row, 0) : 1;
    }

    // `products` include any recurrent bias.
    __device__ __forceinline__ void run(const ForwardStep& step, Row row, int unit, const Pack<T, N> (&biases)[GATES],
                                        const Pack<T, N> (&products)[GATES]) {
#pragma unroll
        for (int i = 0; i < N; ++i) {
            T input[GATES], product[GATES], kept[KEPT], new_h = h.at[i], new_c = c.at[i];
            for (int k = 0; k < GATES; ++k) {
                input[k] = T(as_pack<Operand, N>(inputs[k]).at[i]) + biases[k].at[i], product[k] = products[k].at[i];
            }
            Cell::template forward<MathFor<Operand>>(input, product, new_h, new_c, kept);
            h.at[i] = weigh(mask, new_h) + weigh(1 - mask, h.at[i]);
            c.at[i] = weigh(mask, new_c) + weigh(1 - mask, c.at[i]);
            history.at[i] = Operand(h.at[i]);
            for (int k = 0; k < KEPT; ++k) all_kept.at[i * KEPT + k] = kept[k];
        }
        if (is_set<T>(step.reset, row)) {
            const Pack<T, N> restart = step.restart_h.load_or_zeros<T, N>(row, unit);
            for (int i = 0; i < N; ++i) history.at[i] = Operand(restart.at[i]);
            c = step.restart_c.load_or_zeros<T, N>(row, unit);
        }
    }

    __device__ __forceinline__ void store(const ForwardStep& step, Row row, int unit) const {
        step.history.store(row, unit, history);
        step.h.store(row, unit, h);
        if (Cell::HAS_C) step.c.store_either<Operand>(row, unit, c), step.carried_c.store(row, unit, c);
        step.kept.store(row, unit * KEPT, all_kept);
    }
};

template <typename Cell, typename T, typename Operand, int N>
struct BackwardUnits {
    static constexpr int GATES = Cell::GATES, KEPT = Cell::KEPT;

    Pack<T, N> dh = {}, dc = {};  // from later steps. The caller adds the product to dh.
    Words<N * KEPT * sizeof(Operand)> all_kept = {};
    Words<N * sizeof(T)> previous_h = {}, previous_c = {}, given_words = {};
    T mask = 1;
    Pack<Operand, N> d_inputs[GATES] = {}, d_products[GATES] = {};  // The latter are the next product's operand.

    __device__ __forceinline__ void forget_step() { *this = {dh, dc}; }

    __device__ __forceinline__ void load(const BackwardStep& step, Row row, int unit) {
        all_kept = load_words<N * KEPT>(step.kept.at<KeptType<Operand>, N * KEPT>(row, unit * KEPT));
        if (Cell::USES_PREVIOUS_H) previous_h = step.previous_h.load_either<Operand, T, N>(row, unit);
        if (Cell::HAS_C) previous_c = step.previous_c.load_either<Operand, T, N>(row, unit);
        given_words = step.given_dh.load_either<Operand, T, N>(row, unit);
        step.later_dh.load_if_present(row, unit, dh);
        if (Cell::HAS_C) step.later_dc.load_if_present(row, unit, dc);
        mask = step.mask.data ? *step.mask.at<T, 1>(row, 0) : 1;
    }

    __device__ __forceinline__ void run(const BackwardStep& step, Row row, int unit) {
        const Pack<T, N> h = step.previous_h.values_in<Operand, T, N>(previous_h);
        const Pack<T, N> c = step.previous_c.values_in<Operand, T, N>(previous_c);
        const Pack<T, N> given_dh = step.given_dh.values_in<Operand, T, N>(given_words);
        // Few layers are given this one, so it is not worth registers while the product runs.
        const Pack<T, N> given_dc = step.given_dc.load_or_zeros<T, N>(row, unit);
        if (is_set<T>(step.reset, row)) {
            Pack<T, N> restart_dh = step.d_restart_h.load_or_zeros<T, N>(row, unit);
            Pack<T, N> restart_dc = step.d_restart_c.load_or_zeros<T, N>(row, unit);
            for (int i = 0; i < N; ++i) restart_dh.at[i] += dh.at[i], restart_dc.at[i] += dc.at[i];
            step.d_restart_h.store(row, unit, restart_dh), step.d_restart_c.store(row, unit, restart_dc);
            dh = dc = {};
        }

#pragma unroll
        for (int i = 0; i < N; ++i) {
            T kept[KEPT], d_input[GATES], d_product[GATES];
            for (int k = 0; k < KEPT; ++k) kept[k] = T(as_pack<KeptType<Operand>, N * KEPT>(all_kept).at[i * KEPT + k]);
            // The cell gets the mask's share of each gradient, and the rest goes around it. A masked cell may hold NaN.
            T total_dh = dh.at[i] + given_dh.at[i], total_dc = dc.at[i] + given_dc.at[i];
            T cell_dh = mask * total_dh, cell_dc = mask * total_dc;
            Cell::template backward<MathFor<Operand>>(kept, h.at[i], c.at[i], T(step.clip), cell_dh, cell_dc, d_input,
                                                      d_product);
            auto unless_masked = [&](T x) { return mask == 0 ? T(0) : x; };
            dh.at[i] = unless_masked(cell_dh) + weigh(1 - mask, total_dh);
            dc.at[i] = unless_masked(cell_dc) + weigh(1 - mask, total_dc);
            for (int k = 0; k < GATES; ++k) {
                d_inputs[k].at[i] = Operand(unless_masked(d_input[k]));
                d_products[k].at[i] = Operand(unless_masked(d_product[k]));
            }
        }
    }

    __device__ __forceinline__ void store(const BackwardStep& step, Row row, int unit) const {
        for (int k = 0; k < GATES; ++k) {
            step.d_inputs.store(row, k * step.hidden + unit, d_inputs[k]);
            if (Cell::HAS_RECURRENT_BIAS) step.d_products.store(row, k * step.hidden + unit, d_products[k]);
        }
        step.dh.store(row, unit, dh);
        if (Cell::HAS_C) step.dc.store(row, unit, dc);
    }
};
