// One step of a recurrent layer, between two cuBLAS products: a thread for each unit of each row.
// This path takes any size, precision and card.
#include "recurrence.cuh"

namespace {

template <typename Cell, typename T, typename Operand>
__global__ void step_forward(const __grid_constant__ Layer<T, Operand> layer, int64_t t, Steps<T> products) {
    for (int64_t index = global_thread(); index < int64_t(layer.batch) * layer.hidden; index += global_threads()) {
        int row = int(divide(index, layer.hidden)), unit = int(index - int64_t(row) * layer.hidden);
        T gates[Cell::GATES], product[Cell::GATES];
        for (int k = 0; k < Cell::GATES; ++k) {
            int column = k * layer.hidden + unit;
            gates[k] = layer.gates(t, row, column) + layer.bias.or_zero(0, 0, column);
            product[k] = products(0, row, column) + layer.recurrent_bias.or_zero(0, 0, column);
        }
        T h = layer.previous_h(t, row, unit), c = Cell::C_IS_STATE ? layer.previous_c(t, row, unit) : 0;
        masked_forward<Cell, ExactMath>(layer.mask_at(t, row), gates, product, h, c);
        layer.history(layer.history_of(t), row, unit) = Operand(h);
        layer.h(t, row, unit) = h;
        if (Cell::KEEPS_C) layer.c(t, row, unit) = c;
        for (int k = 0; k < Cell::GATES; ++k) layer.gates(t, row, k * layer.hidden + unit) = gates[k];
    }
}

template <typename Cell, typename T, typename Operand>
__global__ void step_backward(const __grid_constant__ Layer<T, Operand> layer,
                              const __grid_constant__ LayerGradients<T, Operand> d, int64_t t) {
    for (int64_t index = global_thread(); index < int64_t(layer.batch) * layer.hidden; index += global_threads()) {
        int row = int(divide(index, layer.hidden)), unit = int(index - int64_t(row) * layer.hidden);
        T dh = d.h.or_zero(t, row, unit), dc = d.c.or_zero(t, row, unit);
        if (!layer.runs_last(t)) {
            dh += d.initial_h(0, row, unit);
            dc += d.initial_c.or_zero(0, row, unit);
        }
        T gates[Cell::GATES], d_gates[Cell::GATES], d_product[Cell::GATES];
        for (int k = 0; k < Cell::GATES; ++k) gates[k] = layer.gates(t, row, k * layer.hidden + unit);
        T h = Cell::USES_PREVIOUS_H ? layer.previous_h(t, row, unit) : 0, c = layer.template kept_c<Cell>(t, row, unit);
        masked_backward<Cell, ExactMath>(layer.mask_at(t, row), gates, h, c, d.clip, dh, dc, d_gates, d_product);
        for (int k = 0; k < Cell::GATES; ++k) {
            d.gates(t, row, k * layer.hidden + unit) = Operand(d_gates[k]);
            if (Cell::SPLITS_GRADIENT) d.recurrent(t, row, k * layer.hidden + unit) = Operand(d_product[k]);
        }
        d.initial_h(0, row, unit) = dh;
        if (Cell::C_IS_STATE) d.initial_c(0, row, unit) = dc;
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
