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

    // The `c` that Cell::backward wants.
    template <typename Cell>
    __device__ T kept_c(int64_t t, int row, int unit) const {
        return Cell::C_IS_STATE ? previous_c(t, row, unit) : Cell::KEEPS_C ? c(t, row, unit) : T(0);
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
