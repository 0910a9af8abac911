// Array expressions, element by element, in every dtype. Training's elementwise calls are in elementwise.cu.
#include "array/ufunc.cuh"

namespace {

enum Operand { OUT, A, B, OPERANDS };

// A kernel serves one family of functions, and chooses among them once for all the elements of a thread.
enum Family { CAST, UNARY, ARITHMETIC, COSTLY, COMPARISON };

struct Arguments {
    Walk<OPERANDS> walk;
    Elements arrays[OPERANDS];
    int ufunc;
};

template <Family FAMILY, typename T, typename Each>
__device__ __forceinline__ void with_function(int ufunc, Each each) {
    if constexpr (FAMILY == CAST) each([](T a, T) { return a; });
    if constexpr (FAMILY == UNARY) with_unary<T>(ufunc, each);
    if constexpr (FAMILY == ARITHMETIC) with_arithmetic<T>(ufunc, each);
    if constexpr (FAMILY == COSTLY) with_costly<T>(ufunc, each);
    if constexpr (FAMILY == COMPARISON) with_comparison<T>(ufunc, each);
}

// Any strides and any mixture of dtypes.
template <Family FAMILY, typename T>
__global__ void strided(const __grid_constant__ Arguments args, int64_t first, int64_t quads, T constant) {
    for (int64_t index = first + global_thread(); index < quads; index += global_threads()) {
        auto place = args.walk.quad(index);
        auto load = [&](int k) {
            const Elements& input = args.arrays[k];
            return input.data ? input.load<T>(place.offsets[k], args.walk.step(k), place.count)
                              : Quad<T>{constant, constant, constant, constant};
        };
        Quad<T> a = load(A), b = FAMILY >= ARITHMETIC ? load(B) : a;
        with_function<FAMILY, T>(args.ufunc, [&](auto function) {
#pragma unroll
            for (int i = 0; i < 4; ++i) a.at[i] = function(a.at[i], b.at[i]);
        });
        args.arrays[OUT].store(place.offsets[OUT], args.walk.step(OUT), place.count, a);
    }
}

template <typename T, typename Out>
constexpr int WIDTH = PACK_BYTES / (sizeof(T) > sizeof(Out) ? sizeof(T) : sizeof(Out));

// How many packs of each input a thread has in flight.
template <Family FAMILY, typename T>
constexpr int DEPTH = FAMILY == COSTLY ? 1
                      : sizeof(T) == 1 ? 2
                                       : 4;

// Rows of whole, aligned packs. An input may also be constant along the rows.
template <Family FAMILY, typename T, typename Out>
__global__ void packed(const __grid_constant__ Arguments args, int64_t packs, T constant) {
    constexpr int N = WIDTH<T, Out>, D = DEPTH<FAMILY, T>;
    int64_t first = int64_t(blockIdx.x) * (THREADS * D) + threadIdx.x;
    Walk<OPERANDS>::Place places[D];
#pragma unroll
    for (int d = 0; d < D; ++d) places[d] = args.walk.element(smaller(first + d * THREADS, packs - 1) * N);

    Pack<T, N> a[D], b[D] = {};
    auto load = [&](int k, Pack<T, N>(&values)[D]) {
        const T* data = static_cast<const T*>(args.arrays[k].data);
        if (args.walk.step(k)) {
#pragma unroll
            for (int d = 0; d < D; ++d) values[d] = load_pack<N>(data + places[d].offsets[k]);
        } else {
#pragma unroll
            for (int d = 0; d < D; ++d) {
                T value = data ? data[places[d].offsets[k]] : constant;
#pragma unroll
                for (int i = 0; i < N; ++i) values[d].at[i] = value;
            }
        }
    };
    load(A, a);
    if (FAMILY >= ARITHMETIC) load(B, b);

    with_function<FAMILY, T>(args.ufunc, [&](auto function) {
#pragma unroll
        for (int d = 0; d < D; ++d) {
            Pack<Out, N> result;
#pragma unroll
            for (int i = 0; i < N; ++i) result.at[i] = Out(function(a[d].at[i], b[d].at[i]));
            Out* to = static_cast<Out*>(args.arrays[OUT].data) + places[d].offsets[OUT];
            if (first + d * THREADS < packs) store_pack(to, result);
        }
    });
}

// How many of the first elements `packed` can take: all, none, or a lone row's up to a whole pack and quad.
template <typename T, typename Out>
int64_t packable(const Arguments& args, int dtype) {
    constexpr int N = WIDTH<T, Out>;
    const auto& walk = args.walk;
    for (int k = OUT; k < OPERANDS; ++k) {
        const Elements& array = args.arrays[k];
        if (k != OUT && array.data && array.dtype != dtype) return 0;
        if (k != OUT && !walk.strides[0][k]) continue;
        bool is_aligned = uintptr_t(array.data) % (N * (k == OUT ? sizeof(Out) : sizeof(T))) == 0;
        if (walk.strides[0][k] != 1 || !is_aligned || !steps_by_packs(walk, k, 1, N)) return 0;
    }
    if (walk.shape[0] % N == 0) return walk.size;
    return walk.rank > 1 ? 0 : walk.size - walk.size % std::max(N, 4);
}

template <Family FAMILY, typename T>
int run(void* stream, const Arguments& args, int dtype, T constant) {
    int64_t done = 0;
    RETURN_IF_FAILED(with_exact_type(args.arrays[OUT].dtype, [&](auto zero) -> int {
        using Out = decltype(zero);
        if constexpr (FAMILY == CAST || std::is_same_v<Out, std::conditional_t<FAMILY == COMPARISON, bool, T>>) {
            done = packable<T, Out>(args, dtype);
            int64_t packs = done / WIDTH<T, Out>;
            unsigned blocks = unsigned(ceil_div(packs, THREADS * DEPTH<FAMILY, T>));
            return launch(packed<FAMILY, T, Out>, blocks, THREADS, stream, args, packs, constant);
        } else {
            return cudaSuccess;
        }
    }));
    if (done == args.walk.size) return cudaSuccess;
    int64_t first = done / 4, quads = args.walk.quads();
    return launch(strided<FAMILY, T>, blocks_for(quads - first), THREADS, stream, args, first, quads, constant);
}

}  // namespace

int quagga_ufunc(void* stream, int32_t ufunc, int32_t dtype, const View* out, const View* a, const View* b,
                 const void* constant) {
    Arguments args = {{}, {*out, *a, *b}, ufunc};
    auto axes = axes_outwards(*out);
    for (int k = 0; k < out->rank; ++k) args.walk.add_outer_axis({out, a, b}, axes[k]);
    if (!args.walk.size) return cudaSuccess;
    if (ufunc == UFUNC_COPY && a->data && a->dtype == out->dtype) {
        bool taken;
        RETURN_IF_FAILED(run_transposed(stream, args.walk, *out, *a, taken));
        if (taken) return cudaSuccess;
    }
    return with_exact_type(dtype, [&](auto value) {
        if (constant) memcpy(&value, constant, sizeof(value));
        if (ufunc >= UFUNC_EQUAL) return run<COMPARISON>(stream, args, dtype, value);
        if (ufunc >= UFUNC_POWER) return run<COSTLY>(stream, args, dtype, value);
        if (ufunc >= UFUNC_ADD) return run<ARITHMETIC>(stream, args, dtype, value);
        if (ufunc >= UFUNC_NEGATIVE) return run<UNARY>(stream, args, dtype, value);
        return run<CAST>(stream, args, dtype, value);
    });
}
