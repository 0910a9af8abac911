// The rows of one attention head on their way from global memory, through shared memory, to tensor cores and back.
//
// A block owns ROWS rows of a head, and each of its warps keeps 16 * FRAGMENTS of those in registers. Rows and columns
// beyond the head's own are read as zeros, and are never written.
#pragma once

#include "common/ptx.cuh"
#include "common/strided.cuh"

constexpr int PACK_COLUMNS = sizeof(uint4) / sizeof(bfloat16);

// WIDTH is that of a padded head. STEP rows of the other sequence, 16 or 32, are multiplied at a time. RESIDENT blocks
// share an SM, which bounds the registers.
template <int WIDTH_, int FRAGMENTS_, int WARPS, int STEP_, int RESIDENT_>
struct HeadTiling {
    static constexpr int WIDTH = WIDTH_, FRAGMENTS = FRAGMENTS_, STEP = STEP_, RESIDENT = RESIDENT_;
    static constexpr int BLOCK = WARPS * WARP, WARP_ROWS = 16 * FRAGMENTS, ROWS = WARPS * WARP_ROWS;
};

__device__ inline int lane_index() { return threadIdx.x % WARP; }

// The shuffle shows the compiler that branches on it never divide a warp.
__device__ inline int warp_index() { return __shfl_sync(0xffffffff, int(threadIdx.x / WARP), 0); }

// Combines the values of LANES adjacent lanes in a fixed order, and gives the result to each.
template <int LANES, typename Combine>
__device__ float reduce_lanes(float value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
        value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    return value;
}

template <int LANES>
__device__ float sum_lanes(float value) {
    return reduce_lanes<LANES>(value, [](float a, float b) { return a + b; });
}

// A thread's way down one column of a head. A row then costs one comparison and one multiply-add.
struct Strip {
    char* data;
    uint32_t pitch;  // in bytes
    int length;      // 0 for a column beyond the head's

    template <typename Vector>
    __device__ Vector* at(uint32_t row) const {
        return reinterpret_cast<Vector*>(data + uint64_t(row) * pitch);
    }
};

// A (length, width) matrix whose rows start on 16 bytes.
template <typename T>
struct Head {
    T* data;
    uint32_t pitch;  // in bytes
    int length, width;

    __device__ Strip strip_from(uint32_t row, int column) const {
        char* first = reinterpret_cast<char*>(data + column) + uint64_t(row) * pitch;
        hide_from_compiler(first);
#ifdef __CUDA_ARCH__
        __builtin_assume(__isGlobal(first));  // Hiding it hid that too.
#endif
        return {first, pitch, column < width ? length - int(row) : 0};
    }
};

// bfloat16 rows in shared memory. The spare pack shifts each row by four banks, so the eight that ldmatrix reads
// together cover all 32.
template <int ROWS, int WIDTH>
struct Tile {
    static constexpr int PACKS = WIDTH / PACK_COLUMNS;
    uint4 packs[ROWS][PACKS + 1];

    // What the calling thread copies of the head.
    __device__ static Strip share_of(const Head<bfloat16>& head) {
        return head.strip_from(threadIdx.x / PACKS, threadIdx.x % PACKS * PACK_COLUMNS);
    }

    // The block's threads start copying their shares of the rows from `first` on.
    template <int BLOCK>
    __device__ __forceinline__ void fetch(const Strip& share, int first) {
        constexpr int DOWN = BLOCK / PACKS;
        const int line = threadIdx.x / PACKS, pack = threadIdx.x % PACKS;
#pragma unroll
        for (int down = 0; down < ROWS; down += DOWN) {
            if (down + DOWN <= ROWS || line + down < ROWS)
                copy_async_past_l1(&packs[line + down][pack], share.at<uint4>(first + down),
                                   first + down < share.length);
        }
    }
};

// A block's float32 rows, spread over its threads so that neighbouring lanes read neighbouring bytes.
template <typename Tiling>
struct FloatRows {
    static constexpr int ACROSS = Tiling::WIDTH / 4, DOWN = Tiling::BLOCK / ACROSS, COUNT = Tiling::ROWS / DOWN;
    Quad<float> quads[COUNT];

    __device__ static int line(int i) { return i * DOWN + threadIdx.x / ACROSS; }
    __device__ static int column() { return threadIdx.x % ACROSS * 4; }

    __device__ __forceinline__ FloatRows(const Head<float>& head, int first) {
        const Strip source = head.strip_from(first + line(0), column());
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            quads[i] = {};
            if (i * DOWN < source.length) quads[i] = *source.at<Quad<float>>(i * DOWN);
        }
    }

    // Multiplies by `factor` and rounds to bfloat16, in place. The result also goes to `tile`, and to any `copy`.
    __device__ __forceinline__ void cast(float factor, Tile<Tiling::ROWS, Tiling::WIDTH>& tile,
                                         const Head<bfloat16>& copy, int first) {
        const Strip target = copy.strip_from(first + line(0), column());
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const float* x = quads[i].at;
            const uint32_t low = round_to_bfloat16_pair(factor * x[0], factor * x[1]),
                           high = round_to_bfloat16_pair(factor * x[2], factor * x[3]);
            const uint64_t bits = uint64_t(high) << 32 | low;
            reinterpret_cast<uint64_t*>(tile.packs[line(i)])[column() / 4] = bits;
            if (i * DOWN < target.length) *target.at<uint64_t>(i * DOWN) = bits;
            quads[i] = {__uint_as_float(low << 16), __uint_as_float(low & 0xffff0000), __uint_as_float(high << 16),
                        __uint_as_float(high & 0xffff0000)};
        }
    }
};

// The left factor of a warp's product, in bfloat16 fragments of 16 x 16. Lane 4g + t has columns 2t and 2t + 1 of rows
// g and g + 8 in x and y, and columns 2t + 8 and 2t + 9 in z and w.
template <int FRAGMENTS, int COLUMNS>
struct LeftFactor {
    uint4 fragments[FRAGMENTS][COLUMNS / 16];

    LeftFactor() = default;

    // The warp's share of the block's rows.
    template <int ROWS>
    __device__ __forceinline__ explicit LeftFactor(const Tile<ROWS, COLUMNS>& tile) {
        const int line = threadIdx.x / WARP * 16 * FRAGMENTS + lane_index() % 16;
#pragma unroll
        for (int i = 0; i < FRAGMENTS; ++i) {
#pragma unroll
            for (int k = 0; k < COLUMNS / 16; ++k)
                fragments[i][k] = load_matrices(&tile.packs[line + 16 * i][2 * k + lane_index() / 16]);
        }
    }
};

// A warp's float32 results. Lane 4g + t has the rows g + 8r, and in each the columns 8j + 2t and 8j + 2t + 1.
template <int FRAGMENTS, int COLUMNS>
struct Accumulators {
    static constexpr int LANE_ROWS = 2 * FRAGMENTS, LANE_COLUMNS = COLUMNS / 4;
    float sums[FRAGMENTS][COLUMNS / 8][4] = {};

    // Where the lane's row r and its column c lie among the warp's.
    __device__ static int row(int r) { return 8 * r + lane_index() / 4; }
    __device__ static int column(int c) { return c / 2 * 8 + c % 2 + lane_index() % 4 * 2; }

    __device__ __forceinline__ float& at(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }

    // Calls body(element, r, c).
    template <typename Body>
    __device__ __forceinline__ void for_each(Body body) {
#pragma unroll
        for (int r = 0; r < LANE_ROWS; ++r) {
#pragma unroll
            for (int c = 0; c < LANE_COLUMNS; ++c) body(at(r, c), r, c);
        }
    }

    // += left @ tile[line : line + COLUMNS]ᵀ
    template <int ROWS, int TERMS>
    __device__ __forceinline__ void add_times_transposed(const LeftFactor<FRAGMENTS, TERMS>& left,
                                                         const Tile<ROWS, TERMS>& tile, int line) {
        line += lane_index() / 16 * 8 + lane_index() % 8;
#pragma unroll
        for (int k = 0; k < TERMS / 16; ++k) {
#pragma unroll
            for (int j = 0; j < COLUMNS / 16; ++j)
                add(left, k, j, load_matrices(&tile.packs[line + 16 * j][2 * k + lane_index() / 8 % 2]));
        }
    }

    // += left @ tile[line : line + TERMS]
    template <int ROWS, int TERMS>
    __device__ __forceinline__ void add_times(const LeftFactor<FRAGMENTS, TERMS>& left, const Tile<ROWS, COLUMNS>& tile,
                                              int line) {
        line += lane_index() % 16;
#pragma unroll
        for (int k = 0; k < TERMS / 16; ++k) {
#pragma unroll
            for (int j = 0; j < COLUMNS / 16; ++j)
                add(left, k, j, load_matrices_transposed(&tile.packs[line + 16 * k][2 * j + lane_index() / 16]));
        }
    }

    // A lane's results are the very elements that it must bring to the next product, so nothing moves.
    __device__ __forceinline__ LeftFactor<FRAGMENTS, COLUMNS> rounded() {
        LeftFactor<FRAGMENTS, COLUMNS> left;
        auto pair = [&](int r, int c) { return round_to_bfloat16_pair(at(r, c), at(r, c + 1)); };
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r += 2) {
#pragma unroll
            for (int c = 0; c < LANE_COLUMNS; c += 4)
                left.fragments[r / 2][c / 4] = {pair(r, c), pair(r + 1, c), pair(r, c + 2), pair(r + 1, c + 2)};
        }
        return left;
    }

    // head[first:] = these + beta * head[first:]. Four lanes fill a sector of 32 bytes.
    __device__ __forceinline__ void store(const Head<float>& head, int first, float beta) {
        const Strip target = head.strip_from(first + row(0), column(0));
        auto for_pairs = [&](auto body) {
            for_each([&](float& element, int r, int c) {
                if (c % 2 == 0 && 8 * r < target.length && 4 * c < head.width)
                    body(target.at<float2>(8 * r)[2 * c], element, at(r, c + 1));
            });
        };
        if (beta != 0) {  // All loads come before any store, so that they overlap.
            for_pairs([&](float2 old, float& x, float& y) { x += beta * old.x, y += beta * old.y; });
        }
        for_pairs([](float2& out, float x, float y) { out = {x, y}; });
    }

   private:
    // `right` has 16 terms of the columns from 16j on: eight columns in x and y, and eight in z and w.
    template <int TERMS>
    __device__ __forceinline__ void add(const LeftFactor<FRAGMENTS, TERMS>& left, int k, int j, const uint4& right) {
#pragma unroll
        for (int i = 0; i < FRAGMENTS; ++i) {
            mma_bfloat16(sums[i][2 * j], left.fragments[i][k], right.x, right.y);
            mma_bfloat16(sums[i][2 * j + 1], left.fragments[i][k], right.z, right.w);
        }
    }
};
