// Powers of two that bring a group of numbers into float16's range, for GPUs that lack bfloat16.
#pragma once

#include "common/device.cuh"

// The group's largest magnitude then lies from 2^14 to 2^15, and any within 2^-28 of it keeps float16's 11 bits.
class Scale {
   public:
    // Magnitudes are in the same order as these bits.
    static __device__ uint32_t magnitude_of(float x) { return __float_as_uint(x) & 0x7fffffff; }

    __device__ explicit Scale(uint32_t largest) : exponent(clamp(int(largest >> 23) - BIAS - 14, 1 - BIAS, BIAS - 1)) {}

    __device__ float factor() const { return __uint_as_float(uint32_t(BIAS - exponent) << 23); }
    __device__ float inverse() const { return __uint_as_float(uint32_t(BIAS + exponent) << 23); }

    const int exponent;  // of the inverse

   private:
    static constexpr int BIAS = 127;
};
