// The arrays that one step of a built-in layer reads and writes, where its states pass through memory.
#pragma once

#include "common/packs.cuh"
#include "recurrent/cells.cuh"

constexpr int UNITS_PER_THREAD = 4;  // where all arrays are aligned for it

// A row of the batch, at the arguments' own step or some `later` one of the forward pass.
struct Row {
    int index, later = 0;
};

// The last two axes of an array at one index of the axis before them, or a vector for every row, or nothing.
struct StepMatrix {
    char* data = nullptr;
    int64_t step_bytes = 0, row_bytes = 0, column_bytes = 0;
    bool has_16_bits = false;

    StepMatrix() = default;

    // That index moves in the `direction` from step to step.
    StepMatrix(const View& view, int64_t index = 0, int direction = 0) {
        if (!view.data) return;
        int size = view.dtype == FLOAT64 ? 8 : view.dtype == FLOAT32 ? 4 : 2;
        has_16_bits = size == 2;
        data = static_cast<char*>(view.data) + index * view.strides[0] * size;
        step_bytes = direction * view.strides[0] * size;
        row_bytes = view.rank > 1 ? view.strides[view.rank - 2] * size : 0;
        column_bytes = view.strides[view.rank - 1] * size;
    }

    template <typename T, int N>
    __device__ T* at(Row row, int column) const {
        char* first = data + row.later * step_bytes + row.index * row_bytes;
        return reinterpret_cast<T*>(first + column * (N > 1 ? int64_t(sizeof(T)) : column_bytes));
    }

    template <typename T, int N>
    __device__ Pack<T, N> load(Row row, int column) const {
        return load_pack<N>(at<T, N>(row, column));
    }

    template <typename T, int N>
    __device__ Pack<T, N> load_or_zeros(Row row, int column) const {
        return data ? load<T, N>(row, column) : Pack<T, N>{};
    }

    template <typename T, int N>
    __device__ void load_if_present(Row row, int column, Pack<T, N>& pack) const {
        if (data) pack = load<T, N>(row, column);
    }

    template <typename T, int N>
    __device__ void store(Row row, int column, const Pack<T, N>& pack) const {
        if (data) store_pack(at<T, N>(row, column), pack);
    }

    // These three are for a matrix that holds either T or Operand. Converting as it loads would wait for the load.

    template <typename Operand, typename T, int N>
    __device__ Words<N * sizeof(T)> load_either(Row row, int column) const {
        Words<N * sizeof(T)> words = {};
        if (sizeof(Operand) == 2 && has_16_bits) {
            const auto narrow = load_words<N>(at<Operand, N>(row, column));
            memcpy(&words, &narrow, sizeof(narrow));
        } else if (data) {
            words = load_words<N>(at<T, N>(row, column));
        }
        return words;
    }

    template <typename Operand, typename T, int N>
    __device__ Pack<T, N> values_in(Words<N * sizeof(T)> words) const {
        Pack<Operand, N> narrow;
        memcpy(&narrow, &words, sizeof(narrow));
        return sizeof(Operand) == 2 && has_16_bits ? converted<T>(narrow) : as_pack<T, N>(words);
    }

    template <typename Operand, typename T, int N>
    __device__ void store_either(Row row, int column, const Pack<T, N>& pack) const {
        sizeof(Operand) > 2 || !has_16_bits ? store(row, column, pack) : store(row, column, converted<Operand>(pack));
    }

    template <typename To, typename From, int N>
    static __device__ Pack<To, N> converted(const Pack<From, N>& pack) {
        Pack<To, N> result;
        for (int i = 0; i < N; ++i) result.at[i] = To(pack.at[i]);
        return result;
    }
};

// What both passes use.
struct Step {
    int hidden;
    StepMatrix mask, reset, previous_h, previous_c, kept;
};

struct ForwardStep : Step {
    StepMatrix inputs, bias, recurrent_bias, h, c, carried_c, history, previous_reset, restart_h, restart_c;
};

struct BackwardStep : Step {
    double clip;
    StepMatrix given_dh, given_dc, later_dh, later_dc, dh, dc, d_inputs, d_products, d_restart_h, d_restart_c;
};

inline int length_of(const Recurrence& layer) { return int(layer.history.shape[0] - 1); }

// The step of an array that runs after `count` others in the forward pass, or nothing if there is no such step.
inline StepMatrix at_step(const Recurrence& layer, const View& array, int count) {
    const int steps = length_of(layer);
    if (count < 0 || count >= steps) return {};
    return {array, layer.reverse ? steps - 1 - count : count, layer.reverse ? -1 : 1};
}

// h after so many steps.
inline StepMatrix history_after(const Recurrence& layer, int count) {
    return {layer.history, layer.reverse ? length_of(layer) - count : count, layer.reverse ? -1 : 1};
}

// Whether the old h reaches the new one other than through the product.
inline bool passes_h_on(const Recurrence& layer) {
    return layer.mask.data || with_cell(layer.cell, [](auto cell) { return int(decltype(cell)::USES_PREVIOUS_H); });
}

inline Step common_part(const Recurrence& layer, int count) {
    Step step = {int(layer.history.shape[2]), at_step(layer, layer.mask, count), at_step(layer, layer.reset, count)};
    if (passes_h_on(layer)) step.previous_h = count ? at_step(layer, layer.h, count - 1) : StepMatrix(layer.initial_h);
    step.previous_c = count ? at_step(layer, layer.c, count - 1) : StepMatrix(layer.initial_c);
    step.kept = at_step(layer, layer.kept, count);
    return step;
}

inline ForwardStep forward_step(const Recurrence& layer, int count) {
    ForwardStep step = {common_part(layer, count)};
    step.inputs = at_step(layer, layer.inputs, count);
    step.previous_reset = at_step(layer, layer.reset, count - 1);
    step.restart_h = layer.restart_h;
    step.restart_c = layer.restart_c;
    step.bias = layer.bias;
    step.recurrent_bias = layer.recurrent_bias;
    step.h = at_step(layer, layer.h, count);
    step.c = at_step(layer, layer.c, count);
    if (step.c.has_16_bits) step.previous_c = step.carried_c = layer.initial_c;
    step.history = history_after(layer, count + 1);
    return step;
}

inline BackwardStep backward_step(const Recurrence& layer, const RecurrenceGradients& d, int count) {
    BackwardStep step = {common_part(layer, count), d.clip};
    step.previous_h = history_after(layer, count);
    step.given_dh = at_step(layer, d.h, count);
    step.given_dc = at_step(layer, d.c, count);
    if (count < length_of(layer) - 1) {
        if (passes_h_on(layer)) step.later_dh = d.initial_h;
        step.later_dc = d.initial_c;
    }
    if (passes_h_on(layer) || count == 0) step.dh = d.initial_h;
    step.dc = d.initial_c;
    step.d_restart_h = d.restart_h;
    step.d_restart_c = d.restart_c;
    step.d_inputs = at_step(layer, d.inputs, count);
    step.d_products = at_step(layer, d.products, count);
    return step;
}

inline bool is_aligned(const View& view) {
    if (!view.data) return true;
    auto is_multiple = [](int64_t stride) { return stride % UNITS_PER_THREAD == 0; };
    return uintptr_t(view.data) % PACK_BYTES == 0 && view.strides[view.rank - 1] == 1 &&
           std::all_of(view.strides, view.strides + view.rank - 1, is_multiple);
}

// Whether a thread can take UNITS_PER_THREAD adjacent units of every array. `d` is null going forward.
inline bool has_aligned_arrays(const Recurrence& r, const RecurrenceGradients* d) {
    auto all_aligned = [](std::initializer_list<View> views) {
        return std::all_of(views.begin(), views.end(), is_aligned);
    };
    return r.history.shape[2] % UNITS_PER_THREAD == 0 &&
           all_aligned({r.bias, r.recurrent_bias, r.initial_h, r.initial_c, r.inputs, r.kept, r.h, r.c, r.history,
                        r.restart_h, r.restart_c}) &&
           (!d ||
            all_aligned({d->h, d->c, d->inputs, d->products, d->initial_h, d->initial_c, d->restart_h, d->restart_c}));
}
