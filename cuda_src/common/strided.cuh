// Walking strided arrays of any rank and dtype, four elements at a time.
#pragma once

#include "common/common.cuh"

// Four neighbours along the innermost axis: 16 bytes of float32, the widest access there is.
template <typename T>
struct alignas(4 * sizeof(T)) Quad {
    T at[4];
};

// Memory whose dtype is known only at run time. The kernels are bound by memory, so a branch that every
// thread takes alike costs nothing, and it saves compiling each combination of dtypes.
struct Elements {
    void* data;
    int dtype;

    Elements() = default;
    __host__ __device__ Elements(void* data, int dtype) : data(data), dtype(dtype) {}
    Elements(const View& view) : data(view.data), dtype(view.dtype) {}

    template <typename T>
    __device__ T load(int64_t at) const {
        switch (dtype) {
            case FLOAT32:
                return T(static_cast<const float*>(data)[at]);
            case FLOAT64:
                return T(static_cast<const double*>(data)[at]);
            case BFLOAT16:
                return T(__bfloat162float(static_cast<const bfloat16*>(data)[at]));
            case INT32:
                return T(static_cast<const int32_t*>(data)[at]);
            case INT64:
                return T(static_cast<const int64_t*>(data)[at]);
            default:
                return T(static_cast<const uint8_t*>(data)[at] != 0);
        }
    }

    template <typename T>
    __device__ void store(int64_t at, T value) const {
        switch (dtype) {
            case FLOAT32:
                static_cast<float*>(data)[at] = float(value);
                break;
            case FLOAT64:
                static_cast<double*>(data)[at] = double(value);
                break;
            case BFLOAT16:
                static_cast<bfloat16*>(data)[at] = __float2bfloat16(float(value));
                break;
            case INT32:
                static_cast<int32_t*>(data)[at] = int32_t(value);
                break;
            case INT64:
                static_cast<int64_t*>(data)[at] = int64_t(value);
                break;
            default:
                static_cast<uint8_t*>(data)[at] = value != 0;
        }
    }

    // The first `count` elements from `at`; the rest of the quad is zero.
    template <typename T>
    __device__ Quad<T> load(int64_t at, int64_t stride, int count) const {
        Quad<T> quad;
        if (const Quad<float>* whole = as_quad<float, FLOAT32>(at, stride, count)) {
            Quad<float> raw = *whole;
            for (int i = 0; i < 4; ++i) quad.at[i] = T(raw.at[i]);
        } else if (const Quad<uint16_t>* halves = as_quad<uint16_t, BFLOAT16>(at, stride, count)) {
            Quad<uint16_t> raw = *halves;
            for (int i = 0; i < 4; ++i) quad.at[i] = T(__uint_as_float(uint32_t(raw.at[i]) << 16));
        } else if (dtype == FLOAT32) {  // Apart from the switch, so that the four loads overlap.
            const float* first = static_cast<const float*>(data) + at;
            for (int i = 0; i < 4; ++i) quad.at[i] = i < count ? T(first[i * stride]) : T(0);
        } else {
            for (int i = 0; i < 4; ++i) quad.at[i] = i < count ? load<T>(at + i * stride) : T(0);
        }
        return quad;
    }

    template <typename T>
    __device__ void store(int64_t at, int64_t stride, int count, const Quad<T>& quad) const {
        if (Quad<float>* whole = as_quad<float, FLOAT32>(at, stride, count)) {
            *whole = {float(quad.at[0]), float(quad.at[1]), float(quad.at[2]), float(quad.at[3])};
        } else if (Quad<uint16_t>* halves = as_quad<uint16_t, BFLOAT16>(at, stride, count)) {
            Quad<uint16_t> raw;
            for (int i = 0; i < 4; ++i) raw.at[i] = __nv_bfloat16_raw(__float2bfloat16(float(quad.at[i]))).x;
            *halves = raw;
        } else {
            for (int i = 0; i < 4; ++i) {
                if (i < count) store(at + i * stride, quad.at[i]);
            }
        }
    }

    // elements = alpha * quad + beta * elements
    template <typename T>
    __device__ void blend(int64_t at, int64_t stride, int count, Quad<T> quad, T alpha, T beta) const {
        for (int i = 0; i < 4; ++i) quad.at[i] *= alpha;
        if (beta != 0) {
            Quad<T> old = load<T>(at, stride, count);
            for (int i = 0; i < 4; ++i) quad.at[i] += beta * old.at[i];
        }
        store(at, stride, count, quad);
    }

   private:
    template <typename Raw, int DTYPE>
    __device__ Quad<Raw>* as_quad(int64_t at, int64_t stride, int count) const {
        Raw* first = static_cast<Raw*>(data) + at;
        bool fits = dtype == DTYPE && stride == 1 && count == 4 && uintptr_t(first) % sizeof(Quad<Raw>) == 0;
        return fits ? reinterpret_cast<Quad<Raw>*>(first) : nullptr;
    }
};

// How many of a row's `width` elements the quad at `column` holds.
__device__ inline int quad_count(int64_t column, int64_t width) { return int(smaller<int64_t>(width - column, 4)); }

// 64-bit division is a long subroutine, and almost never needed.
__device__ inline int64_t divide(int64_t n, int64_t d) {
    return (n | d) >> 32 ? n / d : int64_t(uint32_t(n) / uint32_t(d));
}

// The positions of one shape, in row-major order, in N arrays at once. Axes that every array lays out
// back to back are merged, so contiguous arrays need no division.
template <int N>
struct Walk {
    int rank = 0;  // Axis 0 is the innermost.
    int64_t size = 1;
    int64_t shape[MAX_AXES] = {1};
    int64_t strides[MAX_AXES][N] = {};

    struct Place {
        int64_t offsets[N];
        int64_t position;  // in row-major order
        int count;         // of the elements in a quad
    };

    Walk() = default;

    // The first `axes` axes of `views`, which take their shape from the first. A null view never moves.
    Walk(const View* const (&views)[N], int axes) {
        for (int axis = axes - 1; axis >= 0; --axis) add_outer_axis(views, axis);
    }

    void add_outer_axis(const View* const (&views)[N], int axis) {
        int64_t length = views[0]->shape[axis], steps[N];
        size *= length;
        if (length == 1) return;
        bool merges = rank > 0;
        for (int k = 0; k < N; ++k) {
            steps[k] = views[k] && views[k]->data ? views[k]->strides[axis] : 0;
            merges = merges && steps[k] == shape[rank - 1] * strides[rank - 1][k];
        }
        if (merges) {
            shape[rank - 1] *= length;
        } else {
            std::copy(steps, steps + N, strides[rank]);
            shape[rank++] = length;
        }
    }

    __host__ __device__ int64_t quads() const { return size ? size / shape[0] * ceil_div(shape[0], 4) : 0; }
    __device__ int64_t step(int k) const { return strides[0][k]; }

    __device__ Place element(int64_t position) const {
        int64_t row = rank > 1 ? divide(position, shape[0]) : 0;
        return place(row, position - row * shape[0]);
    }

    __device__ Place quad(int64_t index) const {
        int64_t per_row = ceil_div(shape[0], 4), row = rank > 1 ? divide(index, per_row) : 0;
        return place(row, (index - row * per_row) * 4);
    }

   private:
    __device__ Place place(int64_t row, int64_t column) const {
        Place place;
        place.position = row * shape[0] + column;
        place.count = quad_count(column, shape[0]);
        for (int k = 0; k < N; ++k) place.offsets[k] = column * strides[0][k];
#pragma unroll 1
        for (int axis = 1; axis < rank; ++axis) {
            int64_t outer = axis + 1 < rank ? divide(row, shape[axis]) : 0;
            for (int k = 0; k < N; ++k) place.offsets[k] += (row - outer * shape[axis]) * strides[axis][k];
            row = outer;
        }
        return place;
    }
};
