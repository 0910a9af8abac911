// How the blocks of a group pass data to each other through L2.
//
// A flag beside the data would cost a fence and a second round trip. Instead the lowest bit of whatever is written at
// once is a phase bit, and readers poll the data itself. Exchange n uses buffer n % 2 with the phase n / 2 % 2, so
// what a buffer held two exchanges ago never passes for new. Nor is a buffer overwritten too soon: a block publishes
// n + 2 only after every block's n + 1 has arrived, which each published after reading n.
//
// Where each message has one reader, one buffer is enough: a block answers another in the very place that it has just
// read from it. Exchange n then has the phase n % 2.
#pragma once

#include "common/cluster.cuh"

// Ends the kernel after seconds of it. A cooperative launch keeps all blocks resident, so only a fault gets that far.
__device__ __forceinline__ void limit_polling(int polls) {
    constexpr int MAX_POLLS = 1 << 24;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    // It becomes the same instruction. In a kernel with a trap, ptxas leaves unused the registers that a warp claims.
    if (polls == MAX_POLLS) __brkpt();
#else
    if (polls == MAX_POLLS) __trap();
#endif
}

__device__ __forceinline__ void await_phase(Barrier* barrier, uint32_t parity) {
#pragma unroll 1
    for (int polls = 0; !has_ended(barrier, parity); ++polls) {
        limit_polling(polls);
    }
}

// A group's buffers, of `size` items each, which lie together with those of the other groups.
template <typename Item, int BUFFERS = 2>
struct Exchange {
    Item* items;
    int size, start;  // of the buffer in use
    uint32_t phase = 0;

    __device__ Exchange(void* items, int size)
        : items(static_cast<Item*>(items)), size(size), start(BUFFERS * blockIdx.y * size) {}

    __device__ Item* at(int index) const { return items + (start + index); }
    __device__ void advance() {
        bool was_last = BUFFERS == 1 || start != BUFFERS * int(blockIdx.y) * size;
        phase ^= was_last, start += was_last ? (1 - BUFFERS) * size : size;
    }
};

// Every word of a vector has a phase bit if EVERY_WORD, or else every other.

template <bool EVERY_WORD, int COUNT>
__device__ __forceinline__ bool is_stale(const uint4 (&vectors)[COUNT], uint32_t phase) {
    uint32_t stale = 0;
#pragma unroll
    for (const uint4& v : vectors) {
        stale = or_difference(or_difference(stale, v.x, phase), v.z, phase);
        if (EVERY_WORD) stale = or_difference(or_difference(stale, v.y, phase), v.w, phase);
    }
    return stale & 1;
}

template <bool EVERY_WORD>
__device__ __forceinline__ uint4 without_phase(const uint4& v) {
    constexpr uint32_t EVEN = ~1u, OTHERS = EVERY_WORD ? EVEN : ~0u;
    return {v.x & EVEN, v.y & OTHERS, v.z & EVEN, v.w & OTHERS};
}

// Waits for COUNT vectors, `stride` apart but for the last, and hands each on in order, as consume(i, vector), with its
// phase bits cleared.
template <int COUNT, bool EVERY_WORD, typename Consume>
__device__ __forceinline__ void receive_batch(const uint4* first, int stride, const uint4* last, uint32_t phase,
                                              Consume consume) {
    uint4 vectors[COUNT];
    auto request = [&] {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) vectors[i] = load_coherent(i < COUNT - 1 ? first + i * stride : last);
    };
    request();
#pragma unroll 1
    for (int polls = 0; is_stale<EVERY_WORD>(vectors, phase); ++polls) {
        limit_polling(polls);
        request();
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) consume(i, without_phase<EVERY_WORD>(vectors[i]));
}

// The same for between LOW and HIGH vectors. Each count has its own code: loads under conditions would be made to wait
// for each other.
template <int LOW, int HIGH, bool EVERY_WORD, typename Consume>
__device__ __forceinline__ void receive_few(const uint4* first, int stride, int count, uint32_t phase,
                                            Consume consume) {
    if constexpr (LOW == HIGH) {
        receive_batch<LOW, EVERY_WORD>(first, stride, first + (LOW - 1) * stride, phase, consume);
    } else if (count <= (LOW + HIGH) / 2) {
        receive_few<LOW, (LOW + HIGH) / 2, EVERY_WORD>(first, stride, count, phase, consume);
    } else {
        receive_few<(LOW + HIGH) / 2 + 1, HIGH, EVERY_WORD>(first, stride, count, phase, consume);
    }
}

// And for any number, up to BATCH at a time.
template <int BATCH, bool EVERY_WORD, typename Consume>
__device__ __forceinline__ void receive(const uint4* first, int stride, int count, uint32_t phase, Consume consume) {
#pragma unroll 1
    for (int done = 0; done < count; done += BATCH) {
        receive_few<1, BATCH, EVERY_WORD>(first + done * stride, stride, count - done, phase,
                                          [&](int i, const uint4& vector) { consume(done + i, vector); });
    }
}
