// The highest element of a row that GROUP threads share, and its first place.
#pragma once

#include "common/common.cuh"

template <typename T, int GROUP>
struct Highest {
    static constexpr int64_t NOWHERE = INT64_MAX;

    T value;  // Start it at the lowest there is.
    int64_t place = NOWHERE;

    __device__ void see(T rival, int64_t column) {
        if (place == NOWHERE || exceeds(rival, value)) value = rival, place = column;
    }

    // Gives every thread the highest that any has seen.
    __device__ void share() {
        if constexpr (GROUP > 1) {
            T own = value;
            value = reduce_group<GROUP>(own, [](T a, T b) { return exceeds(b, a) ? b : a; });
            place = reduce_group<GROUP>(exceeds(value, own) ? NOWHERE : place,
                                        [](int64_t a, int64_t b) { return smaller(a, b); });
        }
    }

   private:
    // NaN is higher than any number, as in numpy, so that a maximum never hides one.
    __device__ static bool exceeds(T a, T b) { return a > b || (a != a && b == b); }
};
