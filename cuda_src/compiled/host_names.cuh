// What functions.cuh takes from CUDA, for the CPU's compiler.
#pragma once

#include <math.h>

#define ON_HOST
#define __device__

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
