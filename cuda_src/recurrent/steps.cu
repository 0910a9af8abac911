// One step of a recurrent layer, between two matrix products. This path takes any size, precision and GPU.
//
// A thread has N adjacent units of one row: several where all arrays are aligned for it, and otherwise one. T is the
// type of states and arithmetic, and Operand that of what the products read.
#include "common/dependent_launch.cuh"
#include "common/packs.cuh"
#include "recurrent/activations.cuh"
#include "recurrent/cells.cuh"

namespace {

constexpr int UNITS_PER_THREAD = 4, STEP_THREADS = 128;

// The last two axes of an array at one index of the axis before them, or a vector for every row, or nothing.
struct Matrix {
    char* data = nullptr;
    int64_t row_bytes = 0, column_bytes = 0;
    bool has_16_bits = false;

    Matrix() = default;

    Matrix(const View& view, int64_t index = 0) {
        if (!view.data) return;
        int size = view.dtype == FLOAT64 ? 8 : view.dtype == FLOAT32 ? 4 : 2;
        has_16_bits = size == 2;
        data = static_cast<char*>(view.data) + index * view.strides[0] * size;
        row_bytes = view.rank > 1 ? view.strides[view.rank - 2] * size : 0;
        column_bytes = view.strides[view.rank - 1] * size;
    }

    template <typename T, int N>
    __device__ T* at(int row, int column) const {
        return reinterpret_cast<T*>(data + row * row_bytes + column * (N > 1 ? int64_t(sizeof(T)) : column_bytes));
    }

    template <typename T, int N>
    __device__ Pack<T, N> load(int row, int column) const {
        return load_pack<N>(at<T, N>(row, column));
    }

    template <typename T, int N>
    __device__ Pack<T, N> load_or_zeros(int row, int column) const {
        return data ? load<T, N>(row, column) : Pack<T, N>{};
    }

    template <typename T, int N>
    __device__ void store(int row, int column, const Pack<T, N>& pack) const {
        if (data) store_pack(at<T, N>(row, column), pack);
    }

    // These two are for a matrix that holds either T or Operand.

    template <typename Operand, typename T, int N>
    __device__ Pack<T, N> load_either(int row, int column) const {
        if (sizeof(Operand) > 2 || !has_16_bits) return load_or_zeros<T, N>(row, column);
        return converted<T>(load<Operand, N>(row, column));
    }

    template <typename Operand, typename T, int N>
    __device__ void store_either(int row, int column, const Pack<T, N>& pack) const {
        sizeof(Operand) > 2 || !has_16_bits ? store(row, column, pack) : store(row, column, converted<Operand>(pack));
    }

    template <typename To, typename From, int N>
    static __device__ Pack<To, N> converted(const Pack<From, N>& pack) {
        Pack<To, N> result;
        for (int i = 0; i < N; ++i) result.at[i] = To(pack.at[i]);
        return result;
    }
};

bool is_aligned(const View& view) {
    if (!view.data) return true;
    auto is_multiple = [](int64_t stride) { return stride % UNITS_PER_THREAD == 0; };
    return uintptr_t(view.data) % PACK_BYTES == 0 && view.strides[view.rank - 1] == 1 &&
           std::all_of(view.strides, view.strides + view.rank - 1, is_multiple);
}

// A matrix product, as the sums over some slices of its terms.
struct SlicedProduct {
    Matrix first;
    int slices;
    int64_t slice_step;

    SlicedProduct(const View& view) : first(view), slices(int(view.shape[0])), slice_step(view.strides[0]) {}

    // Adds GATES packs, `hidden` columns apart, to `sums`.
    template <typename Term, int GATES, typename T, int N>
    __device__ void add_to(Pack<T, N>* sums, int row, int unit, int hidden) const {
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

// What both passes use.
struct Step {
    int hidden;
    SlicedProduct product;
    Matrix mask, reset, previous_h, previous_c, kept;
};

struct ForwardStep : Step {
    Matrix inputs, bias, recurrent_bias, h, c, carried_c, history, previous_reset, restart_h, restart_c;
};

struct BackwardStep : Step {
    double clip;
    Matrix given_dh, given_dc, later_dh, later_dc, dh, dc, d_inputs, d_products, d_restart_h, d_restart_c;
};

template <typename T>
__device__ bool is_set(const Matrix& flags, int row) {
    return flags.data && *flags.at<T, 1>(row, 0) != 0;
}

template <typename Operand>
using Math = std::conditional_t<sizeof(Operand) == 2, FastMath, ExactMath>;

// Activations lie within ±1, so where operands have 16 bits they are kept as float16, which is finer than bfloat16.
template <typename Operand>
using KeptType = std::conditional_t<sizeof(Operand) == 2, __half, Operand>;

// The grid is (rows, blocks of units). Under a mask, each state is mask * new + (1 - mask) * previous.

template <typename Cell, typename T, typename Operand, int N>
__global__ void __launch_bounds__(STEP_THREADS, 8) step_forward(const __grid_constant__ ForwardStep step) {
    constexpr int GATES = Cell::GATES, KEPT = Cell::KEPT;
    int row = blockIdx.x, unit = (blockIdx.y * STEP_THREADS + threadIdx.x) * N;
    await_previous_kernel();
    if (unit >= step.hidden) return;
    Pack<Operand, N> inputs[GATES], history;
    Pack<T, N> biases[GATES], products[GATES] = {};
    for (int k = 0; k < GATES; ++k) {
        int column = k * step.hidden + unit;
        inputs[k] = step.inputs.load<Operand, N>(row, column);
        biases[k] = step.bias.load_or_zeros<T, N>(0, column);
        if (Cell::HAS_RECURRENT_BIAS) products[k] = step.recurrent_bias.load_or_zeros<T, N>(0, column);
    }
    Pack<T, N> h = step.previous_h.load_or_zeros<T, N>(row, unit), c = step.previous_c.load_or_zeros<T, N>(row, unit);
    if (is_set<T>(step.previous_reset, row)) h = step.restart_h.load_or_zeros<T, N>(row, unit);
    T mask = step.mask.data ? *step.mask.at<T, 1>(row, 0) : 1;
    step.product.add_to<Operand, GATES>(products, row, unit, step.hidden);

    Pack<KeptType<Operand>, N * KEPT> all_kept;
#pragma unroll
    for (int i = 0; i < N; ++i) {
        T input[GATES], product[GATES], kept[KEPT], new_h = h.at[i], new_c = c.at[i];
        for (int k = 0; k < GATES; ++k) input[k] = T(inputs[k].at[i]) + biases[k].at[i], product[k] = products[k].at[i];
        Cell::template forward<Math<Operand>>(input, product, new_h, new_c, kept);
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
    step.history.store(row, unit, history);
    step.h.store(row, unit, h);
    if (Cell::HAS_C) step.c.store_either<Operand>(row, unit, c), step.carried_c.store(row, unit, c);
    step.kept.store(row, unit * KEPT, all_kept);
}

template <typename Cell, typename T, typename Operand, int N>
__global__ void __launch_bounds__(STEP_THREADS, 8) step_backward(const __grid_constant__ BackwardStep step) {
    constexpr int GATES = Cell::GATES, KEPT = Cell::KEPT;
    int row = blockIdx.x, unit = (blockIdx.y * STEP_THREADS + threadIdx.x) * N;
    await_previous_kernel();
    if (unit >= step.hidden) return;
    auto load = [&](const Matrix& matrix, bool is_used) {
        return is_used ? matrix.load_either<Operand, T, N>(row, unit) : Pack<T, N>{};
    };
    auto all_kept = step.kept.load<KeptType<Operand>, N * KEPT>(row, unit * KEPT);
    Pack<T, N> h = load(step.previous_h, Cell::USES_PREVIOUS_H), c = load(step.previous_c, Cell::HAS_C);
    Pack<T, N> given_dh = load(step.given_dh, true), given_dc = load(step.given_dc, Cell::HAS_C);
    Pack<T, N> dh = load(step.later_dh, true), dc = load(step.later_dc, Cell::HAS_C);
    T mask = step.mask.data ? *step.mask.at<T, 1>(row, 0) : 1;
    step.product.add_to<T, 1>(&dh, row, unit, 0);
    if (is_set<T>(step.reset, row)) {
        Pack<T, N> restart_dh = load(step.d_restart_h, true), restart_dc = load(step.d_restart_c, true);
        for (int i = 0; i < N; ++i) restart_dh.at[i] += dh.at[i], restart_dc.at[i] += dc.at[i];
        step.d_restart_h.store(row, unit, restart_dh), step.d_restart_c.store(row, unit, restart_dc);
        dh = dc = {};
    }

    Pack<Operand, N> d_inputs[GATES], d_products[GATES];
#pragma unroll
    for (int i = 0; i < N; ++i) {
        T kept[KEPT], d_input[GATES], d_product[GATES];
        for (int k = 0; k < KEPT; ++k) kept[k] = T(all_kept.at[i * KEPT + k]);
        // The cell gets the mask's share of each gradient, and the rest goes around it. A masked cell may hold NaN.
        T total_dh = dh.at[i] + given_dh.at[i], total_dc = dc.at[i] + given_dc.at[i];
        T cell_dh = mask * total_dh, cell_dc = mask * total_dc;
        Cell::template backward<Math<Operand>>(kept, h.at[i], c.at[i], T(step.clip), cell_dh, cell_dc, d_input,
                                               d_product);
        auto unless_masked = [&](T x) { return mask == 0 ? T(0) : x; };
        dh.at[i] = unless_masked(cell_dh) + weigh(1 - mask, total_dh);
        dc.at[i] = unless_masked(cell_dc) + weigh(1 - mask, total_dc);
        for (int k = 0; k < GATES; ++k) {
            d_inputs[k].at[i] = Operand(unless_masked(d_input[k]));
            d_products[k].at[i] = Operand(unless_masked(d_product[k]));
        }
    }
    for (int k = 0; k < GATES; ++k) {
        step.d_inputs.store(row, k * step.hidden + unit, d_inputs[k]);
        if (Cell::HAS_RECURRENT_BIAS) step.d_products.store(row, k * step.hidden + unit, d_products[k]);
    }
    step.dh.store(row, unit, dh);
    if (Cell::HAS_C) step.dc.store(row, unit, dc);
}

int64_t length_of(const Recurrence& layer) { return layer.history.shape[0] - 1; }

// The step of an array that runs after `count` others in the forward pass, or nothing if there is no such step.
Matrix at_step(const Recurrence& layer, const View& array, int64_t count) {
    int64_t steps = length_of(layer);
    if (count < 0 || count >= steps) return {};
    return {array, layer.reverse ? steps - 1 - count : count};
}

// h after so many steps.
Matrix history_after(const Recurrence& layer, int64_t count) {
    return {layer.history, layer.reverse ? length_of(layer) - count : count};
}

// Whether the old h reaches the new one other than through the product.
bool passes_h_on(const Recurrence& layer) {
    return layer.mask.data || with_cell(layer.cell, [](auto cell) { return int(decltype(cell)::USES_PREVIOUS_H); });
}

Step common_part(const Recurrence& layer, int count, const View& product) {
    Matrix h = count ? at_step(layer, layer.h, count - 1) : Matrix(layer.initial_h);
    Matrix c = count ? at_step(layer, layer.c, count - 1) : Matrix(layer.initial_c);
    return {int(layer.history.shape[2]),       product,
            at_step(layer, layer.mask, count), at_step(layer, layer.reset, count),
            passes_h_on(layer) ? h : Matrix(), c,
            at_step(layer, layer.kept, count)};
}

template <typename Cell, typename T, typename Operand, int N>
int launch_step(void* stream, int64_t batch, const ForwardStep& step) {
    dim3 grid(unsigned(batch), blocks_for(step.hidden, N * STEP_THREADS));
    return launch_dependent(0, step_forward<Cell, T, Operand, N>, grid, STEP_THREADS, stream, step);
}

template <typename Cell, typename T, typename Operand, int N>
int launch_step(void* stream, int64_t batch, const BackwardStep& step) {
    dim3 grid(unsigned(batch), blocks_for(step.hidden, N * STEP_THREADS));
    return launch_dependent(0, step_backward<Cell, T, Operand, N>, grid, STEP_THREADS, stream, step);
}

// `others` are the arrays that the step uses besides the layer's.
template <typename AnyStep>
int dispatch(void* stream, const Recurrence& layer, const AnyStep& step, std::initializer_list<View> others) {
    auto own = {layer.bias, layer.recurrent_bias, layer.initial_h, layer.initial_c, layer.inputs, layer.kept, layer.h,
                layer.c,    layer.history,        layer.restart_h, layer.restart_c};
    bool aligned = step.hidden % UNITS_PER_THREAD == 0 && std::all_of(own.begin(), own.end(), is_aligned) &&
                   std::all_of(others.begin(), others.end(), is_aligned);
    int64_t batch = layer.history.shape[1];
    return with_cell(layer.cell, [&](auto cell) {
        using Cell = decltype(cell);
        if (layer.history.dtype == FLOAT64) return launch_step<Cell, double, double, 1>(stream, batch, step);
        if (layer.history.dtype == BFLOAT16) {
            return aligned ? launch_step<Cell, float, bfloat16, UNITS_PER_THREAD>(stream, batch, step)
                           : launch_step<Cell, float, bfloat16, 1>(stream, batch, step);
        }
        return aligned ? launch_step<Cell, float, float, UNITS_PER_THREAD>(stream, batch, step)
                       : launch_step<Cell, float, float, 1>(stream, batch, step);
    });
}

}  // namespace

int quagga_step_forward(void* stream, const Recurrence* layer, int32_t count, const View* product) {
    ForwardStep step = {common_part(*layer, count, *product)};
    step.inputs = at_step(*layer, layer->inputs, count);
    step.previous_reset = at_step(*layer, layer->reset, count - 1);
    step.restart_h = layer->restart_h;
    step.restart_c = layer->restart_c;
    step.bias = layer->bias;
    step.recurrent_bias = layer->recurrent_bias;
    step.h = at_step(*layer, layer->h, count);
    step.c = at_step(*layer, layer->c, count);
    if (step.c.has_16_bits) step.previous_c = step.carried_c = layer->initial_c;
    step.history = history_after(*layer, count + 1);
    return dispatch(stream, *layer, step, {*product});
}

int quagga_step_backward(void* stream, const Recurrence* layer, const RecurrenceGradients* d, int32_t count,
                         const View* product) {
    BackwardStep step = {common_part(*layer, count, *product), d->clip};
    step.previous_h = history_after(*layer, count);
    step.given_dh = at_step(*layer, d->h, count);
    step.given_dc = at_step(*layer, d->c, count);
    if (count < length_of(*layer) - 1) {
        if (passes_h_on(*layer)) step.later_dh = d->initial_h;
        step.later_dc = d->initial_c;
    }
    if (passes_h_on(*layer) || count == 0) step.dh = d->initial_h;
    step.dc = d->initial_c;
    step.d_restart_h = d->restart_h;
    step.d_restart_c = d->restart_c;
    step.d_inputs = at_step(*layer, d->inputs, count);
    step.d_products = at_step(*layer, d->products, count);
    return dispatch(
        stream, *layer, step,
        {*product, d->h, d->c, d->inputs, d->products, d->initial_h, d->initial_c, d->restart_h, d->restart_c});
}
