// Dividing many numbers by one that is known before the launch.
#pragma once

#include "common/strided.cuh"

// For numbers that are not negative. Below 2³¹, it takes a multiplication and a shift. The length of an empty axis
// divides as 1 does.
template <typename I>
struct Divisor {
    I value;
    uint32_t magic = 0;
    int shift = 31;

    Divisor(int64_t divisor = 1) : value(I(divisor)) {
        if constexpr (sizeof(I) == 4) {
            while (int64_t(1) << (shift - 31) < value) ++shift;
            magic = uint32_t(ceil_div(int64_t(1) << shift, std::max<I>(value, 1)));
        }
    }

    __device__ I quotient(I n) const {
        return sizeof(I) == 8 ? I(divide(n, value ? value : 1)) : I(uint64_t(uint32_t(n)) * magic >> shift);
    }

    // Returns the remainder, and leaves the quotient in `n`.
    __device__ I split(I& n) const {
        I whole = n;
        n = quotient(whole);
        return whole - n * value;
    }
};
