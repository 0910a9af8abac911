// What functions.cuh takes from CUDA, for the CPU's compiler.
#pragma once

// GCC would use half of a register, which makes exp and tanh take nearly twice as long.
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif

#include <math.h>

#define ON_HOST
#define __device__

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
