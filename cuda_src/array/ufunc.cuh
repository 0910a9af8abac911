// numpy's elementwise functions. Each `with_` function calls `each` with the one that `ufunc` names.
#pragma once

#include "common/packs.cuh"

template <typename T>
__device__ T negated(T a) {
    if constexpr (std::is_floating_point_v<T>) {
        return -a;
    } else {
        return T(0 - Wrapping<T>(a));
    }
}

template <typename T>
struct Division {
    T quotient, remainder;
};

// The quotient rounds down, so the remainder has the sign of b. An integer over 0 gives 0 for both.
template <typename T>
__device__ Division<T> divide_down(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
        T rest = fmod(a, b);
        if (b == 0) return {a / b, rest};
        T whole = rint((a - rest) / b);  // floor(a / b) would be one too many where the division rounds up.
        if (rest != 0 && (rest < 0) != (b < 0)) whole -= 1, rest += b;
        return {whole == 0 ? copysign(T(0), a / b) : whole, rest == 0 ? copysign(T(0), b) : rest};
    } else {
        if (b == 0 || b == -1) return {b ? negated(a) : T(0), 0};
        T whole = a / b, rest = a - whole * b;
        return rest && (rest < 0) != (b < 0) ? Division<T>{whole - 1, rest + b} : Division<T>{whole, rest};
    }
}

template <typename T>
__device__ T power(T base, T exponent) {
    if constexpr (std::is_floating_point_v<T>) {
        return pow(base, exponent);
    } else {
        T result = 1;
        for (; exponent > 0; exponent /= 2, base = times(base, base)) {
            if (exponent % 2) result = times(result, base);
        }
        return result;
    }
}

// The functions that take a few instructions.
template <typename T, typename Each>
__device__ __forceinline__ void with_arithmetic(int ufunc, Each each) {
    constexpr bool IS_BOOL = std::is_same_v<T, bool>;
    switch (ufunc) {
        case UFUNC_ADD:
            return each([](T a, T b) { return plus(a, b); });
        case UFUNC_MULTIPLY:
            return each([](T a, T b) { return times(a, b); });
        case UFUNC_MAXIMUM:
            return each([](T a, T b) { return higher(a, b); });
        case UFUNC_MINIMUM:
            return each([](T a, T b) { return lower(a, b); });
    }
    if constexpr (!IS_BOOL) {
        if (ufunc == UFUNC_SUBTRACT) return each([](T a, T b) { return plus(a, negated(b)); });
    }
    if constexpr (std::is_floating_point_v<T>) {
        if (ufunc == UFUNC_DIVIDE) return each([](T a, T b) { return a / b; });
    } else {
        switch (ufunc) {
            case UFUNC_BITWISE_AND:
                return each([](T a, T b) { return T(a & b); });
            case UFUNC_BITWISE_OR:
                return each([](T a, T b) { return T(a | b); });
            case UFUNC_BITWISE_XOR:
                return each([](T a, T b) { return T(a ^ b); });
        }
    }
}

template <typename T, typename Each>
__device__ __forceinline__ void with_unary(int ufunc, Each each) {
    if constexpr (std::is_same_v<T, bool>) {
        return each([&](T a, T) { return a != (ufunc == UFUNC_INVERT); });  // The others change no boolean.
    } else {
        switch (ufunc) {
            case UFUNC_NEGATIVE:
                return each([](T a, T) { return negated(a); });
            case UFUNC_ABSOLUTE:
                return each([](T a, T) { return a == 0 ? T(0) : a < 0 ? negated(a) : a; });
            case UFUNC_SIGN:
                return each([](T a, T) { return a != a ? a : T((a > 0) - (a < 0)); });
            case UFUNC_SQUARE:
                return each([](T a, T) { return times(a, a); });
        }
        if constexpr (std::is_integral_v<T>) {
            return each([&](T a, T) { return ufunc == UFUNC_INVERT ? ~a : a; });  // They are whole already.
        } else {
            switch (ufunc) {
                case UFUNC_FLOOR:
                    return each([](T a, T) { return floor(a); });
                case UFUNC_CEIL:
                    return each([](T a, T) { return ceil(a); });
                case UFUNC_SQRT:
                    return each([](T a, T) { return sqrt(a); });
                case UFUNC_EXP:
                    return each([](T a, T) { return exp(a); });
                case UFUNC_EXPM1:
                    return each([](T a, T) { return expm1(a); });
                case UFUNC_LOG:
                    return each([](T a, T) { return log(a); });
                case UFUNC_LOG1P:
                    return each([](T a, T) { return log1p(a); });
                case UFUNC_TANH:
                    return each([](T a, T) { return tanh(a); });
            }
        }
    }
}

// The functions that need many registers, kept apart so that the others need not reserve them.
template <typename T, typename Each>
__device__ __forceinline__ void with_costly(int ufunc, Each each) {
    if constexpr (!std::is_same_v<T, bool>) {
        if (ufunc == UFUNC_POWER) return each([](T a, T b) { return power(a, b); });
        if (ufunc == UFUNC_FLOOR_DIVIDE || ufunc == UFUNC_REMAINDER) {
            return each([&](T a, T b) {
                Division<T> division = divide_down(a, b);
                return ufunc == UFUNC_REMAINDER ? division.remainder : division.quotient;
            });
        }
    }
    if constexpr (std::is_floating_point_v<T>) {
        if (ufunc == UFUNC_SIN) return each([](T a, T) { return sin(a); });
        if (ufunc == UFUNC_COS) return each([](T a, T) { return cos(a); });
    }
}

template <typename T, typename Each>
__device__ __forceinline__ void with_comparison(int ufunc, Each each) {
    switch (ufunc) {
        case UFUNC_EQUAL:
            return each([](T a, T b) { return a == b; });
        case UFUNC_NOT_EQUAL:
            return each([](T a, T b) { return a != b; });
        case UFUNC_LESS:
            return each([](T a, T b) { return a < b; });
        case UFUNC_LESS_EQUAL:
            return each([](T a, T b) { return a <= b; });
        case UFUNC_GREATER:
            return each([](T a, T b) { return a > b; });
        case UFUNC_GREATER_EQUAL:
            return each([](T a, T b) { return a >= b; });
        case UFUNC_ISNAN:
            return each([](T a, T) { return a != a; });
    }
}

// Copies array 1 of `walk` to array 0 through tiles if their innermost axes differ, and says whether it did.
int run_transposed(void* stream, Walk<3> walk, const View& out, const View& x, bool& taken);
