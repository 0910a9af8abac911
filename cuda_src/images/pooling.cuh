// Where pooling windows lie, and which of them cover an element.
//
// The index type I is int32_t wherever that is enough, since there is more index arithmetic here than any other.
#pragma once

#include <cstdlib>
#include <initializer_list>

#include "common/divisor.cuh"

namespace pooling {

template <typename I>
struct Point {
    I n, c, at[3];
};

template <typename I>
struct Range {
    I begin, end;
};

// Numbers the points of a shape, so that neighbouring threads touch neighbouring memory.
template <typename I>
struct Points {
    Divisor<I> channels, lengths[3];
    I size;
    bool channels_last;

    // A point stands for `run` elements along the last axis.
    Points(const View& view, int run)
        : channels(view.shape[1]),
          lengths{view.shape[2], view.shape[3], ceil_div(view.shape[4], run)},
          size(I(view.shape[0] * view.shape[1] * view.shape[2] * view.shape[3] * ceil_div(view.shape[4], run))),
          channels_last(view.strides[1] == 1 && view.strides[4] != 1) {}

    __device__ Point<I> operator[](I position) const {
        Point<I> point;
        if (channels_last) point.c = channels.split(position);
#pragma unroll
        for (int axis = 2; axis >= 0; --axis) point.at[axis] = lengths[axis].split(position);
        if (!channels_last) point.c = channels.split(position);
        point.n = position;
        return point;
    }
};

template <typename I>
struct Planes {
    Elements elements;
    I strides[5];

    Planes(const View& view) : elements(view) { std::copy(view.strides, view.strides + 5, strides); }

    __device__ I offset(const Point<I>& plane, I d, I h, I w) const {
        return plane.n * strides[0] + plane.c * strides[1] + d * strides[2] + h * strides[3] + w * strides[4];
    }

    __device__ I offset(const Point<I>& point) const { return offset(point, point.at[0], point.at[1], point.at[2]); }

    template <typename T>
    __device__ T* as() const {
        return static_cast<T*>(elements.data);
    }

    // These name the dtype where the types fix it, which compiles the choice away.
    template <typename T>
    __device__ Elements reals() const {
        return {elements.data, sizeof(T) == 8 ? FLOAT64 : FLOAT32};
    }

    __device__ Elements integers() const {
        return {elements.data, sizeof(I) == 8 && elements.dtype == INT64 ? INT64 : INT32};
    }
};

// `count` windows along an axis of length `n`.
template <typename I>
struct Axis {
    int windows;
    I n, count, size, padding;
    Divisor<I> stride, by_count, by_span;
    double spacing;

    Axis(const Pooling& pooling, int axis, const View& x, const View& y)
        : windows(pooling.windows),
          n(I(x.shape[2 + axis])),
          count(I(y.shape[2 + axis])),
          size(I(pooling.size[axis])),
          padding(I(pooling.padding[axis])),
          stride(pooling.stride[axis]),
          by_count(count),
          by_span(windows == FRACTIONAL_WINDOWS ? n - size : n),
          spacing(count > 1 ? double(n - size) / double(count - 1) : 0) {}

    // It includes padding, but nothing beyond that.
    __device__ Range<I> sliding(I i) const {
        I begin = i * stride.value - padding;
        return {begin, smaller(begin + size, n + padding)};
    }

    __device__ Range<I> inside(Range<I> range) const {
        return {range.begin < 0 ? 0 : range.begin, smaller(range.end, n)};
    }

    __device__ Range<I> adaptive(I i) const {
        return {by_count.quotient(i * n), by_count.quotient((i + 1) * n + count - 1)};
    }

    __device__ Range<I> fractional(I i, double u) const {
        u = u > 0 ? smaller(u, 1.0) : 0;
        I begin = i == count - 1 ? n - size : smaller(I((i + u) * spacing) - I(u * spacing), n - size);
        return {begin, begin + size};
    }

    // The windows that hold any element from `first` to `last`. Of fractional ones it may give a few more: window i
    // starts within 1 of i * spacing, whatever was drawn.
    __device__ Range<I> covering(I first, I last) const {
        if (windows == SLIDING_WINDOWS) {
            I begin = first + padding < size ? 0 : stride.quotient(first + padding - size) + 1;
            return {begin, smaller(stride.quotient(last + padding) + 1, count)};
        }
        if (!count) return {0, 0};
        if (windows == ADAPTIVE_WINDOWS) {
            return {by_span.quotient(first * count), by_span.quotient((last + 1) * count + n - 1)};
        }
        I begin = first < size ? 0 : by_span.quotient((first - size) * (count - 1));
        return {begin, smaller(by_span.quotient((last + 1) * (count - 1)) + 1, count)};
    }

    // This axis's factor in what the sum over window i is divided by.
    __device__ I divisor(int rule, I i) const {
        Range<I> range = rule == POOL_MEAN ? inside(sliding(i)) : sliding(i);
        return range.end - range.begin;
    }
};

template <typename I>
struct Arguments {
    Points<I> points;  // of the result
    Axis<I> axes[3];
    Divisor<I> height, width;
    Planes<I> x, y, indices, dx, dy, samples;
    int rule;
    double power, beta;

    __device__ I flat(I d, I h, I w) const { return (d * axes[1].n + h) * axes[2].n + w; }
    __device__ bool averages() const { return rule == POOL_MEAN || rule == POOL_PADDED_MEAN; }

    template <typename T>
    __device__ T divisor(I d, I h, I w) const {
        return T(axes[0].divisor(rule, d)) * T(axes[1].divisor(rule, h)) * T(axes[2].divisor(rule, w));
    }

    // The elements of x, along one axis, in the window of an element of y.
    template <typename T>
    __device__ Range<I> window(const Point<I>& point, int axis) const {
        const Axis<I>& along = axes[axis];
        I i = point.at[axis];
        if (along.windows == SLIDING_WINDOWS) return along.inside(along.sliding(i));
        if (along.windows == ADAPTIVE_WINDOWS) return along.adaptive(i);
        // An axis that was added to make up three has one window, and no sample.
        T u = along.count > 1 ? samples.template as<T>()[samples.offset(point, 2 - axis, 0, 0)] : 0;
        return along.fractional(i, u);
    }
};

// The first NaN is highest.
template <typename T>
__device__ bool beats(T rival, T best) {
    return !(rival <= best) && best == best;
}

// Whether int32_t holds every position, offset and product, with room for the margins that the kernels add.
inline bool is_small(const Pooling& pooling, const View& x, const View& y, std::initializer_list<const View*> views) {
    constexpr int64_t LIMIT = 1 << 30;
    for (const View* view : views) {
        if (!view->data) continue;
        int64_t size = 1, reach = 0;
        for (int axis = 0; axis < view->rank; ++axis) {
            size *= view->shape[axis];
            reach += view->shape[axis] * std::abs(view->strides[axis]);
        }
        if (size >= LIMIT || reach >= LIMIT || view->dtype == INT64) return false;
    }
    for (int axis = 0; axis < 3; ++axis) {
        int64_t n = x.shape[2 + axis], count = y.shape[2 + axis];
        if (n + 2 * pooling.size[axis] + pooling.stride[axis] >= LIMIT) return false;
        if (pooling.windows != SLIDING_WINDOWS && (n + 1) * (count + 1) >= LIMIT) return false;
    }
    return true;
}

}  // namespace pooling
