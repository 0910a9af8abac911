// A recurrent layer's buffers, in the form that kernels take them.
#pragma once

#include "cells.cuh"
#include "strided.cuh"

// An array indexed by (step, row, column). One with fewer axes ignores the leading indexes.
template <typename T>
struct Steps {
    T* data;
    int64_t strides[3] = {};

    Steps(const View& view) : data(static_cast<T*>(view.data)) {
        if (data) std::copy(view.strides, view.strides + view.rank, strides + 3 - view.rank);
    }

    __device__ int64_t offset(int64_t t, int64_t row, int64_t column) const {
        return t * strides[0] + row * strides[1] + column * strides[2];
    }
    __device__ T& operator()(int64_t t, int64_t row, int64_t column) const { return data[offset(t, row, column)]; }
    __device__ T or_zero(int64_t t, int64_t row, int64_t column) const { return data ? (*this)(t, row, column) : T(0); }
};

// T is the type of states and arithmetic, and Operand that of what GEMMs read.
template <typename T, typename Operand>
struct Layer {
    int64_t steps;
    int batch, hidden;
    bool reverse;
    Steps<Operand> R, history;
    Steps<T> bias, recurrent_bias, initial_h, initial_c, gates, h, c;
    Elements mask;
    int64_t mask_strides[2];

    Layer(const Recurrence& r)
        : steps(r.h.shape[0]), batch(int(r.h.shape[1])), hidden(int(r.h.shape[2])), reverse(r.reverse), R(r.R),
          history(r.history), bias(r.bias), recurrent_bias(r.recurrent_bias), initial_h(r.initial_h),
          initial_c(r.initial_c), gates(r.gates), h(r.h), c(r.c), mask(r.mask),
          mask_strides{r.mask.strides[0], r.mask.strides[1]} {}

    __device__ int64_t step_before(int64_t t) const { return reverse ? t + 1 : t - 1; }
    __device__ bool runs_first(int64_t t) const { return t == (reverse ? steps - 1 : 0); }
    __device__ bool runs_last(int64_t t) const { return t == (reverse ? 0 : steps - 1); }
    __device__ int64_t history_of(int64_t t) const { return reverse ? t : t + 1; }

    __device__ T mask_at(int64_t t, int row) const {
        return mask.data ? mask.load<T>(t * mask_strides[0] + row * mask_strides[1]) : T(1);
    }
    __device__ T previous_h(int64_t t, int row, int unit) const {
        return runs_first(t) ? initial_h(0, row, unit) : h(step_before(t), row, unit);
    }
    __device__ T previous_c(int64_t t, int row, int unit) const {
        return runs_first(t) ? initial_c(0, row, unit) : c(step_before(t), row, unit);
    }
};

template <typename T, typename Operand>
struct LayerGradients {
    T clip;
    Steps<T> h, c, initial_h, initial_c;
    Steps<Operand> gates, recurrent;

    LayerGradients(const RecurrenceGradients& g)
        : clip(T(g.clip)), h(g.h), c(g.c), initial_h(g.initial_h), initial_c(g.initial_c), gates(g.gates),
          recurrent(g.recurrent) {}
};

// The pieces of one hidden unit's step. Loading is apart from computing so that a kernel can wait for
// other things in between.

template <typename Cell, typename T>
struct Biases {
    T input[Cell::GATES] = {}, recurrent[Cell::GATES] = {};

    template <typename Layer>
    __device__ void load(const Layer& layer, int unit) {
        for (int k = 0; k < Cell::GATES; ++k) {
            input[k] = layer.bias.or_zero(0, 0, k * layer.hidden + unit);
            if (Cell::SPLITS_GRADIENT) recurrent[k] = layer.recurrent_bias.or_zero(0, 0, k * layer.hidden + unit);
        }
    }
};

template <typename Cell, typename T>
struct ForwardUnit {
    T gates[Cell::GATES] = {}, mask = 0;
    T h = 0, c = 0;  // The caller sets the previous states; `run` replaces them.

    template <typename Layer>
    __device__ void load(const Layer& layer, int64_t t, int row, int unit) {
        for (int k = 0; k < Cell::GATES; ++k) gates[k] = layer.gates(t, row, k * layer.hidden + unit);
        mask = layer.mask_at(t, row);
    }

    template <typename Math>
    __device__ void run(T (&product)[Cell::GATES], const Biases<Cell, T>& biases) {
        for (int k = 0; k < Cell::GATES; ++k) {
            gates[k] += biases.input[k];
            if (Cell::SPLITS_GRADIENT) product[k] += biases.recurrent[k];
        }
        masked_forward<Cell, Math>(mask, gates, product, h, c);
    }

    template <typename Operand>
    __device__ void store(const Layer<T, Operand>& layer, int64_t t, int row, int unit) const {
        layer.history(layer.history_of(t), row, unit) = Operand(h);
        layer.h(t, row, unit) = h;
        if (Cell::KEEPS_C) layer.c(t, row, unit) = c;
        for (int k = 0; k < Cell::GATES; ++k) layer.gates(t, row, k * layer.hidden + unit) = gates[k];
    }
};

template <typename Cell, typename T>
struct BackwardUnit {
    T gates[Cell::GATES] = {}, mask = 0, h = 0, c = 0;
    T dh = 0, dc = 0;  // From outside the layer; `run` replaces them by what goes on to the previous step.
    T d_gates[Cell::GATES], d_product[Cell::GATES];

    template <typename Layer, typename Gradients>
    __device__ void load(const Layer& layer, const Gradients& d, int64_t t, int row, int unit) {
        for (int k = 0; k < Cell::GATES; ++k) gates[k] = layer.gates(t, row, k * layer.hidden + unit);
        if (Cell::USES_PREVIOUS_H) h = layer.previous_h(t, row, unit);
        if (Cell::KEEPS_C) c = Cell::C_IS_STATE ? layer.previous_c(t, row, unit) : layer.c(t, row, unit);
        if (Cell::C_IS_STATE) dc = d.c.or_zero(t, row, unit);
        dh = d.h.or_zero(t, row, unit);
        mask = layer.mask_at(t, row);
    }

    template <typename Math>
    __device__ void run(T later_dh, T later_dc, T clip) {
        dh += later_dh;
        dc += later_dc;
        masked_backward<Cell, Math>(mask, gates, h, c, clip, dh, dc, d_gates, d_product);
    }

    template <typename Operand>
    __device__ void store(const LayerGradients<T, Operand>& d, int hidden, int64_t t, int row, int unit) const {
        for (int k = 0; k < Cell::GATES; ++k) {
            d.gates(t, row, k * hidden + unit) = Operand(d_gates[k]);
            if (Cell::SPLITS_GRADIENT) d.recurrent(t, row, k * hidden + unit) = Operand(d_product[k]);
        }
    }
};
