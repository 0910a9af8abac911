// A classifier's losses, probabilities and answers in one launch. The later passes over a row find it in the cache.
#include "common/by_row.cuh"
#include "common/maximum.cuh"

namespace {

enum Operand { X, BIAS, LABELS, LOSSES, PROBABILITIES, BEST, OPERANDS };

using Arguments = RowArguments<OPERANDS>;

template <typename T, int GROUP>
__global__ void classify(const __grid_constant__ Arguments args) {
    for (int64_t index = global_thread() / GROUP; index < args.walk.size; index += global_threads() / GROUP) {
        auto row = args.walk.element(index);
        auto at = [&](Operand k, int64_t column) -> T& {
            return static_cast<T*>(args.elements[k].data)[args.offset(row, k, column)];
        };
        auto logit = [&](int64_t column) { return at(X, column) + (args.elements[BIAS].data ? at(BIAS, column) : 0); };
        auto for_columns = [&](auto body) {
#pragma unroll 4
            for (int64_t column = threadIdx.x % GROUP; column < args.width; column += GROUP) body(column);
        };
        Highest<T, GROUP> peak = {-INFINITY};
        for_columns([&](int64_t column) { peak.see(logit(column), column); });
        peak.share();
        T sum = 0;
        for_columns([&](int64_t column) { sum += exp(logit(column) - peak.value); });
        sum = sum_group<GROUP>(sum);
        for_columns([&](int64_t column) { at(PROBABILITIES, column) = exp(logit(column) - peak.value) * (1 / sum); });
        if (threadIdx.x % GROUP) continue;
        int64_t label = args.load<int64_t>(row, LABELS);
        at(LOSSES, 0) = check_index(label, args.width, args.report) ? log(sum) - (logit(label) - peak.value) : 0;
        args.elements[BEST].store(row.offsets[BEST], peak.place);
    }
}

}  // namespace

int quagga_classify(void* stream, const View* losses, const View* probabilities, const View* best, const View* x,
                    const View* bias, const View* labels, BadIndex* report) {
    Arguments args({x, bias, labels, losses, probabilities, best}, report);
    return with_real_type(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        if (args.width > 1024)
            return launch(classify<T, THREADS>, blocks_for(args.walk.size, 1), THREADS, stream, args);
        return launch(classify<T, WARP>, blocks_for(args.walk.size, THREADS / WARP), THREADS, stream, args);
    });
}
