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

// A lane's share of a row, as adjust(key, load(key)) gives it. The first HELD values are loaded once, all in flight
// together, and any others at each use.
template <typename Load, typename Adjust>
class Row {
   public:
    __device__ Row(int keys, Load load, Adjust adjust) : keys(keys), load(load), adjust(adjust) {
#pragma unroll
        for (int i = 0; i < HELD; ++i) held[i] = load(smaller(key(i), keys - 1));
        __syncwarp();  // Otherwise each load moves to its first use.
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            if (key(i) < keys) held[i] = adjust(key(i), held[i]);
        }
    }

    template <typename Body>
    __device__ __forceinline__ void for_each(Body body) const {
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            if (key(i) < keys) body(key(i), held[i]);
        }
#pragma unroll 4
        for (int k = key(HELD); k < keys; k += WARP) body(k, adjust(k, load(k)));
    }

   private:
    static constexpr int HELD = 16;
    const int keys;
    const Load load;
    const Adjust adjust;
    decltype(load(0)) held[HELD];

    static __device__ int key(int i) { return i * WARP + threadIdx.x % WARP; }
};

template <typename T, typename Weight>
__global__ void __launch_bounds__(THREADS, sizeof(T) == 4 ? 3 : 1)
    forward(const __grid_constant__ View weights, const __grid_constant__ View scores,
            const __grid_constant__ View mask, bool causal) {
    for_queries(scores, [&](int64_t example, int64_t query, auto row) {
        const T* x = static_cast<const T*>(scores.data) + row(scores);
        const Row own(
            int(scores.shape[3]), [&](int key) { return x[key]; },
            [&](int key, T score) {
                return (causal && key > query) || (mask.data && at<T>(mask, example, key) == 0) ? T(-INFINITY) : score;
            });
        T peak = -INFINITY, sum = 0;
        own.for_each([&](int, T score) { peak = fmax(peak, score); });
        peak = finite_part(reduce_group<WARP>(peak, [](T a, T b) { return fmax(a, b); }));
        own.for_each([&](int, T score) { sum += exp(score - peak); });
        sum = sum_group<WARP>(sum);
        const T scale = sum == 0 ? 0 : 1 / sum;
        Weight* out = static_cast<Weight*>(weights.data) + row(weights);
        own.for_each([&](int key, T score) { out[key] = Weight(exp(score - peak) * scale); });
    });
}

// d_scores = w (dw - Σ w dw)
template <typename T, typename Weight>
__global__ void __launch_bounds__(THREADS, sizeof(T) == 4 ? 3 : 1)
    backward(const __grid_constant__ View d_scores, const __grid_constant__ View weights,
             const __grid_constant__ View d_weights) {
    struct Pair {
        T w, dw;
    };
    for_queries(d_weights, [&](int64_t, int64_t, auto row) {
        const Weight* w = static_cast<const Weight*>(weights.data) + row(weights);
        const T* dw = static_cast<const T*>(d_weights.data) + row(d_weights);
        const Row own(
            int(d_weights.shape[3]), [&](int key) { return Pair{T(w[key]), dw[key]}; }, [](int, Pair x) { return x; });
        T sum = 0;
        own.for_each([&](int, Pair x) { sum += weigh(x.w, x.dw); });
        sum = sum_group<WARP>(sum);
        Weight* out = static_cast<Weight*>(d_scores.data) + row(d_scores);
        own.for_each([&](int key, Pair x) { out[key] = Weight(weigh(x.w, x.dw - sum)); });
    });
}

// Calls `body` with a value of the scores' type, and one of the weights'.
template <typename Body>
int with_types(const View& scores, const View& weights, Body body) {
    if (weights.dtype == BFLOAT16) return body(float(), bfloat16());
    return with_real_type(scores.dtype, [&](auto zero) { return body(zero, zero); });
}

unsigned blocks_for_rows(const View& view) {
    return blocks_for(view.shape[0] * view.shape[1] * view.shape[2], THREADS / WARP);
}

}  // namespace

int quagga_attention_softmax(void* stream, const View* weights, const View* scores, const View* mask, int32_t causal) {
    return with_types(*scores, *weights, [&](auto score, auto weight) {
        return launch(forward<decltype(score), decltype(weight)>, blocks_for_rows(*scores), THREADS, stream, *weights,
                      *scores, *mask, bool(causal));
    });
}

int quagga_attention_softmax_backward(void* stream, const View* d_scores, const View* weights, const View* d_weights) {
    return with_types(*d_weights, *weights, [&](auto score, auto weight) {
        return launch(backward<decltype(score), decltype(weight)>, blocks_for_rows(*d_weights), THREADS, stream,
                      *d_scores, *weights, *d_weights);
    });
}
