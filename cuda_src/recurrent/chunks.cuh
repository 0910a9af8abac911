// Two ways for a warp to read its chunks of an operand, for N tiles of 8 rows. Chunk i of the warp is chunk
// `first` + i * SPLITS of the operand, or the last where there is none, since the weights for those are zeros.
// take(i, x) gives it, for one i after another.
#pragma once

#include "recurrent/exchange.cuh"
#include "recurrent/formats.cuh"

// From shared memory.
template <int N, int SPLITS>
class SharedChunks {
   public:
    // `vectors` is this lane's of chunk 0.
    __device__ SharedChunks(const uint4* vectors, int first, int chunks)
        : vectors(vectors), first(first), chunks(chunks) {
        read(0);
    }

    __device__ __forceinline__ void take(int i, uint4 (&x)[N]) {
        for (int n = 0; n < N; ++n) x[n] = next[n];
        read(i + 1);
    }

   private:
    const uint4* vectors;
    const int first, chunks;
    uint4 next[N];

    __device__ __forceinline__ void read(int i) {
        const int chunk = smaller(first + i * SPLITS, chunks - 1);
        for (int n = 0; n < N; ++n) next[n] = vectors[(n * chunks + chunk) * WARP];
    }
};

// Straight from an exchange through L2, with a few chunks on their way while it multiplies. Here i must be a constant.
template <int N, int SPLITS, int CHUNKS>
class PolledChunks {
    static constexpr int RUNS = ceil_div(CHUNKS, SPLITS), AHEAD = smaller(RUNS, 4);

   public:
    // Only the first `rows` are read: lanes for the others read the first again, which moves nothing more.
    __device__ PolledChunks(const uint4* tile, unsigned lane, int rows, int first, uint32_t phase)
        : last(smaller((RUNS - 1) * SPLITS, CHUNKS - 1 - first)), phase(phase) {
        for (int n = 0; n < N; ++n) {
            own[n] = tile + ((n * CHUNKS + first) * WARP + (n * MMA_ROWS + int(lane / 4) < rows ? lane : lane % 4));
        }
        request(0, AHEAD);
    }

    __device__ __forceinline__ void take(int i, uint4 (&x)[N]) {
#pragma unroll 1
        for (int polls = 0; is_stale<true>(coming[i % AHEAD], phase); ++polls) {
            limit_polling(polls);
            request(i, AHEAD);  // The later ones were asked for as early, so are likely to be stale too.
        }
        __syncwarp();
        for (int n = 0; n < N; ++n) x[n] = without_phase<true>(coming[i % AHEAD][n]);
        request(i + AHEAD, 1);
    }

   private:
    const int last;  // from the warp's first chunk to its last
    const uint32_t phase;
    const uint4* own[N];
    uint4 coming[AHEAD][N];

    __device__ __forceinline__ void request(int from, int count) {
#pragma unroll
        for (int i = from; i < smaller(from + count, RUNS); ++i) {
            const int chunk = (i + 1) * SPLITS <= CHUNKS ? i * SPLITS : last;
            for (int n = 0; n < N; ++n) coming[i % AHEAD][n] = load_coherent(own[n] + chunk * WARP);
        }
    }
};
