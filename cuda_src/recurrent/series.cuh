// One place of a (T, B, columns) array, at every step.
//
// Programs wait on latency with few warps, so every instruction shows. Hence an index has 32 bits and, where registers
// are spare, the address at step 0 is HELD in two of them instead of being worked out at every step.
#pragma once

template <typename T, bool HELD>
class Series {
   public:
    Series() = default;

    // The strides are those of `like`, so that arrays which are laid out alike can share an index.
    template <typename Array>
    __device__ Series(T* first, const Array& like, int row, int column)
        : data(first), step_stride(like.step_stride), offset(row * like.row_stride + column) {
        if (!HELD) return;
        data += offset;
#ifdef __CUDA_ARCH__
        asm("" : "+l"(data));  // Otherwise the compiler would work it out again.
#endif
    }

    template <typename Array>
    __device__ Series(const Array& array, int row, int column) : Series(array.data, array, row, column) {}

    // The element so many columns further on.
    __device__ T& operator()(int step, int columns = 0) const {
        T* element = data + (step * step_stride + (HELD ? 0 : offset) + columns);
#ifdef __CUDA_ARCH__
        __builtin_assume(__isGlobal(element));
#endif
        return *element;
    }

   private:
    T* data;
    int step_stride, offset;
};
