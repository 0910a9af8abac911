// The operations that work element by element.
#pragma once

#include <type_traits>

#include "common/random.cuh"

// Turns `a` into operation(a, b, c; p, q). An absent input is 1, which makes COPY a fill and each _BACKWARD the
// bare slope.
template <typename T>
__device__ __forceinline__ void evaluate(int operation, Quad<T>& a, const Quad<T>& b, const Quad<T>& c, T p, T q) {
    auto each = [&](auto function) {
#pragma unroll
        for (int i = 0; i < 4; ++i) a.at[i] = function(a.at[i], b.at[i], c.at[i]);
    };
    switch (operation) {
        case COPY:
            return;
        case ADD:
            return each([](T x, T y, T) { return x + y; });
        case SUBTRACT:
            return each([](T x, T y, T) { return x - y; });
        case MULTIPLY:
            return each([](T x, T y, T z) { return x * y * z; });
        case CLIP:
            return each([&](T x, T, T) { return clamp(x, p, q); });
        case SELECT:
            return each([&](T mask, T x, T) { return mask == p ? q : x; });
        case WEIGH:
            return each([](T weight, T x, T y) { return weigh(weight, x * y); });
        case MIX:
            return each([](T weight, T x, T y) { return weigh(weight, x) + weigh(1 - weight, y); });
        case LESS:
            return each([](T x, T y, T) { return T(x < y); });
        case MATCH:
            return each([](T x, T y, T z) { return x == y ? z : 0; });
    }
    if constexpr (std::is_floating_point_v<T>) {
        switch (operation) {
            case TANH:
                return each([](T x, T, T) { return tanh(x); });
            case TANH_BACKWARD:
                return each([](T y, T dy, T) { return dy * (1 - y * y); });
            case SIGMOID:
                return each([](T x, T, T) { return sigmoid(x); });
            case SIGMOID_BACKWARD:
                return each([](T y, T dy, T) { return dy * y * (1 - y); });
            case RELU:
                return each([](T x, T, T) { return x < 0 ? 0 : x; });
            case RELU_BACKWARD:
                return each([](T y, T dy, T) { return y > 0 ? dy : 0; });
            case RATIO:
                return each([](T x, T y, T) { return y == 0 ? 0 : x / y; });
            case OVER_ROOT:
                return each([&](T x, T y, T) { return x / sqrt(y + p); });
        }
    }
}

// Fuses as many of the leading calls as it can into one launch, and sets `taken` to their number, which may be 0.
int run_fused(void* stream, const Elementwise* calls, int count, int& taken);
