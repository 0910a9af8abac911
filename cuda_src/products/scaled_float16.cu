// Before and after a float16 product of float32 matrices. Each row of the left factor and each column of the right one
// has a scale of its own, so one row's values never cost another row digits.
#include "common/common.cuh"
#include "common/scaling.cuh"

namespace {

constexpr int BAND = 16;  // rows, of which a thread takes one column

struct Matrix {
    float* data;
    int64_t pitch;
    int rows, columns;

    Matrix(const View& view)
        : data(static_cast<float*>(view.data)),
          pitch(view.strides[0]),
          rows(int(view.shape[0])),
          columns(int(view.shape[1])) {}

    dim3 grid() const { return {unsigned(ceil_div(rows, BAND) * ceil_div(columns, THREADS))}; }

    __device__ float& operator()(int row, int column) const { return data[row * pitch + column]; }
};

// A thread's elements, all loaded before any is used. Those beyond the matrix are 0.
struct Band {
    int first, column;
    float at[BAND];

    __device__ explicit Band(const Matrix& x) {
        const unsigned across = (x.columns + THREADS - 1) / THREADS;
        first = blockIdx.x / across * BAND, column = blockIdx.x % across * THREADS + threadIdx.x;
#pragma unroll
        for (int i = 0; i < BAND; ++i) at[i] = is_in(x, i) ? x(first + i, column) : 0;
    }

    __device__ bool is_in(const Matrix& x, int i) const { return first + i < x.rows && column < x.columns; }
};

__global__ void find_largest(uint32_t* largest, Matrix x, bool of_rows) {
    auto larger = [](uint32_t a, uint32_t b) { return a < b ? b : a; };
    const Band band(x);
    uint32_t of_column = 0;
#pragma unroll
    for (int i = 0; i < BAND; ++i) {
        of_column = larger(of_column, Scale::magnitude_of(band.at[i]));
        if (!of_rows) continue;
        const uint32_t of_row = reduce_group<WARP>(Scale::magnitude_of(band.at[i]), larger);
        if (threadIdx.x % WARP == 0 && of_row) atomicMax(largest + band.first + i, of_row);
    }
    if (!of_rows && of_column) atomicMax(largest + band.column, of_column);
}

__global__ void scale(__half* out, int64_t pitch, const uint32_t* largest, Matrix x, bool by_rows) {
    const Band band(x);
#pragma unroll
    for (int i = 0; i < BAND; ++i) {
        if (!band.is_in(x, i)) return;
        const Scale own(largest[by_rows ? band.first + i : band.column]);
        out[(band.first + i) * pitch + band.column] = __half(band.at[i] * own.factor());
    }
}

__global__ void unscale(Matrix out, Matrix product, const uint32_t* of_rows, const uint32_t* of_columns, float alpha,
                        float beta) {
    const Band band(product);
#pragma unroll
    for (int i = 0; i < BAND; ++i) {
        if (!band.is_in(product, i)) return;
        const int exponent = Scale(of_rows[band.first + i]).exponent + Scale(of_columns[band.column]).exponent;
        float& target = out(band.first + i, band.column);
        target = alpha * ldexpf(band.at[i], exponent) + (beta == 0 ? 0 : beta * target);
    }
}

}  // namespace

int quagga_scale_to_float16(void* stream, void* out, int64_t pitch, void* largest, const View* x, int32_t by_rows) {
    const Matrix matrix(*x);
    const auto magnitudes = static_cast<uint32_t*>(largest);
    const size_t bytes = sizeof(uint32_t) * x->shape[by_rows ? 0 : 1];
    RETURN_IF_FAILED(cudaMemsetAsync(largest, 0, bytes, static_cast<cudaStream_t>(stream)));
    RETURN_IF_FAILED(launch(find_largest, matrix.grid(), THREADS, stream, magnitudes, matrix, bool(by_rows)));
    return launch(scale, matrix.grid(), THREADS, stream, static_cast<__half*>(out), pitch, magnitudes, matrix,
                  bool(by_rows));
}

int quagga_unscale(void* stream, const View* out, const View* product, const void* of_rows, const void* of_columns,
                   double alpha, double beta) {
    return launch(unscale, Matrix(*out).grid(), THREADS, stream, Matrix(*out), Matrix(*product),
                  static_cast<const uint32_t*>(of_rows), static_cast<const uint32_t*>(of_columns), float(alpha),
                  float(beta));
}
