// Copies between arrays whose innermost axes differ. Tiles are transposed in shared memory, so that both
// the loads and the stores are coalesced.
#include "array/ufunc.cuh"

namespace {

enum Operand { OUT, X };
enum Axis { WRITTEN, READ };  // the innermost of out, and that of x

constexpr int TILE = 64;
constexpr int LINES = THREADS / TILE;  // that a block moves at once
constexpr int MIN_LENGTH = 16;         // Along a shorter axis most threads would idle, and caches do the job.

struct Arguments {
    Walk<3> tiles;
    int64_t lengths[2], steps[2][2];  // by Axis, and then by Operand
};

template <typename T>
__global__ void transpose(const __grid_constant__ Arguments args, T* out, const T* x) {
    __shared__ T tile[TILE][TILE + 1];  // The spare column spreads each column over all banks.
    auto corner = args.tiles.element(blockIdx.x);
    unsigned across = unsigned(args.tiles.shape[WRITTEN]), down = unsigned(args.tiles.shape[READ]);
    int written = int(smaller<int64_t>(args.lengths[WRITTEN] - int64_t(blockIdx.x % across) * TILE, TILE));
    int read = int(smaller<int64_t>(args.lengths[READ] - int64_t(blockIdx.x / across % down) * TILE, TILE));
    int along = threadIdx.x % TILE, line = threadIdx.x / TILE;

    T values[TILE / LINES] = {};
    x += corner.offsets[X] + along * args.steps[READ][X] + line * args.steps[WRITTEN][X];
#pragma unroll
    for (int i = 0; i < TILE / LINES; ++i, x += LINES * args.steps[WRITTEN][X]) {
        if (along < read && line + i * LINES < written) values[i] = *x;
    }
#pragma unroll
    for (int i = 0; i < TILE / LINES; ++i) tile[line + i * LINES][along] = values[i];
    __syncthreads();

    out += corner.offsets[OUT] + along * args.steps[WRITTEN][OUT] + line * args.steps[READ][OUT];
#pragma unroll
    for (int i = 0; i < TILE / LINES; ++i, out += LINES * args.steps[READ][OUT]) {
        if (along < written && line + i * LINES < read) *out = tile[along][line + i * LINES];
    }
}

}  // namespace

int run_transposed(void* stream, Walk<3> walk, const View& out, const View& x, bool& taken) {
    int inner = 0;
    for (int axis = 1; axis < walk.rank; ++axis) {
        if (distance_of(walk.strides[axis][X]) < distance_of(walk.strides[inner][X])) inner = axis;
    }
    taken = inner && walk.strides[0][X] && std::min(walk.shape[0], walk.shape[inner]) >= MIN_LENGTH;
    if (!taken) return cudaSuccess;

    std::swap(walk.shape[READ], walk.shape[inner]);
    std::swap(walk.strides[READ], walk.strides[inner]);
    Arguments args = {walk};
    for (int axis : {WRITTEN, READ}) {
        args.lengths[axis] = walk.shape[axis];
        args.tiles.shape[axis] = ceil_div(walk.shape[axis], TILE);
        args.tiles.size = args.tiles.size / walk.shape[axis] * args.tiles.shape[axis];
        for (int k : {OUT, X}) {
            args.steps[axis][k] = walk.strides[axis][k];
            args.tiles.strides[axis][k] *= TILE;
        }
    }
    auto run = [&](auto zero) {
        using T = decltype(zero);
        return launch(transpose<T>, unsigned(args.tiles.size), THREADS, stream, args, static_cast<T*>(out.data),
                      static_cast<const T*>(x.data));
    };
    if (x.dtype == BOOL) return run(uint8_t());
    return x.dtype == FLOAT32 || x.dtype == INT32 ? run(uint32_t()) : run(uint64_t());
}
