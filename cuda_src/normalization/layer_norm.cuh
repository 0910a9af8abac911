// Layer normalisation, which goes row by row.
#pragma once

#include "normalization/normalization.cuh"

namespace normalization {

// A `group` of threads has a row, and reads it only once if it fits their registers.
// In the backward pass, dx = scale * (g - mean(g) - z * mean(g * z)), where g = W * dy.
template <typename T, int V, bool BACKWARD>
__global__ void __launch_bounds__(WIDEST_GROUP) normalize_rows(const __grid_constant__ Arguments args, int group) {
    int64_t rows = args.N * args.S, per_block = blockDim.x / group;
    int lane = threadIdx.x % group, spacing = group * V, chunk = spacing * DEPTH;
    for (int64_t first_row = blockIdx.x * per_block; first_row < rows; first_row += gridDim.x * per_block) {
        // A group past the last row repeats that one, to take part in the shuffles, and writes nothing.
        int64_t wanted = first_row + threadIdx.x / group, row = smaller(wanted, rows - 1);
        int64_t n = divide(row, args.S), s = row - n * args.S;
        Statistics<T> statistics = {};
        if (BACKWARD) statistics = args.statistics_of<T>(row);
        if (!BACKWARD) statistics.mean = args.x.pack<T, 1>(n, 0, s).at[0];
        Pack<T, V> x[DEPTH], g[DEPTH];
        auto load = [&](int64_t start) {
#pragma unroll
            for (int k = 0; k < DEPTH; ++k) {
                int64_t c = smaller(start + k * spacing, args.C - V);
                x[k] = args.x.pack<T, V>(n, c, s);
                if (BACKWARD) g[k] = args.dy.pack<T, V>(n, c, s);
            }
#pragma unroll
            for (int k = 0; BACKWARD && k < DEPTH; ++k) {
                Pack<T, V> W = args.W.pack<T, V>(smaller(start + k * spacing, args.C - V), 1);
                for (int i = 0; i < V; ++i) {
                    g[k].at[i] *= W.at[i];
                    x[k].at[i] = (x[k].at[i] - statistics.mean) * statistics.scale;
                }
            }
        };
        Sums sums = {};
        for (int64_t start = lane * V; start < args.C; start += chunk) {
            load(start);
#pragma unroll
            for (int k = 0; k < DEPTH; ++k) {
                if (start + k * spacing >= args.C) continue;
                for (int i = 0; i < V; ++i) {
                    double exact = double(x[k].at[i]) - statistics.mean;
                    sums.add(BACKWARD ? Sums{g[k].at[i], g[k].at[i] * x[k].at[i]} : Sums{exact, exact * exact});
                }
            }
        }
        sums = sum_over(group, sums);
        if (wanted >= rows) continue;
        if (!BACKWARD) {
            Moments found = moments(sums, statistics.mean, args.C);
            statistics = {T(found.mean), 1 / sqrt(T(found.variance + args.epsilon))};
            if (lane == 0) args.statistics_of<T>(row) = statistics;
        }
        T shift = T(sums.first) / T(args.C), slope = T(sums.second) / T(args.C);
        for (int64_t start = lane * V; start < args.C; start += chunk) {
            if (args.C > chunk) load(start);
#pragma unroll
            for (int k = 0; k < DEPTH; ++k) {
                int64_t c = start + k * spacing;
                if (c >= args.C) continue;
                Pack<T, V> result;
                if constexpr (BACKWARD) {
                    for (int i = 0; i < V; ++i) {
                        result.at[i] = statistics.scale * (g[k].at[i] - shift - x[k].at[i] * slope);
                    }
                } else {
                    Pack<T, V> W = args.W.pack<T, V>(c, 1), b = args.b.pack<T, V>(c, 0);
                    for (int i = 0; i < V; ++i) {
                        result.at[i] = (x[k].at[i] - statistics.mean) * statistics.scale * W.at[i] + b.at[i];
                    }
                }
                blend(args.out.pack<T, V>(n, c, s), result, BACKWARD ? T(args.beta) : T(0));
            }
        }
    }
}

template <bool BACKWARD>
int by_row(void* stream, const Arguments& args, const Normalization& layer, const View& dy, const View& out) {
    if (!args.C) return cudaSuccess;
    bool quads = has_packs<4>({&layer.x, &dy, &out}, 1) && has_packs<4>({&layer.W, &layer.b}, 0);
    return with_pack(layer.x.dtype, quads, [&](auto zero, auto width) {
        constexpr int V = decltype(width)::value;
        int64_t needed = ceil_div(args.C, V * DEPTH);
        int group = needed > WARP ? int(std::min<int64_t>(round_up(needed, WARP), WIDEST_GROUP)) : 1;
        while (group < std::min<int64_t>(needed, WARP)) group *= 2;
        int threads = group > WARP ? group : THREADS / 2;
        unsigned blocks = blocks_for(args.N * args.S, threads / group);
        return launch(normalize_rows<decltype(zero), V, BACKWARD>, blocks, threads, stream, args, group);
    });
}

}  // namespace normalization
