// Before a persistent kernel: putting each warp's weights in the order in which products.cuh uses them, and resetting
// the exchange buffers. After it: adding up its accumulators.
#include "common/common.cuh"
#include "recurrent/formats.cuh"

namespace {

// A block-diagonal matrix of `heads` blocks. A dense one has one, and one that is absent has none.
struct Matrix {
    const float* data;
    int64_t head_stride, row_stride, column_stride;
    int heads, rows, columns;  // the last two of a block

    __device__ float at(int row, int column) const {
        int head = heads > 1 ? row / rows : 0;
        row -= head * rows, column -= head * columns;
        bool exists = head < heads && row < rows && column >= 0 && column < columns;
        return exists ? data[head * head_stride + row * row_stride + column * column_stride] : 0;
    }
};

struct Matrices {
    Matrix of_gate[MAX_GATES + 1];
    int gates;
};

// The grid is (blocks of a group, 2 * tiles), and a thread makes one fragment.
template <typename Format>
__global__ void pack(const Plan plan, const __grid_constant__ Matrices matrices, uint4* packed, uint4* exchange,
                     int64_t exchange_vectors) {
    constexpr int CHUNK = Format::CHUNK, PER_WORD = Format::PER_WORD;
    const int units = plan.units, gates = matrices.gates, first_unit = blockIdx.x * units;
    const int tile = blockIdx.y / 2, warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, q = threadIdx.x % 4;
    const int unit_tiles = units / MMA_UNITS, splits = WARPS / unit_tiles;

    // The fragment has 2 * PER_WORD elements of a chunk, from `first` on, for the units `unit` and `unit + spacing`.
    int unit = warp % unit_tiles * MMA_UNITS + g, spacing = 8, chunk = warp / unit_tiles;
    if (plan.forward) {
        chunk += tile / gates * splits;
    } else if (plan.blocks == 1) {
        chunk += tile * splits;
    } else {
        const int own_chunks = (gates * units + CHUNK - 1) / CHUNK;
        unit = ((warp + tile / 2 / own_chunks * WARPS) * 2 + tile % 2) * MMA_UNITS + 2 * g, spacing = 1;
        chunk = tile / 2 % own_chunks;
    }
    int first = chunk * CHUNK + (4 * q + blockIdx.y % 2 * 2) * PER_WORD;
    const Matrix matrix = matrices.of_gate[plan.forward ? tile % gates : smaller(first / units, gates)];
    if (plan.forward) {
        unit += first_unit;
    } else {
        first = first_unit + first % units;
    }
    float weights[2][2 * PER_WORD];
#pragma unroll
    for (int i = 0; i < 4 * PER_WORD; ++i) {
        int result = unit + i % 2 * spacing, factor = first + i / 2;
        weights[i % 2][i / 2] = matrix.at(plan.forward ? factor : result, plan.forward ? result : factor);
    }
    auto word = [&](int half, int b) {
        return Format::pack_weights(weights[half][b * PER_WORD], weights[half][(b + 1) * PER_WORD - 1]);
    };
    const int64_t thread = (int64_t(blockIdx.x) * gridDim.y + blockIdx.y) * THREADS + threadIdx.x;
    packed[thread] = {word(0, 0), word(1, 0), word(0, 1), word(1, 1)};
    for (int64_t i = thread; i < exchange_vectors; i += int64_t(gridDim.x) * gridDim.y * THREADS) {
        exchange[i] = {~0u, ~0u, ~0u, ~0u};
    }
}

struct Totals {
    StridedMatrix vectors[2];
    float betas[2];
    int first_columns[2];  // of the accumulators
    int places[4], width;  // of the gates
};

// The grid is (columns / WARP, vectors). The warps share out the rows.
__global__ void add_accumulated(const __grid_constant__ Totals totals, StridedMatrix accumulated, int rows, int n) {
    const auto parts = reinterpret_cast<float (*)[WARP]>(dynamic_shared_memory());
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, column = blockIdx.x * WARP + lane;
    const StridedMatrix& total = totals.vectors[blockIdx.y];
    const bool exists = total.data && column < n;
    float sum = 0;
#pragma unroll 8
    for (int row = warp; exists && row < rows; row += WARPS)
        sum += accumulated(row, totals.first_columns[blockIdx.y] + column);
    parts[warp][lane] = sum;
    __syncthreads();
    if (warp || !exists) return;
    for (int other = 1; other < WARPS; ++other) sum += parts[other][lane];
    float& result = total(0, totals.places[column / totals.width] * totals.width + column % totals.width);
    result = sum + weigh(totals.betas[blockIdx.y], result);
}

}  // namespace

int quagga_add_accumulated(void* stream, const View* totals, const double* betas, const View* accumulated,
                           const int32_t* places, int32_t gates, int32_t width) {
    const int n = gates * width;
    auto vector = [&](int i) { return StridedMatrix{static_cast<float*>(totals[i].data), 0, totals[i].strides[0]}; };
    const StridedMatrix terms = {static_cast<float*>(accumulated->data), accumulated->strides[0], 1};
    const Totals all = {{vector(0), vector(1)},
                        {float(betas[0]), float(betas[1])},
                        {0, int(accumulated->shape[1]) - n},
                        {places[0], places[1], places[2], places[3]},
                        width};
    return launch_with(nullptr, THREADS * sizeof(float), add_accumulated,
                       dim3(blocks_for(n, WARP), totals[1].data ? 2 : 1), THREADS, stream, all, terms,
                       int(accumulated->shape[0]), n);
}

int quagga_pack_weights(void* stream, const Plan* plan, int32_t tiles, const View* gates, int32_t count, void* packed,
                        void* exchange, int64_t exchange_bytes) {
    if (count > MAX_GATES) return cudaErrorInvalidValue;
    Matrices matrices = {{}, count};
    for (int gate = 0; gate < count; ++gate) {
        const View& view = gates[gate];
        int axis = view.rank - 2;
        matrices.of_gate[gate] = {static_cast<const float*>(view.data),
                                  view.strides[0],
                                  view.strides[axis],
                                  view.strides[axis + 1],
                                  axis ? int(view.shape[0]) : 1,
                                  int(view.shape[axis]),
                                  int(view.shape[axis + 1])};
    }
    auto kernel = plan->format == FORMAT_FLOAT32    ? pack<Float32>
                  : plan->format == FORMAT_BFLOAT16 ? pack<Bfloat16>
                  : plan->format == FORMAT_TF32     ? pack<Tf32>
                                                    : pack<Float16>;
    return launch(kernel, dim3(plan->blocks, 2 * tiles), THREADS, stream, *plan, matrices, static_cast<uint4*>(packed),
                  static_cast<uint4*>(exchange), exchange_bytes / int64_t(sizeof(uint4)));
}
