// Where the taps of a convolution's windows lie in an image whose channels are last.
//
// The windows are the rows of a matrix, whose columns are packs of channels, tap by tap. The caller cuts its work
// into tiles, so 32 bits are enough for any index.
#pragma once

#include <climits>
#include <cstdlib>

#include "common/divisor.cuh"

constexpr int AXES = 3;  // Fewer are filled up in front with axes of length 1.

// What a row or a column of that matrix contributes to a position in the image: the two are added.
struct Shift {
    static constexpr int NOWHERE = INT_MIN / 2;  // Whatever is added to it, the position stays outside.

    int along[AXES];
    uint32_t packs;  // It may wrap around, as long as the place is inside.
};

struct Windows {
    Divisor<int> image[AXES], grid[AXES], taps[AXES], stride[AXES];
    Divisor<int> depth, width;  // the packs of a tap, and of a row
    int padding[AXES] = {}, dilation[AXES] = {};
    int rows, image_packs;

    // `grid_lengths` and `tap_counts` have an entry for each spatial axis of `source`.
    int describe(const View& source, const int64_t* grid_lengths, const int64_t* tap_counts, const Sliding& sliding,
                 int per_pack) {
        constexpr int64_t LIMIT = -int64_t(Shift::NOWHERE);
        int rank = source.rank - 2;
        int64_t packs = source.shape[rank + 1] / per_pack;
        int64_t all_rows = source.shape[0], all_packs = all_rows * packs, columns = packs;
        for (int i = 0, axis = AXES - rank; i < rank; ++i, ++axis) {
            int64_t reach = (grid_lengths[i] - 1) * sliding.stride[i] + (tap_counts[i] - 1) * sliding.dilation[i];
            if (reach + std::abs(sliding.padding[i]) >= LIMIT) return cudaErrorInvalidValue;
            image[axis] = source.shape[1 + i], grid[axis] = grid_lengths[i], taps[axis] = tap_counts[i];
            stride[axis] = sliding.stride[i];
            padding[axis] = int(sliding.padding[i]), dilation[axis] = int(sliding.dilation[i]);
            all_rows *= grid_lengths[i], all_packs *= source.shape[1 + i], columns *= tap_counts[i];
        }
        depth = packs, width = columns, rows = int(all_rows), image_packs = int(all_packs);
        return std::max({all_rows, all_packs, columns}) < LIMIT ? cudaSuccess : cudaErrorInvalidValue;
    }

    __device__ Shift row(int index) const {
        Shift shift;
        int sample = index;
#pragma unroll
        for (int axis = AXES - 1; axis >= 0; --axis)
            shift.along[axis] = grid[axis].split(sample) * stride[axis].value - padding[axis];
        return completed(shift, sample, 0, index < rows);
    }

    __device__ Shift column(int index) const {
        Shift shift;
        int tap = index, pack = depth.split(tap);
#pragma unroll
        for (int axis = AXES - 1; axis >= 0; --axis) shift.along[axis] = taps[axis].split(tap) * dilation[axis];
        return completed(shift, 0, pack, index < width.value);
    }

    // If so, its pack is number row.packs + column.packs.
    __device__ bool is_inside(const Shift& row, const Shift& column) const {
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < AXES; ++axis)  // A negative position wraps to a large one.
            inside &= uint32_t(row.along[axis]) + uint32_t(column.along[axis]) < uint32_t(image[axis].value);
        return inside;
    }

   private:
    __device__ Shift completed(Shift shift, uint32_t sample, int pack, bool exists) const {
#pragma unroll
        for (int axis = 0; axis < AXES; ++axis) sample = sample * image[axis].value + shift.along[axis];
        shift.packs = sample * depth.value + pack;
        if (!exists) shift.along[0] = Shift::NOWHERE;
        return shift;
    }
};
