// The table of activations and criteria: each is a function f(x, y; p, q), with its derivatives.
#pragma once

#include "common/common.cuh"

template <typename T>
struct Point {
    T value, by_x, by_y;
    T by_x_twice = 0;  // of activations only
};

// log(1 + exp(x)), which never overflows.
template <typename T>
__device__ T softplus(T x) {
    return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
}

template <typename T>
__device__ T sign(T x) {
    return T(x > 0) - T(x < 0);
}

// Calls use(f), where f(x, y) gives a Point. The compiler drops the parts that `use` does not read.
template <typename T, typename Use>
__device__ __forceinline__ void with_function(int function, T p, T q, Use use) {
    using P = Point<T>;
    switch (function) {
        case IDENTITY:
            return use([](T x, T) { return P{x, 1, 0}; });
        case LOGSIGMOID:
            return use([](T x, T) { return P{-softplus(-x), sigmoid(-x), 0, -sigmoid(x) * sigmoid(-x)}; });
        case HARDTANH:
            return use([=](T x, T) { return P{clamp(x, p, q), T(p < x && x < q), 0}; });
        case THRESHOLD:
            return use([=](T x, T) { return P{x <= p ? q : x, T(x > p), 0}; });
        case LEAKY_RELU:
            return use([=](T x, T) { return x > 0 ? P{x, 1, 0} : P{p * x, p, 0}; });
        case ELU:
            return use([=](T x, T) { return x > 0 ? P{x, 1, 0} : P{p * expm1(x), p * exp(x), 0, p * exp(x)}; });
        case SOFTPLUS:
            return use([=](T x, T) {
                return p * x > q
                           ? P{x, 1, 0}
                           : P{softplus(p * x) * (1 / p), sigmoid(p * x), 0, p * sigmoid(p * x) * sigmoid(-p * x)};
            });
        case SOFTSHRINK:
            return use([=](T x, T) { return P{x - clamp(x, -p, p), T(fabs(x) > p), 0}; });
        case ABS:
            return use([](T x, T) { return P{fabs(x), sign(x), 0}; });
        case SQUARE:
            return use([](T x, T) { return P{x * x, 2 * x, 0, 2}; });
        case SQRT:
            return use([](T x, T) {
                T slope = x == 0 ? 0 : T(0.5) / sqrt(x);
                return P{sqrt(x), slope, 0, -2 * slope * slope * slope};
            });
        case PRELU:
            return use([](T x, T y) { return x > 0 ? P{x, 1, 0} : P{y * x, y, x}; });
        case SQUARED_ERROR:
            return use([](T x, T y) { return P{(x - y) * (x - y), 2 * (x - y), 2 * (y - x)}; });
        case SMOOTH_L1:
            return use([=](T x, T y) {
                T gap = x - y, slope = fabs(gap) < p ? gap * (1 / p) : sign(gap);
                return P{fabs(gap) < p ? gap * slope / 2 : fabs(gap) - p / 2, slope, -slope};
            });
        case SOFT_MARGIN:
            return use([](T x, T y) { return P{softplus(-x * y), -y * sigmoid(-x * y), -x * sigmoid(-x * y)}; });
        case HINGE:
            return use([=](T x, T y) { return p <= x * y ? P{} : P{p - x * y, -y, -x}; });
        case KL_DIV:
            return use([](T x, T y) { return y <= 0 ? P{} : P{y * (log(y) - x), -y, log(y) - x + 1}; });
        case BINARY_CE:  // of sigmoid(x), in a form that never saturates
            return use([](T x, T y) {
                return P{log1p(exp(-fabs(x))) + weigh(x < 0 ? y : 1 - y, fabs(x)), sigmoid(x) - y, -x};
            });
    }
}
