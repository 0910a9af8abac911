// The commonest pooling windows halve each of the last RANK axes. They have too few elements to repay the general
// kernels' index arithmetic, so here a thread has two neighbouring windows: a quad from each of their rows.
#pragma once

#include "common/channels.cuh"
#include "images/pooling.cuh"

namespace pooling {

using channels::blend, channels::has_packs;

template <int RANK>
struct TwoWindows {
    static constexpr int ROWS = 1 << (RANK - 1);
    const Arguments<int32_t>& args;
    Point<int32_t> point;  // of the first in y

    __device__ TwoWindows(const Arguments<int32_t>& args, int32_t position) : args(args), point(args.points[position]) {
        point.at[2] *= 2;
    }

    __device__ int32_t depth(int row) const { return RANK > 2 ? 2 * point.at[0] + row / 2 : point.at[0]; }
    __device__ int32_t height(int row) const { return RANK > 1 ? 2 * point.at[1] + row % 2 : point.at[1]; }
    __device__ int32_t place(int row, int i) const { return args.flat(depth(row), height(row), 2 * point.at[2] + i); }
    __device__ float share() const { return args.averages() ? 0.5f / ROWS : 1; }

    __device__ Pack<float, 4>& quad(const Planes<int32_t>& large, int row) const {
        int32_t offset = large.offset(point, depth(row), height(row), 2 * point.at[2]);
        return *reinterpret_cast<Pack<float, 4>*>(large.as<float>() + offset);
    }

    template <typename T>
    __device__ Pack<T, 2>& pair(const Planes<int32_t>& small) const {
        return *reinterpret_cast<Pack<T, 2>*>(small.as<T>() + small.offset(point));
    }
};

template <int RANK, bool MAX>
__global__ void halve(const __grid_constant__ Arguments<int32_t> args) {
    constexpr int ROWS = TwoWindows<RANK>::ROWS;
    for (int32_t position = global_thread(); position < args.points.size; position += global_threads()) {
        TwoWindows<RANK> windows(args, position);
        Pack<float, 4> x[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; ++row) x[row] = windows.quad(args.x, row);
        Pack<float, 2> y = {};
        Pack<int32_t, 2> places = {};
#pragma unroll
        for (int k = 0; k < 4 * ROWS; ++k) {
            int row = k / 4, i = k % 4;
            if (!MAX) {
                y.at[i / 2] += x[row].at[i];
            } else if (k == 0 || k == 2 || beats(x[row].at[i], y.at[i / 2])) {
                y.at[i / 2] = x[row].at[i];
                places.at[i / 2] = windows.place(row, i);
            }
        }
        if (MAX) windows.template pair<int32_t>(args.indices) = places;
        for (int i = 0; !MAX && i < 2; ++i) y.at[i] *= windows.share();
        blend(windows.template pair<float>(args.y), y, float(args.beta));
    }
}

template <int RANK, bool MAX>
__global__ void halve_backward(const __grid_constant__ Arguments<int32_t> args) {
    for (int32_t position = global_thread(); position < args.points.size; position += global_threads()) {
        TwoWindows<RANK> windows(args, position);
        Pack<float, 2> dy = windows.template pair<float>(args.dy);
        Pack<int32_t, 2> places = {};
        if (MAX) places = windows.template pair<int32_t>(args.indices);
#pragma unroll
        for (int row = 0; row < TwoWindows<RANK>::ROWS; ++row) {
            Pack<float, 4> dx;
            for (int i = 0; i < 4; ++i) {
                dx.at[i] = !MAX || places.at[i / 2] == windows.place(row, i) ? dy.at[i / 2] * windows.share() : 0;
            }
            blend(windows.quad(args.dx, row), dx, float(args.beta));
        }
    }
}

// How many of the last axes the windows halve exactly, while leaving the others alone, or 0 if they do anything else.
inline int halved_axes(const Pooling& pooling, const View& large, const View& small) {
    int rank = 0;
    for (int axis = 0; axis < 3; ++axis) {
        int64_t size = pooling.size[axis];
        bool tiles = pooling.stride[axis] == size && large.shape[2 + axis] == size * small.shape[2 + axis];
        if (!tiles || pooling.padding[axis] || size > 2 || (rank && size == 1)) return 0;
        rank += size == 2;
    }
    return pooling.windows == SLIDING_WINDOWS ? rank : 0;
}

template <int RANK>
auto halving_for(bool backward, bool max) {
    if (backward) return max ? halve_backward<RANK, true> : halve_backward<RANK, false>;
    return max ? halve<RANK, true> : halve<RANK, false>;
}

}  // namespace pooling
