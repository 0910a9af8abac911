// The criteria that read class labels. Classes lie along the last axis.
#include "common/by_row.cuh"

namespace {

enum Operand { X, LABELS, MASK, LOSSES, WEIGHTS, OPERANDS };
constexpr Operand SLOPES = WEIGHTS;  // No criterion has both.

using Arguments = RowArguments<OPERANDS>;

template <typename T>
struct Row {
    const Arguments& args;
    Arguments::Place place;

    __device__ T& at(Operand k, int64_t column = 0) const {
        return static_cast<T*>(args.elements[k].data)[args.offset(place, k, column)];
    }
    __device__ int64_t label(int64_t column = 0) const { return args.load<int64_t>(place, LABELS, column); }
    __device__ T mask() const { return args.elements[MASK].data ? args.load<T>(place, MASK) : 1; }
    __device__ bool check(int64_t label) const { return check_index(label, args.width, args.report); }
};

template <typename T>
__global__ void nll_forward(const __grid_constant__ Arguments args, Elements class_weights, int64_t class_step) {
    for (int64_t index = global_thread(); index < args.walk.size; index += global_threads()) {
        Row<T> row = {args, args.walk.element(index)};
        int64_t label = row.label();
        T mask = row.mask(), loss = 0, weight = 0;
        if (mask != 0 && row.check(label)) {
            loss = -row.at(X, label);
            weight = class_weights.data ? mask * class_weights.load<T>(label * class_step) : mask;
        }
        row.at(LOSSES) = loss;
        row.at(WEIGHTS) = weight;
    }
}

// X is the gradient here. Each row changes one element of its own, so no two additions meet.
template <typename T>
__global__ void nll_backward(const __grid_constant__ Arguments args, T alpha) {
    for (int64_t index = global_thread(); index < args.walk.size; index += global_threads()) {
        Row<T> row = {args, args.walk.element(index)};
        int64_t label = row.label();
        T weight = row.at(WEIGHTS);
        if (weight != 0 && row.check(label)) row.at(X, label) -= alpha * weight;
    }
}

constexpr int MAX_MARGIN_BLOCKS = 1024;  // Each has a row of scratch memory.

// A block takes a row. A thread visits the pairs of a class that is no label, and a warp those of a label, so no
// slope is added up in memory.
template <typename T>
__global__ void multilabel_margin(const __grid_constant__ Arguments args, int64_t* scratch) {
    int64_t width = args.width, *repeats = scratch + blockIdx.x * width;  // how often each class is a label
    for (int64_t index = blockIdx.x; index < args.walk.size; index += gridDim.x) {
        Row<T> row = {args, args.walk.element(index)};
        int64_t length = row.mask() != 0 ? width : 0;
        for (int64_t k = threadIdx.x; k < length; k += THREADS) {
            if (row.label(k) == -1) length = k;
        }
        length = reduce_group<THREADS>(length, [](int64_t a, int64_t b) { return smaller(a, b); });
        for (int64_t i = threadIdx.x; i < width; i += THREADS) {
            if (i < length) row.check(row.label(i));
            int64_t found = 0;
            for (int64_t k = 0; k < length; ++k) found += row.label(k) == i;
            repeats[i] = found;
        }
        __syncthreads();
        T loss = 0;
        for (int64_t i = threadIdx.x; i < width; i += THREADS) {
            if (repeats[i]) continue;
            T own = row.at(X, i);
            int64_t slope = 0;
            for (int64_t k = 0; k < length; ++k) {
                int64_t label = row.label(k);
                T excess = label >= 0 && label < width ? 1 - row.at(X, label) + own : 0;
                loss += excess <= 0 ? 0 : excess;
                slope += excess > 0;
            }
            row.at(SLOPES, i) = T(slope) / T(width);
        }
        for (int64_t k = threadIdx.x / WARP; k < length; k += THREADS / WARP) {
            int64_t label = row.label(k), violated = 0;
            if (label < 0 || label >= width) continue;
            T own = row.at(X, label);
#pragma unroll 8
            for (int64_t i = threadIdx.x % WARP; i < width; i += WARP)
                violated += !repeats[i] & (1 - own + row.at(X, i) > 0);
            violated = sum_group<WARP>(violated);
            if (threadIdx.x % WARP == 0) row.at(SLOPES, label) = T(-violated * repeats[label]) / T(width);
        }
        loss = sum_group<THREADS>(loss);  // Its barriers also keep the next row from `repeats`.
        if (threadIdx.x == 0) row.at(LOSSES) = loss / T(width);
    }
}

}  // namespace

int quagga_nll_forward(void* stream, const View* losses, const View* weights, const View* x, const View* labels,
                       const View* class_weights, const View* mask, BadIndex* report) {
    Arguments args({x, labels, mask, losses, weights}, report);
    return with_real_type(x->dtype, [&](auto zero) {
        return launch(nll_forward<decltype(zero)>, blocks_for(args.walk.size), THREADS, stream, args,
                      Elements(*class_weights), class_weights->strides[0]);
    });
}

int quagga_nll_backward(void* stream, const View* dx, const View* labels, const View* weights, double alpha,
                        BadIndex* report) {
    Arguments args({dx, labels, nullptr, nullptr, weights}, report);
    return with_real_type(dx->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(nll_backward<T>, blocks_for(args.walk.size), THREADS, stream, args, T(alpha));
    });
}

int quagga_multilabel_margin(void* stream, Scratch* scratch, const View* losses, const View* slopes, const View* x,
                             const View* labels, const View* mask, BadIndex* report) {
    Arguments args({x, labels, mask, losses, slopes}, report);
    unsigned blocks = unsigned(std::min<int64_t>(args.walk.size, MAX_MARGIN_BLOCKS));
    RETURN_IF_FAILED(reserve(scratch, blocks * args.width * sizeof(int64_t)));
    return with_real_type(x->dtype, [&](auto zero) {
        return launch(multilabel_margin<decltype(zero)>, blocks, THREADS, stream, args,
                      static_cast<int64_t*>(scratch->data));
    });
}
