// A recurrent layer's buffers as kernels take them, and one hidden unit's step through them.
//
// These kernels wait on latency with few warps, so every instruction shows. Hence rows are numbered in 32 bits
// across all steps, which makes an address two multiply-adds.
#pragma once

#include <climits>
#include <type_traits>

#include "common/common.cuh"
#include "recurrent/cells.cuh"

// The rows of a (T, B, width) array whose columns are adjacent.
template <typename T>
struct Rows {
    char* data;
    unsigned pitch;  // in bytes

    Rows(const View& view, int element_bytes = sizeof(T))
        : data(static_cast<char*>(view.data)), pitch(unsigned(view.strides[1] * element_bytes)) {}

    __device__ T& operator()(unsigned row, unsigned column) const {
        return *reinterpret_cast<T*>(data + (uint64_t(row) * pitch + column * unsigned(sizeof(T))));
    }
};

// A (B, H) or (H,) array with any strides, or none.
template <typename T>
struct Strided {
    T* data;
    int64_t row_step, column_step;

    Strided(const View& view)
        : data(static_cast<T*>(view.data)), row_step(view.strides[0]), column_step(view.strides[view.rank == 2]) {}

    __device__ T& operator()(int row, int column) const { return data[row * row_step + column * column_step]; }
    __device__ T or_zero(int row, int column) const { return data ? (*this)(row, column) : T(0); }
};

// What a unit keeps for the backward pass, side by side so that it is one access. Activations lie within ±1, so
// where operands have 16 bits they are kept as float16, which is finer than bfloat16.
template <typename Cell, typename Operand>
struct alignas(Cell::KEPT * sizeof(Operand)) Kept {
    std::conditional_t<sizeof(Operand) == 2, __half, Operand> at[Cell::KEPT];
};

// A row of a step: its number among packed rows, and among those of h, whose steps have room for more.
struct Position {
    int packed, spaced;
};

// T is the type of states and arithmetic, and Operand that of what GEMMs read.
template <typename Cell, typename T, typename Operand>
struct Layer {
    int steps, batch, hidden;
    int room;       // the rows from one step of h to the next
    int direction;  // of time: 1, or -1 in reverse
    Rows<Operand> inputs, history;
    Rows<Kept<Cell, Operand>> kept;
    Rows<T> mask, h, c;
    Strided<T> bias, recurrent_bias, initial_h, initial_c;

    Layer(const Recurrence& r)
        : steps(int(r.h.shape[0])),
          batch(int(r.h.shape[1])),
          hidden(int(r.h.shape[2])),
          room(steps > 1 ? int(r.h.strides[0] / r.h.strides[1]) : 0),
          direction(r.reverse ? -1 : 1),
          inputs(r.inputs),
          history(r.history),
          kept(r.kept, sizeof(Operand)),
          mask(r.mask),
          h(r.h),
          c(r.c),
          bias(r.bias),
          recurrent_bias(r.recurrent_bias),
          initial_h(r.initial_h),
          initial_c(r.initial_c) {}

    // The step that runs after `count` others.
    __host__ __device__ int time_of(int count) const { return direction > 0 ? count : steps - 1 - count; }
    __device__ Position position(int t, int row) const { return {t * batch + row, t * room + row}; }
    __device__ Position later(Position at, int count) const {
        return {at.packed + count * direction * batch, at.spaced + count * direction * room};
    }

    // The history has the initial h beside the step that runs first.
    __device__ Operand& history_at(int packed, int unit) const {
        return history(packed + (direction > 0 ? batch : 0), unit);
    }
};

inline bool fits_32_bits(const Recurrence& r) {
    int64_t rows = (r.h.shape[0] + 1) * std::max(r.h.shape[1], r.h.strides[0] / r.h.strides[1]);
    return rows <= INT_MAX && r.kept.strides[1] <= INT_MAX / 8;
}

template <typename T, typename Operand>
struct LayerGradients {
    T clip;
    Rows<T> h, c;  // laid out as the layer's own
    Rows<Operand> inputs, products;
    Strided<T> initial_h, initial_c;

    LayerGradients(const RecurrenceGradients& d)
        : clip(T(d.clip)),
          h(d.h),
          c(d.c),
          inputs(d.inputs),
          products(d.products),
          initial_h(d.initial_h),
          initial_c(d.initial_c) {}
};

template <typename Cell, typename T>
struct Biases {
    T input[Cell::GATES], recurrent[Cell::GATES];

    template <typename Layer>
    __device__ Biases(const Layer& layer, int unit) {
        for (int k = 0; k < Cell::GATES; ++k) {
            input[k] = layer.bias.or_zero(0, k * layer.hidden + unit);
            recurrent[k] = Cell::HAS_RECURRENT_BIAS ? layer.recurrent_bias.or_zero(0, k * layer.hidden + unit) : 0;
        }
    }
};

// Under a mask, each state is mask * new + (1 - mask) * previous. At 0 and 1 it is selected, not multiplied,
// since what is left out may be NaN.
//
// A unit's `load` only starts its loads, so that a kernel can wait for other things before `run`.

template <typename Cell, typename T, typename Operand>
struct ForwardUnit {
    Operand inputs[Cell::GATES];
    T mask, kept[Cell::KEPT];

    __device__ void load(const Layer<Cell, T, Operand>& layer, Position at, int unit) {
        for (int k = 0; k < Cell::GATES; ++k) inputs[k] = layer.inputs(at.packed, k * layer.hidden + unit);
        mask = layer.mask.data ? layer.mask(at.packed, 0) : 1;
    }

    template <typename Math>
    __device__ void run(T (&product)[Cell::GATES], const Biases<Cell, T>& biases, T& h, T& c) {
        T input[Cell::GATES], previous_h = h, previous_c = c;
        for (int k = 0; k < Cell::GATES; ++k) {
            input[k] = T(inputs[k]) + biases.input[k];
            if (Cell::HAS_RECURRENT_BIAS) product[k] += biases.recurrent[k];
        }
        Cell::template forward<Math>(input, product, h, c, kept);
        if (mask != 1) {
            h = mask == 0 ? previous_h : mask * h + (1 - mask) * previous_h;
            c = mask == 0 ? previous_c : mask * c + (1 - mask) * previous_c;
        }
    }

    __device__ void store(const Layer<Cell, T, Operand>& layer, Position at, int unit, T h, T c) const {
        Kept<Cell, Operand> narrowed;
        for (int k = 0; k < Cell::KEPT; ++k) narrowed.at[k] = kept[k];
        layer.kept(at.packed, unit) = narrowed;
        layer.history_at(at.packed, unit) = Operand(h);
        layer.h(at.spaced, unit) = h;
        if (Cell::HAS_C) layer.c(at.spaced, unit) = c;
    }
};

template <typename Cell, typename T, typename Operand>
struct BackwardUnit {
    Kept<Cell, Operand> narrowed;
    T mask, previous_h = 0, previous_c = 0, given_dh = 0, given_dc = 0;
    T d_input[Cell::GATES], d_product[Cell::GATES];

    __device__ void load(const Layer<Cell, T, Operand>& layer, const LayerGradients<T, Operand>& d, Position at,
                         bool ran_first, int row, int unit) {
        narrowed = layer.kept(at.packed, unit);
        int before = layer.later(at, -1).spaced;
        if (Cell::USES_PREVIOUS_H) previous_h = ran_first ? layer.initial_h(row, unit) : layer.h(before, unit);
        if (Cell::HAS_C) previous_c = ran_first ? layer.initial_c(row, unit) : layer.c(before, unit);
        if (d.h.data) given_dh = d.h(at.spaced, unit);
        if (Cell::HAS_C && d.c.data) given_dc = d.c(at.spaced, unit);
        mask = layer.mask.data ? layer.mask(at.packed, 0) : 1;
    }

    // dh and dc come from the step after, and go on to the step before.
    template <typename Math>
    __device__ void run(T clip, T& dh, T& dc) {
        T kept[Cell::KEPT], total_dh = dh + given_dh, total_dc = dc + given_dc;
        for (int k = 0; k < Cell::KEPT; ++k) kept[k] = T(narrowed.at[k]);
        dh = mask * total_dh;
        dc = mask * total_dc;
        Cell::template backward<Math>(kept, previous_h, previous_c, clip, dh, dc, d_input, d_product);
        if (mask == 1) return;
        dh = mask == 0 ? total_dh : dh + (1 - mask) * total_dh;
        dc = mask == 0 ? total_dc : dc + (1 - mask) * total_dc;
        for (int k = 0; k < Cell::GATES; ++k) {
            if (mask == 0) d_input[k] = d_product[k] = 0;
        }
    }

    __device__ void store(const LayerGradients<T, Operand>& d, int hidden, Position at, int unit) const {
        for (int k = 0; k < Cell::GATES; ++k) {
            d.inputs(at.packed, k * hidden + unit) = Operand(d_input[k]);
            if (Cell::HAS_RECURRENT_BIAS) d.products(at.packed, k * hidden + unit) = Operand(d_product[k]);
        }
    }
};
