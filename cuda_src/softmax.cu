// Softmax along the last axis, alone and with cross-entropy.
//
// The loss keeps four numbers a row and never stores the probabilities: the forward pass reads the logits,
// and the backward pass turns them straight into their gradient.
#include <type_traits>

#include "strided.cuh"

namespace {

enum Operand { X, OUT, ROWS, LABELS, MASK, OPERANDS };
enum RowField { PEAK, LOG_SUM, LOSS, WEIGHT };

struct Arguments {
    Walk<OPERANDS> walk;  // over rows
    Elements elements[OPERANDS];
    int64_t column_steps[OPERANDS];
    int64_t width;
    BadIndex* report;

    Arguments(const View* const (&views)[OPERANDS], BadIndex* report)
        : walk(views, views[X]->rank - 1), width(views[X]->shape[views[X]->rank - 1]), report(report) {
        for (int k = 0; k < OPERANDS; ++k) {
            elements[k] = views[k] ? Elements(*views[k]) : Elements(nullptr, 0);
            column_steps[k] = views[k] && views[k]->data ? views[k]->strides[views[k]->rank - 1] : 0;
        }
    }
};

// One row of every operand, shared by GROUP threads.
template <typename T, int GROUP>
struct Row {
    const Arguments& args;
    Walk<OPERANDS>::Place place;

    template <typename Value = T>
    __device__ Value element(Operand k, int64_t column) const {
        return args.elements[k].load<Value>(place.offsets[k] + column * args.column_steps[k]);
    }

    __device__ Quad<T> quad(Operand k, int64_t column, int count) const {
        return args.elements[k].load<T>(place.offsets[k] + column * args.column_steps[k], args.column_steps[k], count);
    }

    __device__ void blend(Operand k, int64_t column, int count, Quad<T> values, T alpha, T beta) const {
        int64_t step = args.column_steps[k];
        args.elements[k].blend(place.offsets[k] + column * step, step, count, values, alpha, beta);
    }

    __device__ bool has_classes() const { return args.elements[LABELS].dtype >= INT32; }

    // Calls body(column, count, logits) for this thread's share of the row.
    template <typename Body>
    __device__ void for_quads(Body body) const {
        for (int64_t column = threadIdx.x % GROUP * 4; column < args.width; column += GROUP * 4) {
            int count = quad_count(column, args.width);
            body(column, count, quad(X, column, count));
        }
    }

    __device__ void normalizers(T& peak, T& sum) const {
        peak = -INFINITY;
        for_quads([&](int64_t, int count, Quad<T> x) {
            for (int i = 0; i < 4; ++i) peak = i < count ? fmax(peak, x.at[i]) : peak;
        });
        peak = reduce_group<GROUP>(peak, [](T a, T b) { return fmax(a, b); });
        sum = 0;
        for_quads([&](int64_t, int count, Quad<T> x) {
            for (int i = 0; i < 4; ++i) sum += i < count ? exp(x.at[i] - peak) : 0;
        });
        sum = sum_group<GROUP>(sum);
    }
};

template <typename T, int GROUP, typename Body>
__device__ void for_rows(const Arguments& args, Body body) {
    for (int64_t row = global_thread() / GROUP; row < args.walk.size; row += global_threads() / GROUP) {
        body(Row<T, GROUP>{args, args.walk.element(row)});
    }
}

template <typename T, int GROUP>
__global__ void softmax(const __grid_constant__ Arguments args) {
    for_rows<T, GROUP>(args, [](Row<T, GROUP> row) {
        T peak, sum;
        row.normalizers(peak, sum);
        row.for_quads([&](int64_t column, int count, Quad<T> x) {
            for (T& value : x.at) value = exp(value - peak) / sum;
            row.blend(OUT, column, count, x, 1, 0);
        });
    });
}

// loss = -Σ y log p, where -log p = log_sum - (x - peak) stays exact however small p is.
template <typename T, int GROUP>
__global__ void cross_entropy(const __grid_constant__ Arguments args) {
    for_rows<T, GROUP>(args, [&](Row<T, GROUP> row) {
        T weight = args.elements[MASK].data ? row.element(MASK, 0) : 1, peak = 0, log_sum = 0, loss = 0;
        if (weight != 0) {
            row.normalizers(peak, log_sum);
            log_sum = log(log_sum);
            if (row.has_classes()) {
                int64_t label = row.template element<int64_t>(LABELS, 0);
                if (check_index(label, args.width, args.report)) loss = log_sum - (row.element(X, label) - peak);
            } else {
                row.for_quads([&](int64_t column, int count, Quad<T> x) {
                    Quad<T> y = row.quad(LABELS, column, count);
                    for (int i = 0; i < 4; ++i) loss += y.at[i] != 0 ? y.at[i] * (log_sum - (x.at[i] - peak)) : 0;
                });
                loss = sum_group<GROUP>(loss);
            }
        }
        if (threadIdx.x % GROUP == 0) row.blend(ROWS, 0, 4, {peak, log_sum, weight * loss, weight}, 1, 0);
    });
}

// dx = scale / divisor * weight * (p - y) + beta * dx
template <typename T, int GROUP>
__global__ void cross_entropy_backward(const __grid_constant__ Arguments args, T scale, const T* divisor, T beta) {
    for_rows<T, GROUP>(args, [&](Row<T, GROUP> row) {
        Quad<T> saved = row.quad(ROWS, 0, 4);
        bool masked = saved.at[WEIGHT] == 0;
        T factor = masked ? 0 : scale * saved.at[WEIGHT] / (divisor ? *divisor : 1);
        int64_t label = row.has_classes() ? row.template element<int64_t>(LABELS, 0) : 0;
        if (!masked) check_index(label, args.width, args.report);
        row.for_quads([&](int64_t column, int count, Quad<T> x) {
            Quad<T> y = row.has_classes() ? Quad<T>{} : row.quad(LABELS, column, count);
            for (int i = 0; i < 4; ++i) {
                T target = row.has_classes() ? T(column + i == label) : y.at[i];
                x.at[i] = masked ? 0 : exp(x.at[i] - saved.at[PEAK] - saved.at[LOG_SUM]) - target;
            }
            row.blend(OUT, column, count, x, factor, beta);
        });
    });
}

// Calls body(zero, group, blocks). A warp takes a short row and a block a long one.
template <typename Body>
int dispatch(const Arguments& args, Body body) {
    return with_real_type(args.elements[X].dtype, [&](auto zero) {
        if (args.width > 1024) return body(zero, std::integral_constant<int, THREADS>(), blocks_for(args.walk.size, 1));
        return body(zero, std::integral_constant<int, WARP>(), blocks_for(args.walk.size, THREADS / WARP));
    });
}

}  // namespace

int quagga_softmax(void* stream, const View* out, const View* x) {
    Arguments args({x, out, nullptr, nullptr, nullptr}, nullptr);
    return dispatch(args, [&](auto zero, auto group, unsigned blocks) {
        return launch(softmax<decltype(zero), decltype(group)::value>, blocks, THREADS, stream, args);
    });
}

int quagga_softmax_ce_forward(void* stream, const View* rows, const View* x, const View* labels, const View* mask,
                              BadIndex* report) {
    Arguments args({x, nullptr, rows, labels, mask}, report);
    return dispatch(args, [&](auto zero, auto group, unsigned blocks) {
        return launch(cross_entropy<decltype(zero), decltype(group)::value>, blocks, THREADS, stream, args);
    });
}

int quagga_softmax_ce_backward(void* stream, const View* dx, const View* rows, const View* x, const View* labels,
                               double scale, const void* divisor, double beta, BadIndex* report) {
    Arguments args({x, dx, rows, labels, nullptr}, report);
    return dispatch(args, [&](auto zero, auto group, unsigned blocks) {
        using T = decltype(zero);
        return launch(cross_entropy_backward<T, decltype(group)::value>, blocks, THREADS, stream, args, T(scale),
                      static_cast<const T*>(divisor), T(beta));
    });
}
