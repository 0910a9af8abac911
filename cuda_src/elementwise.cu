// out = alpha * operation(a, b, c; p, q) + beta * out, for every operation that works element by element.
#include <type_traits>

#include "strided.cuh"

namespace {

constexpr int MOST_INPUTS = 3;

struct Arguments {
    Walk<1 + MOST_INPUTS> walk;
    Elements out, inputs[MOST_INPUTS];
    int operation;
};

// An absent input is 1, which makes COPY a fill and each _BACKWARD the bare slope.
template <typename T>
__device__ T evaluate(int operation, T a, T b, T c, T p, T q) {
    switch (operation) {
        case ADD: return a + b;
        case SUBTRACT: return a - b;
        case MULTIPLY: return a * b * c;
        case CLIP: return clamp(a, p, q);
        case SELECT: return a == p ? q : b;
    }
    if constexpr (std::is_floating_point_v<T>) {
        switch (operation) {  // Going backward, a is the function's result and b its gradient.
            case TANH: return tanh(a);
            case TANH_BACKWARD: return b * (1 - a * a);
            case SIGMOID: return sigmoid(a);
            case SIGMOID_BACKWARD: return b * a * (1 - a);
            case RELU: return a < 0 ? 0 : a;
            case RELU_BACKWARD: return a > 0 ? b : 0;
        }
    }
    return a;
}

template <typename T>
__global__ void elementwise(const __grid_constant__ Arguments args, int64_t quads, T alpha, T beta, T p, T q) {
    for (int64_t index = global_thread(); index < quads; index += global_threads()) {
        auto place = args.walk.quad(index);
        Quad<T> x[MOST_INPUTS];
#pragma unroll
        for (int k = 0; k < MOST_INPUTS; ++k) {
            const Elements& input = args.inputs[k];
            x[k] = input.data ? input.load<T>(place.offsets[k + 1], args.walk.step(k + 1), place.count)
                              : Quad<T>{1, 1, 1, 1};
        }
        if (args.operation != COPY) {
#pragma unroll
            for (int i = 0; i < 4; ++i) x[0].at[i] = evaluate(args.operation, x[0].at[i], x[1].at[i], x[2].at[i], p, q);
        }
        args.out.blend(place.offsets[0], args.walk.step(0), place.count, x[0], alpha, beta);
    }
}

}  // namespace

int quagga_elementwise(void* stream, int32_t operation, const View* out, const View* inputs, int32_t count,
                       double alpha, double beta, double p, double q) {
    View given[MOST_INPUTS] = {};
    std::copy(inputs, inputs + count, given);
    Arguments args = {{{out, &given[0], &given[1], &given[2]}, out->rank}, *out, {given[0], given[1], given[2]}, operation};
    int64_t quads = args.walk.quads();
    return with_any_type(out->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(elementwise<T>, blocks_for(quads), THREADS, stream, args, quads, T(alpha), T(beta), T(p), T(q));
    });
}
