// Sums over a whole row, as layer normalisation takes. The lanes that hold a segment of a row add it up by shuffles
// and publish the result, and then each adds up all segments in the same order.
#pragma once

#include "recurrent/exchange.cuh"
#include "recurrent/tiling.cuh"

// Each of a step's COUNT sums has its own place, [sum][row][segment], so a whole step counts as one exchange.
template <typename Tiling, int COUNT>
class RowSums {
    static constexpr int ELEMENTS = Tiling::ELEMENTS, SEGMENT = smaller(Tiling::UNITS, WARP);

   public:
    __device__ RowSums(const Tiling& place, const Launch& launch)
        : place(place), exchange(launch.row_sums, COUNT * Tiling::ROWS * segments()) {}

    __device__ void end_step() {
        if (COUNT && !Tiling::SINGLE_BLOCK) exchange.advance();
    }

    template <int FIRST, int N>
    __device__ __forceinline__ void sum(float (&values)[N][ELEMENTS], int rows) {
        static_assert(FIRST + N <= COUNT, "the program declares fewer ROW_SUMS");
        sum_segments(values);
        if constexpr (Tiling::SINGLE_BLOCK && Tiling::UNITS == SEGMENT) return;
        if constexpr (Tiling::SINGLE_BLOCK) {
            // The barriers of the step's products come between these reads and the next writes.
            constexpr int SEGMENTS = Tiling::UNITS / SEGMENT;
            __shared__ float parts[N * ELEMENTS][Tiling::ROW_STRIDE][SEGMENTS];
            for_each(values, [&](int i, int, float& value) {
                if (place.lane() == 0) parts[i][place.row(0)][place.own_unit() / SEGMENT] = value;
            });
            __syncthreads();
            for_each(values, [&](int i, int, float& value) {
                value = 0;
                for (float part : parts[i][place.row(0)]) value += part;
            });
        } else {
            auto address = [&](int i, int row) {
                return exchange.at(((FIRST + i / ELEMENTS) * Tiling::ROWS + row) * segments());
            };
            for_each(values, [&](int i, int row, float& value) {
                uint32_t word = Float32::pack_even(value, 0) | exchange.phase;
                store_coherent_if(place.lane() % SEGMENT == 0 && row < rows, address(i, row) + place.unit / SEGMENT,
                                  word);
                value = 0;
            });
            for (int segment = place.lane() % SEGMENT; segment < segments(); segment += SEGMENT) {
                uint32_t words[N * ELEMENTS], stale = 1;
                for (int polls = 0; stale & 1; ++polls) {
                    if (polls == MAX_POLLS) __trap();
                    for_each(values, [&](int i, int row, float&) {
                        words[i] = row < rows ? load_coherent(address(i, row) + segment) : exchange.phase;
                    });
                    stale = 0;
                    for (uint32_t& word : words) stale |= word ^= exchange.phase;
                }
                for_each(values, [&](int i, int, float& value) { value += __uint_as_float(words[i]); });
            }
            sum_segments(values);
        }
    }

   private:
    const Tiling place;
    Exchange<uint32_t> exchange;

    static __device__ int segments() { return Tiling::blocks() * (Tiling::UNITS / SEGMENT); }

    template <int N, typename Body>
    __device__ __forceinline__ void for_each(float (&values)[N][ELEMENTS], Body body) const {
#pragma unroll
        for (int i = 0; i < N * ELEMENTS; ++i) body(i, place.row(i % ELEMENTS), values[i / ELEMENTS][i % ELEMENTS]);
    }

    template <int N>
    __device__ __forceinline__ void sum_segments(float (&values)[N][ELEMENTS]) const {
#pragma unroll
        for (int distance = SEGMENT / 2; distance; distance /= 2) {
            for_each(values, [&](int, int, float& value) { value += __shfl_xor_sync(0xffffffff, value, distance); });
        }
    }
};
