// The highest element along the last axis, and its place.
#include "common/maximum.cuh"

#include <limits>
#include <type_traits>

#include "common/strided.cuh"

namespace {

enum Operand { X, MASK, VALUES, PLACES, OPERANDS };

struct Arguments {
    Walk<OPERANDS> walk;  // over rows
    Elements x, mask, values, places;
    int64_t width, x_step, mask_step;
};

// GROUP threads share a row. Where rows lie side by side in memory, a GROUP of 1 makes neighbours read neighbours.
template <typename T, int GROUP>
__global__ void maximum(const __grid_constant__ Arguments args, T lowest) {
    for (int64_t row = global_thread() / GROUP; row < args.walk.size; row += global_threads() / GROUP) {
        auto at = args.walk.element(row);
        Highest<T, GROUP> best = {lowest};
        for (int64_t column = threadIdx.x % GROUP; column < args.width; column += GROUP) {
            if (args.mask.data && args.mask.load<double>(at.offsets[MASK] + column * args.mask_step) == 0) continue;
            best.see(args.x.load<T>(at.offsets[X] + column * args.x_step), column);
        }
        best.share();
        if (threadIdx.x % GROUP) continue;
        bool found = best.place < args.width;
        if (args.values.data) args.values.store(at.offsets[VALUES], found ? best.value : T(0));
        args.places.store(at.offsets[PLACES], found ? best.place : -1);
    }
}

}  // namespace

int quagga_maximum(void* stream, const View* values, const View* places, const View* x, const View* mask) {
    int last = x->rank - 1;
    Arguments args = {{{x, mask, values, places}, last},
                      *x,
                      *mask,
                      *values,
                      *places,
                      x->shape[last],
                      x->strides[last],
                      mask->strides[last]};
    return with_any_type(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        using Limits = std::numeric_limits<T>;
        T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
        int64_t rows = args.walk.size;
        if (args.x_step != 1) return launch(maximum<T, 1>, blocks_for(rows), THREADS, stream, args, lowest);
        if (args.width > 1024) return launch(maximum<T, THREADS>, blocks_for(rows, 1), THREADS, stream, args, lowest);
        return launch(maximum<T, WARP>, blocks_for(rows, THREADS / WARP), THREADS, stream, args, lowest);
    });
}
