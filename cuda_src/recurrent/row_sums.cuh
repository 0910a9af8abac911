// Sums over a whole row, as layer normalisation takes. The lanes that hold a segment of a row add it up by shuffles
// and publish the result, and then each adds up all segments in the same order.
#pragma once

#include "recurrent/cluster_exchange.cuh"
#include "recurrent/tiling.cuh"

template <int WORDS>
struct VectorOf {
    using Type = uint32_t;
};
template <>
struct VectorOf<2> {
    using Type = uint2;
};
template <>
struct VectorOf<4> {
    using Type = uint4;
};

// Through L2, each call in a step has its own place, so a whole step counts as one exchange. In shared memory each call
// is an exchange, with two buffers of [sum][row][segment].
template <typename Tiling, int COUNT>
class RowSums {
    static constexpr int ELEMENTS = Tiling::ELEMENTS, SEGMENT = smaller(Tiling::UNITS, WARP);
    static constexpr int SEGMENTS = Tiling::BLOCKS * Tiling::UNITS / SEGMENT, SIZE = COUNT * Tiling::ROWS * SEGMENTS;
    static constexpr bool THROUGH_L2 = !Tiling::SINGLE_BLOCK && !Tiling::CLUSTER;
    // So many neighbouring lanes share out the segments, and each has PARTS of them.
    static constexpr int READERS = !THROUGH_L2 ? 1 : SEGMENTS <= 8 ? 8 : SEGMENTS <= 16 ? 16 : SEGMENT;
    static constexpr int PARTS = ceil_div(SEGMENTS, READERS);
    static_assert(COUNT == 0 || Tiling::BLOCKS > 0, "sums over rows need a fixed number of blocks");

   public:
    __device__ RowSums(const Tiling& place, const Launch& launch)
        : place(place), launch(launch), through_l2(launch.row_sums, SIZE), in_cluster(launch.barriers + 1) {}

    __device__ void set_up() const {
        if (COUNT && Tiling::CLUSTER) in_cluster.set_up();
    }

    __device__ void end_step() {
        if (COUNT && THROUGH_L2) through_l2.advance();
    }

    template <int FIRST, int N>
    __device__ __forceinline__ void sum(float (&values)[N][ELEMENTS], int rows) {
        float parts[PARTS][N][ELEMENTS];
        add_over<SEGMENT>(values);
        gather<FIRST>(values, parts, rows);
        add_parts(parts, values);
    }

    // The sum of x over P pieces and the row, and that of its squared deviations from the mean, in one exchange.
    //
    // A segment of n values sends its sum s and its squared deviations from its own mean. Those from the row's mean m
    // are more by (s - n m)² / n (Chan, Golub and LeVeque, 1979), which loses no digits to cancellation.
    template <int FIRST, int P>
    __device__ __forceinline__ void moments(const float (&x)[P][ELEMENTS], float (&results)[2][ELEMENTS], int rows,
                                            int width) {
        auto count_of = [&](int segment) { return float(P * smaller(width - segment * SEGMENT, SEGMENT)); };
        auto per_value = [&](float count) { return count > 0 ? approximate_reciprocal(count) : 0; };
        const float own_share = per_value(count_of(place.unit / SEGMENT));
        float sums[1][ELEMENTS] = {}, squares[1][ELEMENTS] = {}, parts[PARTS][2][ELEMENTS];
        for (int i = 0; i < P * ELEMENTS; ++i) sums[0][i / P] += place.unit < width ? x[i % P][i / P] : 0;
        add_over<SEGMENT>(sums);
        for (int i = 0; i < P * ELEMENTS; ++i) {
            const float deviation = place.unit < width ? x[i % P][i / P] - own_share * sums[0][i / P] : 0;
            squares[0][i / P] += deviation * deviation;
        }
        add_over<SEGMENT>(squares);
        for (int e = 0; e < ELEMENTS; ++e) results[0][e] = sums[0][e], results[1][e] = squares[0][e];
        gather<FIRST>(results, parts, rows);
        add_parts(parts, results);
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            const float mean = results[0][e] * (1.0f / (P * width));
            squares[0][e] = 0;
#pragma unroll
            for (int p = 0; p < PARTS; ++p) {
                const float count = count_of(segment(p)), excess = parts[p][0][e] - count * mean;
                squares[0][e] += count > 0 ? excess * (excess * per_value(count)) : 0;
            }
        }
        add_over<READERS>(squares);
        for (int e = 0; e < ELEMENTS; ++e) results[1][e] += squares[0][e];
    }

   private:
    const Tiling place;
    const Launch& launch;
    Exchange<uint32_t> through_l2;
    ClusterExchange in_cluster;  // A single block uses it to count.

    __device__ int segment(int part) const { return part * READERS + place.lane() % READERS; }

    template <int N, typename Body>
    __device__ __forceinline__ void for_each(const float (&)[N][ELEMENTS], Body body) const {
#pragma unroll
        for (int i = 0; i < N * ELEMENTS; ++i) body(i / ELEMENTS, i % ELEMENTS);
    }

    template <int LANES, int N>
    __device__ __forceinline__ void add_over(float (&values)[N][ELEMENTS]) const {
#pragma unroll
        for (int distance = LANES / 2; distance; distance /= 2) {
            for_each(values,
                     [&](int n, int e) { values[n][e] += __shfl_xor_sync(0xffffffff, values[n][e], distance); });
        }
    }

    template <int N>
    __device__ __forceinline__ void add_parts(const float (&parts)[PARTS][N][ELEMENTS],
                                              float (&totals)[N][ELEMENTS]) const {
        for_each(totals, [&](int n, int e) {
            totals[n][e] = parts[0][n][e];
#pragma unroll
            for (int p = 1; p < PARTS; ++p) totals[n][e] += parts[p][n][e];
        });
        add_over<READERS>(totals);
    }

    // Publishes the segment's `values`, and reads those of this lane's share of all segments.
    template <int FIRST, int N>
    __device__ __forceinline__ void gather(const float (&values)[N][ELEMENTS], float (&parts)[PARTS][N][ELEMENTS],
                                           int rows) {
        static_assert(FIRST + N <= COUNT, "the program declares fewer ROW_SUMS");
        if constexpr (THROUGH_L2) {
            gather_through_l2<FIRST>(values, parts, rows);
        } else if constexpr (SEGMENTS == 1) {
            for_each(values, [&](int n, int e) { parts[0][n][e] = values[n][e]; });
        } else {
            auto index = [&](int n, int e) { return ((FIRST + n) * Tiling::ROWS + place.row(e)) * SEGMENTS; };
            const int own = place.unit / SEGMENT, lane = place.lane() % SEGMENT;
            float* buffer = reinterpret_cast<float*>(dynamic_shared_memory() + launch.barriers + 2);
            buffer += in_cluster.buffer() * SIZE;
            if constexpr (Tiling::CLUSTER) {
                for_each(values, [&](int n, int e) {
                    in_cluster.send_if(lane < Tiling::BLOCKS, lane, buffer + index(n, e) + own, values[n][e]);
                });
                in_cluster.receive(place.thread, N * Tiling::ROWS * SEGMENTS * sizeof(float), [] {});
            } else {
                for_each(values, [&](int n, int e) {
                    if (lane == 0) buffer[index(n, e) + own] = values[n][e];
                });
                __syncthreads();
            }
            for_each_part(values, [&](int p, int n, int e) { parts[p][n][e] = buffer[index(n, e) + p]; });
            in_cluster.advance();
        }
    }

    // A thread's values travel as vectors, [row of its first element][segment], which spares L2 most of its requests.
    template <int FIRST, int N>
    __device__ __forceinline__ void gather_through_l2(const float (&values)[N][ELEMENTS],
                                                      float (&parts)[PARTS][N][ELEMENTS], int rows) {
        constexpr int WORDS = N * ELEMENTS, WIDTH = WORDS % 4 == 0 ? 4 : WORDS % 2 == 0 ? 2 : 1;
        using Vector = typename VectorOf<WIDTH>::Type;
        union Words {
            uint32_t at[N][ELEMENTS];
            Vector vectors[WORDS / WIDTH];
        } own, received[PARTS];
        auto place_of = [&](int segment) {
            const int slot = place.row(0) * SEGMENTS + segment;
            return reinterpret_cast<Vector*>(through_l2.at(FIRST * Tiling::ROWS * SEGMENTS + slot * WORDS));
        };
        const bool is_live = place.row(0) < rows;
        for_each(values, [&](int n, int e) { own.at[n][e] = Float32::pack_even(values[n][e], 0) | through_l2.phase; });
#pragma unroll
        for (int v = 0; v < WORDS / WIDTH; ++v) {
            store_coherent_if(is_live && place.lane() % SEGMENT == 0, place_of(place.unit / SEGMENT) + v,
                              own.vectors[v]);
        }
        uint32_t stale = 1;
        for (int polls = 0; stale & 1; ++polls) {
            limit_polling(polls);
            for_each_part(values, [&](int p, int n, int e) { received[p].at[n][e] = through_l2.phase; });
#pragma unroll
            for (int i = 0; i < PARTS * WORDS / WIDTH; ++i) {
                const int p = i % PARTS, v = i / PARTS;
                if (is_live && segment(p) < SEGMENTS) received[p].vectors[v] = load_coherent(place_of(segment(p)) + v);
            }
            stale = 0;
            for_each_part(values, [&](int p, int n, int e) { stale |= received[p].at[n][e] ^= through_l2.phase; });
        }
        for_each_part(values, [&](int p, int n, int e) { parts[p][n][e] = __uint_as_float(received[p].at[n][e]); });
    }

    template <int N, typename Body>
    __device__ __forceinline__ void for_each_part(const float (&values)[N][ELEMENTS], Body body) const {
#pragma unroll
        for (int p = 0; p < PARTS; ++p) for_each(values, [&](int n, int e) { body(p, n, e); });
    }
};
