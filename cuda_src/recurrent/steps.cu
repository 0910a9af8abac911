// One step of a recurrent layer, between two cuBLAS products: a thread for each unit of each row.
// This path takes any size, precision and card.
#include "recurrent/recurrence.cuh"

namespace {

constexpr int UNITS_PER_BLOCK = 128;

// The grid is (rows, blocks of units), and `count` steps have run before this one.

template <typename Cell, typename T, typename Operand>
__global__ void step_forward(const __grid_constant__ Layer<Cell, T, Operand> layer, int count, Strided<T> products) {
    int row = blockIdx.x, unit = blockIdx.y * UNITS_PER_BLOCK + threadIdx.x;
    if (unit >= layer.hidden) return;
    Position at = layer.position(layer.time_of(count), row);
    ForwardUnit<Cell, T, Operand> cell;
    cell.load(layer, at, unit);
    int before = layer.later(at, -1).spaced;
    T h = count ? layer.h(before, unit) : layer.initial_h(row, unit), c = 0, product[Cell::GATES];
    if (Cell::HAS_C) c = count ? layer.c(before, unit) : layer.initial_c(row, unit);
    for (int k = 0; k < Cell::GATES; ++k) product[k] = products(row, k * layer.hidden + unit);
    cell.template run<ExactMath>(product, Biases<Cell, T>(layer, unit), h, c);
    cell.store(layer, at, unit, h, c);
}

template <typename Cell, typename T, typename Operand>
__global__ void step_backward(const __grid_constant__ Layer<Cell, T, Operand> layer,
                              const __grid_constant__ LayerGradients<T, Operand> d, int count) {
    int row = blockIdx.x, unit = blockIdx.y * UNITS_PER_BLOCK + threadIdx.x;
    if (unit >= layer.hidden) return;
    Position at = layer.position(layer.time_of(count), row);
    BackwardUnit<Cell, T, Operand> cell;
    cell.load(layer, d, at, count == 0, row, unit);
    bool ran_last = count == layer.steps - 1;
    T dh = ran_last ? 0 : d.initial_h(row, unit), dc = ran_last ? 0 : d.initial_c.or_zero(row, unit);
    cell.template run<ExactMath>(d.clip, dh, dc);
    cell.store(d, layer.hidden, at, unit);
    d.initial_h(row, unit) = dh;
    if (Cell::HAS_C) d.initial_c(row, unit) = dc;
}

// Calls body(cell, state, operand, grid), with a value of each type.
template <typename Body>
int dispatch(const Recurrence& layer, Body body) {
    if (!fits_32_bits(layer)) return cudaErrorInvalidValue;
    dim3 grid(unsigned(layer.h.shape[1]), blocks_for(layer.h.shape[2], UNITS_PER_BLOCK));
    return with_cell(layer.cell, [&](auto cell) {
        if (layer.history.dtype == BFLOAT16) return body(cell, float(), bfloat16(), grid);
        return with_real_type(layer.h.dtype, [&](auto zero) { return body(cell, zero, zero, grid); });
    });
}

}  // namespace

int quagga_step_forward(void* stream, const Recurrence* layer, int32_t count, const View* product) {
    return dispatch(*layer, [&](auto cell, auto state, auto operand, dim3 grid) {
        auto kernel = step_forward<decltype(cell), decltype(state), decltype(operand)>;
        return launch(kernel, grid, UNITS_PER_BLOCK, stream, *layer, count, *product);
    });
}

int quagga_step_backward(void* stream, const Recurrence* layer, const RecurrenceGradients* gradients, int32_t count) {
    return dispatch(*layer, [&](auto cell, auto state, auto operand, dim3 grid) {
        auto kernel = step_backward<decltype(cell), decltype(state), decltype(operand)>;
        return launch(kernel, grid, UNITS_PER_BLOCK, stream, *layer, *gradients, count);
    });
}
