// The functions of pointwise.cuh and their derivatives, element by element or summed.
//
// They stay out of the fused elementwise kernel, whose every call would pay for their registers. The bulk of large,
// contiguous float32 arrays takes a PLAIN form, in which nothing stands between a thread's loads.
#include "elementwise/pointwise.cuh"

#include "common/divisor.cuh"
#include "common/random.cuh"

namespace {

enum Operand { X, Y, WEIGHTS, OUT, OPERANDS };

constexpr int PLAIN_QUADS = 2;          // that a thread has in flight, of each operand
constexpr int64_t MIN_PLAIN = 1 << 18;  // Fewer elements would not repay a second launch for the leftovers.
constexpr int MAX_PARTIALS = 4096;      // from each launch of a sum
constexpr int LAST_THREADS = 1024;      // that add those up

struct Arguments {
    Walk<OPERANDS> walk;
    Elements elements[OPERANDS];
    int function;
    int64_t plain_quads = 0;  // how many, from the first, go to the PLAIN form
    // That form also takes a y with one element for each channel: for each run of quads, again and again.
    bool y_by_channel;
    Divisor<int32_t> run, channels;

    Arguments(int function, const View* const (&views)[OPERANDS]) : walk(views, views[X]->rank), function(function) {
        for (int k = 0; k < OPERANDS; ++k) elements[k] = views[k] ? Elements(*views[k]) : Elements(nullptr, 0);
        y_by_channel = elements[Y].data && !walk.strides[0][Y] && !walk.strides[2][Y] && walk.rank <= 3 &&
                       walk.shape[0] % 4 == 0 && walk.size / 4 <= INT32_MAX;
        if (y_by_channel) run = walk.shape[0] / 4, channels = walk.rank > 1 ? walk.shape[1] : 1;
        Walk<OPERANDS> flat({views[X], y_by_channel ? nullptr : views[Y], views[WEIGHTS], views[OUT]}, views[X]->rank);
        bool plain = flat.rank == 1 && flat.size >= MIN_PLAIN;
        for (int k = 0; k < OPERANDS; ++k) {
            bool aligned = flat.strides[0][k] == 1 && uintptr_t(elements[k].data) % sizeof(Quad<float>) == 0;
            plain =
                plain && (!elements[k].data || (elements[k].dtype == FLOAT32 && (aligned || (k == Y && y_by_channel))));
        }
        if (plain) plain_quads = walk.size / (4 * PLAIN_QUADS * THREADS) * (PLAIN_QUADS * THREADS);
    }

    unsigned plain_blocks() const { return blocks_for(plain_quads, PLAIN_QUADS * THREADS); }
    unsigned other_blocks() const { return blocks_for(walk.quads() - plain_quads); }
};

// What a thread works on at once: quads that lie THREADS apart.
template <typename T, bool PLAIN>
struct Share {
    static constexpr int QUADS = PLAIN ? PLAIN_QUADS : 1;
    using Quads = Quad<T>[QUADS];

    const Arguments& args;
    int64_t first;
    Walk<OPERANDS>::Place place;  // unless PLAIN

    template <typename Body>
    __device__ static void for_each(const Arguments& args, Body body) {
        int64_t first = int64_t(blockIdx.x) * QUADS * THREADS + threadIdx.x + (PLAIN ? 0 : args.plain_quads);
        for (int64_t end = PLAIN ? args.plain_quads : args.walk.quads(); first < end;
             first += global_threads() * QUADS) {
            body(Share{args, first, PLAIN ? Walk<OPERANDS>::Place{} : args.walk.quad(first)});
        }
    }

    __device__ int count() const { return PLAIN ? 4 : place.count; }
    __device__ int64_t position(int k) const { return PLAIN ? (first + k * THREADS) * 4 : place.position; }

    // An operand that is not wanted, or absent, is 1.
    __device__ void load(Operand operand, Quads& quads, bool wanted = true) const {
        const Elements& elements = args.elements[operand];
#pragma unroll
        for (int k = 0; k < QUADS; ++k) {
            quads[k] = {1, 1, 1, 1};
            if (!wanted || !elements.data) continue;
            if (PLAIN && operand == Y && args.y_by_channel) {
                int32_t runs = args.run.quotient(int32_t(first + k * THREADS));
                T y = static_cast<const T*>(elements.data)[args.channels.split(runs) * args.walk.strides[1][Y]];
                quads[k] = {y, y, y, y};
                continue;
            }
            quads[k] = PLAIN ? static_cast<const Quad<T>*>(elements.data)[first + k * THREADS]
                             : elements.load<T>(place.offsets[operand], args.walk.step(operand), place.count);
        }
    }

    __device__ void store(const Quads& quads) const {
        const Elements& out = args.elements[OUT];
        if constexpr (PLAIN) {
#pragma unroll
            for (int k = 0; k < QUADS; ++k) static_cast<Quad<T>*>(out.data)[first + k * THREADS] = quads[k];
        } else {
            out.store(place.offsets[OUT], args.walk.step(OUT), place.count, quads[0]);
        }
    }

    template <typename Body>
    __device__ static void for_elements(Body body) {
#pragma unroll
        for (int element = 0; element < QUADS * 4; ++element) body(element / 4, element % 4);
    }

    // Turns x into weights * quantity(x, y), where a zero on either side selects.
    __device__ __forceinline__ void evaluate(int quantity, Quads& x, const Quads& y, const Quads& weights, T p,
                                             T q) const {
        with_function(args.function, p, q, [&](auto f) {
            if (quantity == VALUE) {
                for_elements([&](int k, int i) { x[k].at[i] = f(x[k].at[i], y[k].at[i]).value; });
            } else if (quantity == BY_X) {
                for_elements([&](int k, int i) { x[k].at[i] = f(x[k].at[i], y[k].at[i]).by_x; });
            } else if (quantity == BY_Y) {
                for_elements([&](int k, int i) { x[k].at[i] = f(x[k].at[i], y[k].at[i]).by_y; });
            } else {
                for_elements([&](int k, int i) { x[k].at[i] = f(x[k].at[i], y[k].at[i]).by_x_twice; });
            }
        });
        if (!args.elements[WEIGHTS].data) return;
        for_elements([&](int k, int i) { x[k].at[i] = x[k].at[i] == 0 ? 0 : weigh(weights[k].at[i], x[k].at[i]); });
    }
};

template <typename T, bool PLAIN>
__global__ void __launch_bounds__(THREADS) pointwise(const __grid_constant__ Arguments args, int quantity, T p, T q,
                                                     T alpha, T beta, uint64_t key, const int64_t* draws) {
    using Own = Share<T, PLAIN>;
    Own::for_each(args, [&](const Own& share) {
        typename Own::Quads x, y, weights, old;
        share.load(X, x);
        share.load(Y, y);
        share.load(WEIGHTS, weights);
        share.load(OUT, old, beta != 0);
        if (draws) {
            uint64_t seed = split_mix(key, *draws);
            Own::for_elements(
                [&](int k, int i) { y[k].at[i] = p + (q - p) * uniform<T>(split_mix(seed, share.position(k) + i)); });
        }
        share.evaluate(quantity, x, y, weights, p, q);
        Own::for_elements([&](int k, int i) { x[k].at[i] = alpha * x[k].at[i] + beta * old[k].at[i]; });
        share.store(x);
    });
}

template <typename T, bool PLAIN>
__global__ void __launch_bounds__(THREADS)
    sum_by_block(const __grid_constant__ Arguments args, T p, T q, double* partials) {
    using Own = Share<T, PLAIN>;
    T total = 0;
    Own::for_each(args, [&](const Own& share) {
        typename Own::Quads x, y, weights;
        share.load(X, x);
        share.load(Y, y);
        share.load(WEIGHTS, weights);
        share.evaluate(VALUE, x, y, weights, p, q);
        Own::for_elements([&](int k, int i) { total += i < share.count() ? x[k].at[i] : 0; });
    });
    total = sum_group<THREADS>(total);
    if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

__global__ void __launch_bounds__(LAST_THREADS)
    sum_partials(Elements out, const double* partials, int count, double alpha) {
    double total = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += LAST_THREADS) total += partials[i];
    total = sum_group<LAST_THREADS>(total);
    if (threadIdx.x == 0) out.store(0, alpha * total);
}

}  // namespace

int quagga_pointwise(void* stream, int32_t function, int32_t quantity, const View* out, const View* x, const View* y,
                     const View* weights, double p, double q, double alpha, double beta, uint64_t key,
                     const int64_t* draws) {
    Arguments args(function, {x, y, weights, out});
    auto run = [&](auto kernel, unsigned blocks, auto zero) {
        using T = decltype(zero);
        return launch(kernel, blocks, THREADS, stream, args, quantity, T(p), T(q), T(alpha), T(beta), key, draws);
    };
    RETURN_IF_FAILED(run(pointwise<float, true>, args.plain_blocks(), float()));
    return with_real_type(x->dtype,
                          [&](auto zero) { return run(pointwise<decltype(zero), false>, args.other_blocks(), zero); });
}

int quagga_pointwise_sum(void* stream, Scratch* scratch, int32_t function, const View* out, const View* x,
                         const View* y, const View* weights, double p, double q, double alpha) {
    RETURN_IF_FAILED(reserve(scratch, 2 * MAX_PARTIALS * sizeof(double)));
    Arguments args(function, {x, y, weights, nullptr});
    double* partials = static_cast<double*>(scratch->data);
    int count = 0;
    auto run = [&](auto kernel, unsigned blocks, auto zero) {
        using T = decltype(zero);
        double* own = partials + count;
        blocks = std::min<unsigned>(blocks, MAX_PARTIALS);
        count += blocks;
        return launch(kernel, blocks, THREADS, stream, args, T(p), T(q), own);
    };
    RETURN_IF_FAILED(run(sum_by_block<float, true>, args.plain_blocks(), float()));
    RETURN_IF_FAILED(with_real_type(
        x->dtype, [&](auto zero) { return run(sum_by_block<decltype(zero), false>, args.other_blocks(), zero); }));
    return launch(sum_partials, 1, LAST_THREADS, stream, Elements(*out), partials, count, alpha);
}
