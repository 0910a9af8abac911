// One step of a recurrent layer, between two cuBLAS products: a thread for each unit of each row.
// This path takes any size, precision and card.
#include "recurrence.cuh"

namespace {

template <typename Cell, typename T, typename Operand>
__global__ void step_forward(const __grid_constant__ Layer<T, Operand> layer, int64_t t, Steps<T> products) {
    for (int64_t index = global_thread(); index < int64_t(layer.batch) * layer.hidden; index += global_threads()) {
        int row = int(divide(index, layer.hidden)), unit = int(index - int64_t(row) * layer.hidden);
        Biases<Cell, T> biases;
        ForwardUnit<Cell, T> cell;
        T product[Cell::GATES];
        biases.load(layer, unit);
        cell.load(layer, t, row, unit);
        cell.h = layer.previous_h(t, row, unit);
        if (Cell::C_IS_STATE) cell.c = layer.previous_c(t, row, unit);
        for (int k = 0; k < Cell::GATES; ++k) product[k] = products(0, row, k * layer.hidden + unit);
        cell.template run<ExactMath>(product, biases);
        cell.store(layer, t, row, unit);
    }
}

template <typename Cell, typename T, typename Operand>
__global__ void step_backward(const __grid_constant__ Layer<T, Operand> layer,
                              const __grid_constant__ LayerGradients<T, Operand> d, int64_t t) {
    for (int64_t index = global_thread(); index < int64_t(layer.batch) * layer.hidden; index += global_threads()) {
        int row = int(divide(index, layer.hidden)), unit = int(index - int64_t(row) * layer.hidden);
        BackwardUnit<Cell, T> cell;
        cell.load(layer, d, t, row, unit);
        bool last = layer.runs_last(t);
        T later_dh = last ? 0 : d.initial_h(0, row, unit), later_dc = last ? 0 : d.initial_c.or_zero(0, row, unit);
        cell.template run<ExactMath>(later_dh, later_dc, d.clip);
        cell.store(d, layer.hidden, t, row, unit);
        d.initial_h(0, row, unit) = cell.dh;
        if (Cell::C_IS_STATE) d.initial_c(0, row, unit) = cell.dc;
    }
}

// Calls body(cell, state, operand, blocks), with a value of each type.
template <typename Body>
int dispatch(const Recurrence& layer, Body body) {
    unsigned blocks = blocks_for(layer.h.shape[1] * layer.h.shape[2]);
    return with_cell(layer.cell, [&](auto cell) {
        if (layer.history.dtype == BFLOAT16) return body(cell, float(), bfloat16(), blocks);
        return with_real_type(layer.h.dtype, [&](auto zero) { return body(cell, zero, zero, blocks); });
    });
}

}  // namespace

int quagga_step_forward(void* stream, const Recurrence* layer, int64_t t, const View* product) {
    return dispatch(*layer, [&](auto cell, auto state, auto operand, unsigned blocks) {
        using T = decltype(state);
        using Operand = decltype(operand);
        return launch(step_forward<decltype(cell), T, Operand>, blocks, THREADS, stream, Layer<T, Operand>(*layer), t,
                      Steps<T>(*product));
    });
}

int quagga_step_backward(void* stream, const Recurrence* layer, const RecurrenceGradients* gradients, int64_t t) {
    return dispatch(*layer, [&](auto cell, auto state, auto operand, unsigned blocks) {
        using T = decltype(state);
        using Operand = decltype(operand);
        return launch(step_backward<decltype(cell), T, Operand>, blocks, THREADS, stream, Layer<T, Operand>(*layer),
                      LayerGradients<T, Operand>(*gradients), t);
    });
}
