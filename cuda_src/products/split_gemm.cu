// Float32 matrix products on Hopper's tensor cores, at float32's accuracy.
//
// A float32 is exactly the sum of three bfloat16 parts, x = x0 + x1 + x2, each at most 2^-8 of the one before. Of the
// nine products of two numbers' parts, the six with i + j <= 2 are added, and the rest lie below float32's rounding.
// Two float16 parts would take half the time, but lack the range: no scale suits a row that holds both 1e-20 and 1.
//
// Tensor cores truncate as they add, so they sum only CHUNK terms at a time, small parts first. The chunks' sums are
// added in float32, in a fixed order. Factors are split on their way from global memory, so nothing is copied.
#include "common/dependent_launch.cuh"
#include "products/wgmma.cuh"

namespace {

constexpr int TILE_ROWS = 128, WIDE = 128, NARROW = 64;  // A block's tile of the result is WIDE or NARROW.
constexpr int CHUNK = 32, PARTS = 3, STAGES = 4;

// A rows x depth matrix. It is k-major if the elements of a row are adjacent, and otherwise those of a column are.
struct Factor {
    const float* data;
    int64_t row_step, k_step;
    int rows;
    bool aligned;  // for vector loads
};

struct Output {
    float* data;
    int64_t row_step, column_step;
    float alpha, beta;
};

// out = a @ bᵀ. With several slices of the depth, each has a result of its own, below the one before.
struct Product {
    Factor a, b;
    Output out;
    int depth, slice_depth, tile_width, row_tiles, column_tiles, tasks;
    int64_t slice_step;
    bool aligned_out;
};

// A block is two warpgroups that multiply, each with 64 rows of a in registers, and a third that splits b into shared
// memory for them.
constexpr int BLOCK_THREADS = 3 * WARPGROUP;

#if HAS_WGMMA

constexpr int AHEAD = 4;  // chunks, from a prefetch to its load
constexpr int K_STEPS = CHUNK / 16;
constexpr int MAX_TERMS = 8192;  // that are summed in registers, so that long sums lose less to rounding

// The terms from `begin` to `end` of the sums in one tile.
struct Task {
    int row, column, slice, begin, end;

    // Blocks that run together cover the shorter side, so that they share its factor in L2.
    __device__ Task(const Product& product, unsigned index) {
        unsigned tiles = product.row_tiles * product.column_tiles;
        unsigned shorter = smaller(product.row_tiles, product.column_tiles);
        int slow = index % tiles / shorter, fast = index % tiles % shorter;
        bool is_tall = product.row_tiles >= product.column_tiles;
        row = (is_tall ? slow : fast) * TILE_ROWS;
        column = (is_tall ? fast : slow) * product.tile_width;
        slice = index / tiles;
        begin = slice * product.slice_depth;
        end = begin + smaller(product.slice_depth, product.depth - begin);
    }
};

// With this, even the last bit of a subnormal float32 is within bfloat16's range.
constexpr float SCALE = 0x1p16f;

// A warp's 16 rows of a chunk, as wgmma's operands.
struct Fragments {
    uint4 at[PARTS][K_STEPS];
};

// Rounds two numbers to bfloat16, and leaves what remains of them.
__device__ uint32_t take_part(float& first, float& second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    first -= __uint_as_float(pair << 16);
    second -= __uint_as_float(pair & 0xffff0000);
    return pair;
}

// A lane's share of 16 rows of a chunk.
//
// Lane 4g + t takes rows 2g and 2g + 1, and terms 4t to 4t + 3 of every 16, which allows vector loads either way round.
// wgmma takes them for rows g and g + 8 and terms 2t, 2t + 1, 2t + 8 and 2t + 9. The order of terms does not matter,
// since both factors share it, and `store_tile` undoes that of the rows.
struct Values {
    float at[2][K_STEPS][4];

    template <bool K_MAJOR>
    __device__ void load_vectors(const float* first, int64_t to_second_row, int64_t k_step) {
#pragma unroll
        for (int step = 0; step < K_STEPS; ++step) {
            if constexpr (K_MAJOR) {
                for (int row = 0; row < 2; ++row) {
                    float4 v = __ldg(reinterpret_cast<const float4*>(first + row * to_second_row + 16 * step));
                    float* to = at[row][step];
                    to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
                }
            } else {
                for (int i = 0; i < 4; ++i) {
                    float2 v = __ldg(reinterpret_cast<const float2*>(first + (16 * step + i) * k_step));
                    at[0][step][i] = v.x, at[1][step][i] = v.y;
                }
            }
        }
    }

    // Terms from `count` on are zero.
    __device__ void load_scalars(const float* first, int64_t to_second_row, int64_t k_step, int count) {
#pragma unroll
        for (int i = 0; i < 4 * K_STEPS; ++i) {
            int term = i / 4 * 16 + i % 4;
            at[0][i / 4][i % 4] = term < count ? __ldg(first + term * k_step) : 0;
            at[1][i / 4][i % 4] = term < count ? __ldg(first + term * k_step + to_second_row) : 0;
        }
    }

    __device__ Fragments split() const {
        Fragments parts;
#pragma unroll
        for (int step = 0; step < K_STEPS; ++step) {
            float x[4], y[4];
            for (int i = 0; i < 4; ++i) x[i] = SCALE * at[0][step][i], y[i] = SCALE * at[1][step][i];
#pragma unroll
            for (int part = 0; part < PARTS; ++part) {
                parts.at[part][step] = {take_part(x[0], x[1]), take_part(y[0], y[1]), take_part(x[2], x[3]),
                                        take_part(y[2], y[3])};
            }
        }
        return parts;
    }
};

// Loads a warp's GROUPS of 16 rows, which are 64 rows apart, chunk after chunk and task after task.
template <bool K_MAJOR, bool IS_B, int GROUPS>
struct Reader {
    const float* sources[GROUPS] = {};
    bool has_second_row[GROUPS] = {};
    unsigned thread;
    int next_task = blockIdx.x, terms_left = 0;

    __device__ Reader(int thread) : thread(thread) {}

    // Returns false, and loads nothing, after the last chunk.
    __device__ bool load(const Product& product, Values (&values)[GROUPS]) {
        const Factor& factor = IS_B ? product.b : product.a;
        int first_term = thread % 4 * 4;
        int64_t k_step = K_MAJOR ? 1 : factor.k_step, row_step = K_MAJOR ? factor.row_step : 1;
        if (terms_left <= 0) {
            if (next_task >= product.tasks) return false;
            Task task(product, next_task);
            next_task += gridDim.x;
            terms_left = task.end - task.begin;
            for (int g = 0; g < GROUPS; ++g) {
                // Rows past the end read others instead, and their sums are never stored.
                int row = (IS_B ? task.column : task.row) + 64 * g + thread / 4 * 2;
                if (row >= factor.rows) row = 0;
                sources[g] = factor.data + row * row_step + (task.begin + first_term) * k_step;
                has_second_row[g] = row + 1 < factor.rows;
            }
        }
        auto to_second_row = [&](int g) { return has_second_row[g] ? row_step : 0; };
        if (factor.aligned && terms_left >= CHUNK) {
            for (int g = 0; g < GROUPS; ++g)
                values[g].template load_vectors<K_MAJOR>(sources[g], to_second_row(g), k_step);
        } else {
            for (int g = 0; g < GROUPS; ++g)
                values[g].load_scalars(sources[g], to_second_row(g), k_step, terms_left - first_term);
        }
        // The lanes share out the rows, or the terms, of a later chunk.
        int lead = AHEAD * CHUNK + (K_MAJOR ? 0 : thread / 16 % 2 * 16 + thread / 4 % 4);
        for (int g = 0; g < GROUPS; ++g) {
            const float* later = sources[g] + lead * k_step + (K_MAJOR && thread % 2 ? to_second_row(g) : 0);
            prefetch_to_l2_if(later, terms_left >= (AHEAD + 1) * CHUNK);
            sources[g] += CHUNK * k_step;
        }
        terms_left -= CHUNK;
        return true;
    }
};

// A chunk of b in shared memory.
template <int WIDTH>
struct Stage {
    static constexpr int MATRIX = 2 * WIDTH;  // WIDTH x 16 elements, in units of 16 bytes
    uint4 at[PARTS][K_STEPS][MATRIX];

    __device__ void store(int thread, const Fragments& parts) {
#pragma unroll
        for (int i = 0; i < PARTS * K_STEPS; ++i) {
            uint4 v = parts.at[i / K_STEPS][i % K_STEPS];
            store_matrices(&at[i / K_STEPS][i % K_STEPS][thread], {v.x, v.z, v.y, v.w});
        }
    }

    // Starts sums = a @ bᵀ.
    __device__ void multiply(float (&sums)[WIDTH / 2], const Fragments& a) const {
        uint64_t b = matrix_descriptor(at[0][0]);
        begin_wgmmas();
#pragma unroll
        for (int order = PARTS - 1; order >= 0; --order) {
#pragma unroll
            for (int i = 0; i < (order + 1) * K_STEPS; ++i) {
                int part = i / K_STEPS, step = i % K_STEPS;
                uint64_t b_part = b + ((order - part) * K_STEPS + step) * MATRIX;
                if (order == PARTS - 1 && i == 0) {
                    wgmma<false>(sums, a.at[part][step], b_part);
                } else {
                    wgmma<true>(sums, a.at[part][step], b_part);
                }
            }
        }
        commit_wgmmas();
    }
};

// A thread holds sums for two adjacent rows and, in every 16 columns, four adjacent ones.
__device__ constexpr int row_of(int sum) { return sum / 2 % 2; }
__device__ constexpr int column_of(int sum) { return sum / 8 * 16 + sum % 2 * 2 + sum / 4 % 2; }

// Splitting turns an infinity into NaN, and SCALE makes sums above 2^96 overflow. So a sum that is not finite is
// computed again, term by term.
template <int COUNT>
__device__ void recompute_non_finite(float (&sums)[COUNT], const Product& product, int row, int column, int begin,
                                     int end) {
    float zero_if_finite = 0;
    for (float sum : sums) zero_if_finite += 0 * sum;
    if (zero_if_finite == 0) return;
    uint64_t non_finite = 0;
    for (int i = 0; i < COUNT; ++i) non_finite |= uint64_t(!isfinite(sums[i])) << i;
    const Factor &a = product.a, &b = product.b;
    for (; non_finite; non_finite &= non_finite - 1) {
        int at = __ffsll(non_finite) - 1;
        if (row + row_of(at) >= a.rows || column + column_of(at) >= b.rows) continue;
        const float *x = a.data + (row + row_of(at)) * a.row_step, *y = b.data + (column + column_of(at)) * b.row_step;
        double sum = 0;
#pragma unroll 1
        for (int k = begin; k < end && !isnan(sum); ++k) sum += double(x[k * a.k_step]) * y[k * b.k_step];
        for (int i = 0; i < COUNT; ++i) sums[i] = i == at ? float(sum) : sums[i];  // Registers cannot be indexed.
    }
}

template <int COUNT>
__device__ void store_tile(float (&sums)[COUNT], const Product& product, int slice, int row, int column, float beta) {
    Output out = product.out;
    out.data += slice * product.slice_step + row * out.row_step + column * out.column_step;
    int rows = product.a.rows - row, columns = product.b.rows - column;
    for (float& sum : sums) sum *= out.alpha;
    // All loads come before any store, so that they overlap.
    if (product.aligned_out) {
        auto for_quads = [&](auto body) {
#pragma unroll
            for (int quad = 0; quad < COUNT / 4; ++quad) {
                int i = quad / 2 * 8 + quad % 2 * 2;
                if (row_of(i) >= rows || column_of(i) >= columns) continue;
                body(*reinterpret_cast<float4*>(out.data + row_of(i) * out.row_step + column_of(i)), sums[i],
                     sums[i + 4], sums[i + 1], sums[i + 5]);
            }
        };
        if (beta != 0) {
            for_quads([&](float4 old, float& x, float& y, float& z, float& w) {
                x += beta * old.x, y += beta * old.y, z += beta * old.z, w += beta * old.w;
            });
        }
        for_quads([](float4& target, float x, float y, float z, float w) { target = {x, y, z, w}; });
    } else {
        auto for_elements = [&](auto body) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i) {
                if (row_of(i) >= rows || column_of(i) >= columns) continue;
                body(out.data[row_of(i) * out.row_step + column_of(i) * out.column_step], sums[i]);
            }
        };
        if (beta != 0) for_elements([&](float old, float& sum) { sum += beta * old; });
        for_elements([](float& target, float sum) { target = sum; });
    }
}

// The names of the barriers. The two warpgroups take turns on the tensor cores, so that each splits its next chunk of a
// while the other multiplies.
__device__ int turn_of(int warpgroup) { return 1 + warpgroup; }
__device__ int emptied(int stage) { return 3 + stage; }
__device__ int filled(int stage, int warpgroup) { return 3 + (1 + warpgroup) * STAGES + stage; }

template <bool K_MAJOR, int WIDTH>
__device__ void fill_stages(const Product& product, Stage<WIDTH>* stages, int thread) {
    constexpr int GROUPS = WIDTH / 64;
    Reader<K_MAJOR, true, GROUPS> b(thread);
    Values values[GROUPS] = {};
    for (int stage = 0; b.load(product, values); stage = (stage + 1) % STAGES) {
        wait_at_barrier(emptied(stage), BLOCK_THREADS);
        for (int g = 0; g < GROUPS; ++g) stages[stage].store(g * WARPGROUP + thread, values[g].split());
        fence_for_wgmma();
        for (int warpgroup = 0; warpgroup < 2; ++warpgroup) arrive_at_barrier(filled(stage, warpgroup), 2 * WARPGROUP);
    }
    for (int stage = 0; stage < STAGES; ++stage) wait_at_barrier(emptied(stage), BLOCK_THREADS);
}

template <bool K_MAJOR, int WIDTH>
__device__ void multiply_stages(const Product& product, const Stage<WIDTH>* stages, int thread, int warpgroup) {
    Reader<K_MAJOR, false, 1> a(thread);
    Values next[1] = {};
    a.load(product, next);
    for (int stage = 0; stage < STAGES; ++stage) arrive_at_barrier(emptied(stage), BLOCK_THREADS);
    if (warpgroup == 1) arrive_at_barrier(turn_of(0), 2 * WARPGROUP);
    int stage = 0;
    for (int index = blockIdx.x; index < product.tasks; index += gridDim.x) {
        Task task(product, index);
        for (float beta = product.out.beta; task.begin < task.end; task.begin += MAX_TERMS, beta = 1) {
            int terms = smaller(task.end - task.begin, MAX_TERMS);
            float sums[WIDTH / 2] = {}, chunk_sums[WIDTH / 2] = {};
            for (int left = terms; left > 0; left -= CHUNK, stage = (stage + 1) % STAGES) {
                Fragments parts = next[0].split();
                a.load(product, next);
                wait_at_barrier(filled(stage, warpgroup), 2 * WARPGROUP);
                wait_at_barrier(turn_of(warpgroup), 2 * WARPGROUP);
                stages[stage].multiply(chunk_sums, parts);
                arrive_at_barrier(turn_of(1 - warpgroup), 2 * WARPGROUP);
                await_wgmmas(chunk_sums);
                arrive_at_barrier(emptied(stage), BLOCK_THREADS);
                for (int i = 0; i < WIDTH / 2; ++i) sums[i] += chunk_sums[i] * (1 / (SCALE * SCALE));
            }
            int row = task.row + thread / 4 * 2, column = task.column + thread % 4 * 4;
            recompute_non_finite(sums, product, row, column, task.begin, task.begin + terms);
            store_tile(sums, product, task.slice, row, column, beta);
        }
    }
    if (warpgroup == 0) wait_at_barrier(turn_of(0), 2 * WARPGROUP);
}

#endif

// Where wgmma is missing the kernel is empty, which the host tells from its launch bounds.
template <bool A_K_MAJOR, bool B_K_MAJOR, int WIDTH>
__global__ void __launch_bounds__(HAS_WGMMA ? BLOCK_THREADS : 1, 1) multiply(const __grid_constant__ Product product) {
#if HAS_WGMMA
    auto stages = reinterpret_cast<Stage<WIDTH>*>(dynamic_shared_memory());
    // The shuffles tell the compiler that a warp takes one branch, and keep it from reading threadIdx in the loops.
    int warpgroup = __shfl_sync(0xffffffff, threadIdx.x / WARPGROUP, 0);
    int thread = __shfl_sync(0xffffffff, threadIdx.x, threadIdx.x % WARP);
    await_previous_kernel();
    if (warpgroup == 2) {
        give_up_registers<88>();
        fill_stages<B_K_MAJOR>(product, stages, thread % WARPGROUP);
    } else {
        claim_registers<208>();
        multiply_stages<A_K_MAJOR>(product, stages, thread, warpgroup);
    }
#endif
}

bool is_aligned(const void* data, int64_t pitch, int elements) {
    return uintptr_t(data) % (elements * sizeof(float)) == 0 && pitch % elements == 0;
}

Factor factor_of(const View& matrix, bool k_major) {
    auto data = static_cast<const float*>(matrix.data);
    int64_t pitch = matrix.strides[0];
    if (k_major) return {data, pitch, 1, int(matrix.shape[0]), is_aligned(data, pitch, 4)};
    return {data, 1, pitch, int(matrix.shape[1]), is_aligned(data, pitch, 2) && matrix.shape[1] % 2 == 0};
}

template <int WIDTH>
auto kernel_for(bool a_k_major, bool b_k_major) {
    if (a_k_major) return b_k_major ? multiply<true, true, WIDTH> : multiply<true, false, WIDTH>;
    return b_k_major ? multiply<false, true, WIDTH> : multiply<false, false, WIDTH>;
}

}  // namespace

int quagga_split_gemm_blocks(int32_t* blocks) {
    cudaFuncAttributes compiled;
    int device;
    *blocks = 0;
    RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, kernel_for<WIDE>(true, true)));
    if (compiled.maxThreadsPerBlock < BLOCK_THREADS) return cudaSuccess;
    RETURN_IF_FAILED(cudaGetDevice(&device));
    return cudaDeviceGetAttribute(blocks, cudaDevAttrMultiProcessorCount, device);
}

int quagga_split_gemm(void* stream, const View* out, const View* a, const View* b, int32_t transpose_a,
                      int32_t transpose_b, double alpha, double beta, int32_t blocks) {
    int slices = int(out->shape[0]), rows = int(out->shape[1]), columns = int(out->shape[2]);
    int depth = int(a->shape[transpose_a ? 0 : 1]);
    bool a_k_major = !transpose_a, b_k_major = transpose_b;
    Product product = {factor_of(*a, a_k_major), factor_of(*b, b_k_major)};
    product.out = {static_cast<float*>(out->data), out->strides[1], 1, float(alpha), float(beta)};
    product.aligned_out = is_aligned(out->data, out->strides[1], 4) && columns % 4 == 0;
    product.slice_step = out->strides[0];
    product.depth = depth;
    product.slice_depth = int(round_up(ceil_div(depth, slices), CHUNK));
    if (ceil_div(depth, product.slice_depth) != slices) return cudaErrorInvalidValue;
    if (rows <= NARROW && rows < columns) {  // outᵀ = b @ aᵀ fits the narrow tile.
        std::swap(product.a, product.b);
        std::swap(a_k_major, b_k_major);
        std::swap(product.out.row_step, product.out.column_step);
        product.aligned_out = false;
    }
    int width = product.tile_width = product.b.rows <= NARROW ? NARROW : WIDE;
    product.row_tiles = int(ceil_div(product.a.rows, TILE_ROWS));
    product.column_tiles = int(ceil_div(product.b.rows, width));
    product.tasks = product.row_tiles * product.column_tiles * slices;

    auto kernel = width == WIDE ? kernel_for<WIDE>(a_k_major, b_k_major) : kernel_for<NARROW>(a_k_major, b_k_major);
    int shared_bytes = STAGES * PARTS * width * CHUNK * sizeof(bfloat16);
    RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    return launch_dependent(shared_bytes, kernel, smaller(blocks, product.tasks), BLOCK_THREADS, stream, product);
}
