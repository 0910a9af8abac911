// One step of beam search. A block takes an example.
//
// Each thread finds the best of its share of the candidates. The block then takes the best of those, once for each
// place in the beam, and only the thread whose candidate was taken has to look again.
#include "common/indexed.cuh"

namespace {

template <typename T>
struct Candidate {
    T value;        // -inf if there is none
    int64_t index;  // hypothesis * tokens + token

    __device__ bool precedes(const Candidate& other) const {
        return value > other.value || (value == other.value && index < other.index);
    }
};

template <typename T>
__global__ void __launch_bounds__(THREADS) step(const __grid_constant__ Beams beams) {
    const int64_t row = blockIdx.x, width = beams.log_probs.shape[1], tokens = beams.log_probs.shape[2];
    const int t = at<int32_t>(beams.steps, row), places = at<int32_t>(beams.places, row);
    if (!places) return;
    const int prompted = t < beams.prompts.shape[0] ? at<int32_t>(beams.prompts, t, row) : -1;
    const int drawn = beams.drawn.data ? at<int32_t>(beams.drawn, row) : -1;
    auto record = [&](int64_t place, int64_t parent, int64_t token, T value) {
        at<int32_t>(beams.all_parents, t, row, place) = int32_t(parent);
        at<int32_t>(beams.all_tokens, t, row, place) = int32_t(token);
        at<T>(beams.all_totals, t, row, place) = value;
    };
    auto best_after = [&](Candidate<T> taken) {
        Candidate<T> best = {-INFINITY, 0};
        for (int64_t parent = 0; parent < width; ++parent) {
            const T total = at<T>(beams.totals, row, parent);
            if (total == -INFINITY) continue;
#pragma unroll 4
            for (int64_t token = threadIdx.x; token < tokens; token += THREADS) {
                Candidate<T> next = {total + at<T>(beams.log_probs, row, parent, token), parent * tokens + token};
                if ((drawn < 0 || token == drawn) && next.value > best.value && taken.precedes(next)) best = next;
            }
        }
        return best;
    };

    int filled = 0, going_on = 0;
    if (prompted >= 0) {
        if (threadIdx.x == 0) record(0, 0, prompted, 0);
        filled = 1, going_on = places;
    } else {
        for (Candidate<T> own = best_after({INFINITY, -1}); filled < places; ++filled) {
            const T value = reduce_group<THREADS>(own.value, [](T a, T b) { return fmax(a, b); });
            if (value == -INFINITY) break;
            const int64_t index = reduce_group<THREADS>(own.value == value ? own.index : width * tokens,
                                                        [](int64_t a, int64_t b) { return smaller(a, b); });
            const int64_t parent = divide(index, tokens), token = index - parent * tokens;
            going_on += token != tokens - 1;
            if (own.value != value || own.index != index) continue;
            record(filled, parent, token, value);
            own = best_after(own);
        }
        if (going_on) going_on += places - filled;  // Places that found no candidate may find one later.
    }
    __syncthreads();  // All have read the old totals, and can read what was recorded.
    for (int64_t place = threadIdx.x; place < width; place += THREADS) {
        if (place >= filled) record(place, place, 0, -INFINITY);
        const int token = at<int32_t>(beams.all_tokens, t, row, place);
        at<int32_t>(beams.tokens, row, place) = token;
        at<int32_t>(beams.parents, row, place) = int32_t(row * width) + at<int32_t>(beams.all_parents, t, row, place);
        at<T>(beams.totals, row, place) = token == tokens - 1 ? -INFINITY : at<T>(beams.all_totals, t, row, place);
    }
    if (threadIdx.x) return;
    at<int32_t>(beams.steps, row) = t + 1;
    at<int32_t>(beams.places, row) = t + 1 < at<int32_t>(beams.limits, row) ? going_on : 0;
}

}  // namespace

int quagga_beam_step(void* stream, const Beams* beams) {
    return with_real_type(beams->log_probs.dtype, [&](auto zero) {
        return launch(step<decltype(zero)>, unsigned(beams->log_probs.shape[0]), THREADS, stream, *beams);
    });
}
