// Elementwise calls on any rank and dtype. Most calls are simpler than that, and go to fusion.cu.
#include "elementwise/elementwise.cuh"

namespace {

struct Arguments {
    Walk<1 + MAX_INPUTS> walk;
    Elements out, inputs[MAX_INPUTS];
    int operation;
    Dropout dropout;
};

template <typename T>
__global__ void elementwise(const __grid_constant__ Arguments args, int64_t quads, T alpha, T beta, T p, T q) {
    for (int64_t index = global_thread(); index < quads; index += global_threads()) {
        auto place = args.walk.quad(index);
        Quad<T> x[MAX_INPUTS];
#pragma unroll
        for (int k = 0; k < MAX_INPUTS; ++k) {
            const Elements& input = args.inputs[k];
            x[k] = input.data ? input.load<T>(place.offsets[k + 1], args.walk.step(k + 1), place.count)
                              : Quad<T>{1, 1, 1, 1};
        }
        if (args.dropout.draws) drop(args.dropout, place.position, x[0]);
        evaluate(args.operation, x[0], x[1], x[2], p, q);
        args.out.blend(place.offsets[0], args.walk.step(0), place.count, x[0], alpha, beta);
    }
}

int run_alone(void* stream, const Elementwise& call) {
    const auto& [a, b, c] = call.inputs;
    Arguments args = {{{&call.out, &a, &b, &c}, call.out.rank}, call.out, {a, b, c}, call.operation, call.dropout};
    int64_t quads = args.walk.quads();
    return with_any_type(call.out.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(elementwise<T>, blocks_for(quads), THREADS, stream, args, quads, T(call.alpha), T(call.beta),
                      T(call.p), T(call.q));
    });
}

}  // namespace

int quagga_elementwise(void* stream, const Elementwise* calls, int32_t count) {
    for (int first = 0, taken; first < count; first += std::max(taken, 1)) {
        RETURN_IF_FAILED(run_fused(stream, calls + first, count - first, taken));
        if (!taken) RETURN_IF_FAILED(run_alone(stream, calls[first]));
    }
    return cudaSuccess;
}
