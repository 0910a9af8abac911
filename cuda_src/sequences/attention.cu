// The softmax between the two products of attention, which are cuBLAS's. A warp takes the row of one query.
//
// It reads the scores as the first product leaves them, and writes the weights as the second one wants its operand.
#include "common/indexed.cuh"

namespace {

// Calls body(example, query, row), where row(view) is where that query's row starts in a (B, heads, T, S) array.
template <typename Body>
__device__ void for_queries(const View& like, Body body) {
    const int64_t heads = like.shape[1], queries = like.shape[2], rows = like.shape[0] * heads * queries;
    for (int64_t index = global_thread() / WARP; index < rows; index += global_threads() / WARP) {
        int64_t matrix = divide(index, queries), example = divide(matrix, heads), query = index - matrix * queries;
        body(example, query, [&](const View& view) { return offset(view, example, matrix - example * heads, query); });
    }
}

template <typename Body>
__device__ void for_keys(int64_t count, Body body) {
#pragma unroll 4
    for (int64_t key = threadIdx.x % WARP; key < count; key += WARP) body(key);
}

template <typename T>
__global__ void forward(const __grid_constant__ View weights, const __grid_constant__ View scores,
                        const __grid_constant__ View mask, bool causal) {
    for_queries(scores, [&](int64_t example, int64_t query, auto row) {
        const int64_t keys = scores.shape[3], first = row(weights);
        const T* x = static_cast<const T*>(scores.data) + row(scores);
        auto score = [&](int64_t key) {
            bool is_hidden = (causal && key > query) || (mask.data && at<T>(mask, example, key) == 0);
            return is_hidden ? T(-INFINITY) : x[key];
        };
        T peak = -INFINITY, sum = 0;
        for_keys(keys, [&](int64_t key) { peak = fmax(peak, score(key)); });
        peak = finite_part(reduce_group<WARP>(peak, [](T a, T b) { return fmax(a, b); }));
        for_keys(keys, [&](int64_t key) { sum += exp(score(key) - peak); });
        sum = sum_group<WARP>(sum);
        const T scale = sum == 0 ? 0 : 1 / sum;
        const Elements out(weights.data, weights.dtype);
        for_keys(keys, [&](int64_t key) { out.store(first + key, exp(score(key) - peak) * scale); });
    });
}

// d_scores = w (dw - Σ w dw)
template <typename T>
__global__ void backward(const __grid_constant__ View d_scores, const __grid_constant__ View weights,
                         const __grid_constant__ View d_weights) {
    for_queries(d_weights, [&](int64_t, int64_t, auto row) {
        const int64_t keys = d_weights.shape[3], first_in = row(weights), first_out = row(d_scores);
        const T* dw = static_cast<const T*>(d_weights.data) + row(d_weights);
        const Elements w(weights.data, weights.dtype), out(d_scores.data, d_scores.dtype);
        T sum = 0;
        for_keys(keys, [&](int64_t key) { sum += weigh(w.load<T>(first_in + key), dw[key]); });
        sum = sum_group<WARP>(sum);
        for_keys(keys,
                 [&](int64_t key) { out.store(first_out + key, weigh(w.load<T>(first_in + key), dw[key] - sum)); });
    });
}

unsigned blocks_for_rows(const View& view) {
    return blocks_for(view.shape[0] * view.shape[1] * view.shape[2], THREADS / WARP);
}

}  // namespace

int quagga_attention_softmax(void* stream, const View* weights, const View* scores, const View* mask, int32_t causal) {
    return with_real_type(scores->dtype, [&](auto zero) {
        return launch(forward<decltype(zero)>, blocks_for_rows(*scores), THREADS, stream, *weights, *scores, *mask,
                      bool(causal));
    });
}

int quagga_attention_softmax_backward(void* stream, const View* d_scores, const View* weights, const View* d_weights) {
    return with_real_type(d_weights->dtype, [&](auto zero) {
        return launch(backward<decltype(zero)>, blocks_for_rows(*d_weights), THREADS, stream, *d_scores, *weights,
                      *d_weights);
    });
}
