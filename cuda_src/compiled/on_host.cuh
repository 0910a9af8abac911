// The functions of users' cells on the CPU, in float32. The C library's would keep a loop from being vectorised, so the
// usual ones are written here without branches. They are within a few units in the last place.
#pragma once

namespace op {

// With x = n ln 2 + r, exp(x) = 2^n exp(r), and |r| < 0.35 needs Taylor's series up to r^7.
inline float exp(float x) {
    x = x < -104 ? -104 : x;  // Beyond these it is 0 or infinite. NaN passes.
    x = x > 89 ? 89 : x;
    const float shifted = x * 1.44269504f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
    const int n = int(__float_as_uint(shifted) - __float_as_uint(0x1.8p23f));
    const float r = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2 in two parts, the first exact
    const float rest = 1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)))));
    auto two_to = [](int power) { return __uint_as_float(unsigned(power + 127) << 23); };
    return (1 + (r + r * r * rest)) * two_to(n >> 1) * two_to(n - (n >> 1));  // 2^n alone might not fit.
}

// Near 0 the formula cancels, so there it is Lambert's continued fraction.
inline float tanh(float x) {
    const float size = absolute(x), square = x * x;
    const bool is_small = size < 0.6f;
    const float e = exp(size > 20 ? -40 : -2 * size);
    const float above = is_small ? size * (945 + square * (105 + square)) : 1 - e;
    const float below = is_small ? 945 + square * (420 + 15 * square) : 1 + e;
    return __builtin_copysignf(above / below, x);
}

// For e within [0, 1], log(1 + e) = 2 atanh(s) with s = e / (2 + e), whose series needs terms up to s^15.
inline float softplus(float x) {
    const float e = exp(-absolute(x)), s = e / (2 + e), q = s * s;
    const float tail = 1.f / 9 + q * (1.f / 11 + q * (1.f / 13 + q * (1.f / 15)));
    return maximum(x, 0) + 2 * s * (1 + q * (1.f / 3 + q * (1.f / 5 + q * (1.f / 7 + q * tail))));
}

inline float divide(float a, float b) { return a / b; }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

}  // namespace op
