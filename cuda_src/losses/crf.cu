// A linear-chain conditional random field: the forward algorithm, its gradient, and Viterbi's.
//
// A block takes one row through all its steps, with one barrier for each. A subwarp owns a tag, and
// its threads divide the transitions into or out of that tag among them. As in the numpy twin, paths start from
// tag K and return to it in step T.
#include <type_traits>

#include "common/indexed.cuh"

namespace {

// A step is a chain of latencies: a wider subwarp shuffles more, and a narrower one loops more.
constexpr int SUBWARP = 8;
constexpr int MAX_SUBWARPS = 64;
constexpr int MAX_THREADS = MAX_SUBWARPS * SUBWARP;

enum { UNLABELLED = -1, MASKED = -2 };

struct Arguments {
    View scores, transitions, mask, labels;
    int64_t steps, batch, tags;
    BadIndex* report;
};

template <typename T, typename Combine>
__device__ T reduce_subwarp(T value, Combine combine) {
    for (int distance = SUBWARP / 2; distance; distance /= 2) {
        value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    return value;
}

template <typename T>
__device__ T sum_subwarp(T value) {
    return reduce_subwarp(value, [](T a, T b) { return a + b; });
}

template <typename T>
__device__ T max_subwarp(T value) {
    return reduce_subwarp(value, [](T a, T b) { return fmax(a, b); });
}

// Calls body(t, label) for the steps of this block's row, alike in every thread. A warp fetches 32 at a time, so that
// no step waits for memory to learn whether it is masked. A bad label is reported, and 0 stands in for it.
template <bool BACKWARD, typename Body>
__device__ void for_steps(const Arguments& args, Body body) {
    auto time = [&](int64_t count) { return BACKWARD ? args.steps - 1 - count : count; };
    for (int64_t done = 0; done < args.steps; done += WARP) {
        int count = int(smaller<int64_t>(args.steps - done, WARP)), lane = threadIdx.x % WARP;
        int64_t t = time(done + smaller(lane, count - 1));
        int label = UNLABELLED;
        if (!is_kept(args.mask, t, blockIdx.x)) {
            label = MASKED;
        } else if (args.labels.data) {
            int64_t given = load<int64_t>(args.labels, t, blockIdx.x);
            label = check_index(given, args.tags, args.report) ? int(given) : 0;
        }
#pragma unroll 1
        for (int n = 0; n < count; ++n) body(time(done + n), __shfl_sync(0xffffffff, label, n));
    }
}

// A number for each tag, carried from step to step, and this thread's share of the transitions.
//
// If HELD is not 0, there are at most HELD * SUBWARP tags and a subwarp for each. A thread then holds its HELD
// transitions in registers, and the state is in shared memory, padded so that loops need no bounds. Otherwise subwarps
// take tags in turn, and both stay in global memory. A subwarp's tag is where its transitions end or, if BACKWARD,
// start.
template <typename T, int HELD, bool BACKWARD>
struct Chain {
    const Arguments& args;
    const int K;
    T *state, *next;
    T held[HELD ? HELD : 1];

    // The state starts as `certain` for tag K and `impossible` for the others.
    __device__ Chain(const Arguments& args, T* scratch, T certain, T impossible) : args(args), K(int(args.tags)) {
        int width = HELD ? HELD * SUBWARP : K + 1;
        if constexpr (HELD > 0) {
            __shared__ T states[2 * HELD * SUBWARP];
            state = states;
            for_others([&](int n, int other) { held[n] = fetch(threadIdx.x / SUBWARP, other); });
        } else {
            state = scratch + int64_t(blockIdx.x) * 2 * width;
        }
        next = state + width;
        for (int i = threadIdx.x; i < 2 * width; i += blockDim.x) state[i] = i == K ? certain : impossible;
        __syncthreads();
    }

    // Calls body(tag) for this subwarp's tags. One may be beyond K, since whole warps must shuffle.
    template <typename Body>
    __device__ void for_tags(Body body) const {
        if constexpr (HELD > 0) {
            body(int(threadIdx.x / SUBWARP));
        } else {
            for (int first = 0; first <= K; first += blockDim.x / SUBWARP) body(first + int(threadIdx.x / SUBWARP));
        }
    }

    // Calls body(n, other) for this thread's share of all tags, in rising order. Only held ones go beyond K.
    template <typename Body>
    __device__ void for_others(Body body) const {
        int member = threadIdx.x % SUBWARP;
        if constexpr (HELD > 0) {
#pragma unroll
            for (int n = 0; n < HELD; ++n) body(n, member + n * SUBWARP);
        } else {
#pragma unroll 4
            for (int other = member; other <= K; other += SUBWARP) body(0, other);
        }
    }

    __device__ bool writes(int tag) const { return threadIdx.x % SUBWARP == 0 && tag <= K; }

    __device__ T fetch(int tag, int other) const {
        if (tag > K || other > K || (tag == K && other == K)) return -INFINITY;
        return BACKWARD ? at<T>(args.transitions, tag, other) : at<T>(args.transitions, other, tag);
    }

    __device__ T transition(int n, int tag, int other) const { return HELD ? held[n] : fetch(tag, other); }

    __device__ T score(int64_t t, int tag) const {
        if (t < args.steps && tag < K) return at<T>(args.scores, t, blockIdx.x, tag);
        return t == args.steps && tag == K ? 0 : -INFINITY;
    }

    // Every subwarp finds this for itself, which saves a barrier.
    __device__ T shift() const {
        T peak = -INFINITY;
        for_others([&](int, int other) { peak = fmax(peak, state[other]); });
        return finite_part(max_subwarp(peak));
    }

    // One barrier is enough: a buffer is written again only after the barrier that ends its reading.
    __device__ void advance() {
        __syncthreads();
        T* spent = state;
        state = next;
        next = spent;
    }
};

template <typename T, int HELD>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    forward(const __grid_constant__ Arguments args, T* scratch, const __grid_constant__ View alphas,
            const __grid_constant__ View log_sums, const __grid_constant__ View rows) {
    Chain<T, HELD, false> chain(args, scratch, 0, -INFINITY);
    const int K = chain.K;
    const int64_t row = blockIdx.x;
    const bool keeps_loss = rows.data && threadIdx.x == 0;
    double loss = 0;  // The shifts less the labels' scores: two long sums that nearly cancel.
    int64_t taken = 0;
    int previous = K;

    auto step = [&](int64_t t, int label) {
        if (label == MASKED) return;
        T shift = chain.shift();
        chain.for_tags([&](int j) {
            auto term = [&](int n, int i) { return (chain.state[i] - shift) + chain.transition(n, j, i); };
            T score = chain.score(t, j), peak = -INFINITY, sum = 0;
            chain.for_others([&](int n, int i) { peak = fmax(peak, term(n, i)); });
            peak = finite_part(max_subwarp(peak));
            chain.for_others([&](int n, int i) { sum += exp(term(n, i) - peak); });
            T log_sum = peak + log(sum_subwarp(sum));
            if (!chain.writes(j)) return;
            at<T>(alphas, t, row, j) = chain.state[j] - shift;
            at<T>(log_sums, t, row, j) = finite_part(log_sum);
            chain.next[j] = log_sum + score;
        });
        if (keeps_loss) loss += double(shift) - double(chain.fetch(label, previous) + chain.score(t, label));
        previous = label;
        ++taken;
        chain.advance();
    };
    for_steps<false>(args, step);
    const int64_t tokens = taken;
    if (tokens) step(args.steps, K);
    if (keeps_loss) {
        at<T>(rows, row, 0) = T(loss + finite_part(chain.state[K]));
        at<T>(rows, row, 1) = T(tokens);
    }
}

// The state is the marginals of the step at hand, which flow back along the transitions:
// P(i before the step, j at it) = P(j at it) * exp(alphas[i] + transitions[i, j] - log_sums[j]).
// Each element of `by_row`, this row's gradient of the transitions, belongs to one thread.
template <typename T, int HELD>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    backward(const __grid_constant__ Arguments args, T* scratch, const __grid_constant__ View alphas,
             const __grid_constant__ View log_sums, const __grid_constant__ View dx,
             const __grid_constant__ View by_row, const T* divisor, T beta) {
    Chain<T, HELD, true> chain(args, scratch, 1, 0);
    const int K = chain.K;
    const int64_t row = blockIdx.x;
    const T factor = divisor && *divisor != 0 ? 1 / *divisor : 1;
    T held_counts[HELD ? HELD : 1] = {};
    auto count = [&](int n, int i, int j) -> T& { return HELD ? held_counts[n] : at<T>(by_row, row, i, j); };
    auto for_transitions = [&](auto body) {
        chain.for_tags([&](int i) {
            chain.for_others([&](int n, int j) {
                if (by_row.data && i <= K && j <= K) body(n, i, j);
            });
        });
    };
    for_transitions([&](int n, int i, int j) { count(n, i, j) = 0; });
    auto blend_dx = [&](int64_t t, int tag, T value) {
        if (!dx.data || tag >= K) return;
        T& element = at<T>(dx, t, row, tag);
        element = beta != 0 ? value + beta * element : value;
    };
    int following = UNLABELLED;

    auto step = [&](int64_t t, int label) {
        T total = 0;  // It is 1 but for rounding, which must not build up, or 0 if no path is allowed.
        chain.for_others([&](int, int j) { total += chain.state[j]; });
        total = sum_subwarp(total);
        T scale = total == 0 ? 0 : 1 / total;
        chain.for_tags([&](int i) {
            T alpha = at<T>(alphas, t, row, smaller(i, K)), sum = 0;
            chain.for_others([&](int n, int j) {
                T log_sum = at<T>(log_sums, t, row, smaller(j, K));
                T flow = chain.state[j] * scale * exp(alpha + chain.transition(n, i, j) - log_sum);
                sum += flow;
                if (HELD || (by_row.data && i <= K)) count(n, i, j) += flow - T(i == label && j == following);
            });
            sum = sum_subwarp(sum);
            if (!chain.writes(i)) return;
            if (t < args.steps) blend_dx(t, i, factor * (chain.state[i] * scale - T(i == label)));
            chain.next[i] = sum;
        });
        following = label;
        chain.advance();
    };
    bool started = false;  // An empty row has kept nothing, not even for step T.
    for_steps<true>(args, [&](int64_t t, int label) {
        if (label == MASKED) {
            chain.for_tags([&](int i) {
                if (chain.writes(i)) blend_dx(t, i, 0);
            });
            return;
        }
        if (!started) step(args.steps, args.labels.data ? K : UNLABELLED);
        started = true;
        step(t, label);
    });
    for_transitions([&](int n, int i, int j) {
        at<T>(by_row, row, i, j) = factor * (count(n, i, j) - T(i == K && j == following));
    });
}

// `sources` (T + 1, B, K + 1) gets the best tag to reach each tag from.
template <typename T, int HELD>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    viterbi(const __grid_constant__ Arguments args, T* scratch, const __grid_constant__ View sources,
            const __grid_constant__ View path) {
    Chain<T, HELD, false> chain(args, scratch, 0, -INFINITY);
    const int K = chain.K;
    const int64_t row = blockIdx.x;

    auto step = [&](int64_t t, int label) {
        if (label == MASKED) return;
        T shift = chain.shift();
        chain.for_tags([&](int j) {
            T score = chain.score(t, j), own = -INFINITY;
            int source = 0;
            chain.for_others([&](int n, int i) {
                T term = (chain.state[i] - shift) + chain.transition(n, j, i);
                if (term > own) own = term, source = i;
            });
            T best = max_subwarp(own);
            source = reduce_subwarp(own == best ? source : K, [](int a, int b) { return smaller(a, b); });
            if (!chain.writes(j)) return;
            at<int32_t>(sources, t, row, j) = source;
            chain.next[j] = best + score;
        });
        chain.advance();
    };
    for_steps<false>(args, step);
    step(args.steps, UNLABELLED);
    if (threadIdx.x >= WARP) return;
    int tag = at<int32_t>(sources, args.steps, row, K);
    for_steps<true>(args, [&](int64_t t, int label) {
        if (threadIdx.x == 0) at<int32_t>(path, t, row) = label == MASKED ? 0 : tag;
        if (label != MASKED) tag = at<int32_t>(sources, t, row, tag);
    });
}

// Calls body(zero, held, start), where start(kernel, its own arguments...) launches a block for each row.
template <typename Body>
int dispatch(void* stream, Scratch* scratch, const Arguments& args, Body body) {
    return with_real_type(args.transitions.dtype, [&](auto zero) {
        using T = decltype(zero);
        int width = int(args.tags + 1), threads = int(round_up(std::min(width, MAX_SUBWARPS) * SUBWARP, WARP));
        auto start = [&](auto kernel, const auto&... more) {
            return launch(kernel, unsigned(args.batch), threads, stream, args, static_cast<T*>(scratch->data), more...);
        };
        if (width <= 2 * SUBWARP) return body(zero, std::integral_constant<int, 2>(), start);
        if (width <= 4 * SUBWARP) return body(zero, std::integral_constant<int, 4>(), start);
        if (width <= MAX_SUBWARPS) return body(zero, std::integral_constant<int, MAX_SUBWARPS / SUBWARP>(), start);
        RETURN_IF_FAILED(reserve(scratch, args.batch * 2 * width * sizeof(T)));
        return body(zero, std::integral_constant<int, 0>(), start);
    });
}

}  // namespace

int quagga_crf_forward(void* stream, Scratch* scratch, const View* alphas, const View* log_sums, const View* rows,
                       const View* scores, const View* transitions, const View* labels, const View* mask,
                       BadIndex* report) {
    const int64_t* size = scores->shape;
    Arguments args = {*scores, *transitions, *mask, *labels, size[0], size[1], size[2], report};
    return dispatch(stream, scratch, args, [&](auto zero, auto held, auto start) {
        return start(forward<decltype(zero), decltype(held)::value>, *alphas, *log_sums, *rows);
    });
}

int quagga_crf_backward(void* stream, Scratch* scratch, const View* dx, const View* by_row, const View* alphas,
                        const View* log_sums, const View* transitions, const View* labels, const View* mask,
                        const void* divisor, double beta, BadIndex* report) {
    const int64_t* size = alphas->shape;
    Arguments args = {{}, *transitions, *mask, *labels, size[0] - 1, size[1], size[2] - 1, report};
    return dispatch(stream, scratch, args, [&](auto zero, auto held, auto start) {
        using T = decltype(zero);
        return start(backward<T, decltype(held)::value>, *alphas, *log_sums, *dx, *by_row,
                     static_cast<const T*>(divisor), T(beta));
    });
}

int quagga_crf_viterbi(void* stream, Scratch* scratch, const View* path, const View* sources, const View* scores,
                       const View* transitions, const View* mask) {
    const int64_t* size = scores->shape;
    Arguments args = {*scores, *transitions, *mask, {}, size[0], size[1], size[2], nullptr};
    return dispatch(stream, scratch, args, [&](auto zero, auto held, auto start) {
        return start(viterbi<decltype(zero), decltype(held)::value>, *sources, *path);
    });
}
