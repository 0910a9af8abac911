// Euclidean distances and their gradients, as sums over the differences themselves.
//
// Expanding ‖x - y‖² into matrix products would cancel away all the digits of a short distance. But as in a product,
// each operand spans only two of the three axes, so a thread's cube of 4 x 4 x 4 terms needs just a patch of each.
#include "common/strided.cuh"

namespace {

enum Operand { X, Y, SCALE, WEIGHTS, OUT, OPERANDS };
enum Axis { ROWS, FEATURES, CENTRES, AXES };

constexpr int64_t ENOUGH_THREADS = 1 << 17;  // With fewer patches of results than this, a warp shares each.

struct Arguments {
    Walk<OPERANDS> rows;
    void* data[OPERANDS];
    int64_t lengths[AXES], steps[OPERANDS][AXES];
    int quantity;
};

// One operand's 4 x 4 elements from a corner. Its lines follow each other DOWN one axis, and run ACROSS a later one.
template <typename T, int DOWN, int ACROSS>
struct Patch {
    Quad<T> lines[4] = {};

    Patch() = default;

    // What lies beyond the end is 0, and an absent operand is 1.
    __device__ Patch(const Arguments& args, Operand k, const int64_t (&corner)[AXES]) {
        for (Quad<T>& line : lines) line = args.data[k] ? Quad<T>{} : Quad<T>{1, 1, 1, 1};
        if (!args.data[k]) return;
        for_lines(args, k, corner, [&](Elements elements, int64_t at, int64_t step, int count, Quad<T>& line) {
            line = elements.load<T>(at, step, count);
        });
    }

    __device__ T& operator[](const int (&at)[AXES]) { return lines[at[DOWN]].at[at[ACROSS]]; }

    template <typename Body>
    __device__ void for_lines(const Arguments& args, Operand k, const int64_t (&corner)[AXES], Body body) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            int64_t line = corner[DOWN] + i, step = args.steps[k][ACROSS];
            if (line >= args.lengths[DOWN]) continue;
            int64_t start = DOWN == ROWS ? args.rows.element(line).offsets[k] : line * args.steps[k][DOWN];
            body(Elements(args.data[k], sizeof(T) == 8 ? FLOAT64 : FLOAT32), start + corner[ACROSS] * step, step,
                 quad_count(corner[ACROSS], args.lengths[ACROSS]), lines[i]);
        }
    }
};

// GROUP threads share a patch of results.
template <typename T, int SUMMED, int GROUP>
__global__ void __launch_bounds__(THREADS) distance(const __grid_constant__ Arguments args, int64_t patches, T beta) {
    constexpr int DOWN = SUMMED == ROWS ? FEATURES : ROWS, ACROSS = SUMMED == CENTRES ? FEATURES : CENTRES;
    for (int64_t index = global_thread() / GROUP; index < patches; index += global_threads() / GROUP) {
        int64_t corner[AXES], in_line = ceil_div(args.lengths[ACROSS], 4), line = divide(index, in_line);
        corner[DOWN] = 4 * line, corner[ACROSS] = 4 * (index - line * in_line);
        Patch<T, DOWN, ACROSS> totals;
        for (corner[SUMMED] = threadIdx.x % GROUP * 4; corner[SUMMED] < args.lengths[SUMMED];
             corner[SUMMED] += 4 * GROUP) {
            Patch<T, ROWS, FEATURES> x(args, X, corner);
            Patch<T, FEATURES, CENTRES> y(args, Y, corner), scale(args, SCALE, corner);
            Patch<T, ROWS, CENTRES> weights;
            if constexpr (SUMMED != FEATURES) weights = {args, WEIGHTS, corner};
#pragma unroll
            for (int term = 0; term < 64; ++term) {
                const int at[AXES] = {term / 16, term / 4 % 4, term % 4};
                T gap = x[at] - y[at], scaled = scale[at] * gap;
                if constexpr (SUMMED == FEATURES) {
                    totals[at] += scaled * scaled;
                } else if (weights[at] != 0) {
                    totals[at] +=
                        weights[at] * scaled * (SUMMED == ROWS && args.quantity == BY_SCALE ? gap : scale[at]);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            T& total = totals.lines[i / 4].at[i % 4];
            if constexpr (GROUP > 1) total = sum_group<GROUP>(total);
            if constexpr (SUMMED == FEATURES) total = sqrt(total);
        }
        if (threadIdx.x % GROUP) continue;
        totals.for_lines(args, OUT, corner, [&](Elements out, int64_t at, int64_t step, int count, Quad<T>& line) {
            out.blend(at, step, count, line, T(args.quantity == BY_Y ? -1 : 1), beta);
        });
    }
}

template <typename T, int SUMMED>
int sum_along(void* stream, const Arguments& args, T beta) {
    int64_t patches = 1;
    for (int axis = 0; axis < AXES; ++axis) patches *= axis == SUMMED ? 1 : ceil_div(args.lengths[axis], 4);
    if (patches < ENOUGH_THREADS && args.lengths[SUMMED] >= WARP)
        return launch(distance<T, SUMMED, WARP>, blocks_for(patches * WARP), THREADS, stream, args, patches, beta);
    return launch(distance<T, SUMMED, 1>, blocks_for(patches), THREADS, stream, args, patches, beta);
}

}  // namespace

int quagga_distance(void* stream, int32_t quantity, const View* out, const View* x, const View* y, const View* scale,
                    const View* weights, double beta) {
    const View* const views[OPERANDS] = {x, y, scale, weights, out};
    int leading = x->rank - 2;
    Arguments args = {{views, leading}};
    args.quantity = quantity, args.lengths[ROWS] = args.rows.size;
    for (int k = 0; k < OPERANDS; ++k) args.data[k] = views[k]->data;
    for (int axis : {FEATURES, CENTRES}) {
        args.lengths[axis] = x->shape[leading + axis - FEATURES];
        for (int k = 0; k < OPERANDS; ++k) args.steps[k][axis] = views[k]->strides[leading + axis - FEATURES];
    }
    return with_real_type(out->dtype, [&](auto zero) {
        using T = decltype(zero);
        auto sum = quantity == VALUE  ? sum_along<T, FEATURES>
                   : quantity == BY_X ? sum_along<T, CENTRES>
                                      : sum_along<T, ROWS>;
        return sum(stream, args, T(beta));
    });
}
