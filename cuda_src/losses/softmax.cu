// Softmax along the last axis, alone and with cross-entropy.
//
// The loss keeps four numbers a row and never stores the probabilities: the forward pass reads the logits,
// and the backward pass turns them straight into their gradient.
#include <limits>

#include "common/by_row.cuh"

namespace {

enum Operand { X, LABELS, OUT, ROWS, MASK, OPERANDS };  // The backward pass of a softmax has y and dy in front.
enum RowField { PEAK, LOG_SUM, LOSS, WEIGHT };

using Arguments = RowArguments<OPERANDS>;
using Place = Arguments::Place;

template <typename T>
constexpr T LOWEST = std::numeric_limits<T>::lowest();

template <typename Form, typename Body>
__device__ void for_rows(const Arguments& args, Body body) {
    for (int64_t row = global_thread() / Form::GROUP; row < args.walk.size; row += global_threads() / Form::GROUP) {
        body(args.walk.element(row));
    }
}

// peak = max x and sum = Σ exp(x - peak) in one pass, which rescales the sum whenever the peak rises. If GAPS, that
// pass also finds *gaps = Σ (peak - x), whose terms, unlike those of K peak - Σ x, never cancel.
template <bool GAPS = false, typename Row, typename T>
__device__ void find_normalizers(const Row& row, T& peak, T& sum, T* gaps = nullptr) {
    T own = LOWEST<T>;  // Finite, so that logits of -inf add nothing instead of NaN.
    T own_gaps = 0, seen = 0;
    sum = 0;
    row.for_tiles([&](const auto& tile) {
        T before = own;
        tile.for_elements([&](T x, T) { own = fmax(own, x); });
        sum *= exp(before - own);
        tile.for_elements([&](T x, T) { sum += exp(x - own); });
        if constexpr (GAPS) {
            own_gaps += weigh(seen, own - before);
            tile.for_elements([&](T x, T) { own_gaps += own - x, seen += 1; });
        }
    });
    peak = Row::combine_group(own, [](T a, T b) { return fmax(a, b); });
    sum = Row::combine_group(sum * exp(own - peak), [](T a, T b) { return a + b; });
    if constexpr (GAPS) *gaps = Row::combine_group(own_gaps + weigh(seen, peak - own), [](T a, T b) { return a + b; });
}

template <typename Form, typename T = typename Form::T>
__global__ void softmax(const __grid_constant__ Arguments args, bool in_logs) {
    for_rows<Form>(args, [&](const Place& place) {
        HeldRow<Form, 1, Arguments> row(args, place);
        T peak, sum;
        find_normalizers(row, peak, sum);
        T normalizer = in_logs ? log(sum) : 1 / sum;
        row.write(OUT, 0,
                  [&](int64_t, T x, T) { return in_logs ? x - peak - normalizer : exp(x - peak) * normalizer; });
    });
}

// dx = y (dy - Σ y dy) + beta * dx or, in logs, dy - exp(y) Σ dy + beta * dx
template <typename Form, typename T = typename Form::T>
__global__ void softmax_backward(const __grid_constant__ Arguments args, bool in_logs, T beta) {
    for_rows<Form>(args, [&](const Place& place) {
        HeldRow<Form, 2, Arguments> row(args, place);
        T sum = row.sum([&](T y, T dy) { return in_logs ? dy : weigh(y, dy); });
        row.write(OUT, beta, [&](int64_t, T y, T dy) { return in_logs ? dy - exp(y) * sum : weigh(y, dy - sum); });
    });
}

// loss = -Σ y log p, where -log p = log_sum - (x - peak) stays exact however small p is. SOFT labels are probabilities.
// If SMOOTH, y is (1 - smoothing) labels + smoothing / K, which mixes in the mean of -log p over the K classes.
template <typename Form, bool SOFT, bool SMOOTH, typename T = typename Form::T>
__global__ void cross_entropy(const __grid_constant__ Arguments args, T smoothing) {
    for_rows<Form>(args, [&](const Place& place) {
        T weight = args.elements[MASK].data ? args.load<T>(place, MASK) : 1, peak = 0, log_sum = 0, loss = 0;
        if (weight != 0) {
            HeldRow<Form, 1 + SOFT, Arguments> row(args, place);
            int64_t label = SOFT ? 0 : args.load<int64_t>(place, LABELS);
            T gaps = 0;
            find_normalizers<SMOOTH>(row, peak, log_sum, &gaps);
            log_sum = log(log_sum);
            if constexpr (SOFT) {
                loss = row.sum([&](T x, T y) { return weigh(y, log_sum - (x - peak)); });
            } else if (check_index(label, args.width, args.report)) {
                loss = log_sum - (args.load<T>(place, X, label) - peak);
            }
            if constexpr (SMOOTH) loss = (1 - smoothing) * loss + smoothing * (log_sum + gaps / args.width);
        }
        if (threadIdx.x % Form::GROUP) return;
        Quad<T> fields = {peak, log_sum, weight * loss, weight};
        args.elements[ROWS].store(place.offsets[ROWS], args.column_steps[ROWS], 4, fields);
    });
}

// dx = scale / divisor * weight * (p - y) + beta * dx, where y = confidence * labels + uniform
template <typename Form, bool SOFT, bool PLAIN_OUT, typename T = typename Form::T>
__global__ void cross_entropy_backward(const __grid_constant__ Arguments args, T scale, const T* divisor, T beta,
                                       T confidence, T uniform) {
    for_rows<Form>(args, [&](const Place& place) {
        HeldRow<Form, 1 + SOFT, Arguments> row(args, place);
        Quad<T> saved = args.elements[ROWS].load<T>(place.offsets[ROWS], args.column_steps[ROWS], 4);
        int64_t label = SOFT ? 0 : args.load<int64_t>(place, LABELS);
        bool masked = saved.at[WEIGHT] == 0;
        T factor = masked ? 0 : scale * saved.at[WEIGHT] / (divisor ? *divisor : 1);
        if (!masked) check_index(label, args.width, args.report);
        row.template write<PLAIN_OUT>(OUT, beta, [&](int64_t column, T x, T given) {
            T y = SOFT ? confidence * given + uniform : column == label ? confidence + uniform : uniform;
            return weigh(factor, exp(x - saved.at[PEAK] - saved.at[LOG_SUM]) - y);
        });
    });
}

bool has_classes(const Arguments& args) { return args.elements[ROWS].data && args.elements[LABELS].dtype >= INT32; }

// Calls body(form, blocks). A cross-entropy's gradient is often bfloat16, so its kernel takes any OUT.
template <int GROUP, typename Body>
int in_groups(const Arguments& args, Body body) {
    unsigned blocks = blocks_for(args.walk.size, THREADS / GROUP);
    if constexpr (GROUP > 1) {
        bool plain = args.is_plain(X) && (args.is_plain(OUT) || args.elements[ROWS].data) &&
                     (args.is_plain(LABELS) || has_classes(args));
        if (plain) return body(RowForm<float, GROUP, true>(), blocks);
    }
    return with_real_type(args.elements[X].dtype,
                          [&](auto zero) { return body(RowForm<decltype(zero), GROUP, false>(), blocks); });
}

// A thread takes a row of a few classes, a warp a longer one, and a block the longest.
template <typename Body>
int dispatch(const Arguments& args, Body body) {
    if (args.width <= 16) return in_groups<1>(args, body);
    return args.width > 1024 ? in_groups<THREADS>(args, body) : in_groups<WARP>(args, body);
}

// Where rows lie side by side in memory, as along an outer axis, a thread takes each, so neighbours read neighbours.
template <typename Body>
int dispatch_any_axis(const Arguments& args, Body body) {
    bool side_by_side = args.column_steps[X] != 1 && args.walk.strides[0][X] == 1 && args.walk.size >= args.width;
    return side_by_side ? in_groups<1>(args, body) : dispatch(args, body);
}

}  // namespace

int quagga_softmax(void* stream, const View* out, const View* x, int32_t in_logs) {
    Arguments args({x, nullptr, out, nullptr, nullptr}, nullptr);
    return dispatch_any_axis(args, [&](auto form, unsigned blocks) {
        return launch(softmax<decltype(form)>, blocks, THREADS, stream, args, bool(in_logs));
    });
}

int quagga_softmax_backward(void* stream, const View* dx, const View* y, const View* dy, int32_t in_logs, double beta) {
    Arguments args({y, dy, dx, nullptr, nullptr}, nullptr);
    return dispatch_any_axis(args, [&](auto form, unsigned blocks) {
        using T = typename decltype(form)::T;
        return launch(softmax_backward<decltype(form)>, blocks, THREADS, stream, args, bool(in_logs), T(beta));
    });
}

int quagga_softmax_ce_forward(void* stream, const View* rows, const View* x, const View* labels, const View* mask,
                              double smoothing, BadIndex* report) {
    Arguments args({x, labels, nullptr, rows, mask}, report);
    return dispatch(args, [&](auto form, unsigned blocks) {
        using Form = decltype(form);
        auto plain = has_classes(args) ? cross_entropy<Form, false, false> : cross_entropy<Form, true, false>;
        auto smooth = has_classes(args) ? cross_entropy<Form, false, true> : cross_entropy<Form, true, true>;
        return launch(smoothing ? smooth : plain, blocks, THREADS, stream, args, typename Form::T(smoothing));
    });
}

int quagga_softmax_ce_backward(void* stream, const View* dx, const View* rows, const View* x, const View* labels,
                               double scale, const void* divisor, double beta, double smoothing, BadIndex* report) {
    Arguments args({x, labels, dx, rows, nullptr}, report);
    return dispatch(args, [&](auto form, unsigned blocks) {
        using Form = decltype(form);
        using T = typename Form::T;
        constexpr bool PLAIN = Form::PLAIN;
        auto plain =
            has_classes(args) ? cross_entropy_backward<Form, false, PLAIN> : cross_entropy_backward<Form, true, PLAIN>;
        auto any =
            has_classes(args) ? cross_entropy_backward<Form, false, false> : cross_entropy_backward<Form, true, false>;
        auto kernel = args.is_plain(OUT) ? plain : any;
        return launch(kernel, blocks, THREADS, stream, args, T(scale), static_cast<const T*>(divisor), T(beta),
                      T(1 - smoothing), T(smoothing / args.width));
    });
}
