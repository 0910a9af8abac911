// What the instructions of cuda_src/common/ptx.cuh do, as the PTX manual describes them.
#pragma once

#include "common/device.cuh"

#define SINCE_AMPERE(...) __VA_ARGS__

// With lane 4g + q: A's words are rows g, g + 8, g, g + 8, and the last two are those of the second half of K; B's
// words are column g, for either half. Within a half, a lane has the q-th word. Sums are truncated, as on tensor cores.
template <int PER_WORD, typename Decode>
void emulate_mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1, Decode decode) {
    const uint32_t words[6] = {a.x, a.y, a.z, a.w, b0, b1};
    float values[6 * PER_WORD];
    for (int i = 0; i < 6 * PER_WORD; ++i) values[i] = decode(words[i / PER_WORD] >> 16 * (i % PER_WORD));
    const auto lanes = emulator::offer(values, 6 * PER_WORD);
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    for (int i = 0; i < 4; ++i) {
        double sum = d[i];
        for (int k = 0; k < 8 * PER_WORD; ++k) {
            int half = k / (4 * PER_WORD), owner = k / PER_WORD % 4, part = k % PER_WORD;
            sum += double(lanes[4 * g + owner][(2 * half + i / 2) * PER_WORD + part]) *
                   lanes[4 * (2 * q + i % 2) + owner][(4 + half) * PER_WORD + part];
        }
        d[i] = fabs(float(sum)) > fabs(sum) ? nextafterf(float(sum), 0) : float(sum);
    }
}

inline void mma_float16(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) {
    emulate_mma<2>(d, a, b0, b1, [](uint32_t bits) { return float(reinterpret_bits<__half>(uint16_t(bits))); });
}
inline void mma_bfloat16(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) {
    emulate_mma<2>(d, a, b0, b1, [](uint32_t bits) { return __uint_as_float(bits << 16); });
}
inline void mma_tf32(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) {
    emulate_mma<1>(d, a, b0, b1, [](uint32_t bits) { return __uint_as_float(bits & 0xffffe000); });
}

inline uint32_t round_to_tf32(float x) {
    return isfinite(x) ? (__float_as_uint(x) + 0x1000) & 0xffffe000 : __float_as_uint(x);
}
inline uint32_t round_to_float16_pair(float low, float high) {
    return reinterpret_bits<uint16_t>(__half(low)) | uint32_t(reinterpret_bits<uint16_t>(__half(high))) << 16;
}
inline uint32_t round_to_bfloat16_pair(float low, float high) {
    return bfloat16(low).bits | uint32_t(bfloat16(high).bits) << 16;
}

inline float approximate_tanh(float x) { return tanhf(x); }
inline float approximate_reciprocal(float x) { return 1 / x; }
inline float approximate_sigmoid(float x) { return 1 / (1 + expf(-x)); }
inline void hide_from_compiler(uint4&) {}
inline uint32_t or_difference(uint32_t so_far, uint32_t a, uint32_t b) { return so_far | (a ^ b); }
inline uint32_t keep_and_set(uint32_t bits, uint32_t kept, uint32_t set) { return (bits & kept) | set; }
inline void prefetch_to_l2(const void*) {}
inline uint4* dynamic_shared_memory() { return emulator::current->block->shared.data(); }

template <typename T>
T load_coherent(const T* address) {
    emulator::yield();
    return *address;
}

template <typename T>
void store_coherent_if(bool condition, T* address, const T& value) {
    if (condition) *address = value;
}
