// Pooling over windows in up to three axes. Each backward pass gathers, for an element of x, from the windows that
// cover it, so it needs neither atomics nor a cleared result.
#include "images/pooling.cuh"

#include "images/halving.cuh"

namespace {

using namespace pooling;

template <typename T>
__device__ T to_power(T x, T power) {
    return power == 1 ? x : power == 2 ? x * x : power == T(0.5) ? sqrt(x) : pow(x, power);
}

// A thread reads its window in tiles of ROWS by COLUMNS, whose loads overlap. For the first maximum to win, a tile
// with several rows must be as wide as the window. POOL_SUM stands for the means too.
template <typename T, typename I, int RULE, int ROWS, int COLUMNS>
__global__ void pool(const __grid_constant__ Arguments<I> args) {
    const T* x = args.x.template as<T>();
    for (I position = I(global_thread()); position < args.points.size; position += I(global_threads())) {
        Point<I> point = args.points[position];
        Range<I> ds = args.template window<T>(point, 0), hs = args.template window<T>(point, 1),
                 ws = args.template window<T>(point, 2);
        const T neutral = RULE == POOL_MAX ? -INFINITY : 0;
        T result = neutral;
        I place = args.flat(ds.begin, hs.begin, ws.begin);
#pragma unroll 1
        for (I d = ds.begin; d < ds.end; ++d) {
#pragma unroll 1
            for (I h = hs.begin; h < hs.end; h += ROWS) {
#pragma unroll 1
                for (I w = ws.begin; w < ws.end; w += COLUMNS) {
                    T tile[ROWS * COLUMNS];
                    I corner = args.x.offset(point, d, h, w);
#pragma unroll
                    for (int k = 0; k < ROWS * COLUMNS; ++k) {
                        int i = k / COLUMNS, j = k % COLUMNS;
                        bool inside = h + i < hs.end && w + j < ws.end;
                        tile[k] = inside ? x[corner + i * args.x.strides[3] + j * args.x.strides[4]] : neutral;
                    }
#pragma unroll
                    for (int k = 0; k < ROWS * COLUMNS; ++k) {
                        if constexpr (RULE != POOL_MAX) {
                            result += RULE == POOL_NORM ? to_power(tile[k], T(args.power)) : tile[k];
                        } else if (beats(tile[k], result)) {
                            result = tile[k];
                            place = args.flat(d, h + k / COLUMNS, w + k % COLUMNS);
                        }
                    }
                }
            }
        }
        if (RULE == POOL_MAX) args.indices.integers().store(args.indices.offset(point), place);
        if (RULE == POOL_NORM) result = to_power(result, T(1 / args.power));
        if (RULE == POOL_SUM && args.averages()) {
            result /= args.template divisor<T>(point.at[0], point.at[1], point.at[2]);
        }
        T& y = args.y.template as<T>()[args.y.offset(point)];
        y = T(args.beta) == 0 ? result : result + T(args.beta) * y;
    }
}

template <typename T, typename I>
__global__ void pool_chosen(const __grid_constant__ Arguments<I> args) {
    for (I position = I(global_thread()); position < args.points.size; position += I(global_threads())) {
        Point<I> point = args.points[position];
        I place = args.indices.integers().template load<I>(args.indices.offset(point));
        T result = 0;
        if (place >= 0 && place < args.flat(args.axes[0].n, 0, 0)) {
            I w = args.width.split(place), h = args.height.split(place);
            result = args.x.template as<T>()[args.x.offset(point, place, h, w)];
        }
        T& y = args.y.template as<T>()[args.y.offset(point)];
        y = T(args.beta) == 0 ? result : result + T(args.beta) * y;
    }
}

// A thread has four neighbours in a row of dx, which share their windows and one store. POOL_MAX stands for
// POOL_CHOSEN too.
template <typename T, typename I, int RULE>
__global__ void pool_backward(const __grid_constant__ Arguments<I> args) {
    for (I position = I(global_thread()); position < args.points.size; position += I(global_threads())) {
        Point<I> point = args.points[position];
        I column = point.at[2] *= 4, first = args.flat(point.at[0], point.at[1], column);
        int count = int(smaller<I>(args.axes[2].n - column, 4));
        Range<I> ds = args.axes[0].covering(point.at[0], point.at[0]),
                 hs = args.axes[1].covering(point.at[1], point.at[1]),
                 ws = args.axes[2].covering(column, column + count - 1);
        Quad<T> total = {};
#pragma unroll 1
        for (I d = ds.begin; d < ds.end; ++d) {
#pragma unroll 1
            for (I h = hs.begin; h < hs.end; ++h) {
#pragma unroll 1
                for (I w = ws.begin; w < ws.end; ++w) {
                    T dy = args.dy.template as<T>()[args.dy.offset(point, d, h, w)];
                    if constexpr (RULE == POOL_MAX) {
                        I place = args.indices.integers().template load<I>(args.indices.offset(point, d, h, w));
                        for (int i = 0; i < 4; ++i) {
                            if (place == first + i) total.at[i] = args.rule == POOL_MAX ? total.at[i] + dy : dy;
                        }
                    } else {
                        if constexpr (RULE == POOL_NORM) {  // dy/dx = (x / y)^(p - 1)
                            T y = args.y.template as<T>()[args.y.offset(point, d, h, w)];
                            dy = y == 0 ? 0 : dy / to_power(y, T(args.power - 1));
                        } else if (args.averages()) {
                            dy /= args.template divisor<T>(d, h, w);
                        }
                        Range<I> held = args.axes[2].sliding(w);
                        for (int i = 0; i < 4; ++i) {
                            if (held.begin <= column + i && column + i < held.end) total.at[i] += dy;
                        }
                    }
                }
            }
        }
        if constexpr (RULE == POOL_NORM) {
            Quad<T> x = args.x.template reals<T>().template load<T>(args.x.offset(point), args.x.strides[4], count);
            for (int i = 0; i < 4; ++i) total.at[i] = weigh(total.at[i], to_power(x.at[i], T(args.power - 1)));
        }
        args.dx.template reals<T>().blend(args.dx.offset(point), args.dx.strides[4], count, total, T(1), T(args.beta));
    }
}

template <typename T, typename I, int RULE>
auto tiled_for(const Pooling& pooling) {
    if constexpr (sizeof(I) == 4) {
        int64_t rows = pooling.size[1], columns = pooling.size[2];
        if (pooling.windows != ADAPTIVE_WINDOWS && rows <= 2 && columns <= 2) return pool<T, I, RULE, 2, 2>;
        if (pooling.windows != ADAPTIVE_WINDOWS && rows > 1 && columns <= 3) return pool<T, I, RULE, 3, 3>;
    }
    return pool<T, I, RULE, 1, 4>;
}

template <typename T, typename I>
auto forward_for(const Pooling& pooling) {
    if (pooling.rule == POOL_CHOSEN) return pool_chosen<T, I>;
    if (pooling.rule == POOL_NORM) return pool<T, I, POOL_NORM, 1, 2>;
    return pooling.rule == POOL_MAX ? tiled_for<T, I, POOL_MAX>(pooling) : tiled_for<T, I, POOL_SUM>(pooling);
}

template <typename T, typename I>
auto backward_for(const Pooling& pooling) {
    if (pooling.rule == POOL_MAX || pooling.rule == POOL_CHOSEN) return pool_backward<T, I, POOL_MAX>;
    return pooling.rule == POOL_NORM ? pool_backward<T, I, POOL_NORM> : pool_backward<T, I, POOL_SUM>;
}

// The backward pass, if there is a `dx`.
int run(void* stream, const Pooling& pooling, const View& x, const View& y, const View& indices, const View& dx,
        const View& dy, double beta) {
    bool backward = dx.rank != 0;
    const View& large = backward ? dx : x;
    const View& small = backward ? dy : y;
    auto run_as = [&](auto zero, auto index) {
        using T = decltype(zero);
        using I = decltype(index);
        Arguments<I> args = {backward ? Points<I>(dx, 4) : Points<I>(y, 1),
                             {{pooling, 0, large, small}, {pooling, 1, large, small}, {pooling, 2, large, small}},
                             large.shape[3],
                             large.shape[4],
                             x,
                             y,
                             indices,
                             dx,
                             dy,
                             pooling.samples,
                             pooling.rule,
                             pooling.power,
                             beta};
        auto kernel = backward ? backward_for<T, I>(pooling) : forward_for<T, I>(pooling);
        if constexpr (sizeof(I) == 4) {
            int rank = halved_axes(pooling, large, small);
            bool has_rule = pooling.rule != POOL_NORM && (backward || pooling.rule != POOL_CHOSEN);
            if (rank && has_rule && has_packs<4>({&large}, 4) && has_packs<2>({&small, &indices}, 4)) {
                auto halving = rank == 1 ? halving_for<1> : rank == 2 ? halving_for<2> : halving_for<3>;
                kernel = halving(backward, indices.data != nullptr);
                args.points = Points<I>(small, 2);
            }
        }
        return launch(kernel, blocks_for(args.points.size), THREADS, stream, args);
    };
    if (large.dtype == FLOAT32 && is_small(pooling, large, small, {&x, &y, &indices, &dx, &dy, &pooling.samples})) {
        return run_as(float(), int32_t());
    }
    return with_real_type(large.dtype, [&](auto zero) { return run_as(zero, int64_t()); });
}

}  // namespace

int quagga_pool(void* stream, const Pooling* pooling, const View* y, const View* indices, const View* x, double beta) {
    return run(stream, *pooling, *x, *y, *indices, View{}, View{}, beta);
}

int quagga_pool_backward(void* stream, const Pooling* pooling, const View* dx, const View* dy, const View* indices,
                         const View* x, const View* y, double beta) {
    return run(stream, *pooling, *x, *y, *indices, *dx, *dy, beta);
}
