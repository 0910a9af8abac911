// Euclidean distances and their gradients, as sums over the differences themselves.
//
// Expanding ‖x - y‖² into matrix products would cancel away all the digits of a short distance.
#include "strided.cuh"

namespace {

enum Operand { X, Y, SCALE, WEIGHTS, OUT, OPERANDS };

constexpr int64_t ENOUGH_THREADS = 1 << 14;  // With fewer results than this, a warp shares each.

struct Arguments {
    Walk<OPERANDS> kept, summed;
    void* data[OPERANDS];
    int part;
};

template <typename T, int GROUP>
__global__ void distance(const __grid_constant__ Arguments args, T beta) {
    for (int64_t index = global_thread() / GROUP; index < args.kept.size; index += global_threads() / GROUP) {
        auto place = args.kept.element(index);
        T total = 0;
#pragma unroll 4
        for (int64_t term = threadIdx.x % GROUP; term < args.summed.size; term += GROUP) {
            auto at = args.summed.element(term);
            auto load = [&](Operand k) {
                return args.data[k] ? static_cast<const T*>(args.data[k])[place.offsets[k] + at.offsets[k]] : T(1);
            };
            T scale = load(SCALE), gap = load(X) - load(Y), scaled = scale * gap;
            total += weigh(load(WEIGHTS), scaled * (args.part == VALUE ? scaled : args.part == BY_SCALE ? gap : scale));
        }
        if constexpr (GROUP > 1) total = sum_group<GROUP>(total);
        if (threadIdx.x % GROUP) continue;
        T& out = static_cast<T*>(args.data[OUT])[place.offsets[OUT]];
        total = args.part == VALUE ? sqrt(total) : args.part == BY_Y ? -total : total;
        out = beta == 0 ? total : total + beta * out;
    }
}

}  // namespace

int quagga_distance(void* stream, int32_t part, const View* out, const View* x, const View* y, const View* scale,
                    const View* weights, double beta) {
    Arguments args = {{}, {}, {x->data, y->data, scale->data, weights->data, out->data}, part};
    for (int axis = x->rank - 1; axis >= 0; --axis) {
        if (out->shape[axis] == 1) {
            args.summed.add_outer_axis({x, y, scale, weights, nullptr}, axis);
        } else {
            args.kept.add_outer_axis({x, y, scale, weights, out}, axis);
        }
    }
    // Neighbouring threads must read neighbouring elements of y, whichever kind of axis is innermost.
    bool shared = args.summed.strides[0][Y] == 1 || args.kept.size < ENOUGH_THREADS;
    return with_real_type(out->dtype, [&](auto zero) {
        using T = decltype(zero);
        if (shared)
            return launch(distance<T, WARP>, blocks_for(args.kept.size, THREADS / WARP), THREADS, stream, args,
                          T(beta));
        return launch(distance<T, 1>, blocks_for(args.kept.size), THREADS, stream, args, T(beta));
    });
}
