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
inline float approximate_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline float approximate_sigmoid(float x) { return 1 / (1 + expf(-x)); }
inline void hide_from_compiler(uint4&) {}
inline void hide_from_compiler(char*&) {}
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

inline void increment_and_release(uint32_t* counter) { ++*counter; }
inline uint32_t acquire(const uint32_t* counter) { return load_coherent(counter); }

// A copy may land at any time until it is awaited. So its target holds NaN from the start, and the data only at the
// end.
template <typename T>
void copy_async(T* target, const T* source, bool exists) {
    if ((uintptr_t(target) | uintptr_t(source)) % sizeof(T)) __trap();
    memset(target, 0xff, sizeof(T));
    emulator::current->copies.push_back(
        {target, exists ? source : nullptr, sizeof(T), emulator::current->committed_groups});
}

inline void copy_async_past_l1(uint4* target, const uint4* source, bool exists) { copy_async(target, source, exists); }
inline void commit_copies() { ++emulator::current->committed_groups; }

template <int LEFT>
void await_copies() {
    auto& copies = emulator::current->copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group < emulator::current->committed_groups - LEFT; ++copy) {
        copy->source ? memcpy(copy->target, copy->source, copy->bytes) : memset(copy->target, 0, copy->bytes);
    }
    copies.erase(copies.begin(), copy);
}

// Lane 8m + r names row r of matrix m, and lane 4g + t gets that matrix's elements (g, 2t) and (g, 2t + 1), or
// (2t, g) and (2t + 1, g) if it is transposed, the first in the lower half of word m.
inline uint4 emulate_ldmatrix(const uint4* row, bool transposed) {
    const auto rows = emulator::offer(reinterpret_cast<const float*>(row), 4);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    auto word = [&](int m) {
        auto at = [&](int i, int j) { return uint32_t(reinterpret_cast<const uint16_t*>(rows[8 * m + i])[j]); };
        return transposed ? at(2 * t, g) | at(2 * t + 1, g) << 16 : at(g, 2 * t) | at(g, 2 * t + 1) << 16;
    };
    return {word(0), word(1), word(2), word(3)};
}

inline uint4 load_matrices(const uint4* row) { return emulate_ldmatrix(row, false); }
inline uint4 load_matrices_transposed(const uint4* row) { return emulate_ldmatrix(row, true); }
