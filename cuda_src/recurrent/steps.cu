// One step of a recurrent layer, between two matrix products. This path takes any size, precision and GPU.
//
// A thread has N adjacent units of one row: several where all arrays are aligned for it, and otherwise one.
#include "common/dependent_launch.cuh"
#include "recurrent/step_units.cuh"

namespace {

constexpr int STEP_THREADS = 128;

// A matrix product, as the sums over some slices of its terms.
struct SlicedProduct {
    StepMatrix first;
    int slices;
    int64_t slice_step;

    SlicedProduct(const View& view) : first(view), slices(int(view.shape[0])), slice_step(view.strides[0]) {}

    // Adds GATES packs, `hidden` columns apart, to `sums`.
    template <typename Term, int GATES, typename T, int N>
    __device__ void add_to(Pack<T, N>* sums, Row row, int unit, int hidden) const {
        constexpr int IN_FLIGHT = GATES > 1 ? 1 : 4;  // Only loads without branches between them overlap.
        const Term* source = first.at<Term, N>(row, unit);
#pragma unroll 1
        for (int slice = 0; slice < slices; slice += IN_FLIGHT) {
            Pack<Term, N> terms[IN_FLIGHT * GATES] = {};
            for (int j = 0; j < IN_FLIGHT * GATES; ++j) {
                int own = slice + j / GATES;
                if (own < slices) terms[j] = load_pack<N>(source + own * slice_step + j % GATES * hidden);
            }
            for (int j = 0; j < IN_FLIGHT * GATES; ++j) {
                for (int i = 0; i < N; ++i) sums[j % GATES].at[i] += T(terms[j].at[i]);
            }
        }
    }
};

// The grid is (rows, blocks of units).

template <typename Cell, typename T, typename Operand, int N>
__global__ void __launch_bounds__(STEP_THREADS, 8)
    step_forward(const __grid_constant__ ForwardStep step, const __grid_constant__ SlicedProduct product) {
    const Row row = {int(blockIdx.x)};
    const int unit = (blockIdx.y * STEP_THREADS + threadIdx.x) * N;
    await_previous_kernel();
    if (unit >= step.hidden) return;
    Biases<Cell, T, N> biases(step, unit);
    ForwardUnits<Cell, T, Operand, N> units;
    units.load(step, row, unit);
    auto& products = biases.of_products;
    product.add_to<Operand, Cell::GATES>(products, row, unit, step.hidden);
    units.run(step, row, unit, biases.of_inputs, products);
    units.store(step, row, unit);
}

template <typename Cell, typename T, typename Operand, int N>
__global__ void __launch_bounds__(STEP_THREADS, 8)
    step_backward(const __grid_constant__ BackwardStep step, const __grid_constant__ SlicedProduct product) {
    const Row row = {int(blockIdx.x)};
    const int unit = (blockIdx.y * STEP_THREADS + threadIdx.x) * N;
    await_previous_kernel();
    if (unit >= step.hidden) return;
    BackwardUnits<Cell, T, Operand, N> units;
    units.load(step, row, unit);
    product.add_to<T, 1>(&units.dh, row, unit, 0);
    units.run(step, row, unit);
    units.store(step, row, unit);
}

template <typename Cell, typename T, typename Operand, int N>
auto kernel_for(const ForwardStep&) {
    return step_forward<Cell, T, Operand, N>;
}

template <typename Cell, typename T, typename Operand, int N>
auto kernel_for(const BackwardStep&) {
    return step_backward<Cell, T, Operand, N>;
}

template <typename AnyStep>
int dispatch(void* stream, const Recurrence& layer, const AnyStep& step, const View& product, bool aligned) {
    auto run = [&](auto kernel, int units) {
        const dim3 grid(unsigned(layer.history.shape[1]), blocks_for(step.hidden, units * STEP_THREADS));
        return launch_dependent(0, kernel, grid, STEP_THREADS, stream, step, SlicedProduct(product));
    };
    return with_cell(layer.cell, [&](auto cell) {
        using Cell = decltype(cell);
        auto with_float_states = [&](auto operand) {
            using Operand = decltype(operand);
            if (!aligned || !is_aligned(product)) return run(kernel_for<Cell, float, Operand, 1>(step), 1);
            return run(kernel_for<Cell, float, Operand, UNITS_PER_THREAD>(step), UNITS_PER_THREAD);
        };
        if (layer.history.dtype == FLOAT64) return run(kernel_for<Cell, double, double, 1>(step), 1);
        return layer.history.dtype == BFLOAT16 ? with_float_states(bfloat16()) : with_float_states(float());
    });
}

}  // namespace

int quagga_step_forward(void* stream, const Recurrence* layer, int32_t count, const View* product) {
    return dispatch(stream, *layer, forward_step(*layer, count), *product, has_aligned_arrays(*layer, nullptr));
}

int quagga_step_backward(void* stream, const Recurrence* layer, const RecurrenceGradients* d, int32_t count,
                         const View* product) {
    return dispatch(stream, *layer, backward_step(*layer, *d, count), *product, has_aligned_arrays(*layer, d));
}
