// Sums, products and extremes over any axes, in every dtype. The order of the terms depends only on how the array
// lies in memory, so the bits repeat. Training's weighted sums are in reduce.cu.
#include <limits>

#include "common/packs.cuh"

namespace {

enum Operand { X, OUT };

constexpr int ENOUGH_BLOCKS = 4096;   // Several times what a GPU holds, so that the last of them matter little.
constexpr int TERMS_PER_THREAD = 16;  // Fewer would not repay another launch.

// How many loads a thread has in flight.
template <int N>
constexpr int DEPTH = N > 1 ? 4 : 8;

// The conversions that have kernels. The others are rare, and would nearly double the time to compile this file.
template <typename In, typename T>
constexpr bool IS_DIRECT = std::is_same_v<T, In> || std::is_same_v<T, bool> || std::is_same_v<T, double> ||
                           (std::is_same_v<T, int64_t> && std::is_integral_v<In>);

// The walks count packs along whichever of them is innermost in memory.
struct Plan {
    Walk<2> kept;
    Walk<1> terms;
    int reduction;
    bool kept_is_inner;
    int lanes;         // threads that share a result
    int tail;          // terms that follow the last whole pack of a lone row
    int64_t share;     // terms of each block along y
    int64_t out_step;  // between the results of one pack
};

template <typename T, typename Each>
__device__ __forceinline__ void with_reduction(int reduction, Each each) {
    switch (reduction) {
        case REDUCE_SUM:
            return each([](T a, T b) { return plus(a, b); });
        case REDUCE_PROD:
            return each([](T a, T b) { return times(a, b); });
    }
    if constexpr (!std::is_same_v<T, bool>) {  // For booleans these are the two above.
        if (reduction == REDUCE_MAX) return each([](T a, T b) { return higher(a, b); });
        if (reduction == REDUCE_MIN) return each([](T a, T b) { return lower(a, b); });
    }
}

template <typename T>
__device__ T combined(int reduction, T a, T b) {
    with_reduction<T>(reduction, [&](auto combine) { a = combine(a, b); });
    return a;
}

// The result over all lanes, for lane 0. Neighbouring lanes are `spacing` threads apart.
template <typename T>
__device__ __noinline__ T across_lanes(T value, int reduction, int lane, int lanes, int spacing) {
    __shared__ T values[THREADS];
    __syncthreads();  // An earlier call may still be reading.
    for (int half = lanes / 2; half; half /= 2) {
        if (lane >= half && lane < 2 * half) values[threadIdx.x] = value;
        __syncthreads();
        if (lane < half) value = combined(reduction, value, values[threadIdx.x + half * spacing]);
    }
    return value;
}

// With several blocks along y, each reduces its share of the terms into its own row of `partials`.
template <typename In, typename T, int N>
__global__ void reduce(const __grid_constant__ Plan plan, const In* x, T* out, T* partials, T neutral) {
    constexpr int D = DEPTH<N>;
    // Neighbouring threads read neighbouring memory, whichever kind of axis is innermost.
    int lanes = plan.lanes, across = THREADS / lanes;
    int lane = plan.kept_is_inner ? threadIdx.x / across : threadIdx.x % lanes;
    int64_t index = int64_t(blockIdx.x) * across + (plan.kept_is_inner ? threadIdx.x % across : threadIdx.x / lanes);
    bool live = index < plan.kept.size;
    auto place = plan.kept.element(live ? index : 0);
    x += place.offsets[X];

    T totals[N];
#pragma unroll
    for (int i = 0; i < N; ++i) totals[i] = neutral;
    int64_t start = blockIdx.y * plan.share, stop = live ? smaller(start + plan.share, plan.terms.size) : 0;
    for (int64_t first = start + lane; first < stop; first += D * lanes) {
        int left = int(smaller<int64_t>(stop - first, D * lanes));
        int64_t offsets[D];
        if (plan.terms.rank > 1) {
#pragma unroll
            for (int d = 0; d < D; ++d) offsets[d] = plan.terms.element(first + d * lanes).offsets[X];
        } else {
#pragma unroll
            for (int d = 0; d < D; ++d) offsets[d] = (first + d * lanes) * plan.terms.step(X);
        }
        Pack<In, N> terms[D];
#pragma unroll
        for (int d = 0; d < D; ++d) terms[d] = load_pack<N>(x + (d * lanes < left ? offsets[d] : offsets[0]));
        with_reduction<T>(plan.reduction, [&](auto combine) {
#pragma unroll
            for (int d = 0; d < D; ++d) {
#pragma unroll
                for (int i = 0; i < N; ++i) {
                    totals[i] = combine(totals[i], d * lanes < left ? T(terms[d].at[i]) : neutral);
                }
            }
        });
    }

    if (live && !lane && !blockIdx.y) {
        for (int i = 0; i < plan.tail; ++i)
            totals[0] = combined(plan.reduction, totals[0], T(x[plan.terms.size * N + i]));
    }

    int results = plan.kept_is_inner ? N : 1;
#pragma unroll
    for (int i = 1; i < N; ++i) {
        if (!plan.kept_is_inner) totals[0] = combined(plan.reduction, totals[0], totals[i]);
    }
    T* to = partials ? partials + (blockIdx.y * plan.kept.size + index) * results : out + place.offsets[OUT];
#pragma unroll
    for (int i = 0; i < N; ++i) {
        if (i >= results) break;
        T total = across_lanes(totals[i], plan.reduction, lane, lanes, plan.kept_is_inner ? across : 1);
        if (live && !lane) to[i * (partials ? 1 : plan.out_step)] = total;
    }
}

template <typename T>
T neutral_for(int reduction) {
    using Limits = std::numeric_limits<T>;
    if (reduction == REDUCE_MAX) return Limits::has_infinity ? T(-Limits::infinity()) : Limits::lowest();
    if (reduction == REDUCE_MIN) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return T(reduction == REDUCE_PROD);
}

int power_of_two_from(int64_t n, int limit) {
    int power = 1;
    while (power < n && power < limit) power *= 2;
    return power;
}

// Makes `inner` count packs, if all of x comes in whole ones.
template <int INNER, int OUTER>
bool take_packs(Walk<INNER>& inner, const Walk<OUTER>& outer, const void* x, int width) {
    bool is_aligned = uintptr_t(x) % PACK_BYTES == 0 && steps_by_packs(inner, X, 1, width);
    if (!is_aligned || !steps_by_packs(outer, X, 0, width) || inner.strides[0][X] != 1 || inner.shape[0] % width) {
        return false;
    }
    inner.shape[0] /= width, inner.size /= width;
    for (int64_t& stride : inner.strides[0]) stride *= width;
    return true;
}

template <typename In, typename T>
int run(void* stream, Scratch* scratch, int reduction, Walk<2> kept, const Walk<1>& terms, const In* x, T* out) {
    constexpr int N = PACK_BYTES / sizeof(In);
    Plan plan = {kept, terms, reduction, distance_of(kept.strides[0][X]) < distance_of(terms.strides[0][X])};
    plan.out_step = kept.strides[0][OUT];
    if (!plan.kept_is_inner && terms.rank == 1) {
        plan.tail = int(terms.size % N);
        plan.terms.size = plan.terms.shape[0] -= plan.tail;
    }
    bool in_packs = plan.kept_is_inner ? take_packs(plan.kept, terms, x, N) : take_packs(plan.terms, kept, x, N);
    if (!in_packs) plan.terms = terms, plan.tail = 0;
    auto kernel = in_packs ? reduce<In, T, N> : reduce<In, T, 1>;

    plan.lanes = power_of_two_from(ceil_div(plan.terms.size, in_packs ? DEPTH<N> : DEPTH<1>), THREADS);
    if (plan.kept_is_inner) plan.lanes = std::min(plan.lanes, THREADS / power_of_two_from(plan.kept.size, WARP));
    dim3 grid(unsigned(ceil_div(plan.kept.size, THREADS / plan.lanes)));
    int64_t least = plan.lanes * TERMS_PER_THREAD;
    plan.share = round_up(std::max(ceil_div(plan.terms.size, ceil_div(ENOUGH_BLOCKS, grid.x)), least), least);
    grid.y = unsigned(std::max<int64_t>(ceil_div(plan.terms.size, plan.share), 1));
    T neutral = neutral_for<T>(reduction);
    if (grid.y == 1) return launch(kernel, grid, THREADS, stream, plan, x, out, (T*)nullptr, neutral);

    // Each round leaves a small fraction of its terms, so all later ones fit in as much memory again.
    int64_t nbytes = round_up(grid.y * kept.size * sizeof(T), PACK_BYTES);
    RETURN_IF_FAILED(reserve(scratch, 2 * nbytes));
    T* partials = static_cast<T*>(scratch->data);
    RETURN_IF_FAILED(launch(kernel, grid, THREADS, stream, plan, x, out, partials, neutral));

    Walk<1> shares;
    shares.rank = 1, shares.size = shares.shape[0] = grid.y, shares.strides[0][X] = kept.size;
    for (int64_t axis = 0, stride = 1; axis < kept.rank; stride *= kept.shape[axis++]) kept.strides[axis][X] = stride;
    Scratch rest = {static_cast<char*>(scratch->data) + nbytes, scratch->nbytes - nbytes};
    return run<T, T>(stream, &rest, reduction, kept, shares, partials, out);
}

}  // namespace

int quagga_reduce_axes(void* stream, Scratch* scratch, int32_t reduction, const View* out, const View* x) {
    Walk<2> kept;
    Walk<1> terms;
    auto axes = axes_outwards(*x);
    for (int k = 0; k < x->rank; ++k) {
        if (out->shape[axes[k]] == 1) {
            terms.add_outer_axis({x}, axes[k]);
        } else {
            kept.add_outer_axis({x, out}, axes[k]);
        }
    }
    if (!kept.size) return cudaSuccess;
    if (out->dtype == BOOL && reduction >= REDUCE_MAX) reduction = reduction == REDUCE_MAX ? REDUCE_SUM : REDUCE_PROD;
    return with_exact_type(x->dtype, [&](auto term) {
        return with_exact_type(out->dtype, [&](auto result) -> int {
            using In = decltype(term);
            using T = decltype(result);
            if constexpr (IS_DIRECT<In, T>) {
                return run(stream, scratch, reduction, kept, terms, static_cast<const In*>(x->data),
                           static_cast<T*>(out->data));
            } else {
                return cudaErrorInvalidValue;
            }
        });
    });
}
