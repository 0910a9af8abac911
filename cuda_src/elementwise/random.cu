// Drawing numbers, and a class from each row of scores.
#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/random.cuh"

namespace {

// Box and Muller's transform: the upper bits give the angle, and the lower 40 the radius.
template <typename T>
__device__ T normal(uint64_t bits) {
    double share = (double(bits << 24 >> 24) + 0.5) * 0x1p-40;
    return T(sqrt(-2 * log(share))) * cos(T(2 * M_PI) * uniform<T>(bits));
}

template <typename T>
__global__ void draw(const __grid_constant__ Walk<1> walk, Elements out, int distribution, uint64_t key,
                     const int64_t* draws, T shift, T scale, T beta) {
    uint64_t seed = split_mix(key, *draws);
    for (int64_t index = global_thread(); index < walk.quads(); index += global_threads()) {
        auto place = walk.quad(index);
        Quad<T> values;
        for (int i = 0; i < 4; ++i) {
            uint64_t bits = split_mix(seed, place.position + i);
            values.at[i] = shift + scale * (distribution == NORMAL ? normal<T>(bits) : uniform<T>(bits));
        }
        out.blend(place.offsets[0], walk.step(0), place.count, values, T(1), beta);
    }
}

template <typename T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <typename T>
constexpr Bits<T> SIGN = Bits<T>(1) << (8 * sizeof(T) - 1);

// An unsigned integer that is ordered as the scores are, with both zeros alike.
template <typename T>
__device__ Bits<T> ordinal(T score) {
    Bits<T> bits;
    score = score == 0 ? 0 : score;
    memcpy(&bits, &score, sizeof(T));
    return bits & SIGN<T> ? ~bits : bits | SIGN<T>;
}

// -log(-log(1 - u)) for a uniform u. Winners have a small u, which is where floating point is finest.
template <typename T>
__device__ T gumbel(uint64_t bits) {
    T u = smaller(T(bits >> 11 | 1) * T(0x1p-53), T(1 - 0x1p-24));
    return -log(-log1p(-u));
}

// One row of scores, shared by GROUP threads that all get every result.
template <typename T, int GROUP>
struct Scores {
    // Admits the scores above `least`, and those equal to it up to column `last`.
    struct Cut {
        Bits<T> least;
        int64_t last;

        __device__ bool admits(T score, int64_t column) const {
            return ordinal(score) > least || (ordinal(score) == least && column <= last);
        }
    };

    struct Best {
        T value;
        int64_t column;
    };

    const T* first;
    int64_t step, width;

    // Calls body(score, column) for this thread's share of the scores that are neither -inf nor NaN.
    template <typename Body>
    __device__ void for_candidates(Body body) const {
#pragma unroll 4
        for (int64_t column = threadIdx.x % GROUP; column < width; column += GROUP) {
            T score = first[column * step];
            if (score > -INFINITY) body(score, column);
        }
    }

    // The first candidate with the highest value(score, column), or column 0 if none is above -inf.
    template <typename Value>
    __device__ Best best(Value value) const {
        Best own = {-INFINITY, 0};
        for_candidates([&](T score, int64_t column) {
            if (T next = value(score, column); next > own.value) own = {next, column};
        });
        T highest = reduce_group<GROUP>(own.value, [](T a, T b) { return fmax(a, b); });
        int64_t column = own.value == highest ? own.column : width;
        return {highest, reduce_group<GROUP>(column, [](int64_t a, int64_t b) { return smaller(a, b); })};
    }

    // Σ weight(score, column) over the candidates that the cut admits
    template <typename Weight>
    __device__ auto total(Cut cut, Weight weight) const {
        decltype(weight(T(), 0)) admitted = 0;
        for_candidates([&](T score, int64_t column) {
            if (cut.admits(score, column)) admitted += weight(score, column);
        });
        return sum_group<GROUP>(admitted);
    }

    // The cut that admits the fewest highest scores whose weights add up to `needed`. It is found by bisection, which
    // needs no memory and no sorting.
    template <typename Amount, typename Weight>
    __device__ Cut top(Amount needed, Weight weight) const {
        Bits<T> least = 0;
        for (Bits<T> bit = SIGN<T>; bit; bit >>= 1) {
            Amount admitted = total({least | bit, width}, weight);
            if (admitted >= needed) least |= bit;
            if (admitted == needed) return {least, width};
        }
        int64_t low = 0, high = width;  // Several scores tie for the last place, and the earliest get it.
        while (low < high) {
            int64_t middle = (low + high) / 2;
            if (total({least, middle}, weight) >= needed) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        return {least, low};
    }
};

// A block takes a row. The highest of score / temperature + Gumbel noise is a draw from their softmax.
template <typename T, int GROUP>
__global__ void __launch_bounds__(GROUP)
    sample_rows(const __grid_constant__ Walk<2> rows, Elements out, Scores<T, GROUP> first_row, uint64_t key,
                const int64_t* draws, T temperature, int64_t top_k, T top_p, const int64_t* row_numbers) {
    uint64_t seed = split_mix(key, *draws);
    for (int64_t row = blockIdx.x; row < rows.size; row += gridDim.x) {
        auto place = rows.element(row);
        Scores<T, GROUP> scores = first_row;
        scores.first += place.offsets[1];
        auto drawn = scores.best([](T score, int64_t) { return score; });
        if (temperature != 0) {
            T peak = drawn.value;
            typename Scores<T, GROUP>::Cut cut = {0, scores.width};
            // With the peak at zero, a tiny temperature can only send the others to -inf.
            auto gap = [&](T score) { return score == peak ? 0 : (score - peak) / temperature; };
            if (top_k > 0 && top_k < scores.width) cut = scores.top(top_k, [](T, int64_t) { return int64_t(1); });
            if (top_p < 1) {
                auto mass = [&](T score, int64_t) { return exp(gap(score)); };
                cut = scores.top(top_p * scores.total(cut, mass), mass);
            }
            const int64_t number = row_numbers ? row_numbers[row] : row;
            drawn = scores.best([&](T score, int64_t column) {
                if (!cut.admits(score, column)) return T(-INFINITY);
                return gap(score) + gumbel<T>(split_mix(seed, number * scores.width + column));
            });
        }
        if (threadIdx.x == 0) out.store(place.offsets[0], drawn.column);
    }
}

}  // namespace

int quagga_draw(void* stream, const View* out, int32_t distribution, uint64_t key, const int64_t* draws, double shift,
                double scale, double beta) {
    Walk<1> walk({out}, out->rank);
    return with_real_type(out->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(draw<T>, blocks_for(walk.quads()), THREADS, stream, walk, Elements(*out), distribution, key,
                      draws, T(shift), T(scale), T(beta));
    });
}

int quagga_sample_rows(void* stream, const View* out, const View* scores, uint64_t key, const int64_t* draws,
                       double temperature, int64_t top_k, double top_p, const int64_t* row_numbers) {
    int last = scores->rank - 1;
    Walk<2> rows({out, scores}, last);
    return with_real_type(scores->dtype, [&](auto zero) {
        using T = decltype(zero);
        auto run = [&](auto group) {
            constexpr int GROUP = decltype(group)::value;
            Scores<T, GROUP> first_row = {static_cast<const T*>(scores->data), scores->strides[last],
                                          scores->shape[last]};
            return launch(sample_rows<T, GROUP>, blocks_for(rows.size, 1), GROUP, stream, rows, Elements(*out),
                          first_row, key, draws, T(temperature), top_k, T(top_p), row_numbers);
        };
        // Generation has a single row, so a long one gets as many threads as a block can have.
        if (scores->shape[last] > 256) return run(std::integral_constant<int, 1024>());
        return run(std::integral_constant<int, WARP>());
    });
}
