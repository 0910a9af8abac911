// Statistics and their use in batch normalisation, and the gradients of W and b in layer normalisation too.
#include "normalization/normalization.cuh"

#include "normalization/layer_norm.cuh"

namespace {

using namespace normalization;

constexpr int ENOUGH_BLOCKS = 4096;  // to fill any GPU several times, so that the last wave is a small part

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
        int64_t max_shares = ceil_div(along_channels ? ENOUGH_BLOCKS / 2 : ENOUGH_BLOCKS, std::max<int64_t>(blocks, 1));
        int64_t shares = std::clamp<int64_t>(x.shape[0] * per_sample / (lanes * 2 * DEPTH), 1, max_shares);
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

// A warp adds up a channel's partial sums. In the backward pass, it leaves their means in place of the first.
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

// In the backward pass, dx = W * scale * (dy - mean(dy) - z * mean(dy * z)). Without `means`, the statistics are
// constants.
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
        blend(args.out.pack<T, V>(n, c, s), result, BACKWARD ? T(args.beta) : T(0));
    });
}

// Sums if `sums`, then the statistics or the gradients of W and b, then `out` unless it is by row or absent.
template <bool BACKWARD>
int by_channel(void* stream, Scratch* scratch, const Arguments& args, const Normalization& layer, const View& dy,
               const View& out, bool sums) {
    const View& x = layer.x;
    bool is_layer = layer.over == OVER_CHANNELS, along_channels = is_layer || args.S == 1 || x.strides[1] == 1;
    return with_pack(x.dtype, has_packs<4>({&x, &dy, &out}, along_channels ? 1 : 2), [&](auto zero, auto width) {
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
