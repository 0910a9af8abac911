// Batch and layer normalisation: y = W * z + b, where z = (x - mean) * scale.
//
// The variance takes one pass. Its sums are of distances from the first element, in float64, so neither a large mean
// nor a long sum costs it digits. The order of additions depends on the shapes and strides alone.
#include "channels.cuh"

namespace {

using namespace channels;

constexpr int DEPTH = 4;             // packs that a thread loads before it uses any
constexpr int ENOUGH_BLOCKS = 4096;  // to fill any card several times, so that the last wave is a small part
constexpr int WIDEST_GROUP = 512;

struct Sums {
    double first, second;

    __device__ void add(Sums other) { first += other.first, second += other.second; }
};

template <typename T>
struct Statistics {
    T mean, scale;
};

struct Vector {
    void* data;
    int64_t stride;

    Vector(const View& view) : data(view.data), stride(view.strides[0]) {}

    template <typename T>
    __device__ T get(int64_t c, T absent) const {
        return data ? static_cast<const T*>(data)[c * stride] : absent;
    }

    // V is 1 unless the vector is aligned and contiguous.
    template <typename T, int V>
    __device__ Pack<T, V> pack(int64_t c, T absent) const {
        Pack<T, V> values;
        for (T& value : values.at) value = absent;
        if (data) values = *reinterpret_cast<const Pack<T, V>*>(static_cast<const T*>(data) + c * stride);
        return values;
    }

    template <typename T>
    __device__ void blend(int64_t c, double value, double beta) const {
        if (!data) return;
        T& element = static_cast<T*>(data)[c * stride];
        element = T(beta == 0 ? value : value + beta * element);
    }
};

struct Arguments {
    Channels x, dy, out;  // `out` is y or dx.
    Vector W, b, running_mean, running_var, dW, db;
    void* statistics;
    int64_t N, C, S;
    int over;
    double epsilon, momentum, beta_W, beta_b, beta;

    template <typename T>
    __device__ Statistics<T>& statistics_of(int64_t index) const {
        return static_cast<Statistics<T>*>(statistics)[index];
    }
};

struct Moments {
    double mean, variance;
};

// Of `count` values, from the sums of their distances from `origin` and of the squares of those.
__device__ Moments moments(Sums sums, double origin, int64_t count) {
    double share = 1.0 / count, offset = sums.first * share, variance = sums.second * share - offset * offset;
    return {origin + offset, variance < 0 ? 0 : variance};
}

// Sums over groups of adjacent threads: a power of two within a warp, or else the whole block.
__device__ Sums sum_over(int group, Sums sums) {
    __shared__ Sums of_warp[WIDEST_GROUP / WARP];
    for (int distance = smaller(group, WARP) / 2; distance; distance /= 2) {
        sums.add(
            {__shfl_xor_sync(0xffffffff, sums.first, distance), __shfl_xor_sync(0xffffffff, sums.second, distance)});
    }
    if (group <= WARP) return sums;
    __syncthreads();  // An earlier sum may still be reading.
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = sums;
    __syncthreads();
    sums = of_warp[0];
    for (int warp = 1; warp < group / WARP; ++warp) sums.add(of_warp[warp]);
    return sums;
}

// By channel: statistics and their use in batch normalisation, and the gradients of W and b in both kinds.

// A block is `across` threads with channels of their own by THREADS / across lanes, and the blocks along y share
// out the channels' elements. A pack runs along the channels if `channel_step` is 1, and along S if it is 0.
struct Tiling {
    int across, channel_step;
    int64_t per_sample;  // packs of a channel
    int64_t n_step, s_step;
    dim3 grid;

    Tiling(const View& x, int V, bool along_channels) : across(1), channel_step(along_channels) {
        int64_t columns = along_channels ? x.shape[1] / V : x.shape[1];
        per_sample = std::max<int64_t>(along_channels ? x.shape[2] : x.shape[2] / V, 1);
        while (along_channels && across < std::min<int64_t>(columns, WARP)) across *= 2;
        int64_t lanes = THREADS / across, blocks = ceil_div(columns, across);
        int64_t most = ceil_div(along_channels ? ENOUGH_BLOCKS / 2 : ENOUGH_BLOCKS, std::max<int64_t>(blocks, 1));
        int64_t shares = std::clamp<int64_t>(x.shape[0] * per_sample / (lanes * 2 * DEPTH), 1, most);
        grid = dim3(unsigned(blocks), unsigned(shares));
        n_step = shares * lanes / per_sample, s_step = shares * lanes % per_sample;
    }

    template <int V>
    __device__ int64_t channel() const {
        return (int64_t(blockIdx.x) * across + threadIdx.x % across) * (channel_step ? V : 1);
    }

    // For this thread's packs, calls load(n, s) DEPTH times, and then use(n, s, what was loaded) for each.
    template <int V, typename Load, typename Use>
    __device__ void for_packs(const Arguments& args, Load load, Use use) const {
        int64_t start = (blockIdx.y * THREADS + threadIdx.x) / across;
        int64_t n = args.S ? divide(start, per_sample) : args.N, s = start - n * per_sample;
        int run = channel_step ? 1 : V;
        auto advance = [&](int64_t& n, int64_t& s) {
            s += s_step;
            n += n_step + (s >= per_sample);
            s -= s >= per_sample ? per_sample : 0;
        };
        while (n < args.N) {
            decltype(load(n, s)) loaded[DEPTH];
            int64_t n_ahead = n, s_ahead = s;
#pragma unroll
            for (int k = 0; k < DEPTH; ++k, advance(n_ahead, s_ahead)) {
                loaded[k] = load(smaller(n_ahead, args.N - 1), s_ahead * run);  // Past the end, any pack will do.
            }
#pragma unroll
            for (int k = 0; k < DEPTH; ++k, advance(n, s)) {
                if (n < args.N) use(n, s * run, loaded[k]);
            }
        }
    }
};

template <typename T, int V>
struct Operands {
    Pack<T, V> x, dy;
};

enum Terms { MOMENTS, BATCH_GRADIENTS, LAYER_GRADIENTS };

// Each block's part of the sums for `moments`, or of Σ dy and Σ dy * z. `partials` is (C, blocks along y).
template <typename T, int V, int TERMS>
__global__ void sum_channels(const __grid_constant__ Arguments args, const Tiling tiling, Sums* partials) {
    __shared__ Sums totals[V][THREADS];
    int64_t c = tiling.channel<V>();
    Sums sums[V] = {};
    if (c < args.C && args.N && args.S) {
        Statistics<T> own[V] = {};
        for (int i = 0; i < V; ++i) {
            int64_t channel = c + i * tiling.channel_step;
            if (TERMS == MOMENTS) own[i].mean = args.x.pack<T, 1>(0, channel, 0).at[0];
            if (TERMS == BATCH_GRADIENTS) own[i] = args.statistics_of<T>(channel);
        }
        struct Loaded : Operands<T, V> {
            Statistics<T> of_row;
        };
        auto load = [&](int64_t n, int64_t s) {
            Loaded loaded = {};
            loaded.x = args.x.pack<T, V>(n, c, s);
            if (TERMS != MOMENTS) loaded.dy = args.dy.pack<T, V>(n, c, s);
            if (TERMS == LAYER_GRADIENTS) loaded.of_row = args.statistics_of<T>(n * args.S + s);
            return loaded;
        };
        tiling.for_packs<V>(args, load, [&](int64_t, int64_t, const Loaded& loaded) {
            for (int i = 0; i < V; ++i) {
                Statistics<T> statistics = TERMS == LAYER_GRADIENTS ? loaded.of_row : own[i];
                T distance = loaded.x.at[i] - statistics.mean, dy = loaded.dy.at[i];
                double exact = double(loaded.x.at[i]) - statistics.mean;
                sums[i].add(TERMS == MOMENTS ? Sums{exact, exact * exact}
                                             : Sums{dy, dy * (distance * statistics.scale)});
            }
        });
    }
    if (!tiling.channel_step) {  // The whole block has one channel.
        for (int i = 1; i < V; ++i) sums[0].add(sums[i]);
        Sums total = sum_over(THREADS, sums[0]);
        if (threadIdx.x == 0) partials[c * gridDim.y + blockIdx.y] = total;
        return;
    }
    for (int half = THREADS / 2; half >= tiling.across; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            for (int i = 0; i < V; ++i) totals[i][threadIdx.x] = sums[i];
        }
        __syncthreads();
        if (threadIdx.x < half) {
            for (int i = 0; i < V; ++i) sums[i].add(totals[i][threadIdx.x + half]);
        }
    }
    if (threadIdx.x < tiling.across && c < args.C) {
        for (int i = 0; i < V; ++i) partials[(c + i) * gridDim.y + blockIdx.y] = sums[i];
    }
}

// A warp adds up a channel's partial sums. Going back, it leaves their means in place of the first.
template <typename T>
__global__ void finish_channels(const __grid_constant__ Arguments args, Sums* partials, int shares, bool backward) {
    int64_t count = args.N * args.S;
    for (int64_t c = global_thread() / WARP; c < args.C; c += global_threads() / WARP) {
        Sums sums = {};
        for (int share = threadIdx.x % WARP; share < shares; share += WARP) sums.add(partials[c * shares + share]);
        sums = sum_over(WARP, sums);
        if (threadIdx.x % WARP) continue;
        if (backward) {
            args.dW.blend<T>(c, sums.second, args.beta_W);
            args.db.blend<T>(c, sums.first, args.beta_b);
            partials[c * shares] = {sums.first / count, sums.second / count};
            continue;
        }
        Moments found = {args.running_mean.get(c, T(0)), args.running_var.get(c, T(1))};
        if (args.over == OVER_BATCH) {
            found = moments(sums, args.x.pack<T, 1>(0, c, 0).at[0], count);
            args.running_mean.blend<T>(c, args.momentum * found.mean, 1 - args.momentum);
            args.running_var.blend<T>(c, args.momentum * found.variance * count / (count - 1), 1 - args.momentum);
        }
        args.statistics_of<T>(c) = {T(found.mean), 1 / sqrt(T(found.variance + args.epsilon))};
    }
}

// Going back, dx = W * scale * (dy - mean(dy) - z * mean(dy * z)). Without `means`, the statistics are constants.
template <typename T, int V, bool BACKWARD>
__global__ void normalize_channels(const __grid_constant__ Arguments args, const Tiling tiling, const Sums* means) {
    int64_t c = tiling.channel<V>();
    if (c >= args.C) return;
    T mean[V], gain[V], shift[V], slope[V];
    for (int i = 0; i < V; ++i) {
        int64_t channel = c + i * tiling.channel_step;
        Statistics<T> statistics = args.statistics_of<T>(channel);
        Sums of_channel = BACKWARD && means ? means[channel * gridDim.y] : Sums{};
        mean[i] = statistics.mean;
        gain[i] = statistics.scale * args.W.get(channel, T(1));
        shift[i] = BACKWARD ? T(of_channel.first) : args.b.get(channel, T(0));
        slope[i] = T(of_channel.second) * statistics.scale;
    }
    auto load = [&](int64_t n, int64_t s) {
        Operands<T, V> loaded = {};
        if (!BACKWARD || means) loaded.x = args.x.pack<T, V>(n, c, s);
        if (BACKWARD) loaded.dy = args.dy.pack<T, V>(n, c, s);
        return loaded;
    };
    tiling.for_packs<V>(args, load, [&](int64_t n, int64_t s, const Operands<T, V>& loaded) {
        Pack<T, V> result;
        for (int i = 0; i < V; ++i) {
            T distance = loaded.x.at[i] - mean[i];
            result.at[i] =
                BACKWARD ? gain[i] * (loaded.dy.at[i] - shift[i] - distance * slope[i]) : gain[i] * distance + shift[i];
        }
        args.out.blend(n, c, s, result, BACKWARD ? T(args.beta) : T(0));
    });
}

// By row: layer normalisation. A `group` of threads has a row, and reads it only once if it fits their registers.
// Going back, dx = scale * (g - mean(g) - z * mean(g * z)), where g = W * dy.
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
                args.out.blend(n, c, s, result, BACKWARD ? T(args.beta) : T(0));
            }
        }
    }
}

template <bool BACKWARD>
int by_row(void* stream, const Arguments& args, const Normalization& layer, const View& dy, const View& out) {
    if (!args.C) return cudaSuccess;
    bool quads = has_quads({&layer.x, &dy, &out}, 1) && has_quads({&layer.W, &layer.b}, 0);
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

// Sums if `sums`, then the statistics or the gradients of W and b, then `out` unless it is by row or absent.
template <bool BACKWARD>
int by_channel(void* stream, Scratch* scratch, const Arguments& args, const Normalization& layer, const View& dy,
               const View& out, bool sums) {
    const View& x = layer.x;
    bool is_layer = layer.over == OVER_CHANNELS, along_channels = is_layer || args.S == 1 || x.strides[1] == 1;
    return with_pack(x.dtype, has_quads({&x, &dy, &out}, along_channels ? 1 : 2), [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int V = decltype(width)::value;
        Tiling tiling(x, V, along_channels);
        int shares = sums ? tiling.grid.y : 0;
        RETURN_IF_FAILED(reserve(scratch, args.C * shares * sizeof(Sums)));
        Sums* partials = static_cast<Sums*>(scratch->data);
        if (sums) {
            auto kernel = !BACKWARD  ? sum_channels<T, V, MOMENTS>
                          : is_layer ? sum_channels<T, V, LAYER_GRADIENTS>
                                     : sum_channels<T, V, BATCH_GRADIENTS>;
            RETURN_IF_FAILED(launch(kernel, tiling.grid, THREADS, stream, args, tiling, partials));
        }
        if (sums || !BACKWARD) {
            unsigned blocks = blocks_for(args.C, THREADS / WARP);
            RETURN_IF_FAILED(launch(finish_channels<T>, blocks, THREADS, stream, args, partials, shares, BACKWARD));
        }
        if (is_layer || !out.data || !args.N || !args.S) return int(cudaSuccess);
        const Sums* means = layer.over == OVER_BATCH ? partials : nullptr;
        return launch(normalize_channels<T, V, BACKWARD>, tiling.grid, THREADS, stream, args, tiling, means);
    });
}

Arguments arguments_for(const Normalization& layer, const View& out, const View& dy, const View& dW, const View& db) {
    const int64_t* shape = layer.x.shape;
    return {layer.x,
            dy,
            out,
            layer.W,
            layer.b,
            layer.running_mean,
            layer.running_var,
            dW,
            db,
            layer.statistics.data,
            shape[0],
            shape[1],
            shape[2],
            layer.over,
            layer.epsilon,
            layer.momentum,
            0,
            0,
            0};
}

}  // namespace

int quagga_normalize(void* stream, Scratch* scratch, const Normalization* layer, const View* y) {
    Arguments args = arguments_for(*layer, *y, {}, {}, {});
    if (!args.N || !args.S) return cudaSuccess;
    if (layer->over == OVER_CHANNELS) return by_row<false>(stream, args, *layer, {}, *y);
    return by_channel<false>(stream, scratch, args, *layer, {}, *y, layer->over == OVER_BATCH);
}

int quagga_normalize_backward(void* stream, Scratch* scratch, const Normalization* layer, const View* dy,
                              const View* dW, const View* db, const View* dx, double beta_W, double beta_b,
                              double beta_x) {
    Arguments args = arguments_for(*layer, *dx, *dy, *dW, *db);
    args.beta_W = beta_W, args.beta_b = beta_b, args.beta = beta_x;
    bool sums = dW->data || db->data || layer->over == OVER_BATCH;
    RETURN_IF_FAILED(by_channel<true>(stream, scratch, args, *layer, *dy, *dx, sums));
    return layer->over == OVER_CHANNELS && dx->data ? by_row<true>(stream, args, *layer, *dy, *dx) : cudaSuccess;
}
