// Sums along any axes, plain or weighted. The order of additions depends on the shapes alone, so the bits repeat.
#include <cstdlib>
#include <type_traits>

#include "common/packs.cuh"

namespace {

constexpr int ENOUGH_BLOCKS = 1024;   // to fill any GPU
constexpr int TERMS_PER_THREAD = 16;  // Fewer would not repay a second launch.
constexpr int IN_FLIGHT = 8;          // loads of a thread

struct Arguments {
    Walk<3> kept;  // in x, the weights and out
    Walk<2> summed;
    Elements x, weights, out;
};

template <typename T, typename Terms>
__device__ void add(Quad<T>& total, const Terms& term) {
    for (int i = 0; i < 4; ++i) total.at[i] += T(term.at[i]);
}

// A block is `across` quads of results by THREADS / across lanes of terms. With several blocks along y,
// each sums a share of the terms into its own row of `partials`.
//
// `Plain` is void, or the type of x where its terms are equally spaced rows: the case of a bias gradient. Only loads
// without branches between them overlap.
template <typename T, typename Plain, bool ALIGNED = false>
__global__ void sum(const __grid_constant__ Arguments args, int across, T* partials, T beta) {
    __shared__ Quad<T> totals[THREADS];
    int lane = threadIdx.x / across, lanes = THREADS / across;
    int64_t index = int64_t(blockIdx.x) * across + threadIdx.x % across;
    bool live = index < args.kept.quads();
    auto place = args.kept.quad(live ? index : 0);
    Quad<T> total = {};
    int64_t first = live ? blockIdx.y * lanes + lane : args.summed.size, spacing = gridDim.y * lanes;
    if constexpr (std::is_void_v<Plain>) {
#pragma unroll 8
        for (int64_t term = first; term < args.summed.size; term += spacing) {
            auto at = args.summed.element(term);
            Quad<T> x = args.x.load<T>(place.offsets[0] + at.offsets[0], args.kept.step(0), place.count);
            if (args.weights.data) {
                Quad<T> w = args.weights.load<T>(place.offsets[1] + at.offsets[1], args.kept.step(1), place.count);
                for (int i = 0; i < 4; ++i) x.at[i] = weigh(w.at[i], x.at[i]);
            }
            add(total, x);
        }
    } else {
        auto row = static_cast<const Plain*>(args.x.data) + place.offsets[0] + first * args.summed.step(0);
        auto at = [&](int i) { return row[smaller(i, place.count - 1)]; };
#pragma unroll 1
        for (int64_t term = first; term < args.summed.size;) {
            Pack<Plain, 4> terms[IN_FLIGHT] = {};
#pragma unroll
            for (int k = 0; k < IN_FLIGHT; ++k, term += spacing, row += spacing * args.summed.step(0)) {
                if (term < args.summed.size) {
                    terms[k] = ALIGNED ? load_pack<4>(row) : Pack<Plain, 4>{at(0), at(1), at(2), at(3)};
                }
            }
            for (const auto& quad : terms) add(total, quad);
        }
    }
    for (int half = lanes / 2; half; half /= 2) {
        if (lane >= half && lane < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (lane < half) add(total, totals[threadIdx.x + half * across]);
    }
    if (!live || lane) return;
    if (partials) {
        for (int i = 0; i < 4; ++i) {
            if (i < place.count) partials[blockIdx.y * args.kept.size + place.position + i] = total.at[i];
        }
    } else {
        args.out.blend(place.offsets[2], args.kept.step(2), place.count, total, T(1), beta);
    }
}

int power_of_two_for(int64_t n, int limit) {
    int power = 1;
    while (power < n && power < limit) power *= 2;
    return power;
}

template <typename T>
auto kernel_for(const Arguments& args) {
    const auto& kept = args.kept;
    const auto& summed = args.summed;
    bool plain =
        !args.weights.data && summed.rank == 1 && (kept.size == 1 || (kept.rank == 1 && kept.strides[0][0] == 1));
    bool aligned = kept.size % 4 == 0 && summed.strides[0][0] % 4 == 0 && uintptr_t(args.x.data) % 16 == 0;
    if (plain && args.x.dtype == FLOAT32) return aligned ? sum<T, float, true> : sum<T, float>;
    if (plain && args.x.dtype == BFLOAT16) return aligned ? sum<T, bfloat16, true> : sum<T, bfloat16>;
    return sum<T, void>;
}

template <typename T>
int reduce(void* stream, Scratch* scratch, const View& out, const View& x, const View& weights, T beta) {
    Arguments args = {{}, {}, x, weights, out};
    for (int axis = x.rank - 1; axis >= 0; --axis) {
        if (out.shape[axis] == 1) {
            args.summed.add_outer_axis({&x, &weights}, axis);
        } else {
            args.kept.add_outer_axis({&x, &weights, &out}, axis);
        }
    }
    if (!args.kept.size) return cudaSuccess;
    // Neighbouring threads must read neighbouring memory, whichever kind of axis is innermost.
    bool kept_is_inner = args.kept.rank && std::abs(args.kept.strides[0][0]) < std::abs(args.summed.strides[0][0]);
    int min_across = THREADS / power_of_two_for(ceil_div(args.summed.size, kept_is_inner ? IN_FLIGHT : 1), THREADS);
    int across = std::max(min_across, kept_is_inner ? power_of_two_for(args.kept.quads(), 16) : 1);
    dim3 grid(ceil_div(args.kept.quads(), across));
    int64_t shares =
        std::min<int64_t>(args.summed.size / (THREADS / across * TERMS_PER_THREAD), ENOUGH_BLOCKS / grid.x);
    if (!scratch || shares < 4)
        return launch(kernel_for<T>(args), grid, THREADS, stream, args, across, (T*)nullptr, beta);

    RETURN_IF_FAILED(reserve(scratch, shares * args.kept.size * sizeof(T)));
    grid.y = shares;
    RETURN_IF_FAILED(
        launch(kernel_for<T>(args), grid, THREADS, stream, args, across, static_cast<T*>(scratch->data), beta));
    // The partial sums have the shape of x, but with `shares` for its summed axes together.
    View partials = out;
    partials.data = scratch->data;
    int64_t stride = 1;
    for (int axis = out.rank - 1; axis >= 0; stride *= out.shape[axis--]) partials.strides[axis] = stride;
    int free_axis = std::find(out.shape, out.shape + out.rank, 1) - out.shape;
    partials.shape[free_axis] = shares;
    partials.strides[free_axis] = args.kept.size;
    return reduce(stream, nullptr, out, partials, View{}, beta);
}

}  // namespace

int quagga_reduce_sum(void* stream, Scratch* scratch, const View* out, const View* x, const View* weights,
                      double beta) {
    return with_real_type(out->dtype,
                          [&](auto zero) { return reduce(stream, scratch, *out, *x, *weights, decltype(zero)(beta)); });
}
