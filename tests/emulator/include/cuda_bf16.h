#pragma once

#include <cuda_runtime.h>

struct __nv_bfloat16 {
    uint16_t bits;

    __nv_bfloat16() = default;
    __nv_bfloat16(float x) {
        uint32_t wide = __float_as_uint(x);
        bits = isnan(x) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    operator float() const { return __uint_as_float(uint32_t(bits) << 16); }
};

inline float __bfloat162float(__nv_bfloat16 x) { return float(x); }
inline __nv_bfloat16 __float2bfloat16(float x) { return __nv_bfloat16(x); }

struct __nv_bfloat16_raw {
    uint16_t x;

    __nv_bfloat16_raw(__nv_bfloat16 value) : x(value.bits) {}
};
