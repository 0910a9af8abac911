// Convolution as a product on tensor cores that gathers the windows from the image while it loads them.
//
// A block's tile of results is 16 * FRAGMENTS outputs by SPAN of something else: positions for the convolution, and
// elements of a window for the filters' gradient. Each warp has all the outputs of 32 of those. The factors pass
// through a ring of stages in shared memory, each with 64 bytes of the summed axis, which is two MMAs deep.
//
// A fragment is 16 of a factor's results by 32 bytes of the summed axis. Lane 4g + t has word t of results g and g + 8
// in x and y, and word t + 4 in z and w.
#include "common/ptx.cuh"
#include "images/windows.cuh"

namespace {

constexpr int BLOCK = 128, SPAN = BLOCK, STAGE_PACKS = 4, RING = 3;
constexpr int RESIDENT = 4;  // blocks on an SM, which bounds the registers

template <typename T>
constexpr int PER_PACK = sizeof(uint4) / sizeof(T);

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline int first_of_warp() { return threadIdx.x - lane(); }

// A factor's part of a stage, with a line of the summed axis for each result.
template <typename T, int RESULTS>
struct ByResult {
    uint4 packs[RESULTS * STAGE_PACKS];

    // The order spreads over all banks both a pack of 8 neighbouring lines, and two lines that are 1 or 2 apart.
    __device__ uint4* at(int result, int pack) {
        return packs + ((result * STAGE_PACKS + pack) ^ (result >> 1 & 3) ^ (result << 1 & 4));
    }

    __device__ uint4 fragment(int first, int step) {
        return load_matrices(at(first + lane() % 16, 2 * step + lane() / 16));
    }
};

// The same with a line of results for each term.
template <typename T, int RESULTS>
struct ByTerm {
    static constexpr int TERMS = STAGE_PACKS * PER_PACK<T>, PACKS = RESULTS / PER_PACK<T>;
    uint4 packs[TERMS][PACKS + sizeof(T) / 2];  // With the margin, the lines that are read together share no bank.

    __device__ uint4 fragment(int first, int step) {
        if constexpr (sizeof(T) == 2) {
            return load_matrices_transposed(
                &packs[16 * step + lane() / 16 * 8 + lane() % 8][first / 8 + lane() / 8 % 2]);
        } else {
            auto word = [&](int term, int result) {
                return reinterpret_cast<uint32_t*>(packs[8 * step + term + lane() % 4])[first + result + lane() / 4];
            };
            return make_uint4(word(0, 0), word(0, 8), word(4, 0), word(4, 8));
        }
    }
};

template <typename T, int FRAGMENTS, template <typename, int> class Factor>
struct Product {
    struct Stage {
        Factor<T, 16 * FRAGMENTS> left;
        Factor<T, SPAN> right;
    };

    // sums[i][j][2u + v] of lane 4g + t is output 16i + 8u + g by the warp's result 8j + 2t + v.
    float sums[FRAGMENTS][4][4] = {};

    // fetch(stage, s) starts the copies for stage number s.
    template <typename Fetch>
    __device__ __forceinline__ Product(int stages, Fetch fetch) {
        __shared__ Stage ring[RING];
        for (int s = 1 - RING; s < stages; ++s) {
            if (s >= 0) {
                await_copies<RING - 2>();
                __syncthreads();  // Stage s is whole, and nobody still reads the one before it.
            }
            if (int next = s + RING - 1; next < stages) fetch(ring[next % RING], next);
            commit_copies();
            if (s >= 0) add(ring[s % RING]);
        }
    }

   private:
    __device__ __forceinline__ void add(Stage& stage) {
#pragma unroll
        for (int step = 0; step < 2; ++step) {
            uint4 right[2];
#pragma unroll
            for (int j = 0; j < 2; ++j) right[j] = rounded(stage.right.fragment(first_of_warp() + 16 * j, step));
#pragma unroll
            for (int i = 0; i < FRAGMENTS; ++i) {
                uint4 left = rounded(stage.left.fragment(16 * i, step));
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const uint4& both = right[j / 2];
                    uint32_t low = j % 2 ? both.y : both.x, high = j % 2 ? both.w : both.z;
                    sizeof(T) == 2 ? mma_bfloat16(sums[i][j], left, low, high) : mma_tf32(sums[i][j], left, low, high);
                }
            }
        }
    }

    // The MMA cuts float32 short, which would shrink every product. Adding half of TF32's last place makes that a
    // rounding, in fewer instructions than a conversion takes.
    __device__ static uint4 rounded(uint4 words) {
        auto round = [](uint32_t word) {
            if (sizeof(T) == 2) return word;
            return __float_as_uint(fmaf(__uint_as_float(word & 0xff800000), 0x1p-11f, __uint_as_float(word)));
        };
        return make_uint4(round(words.x), round(words.y), round(words.z), round(words.w));
    }
};

struct Arguments {
    Windows windows;
    const uint4 *image, *factor;  // The other factor is the filters, or the grid.
    float* out;
    int outputs;
    Divisor<int> output_tiles;  // They vary fastest along the blocks, which so share the image while it is in L2.

    __device__ void gather(uint4* target, const Shift& row, const Shift& column) const {
        bool inside = windows.is_inside(row, column);
        copy_async(target, image + (inside ? row.packs + column.packs : 0), inside);
    }
};

struct Delivery {
    Walk<1> positions;
    int64_t output_step, bias_step;
    const float* bias;
    float beta;
};

// A block takes SPAN / 4 quads of positions. Their order among a warp's results leaves each lane with whole quads.
template <typename T, int FRAGMENTS>
__global__ void __launch_bounds__(BLOCK, RESIDENT)
    convolve(const __grid_constant__ Arguments args, const __grid_constant__ Delivery delivery, int quads) {
    int tile = blockIdx.x, first_output = args.output_tiles.split(tile) * 16 * FRAGMENTS;
    int first_quad = tile * (SPAN / 4), own = threadIdx.x / STAGE_PACKS, pack = threadIdx.x % STAGE_PACKS;
    int width = args.windows.width.value,
        first_row = int(delivery.positions.quad(smaller(first_quad + own, quads - 1)).position);
    Shift rows[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[i] = args.windows.row(first_row + i);

    Product<T, FRAGMENTS, ByResult> product(int(ceil_div(width, STAGE_PACKS)), [&](auto& stage, int s) {
        int index = s * STAGE_PACKS + pack;
        Shift column = args.windows.column(index);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            args.gather(stage.right.at(own / 4 * 16 + i / 2 * 8 + own % 4 * 2 + i % 2, pack), rows[i], column);
#pragma unroll
        for (int first = 0; first < 16 * FRAGMENTS; first += BLOCK / STAGE_PACKS) {
            int line = first + own, output = first_output + line;
            bool exists = output < args.outputs && index < width;
            if (FRAGMENTS > 1 || line < 16)
                copy_async(stage.left.at(line, pack), args.factor + (exists ? int64_t(output) * width + index : 0),
                           exists);
        }
    });

#pragma unroll
    for (int half = 0; half < 2; ++half) {
        int quad = first_quad + first_of_warp() / 4 + 4 * half + lane() % 4;
        if (quad >= quads) continue;
        auto place = delivery.positions.quad(quad);
#pragma unroll
        for (int k = 0; k < 2 * FRAGMENTS; ++k) {
            int output = first_output + 8 * k + lane() / 4;
            if (output >= args.outputs) continue;
            float bias = delivery.bias ? delivery.bias[output * delivery.bias_step] : 0;
            Quad<float> values;
#pragma unroll
            for (int i = 0; i < 4; ++i) values.at[i] = product.sums[k / 2][2 * half + i / 2][k % 2 * 2 + i % 2] + bias;
            Elements(args.out, FLOAT32)
                .blend(place.offsets[0] + output * delivery.output_step, delivery.positions.step(0), place.count,
                       values, 1.f, delivery.beta);
        }
    }
}

// The blocks along y each sum a share of the rows, `stages` stages of them.
template <typename T, int FRAGMENTS>
__global__ void __launch_bounds__(BLOCK, RESIDENT) filter_gradient(const __grid_constant__ Arguments args, int stages) {
    using Left = ByTerm<T, 16 * FRAGMENTS>;
    constexpr int ACROSS = BLOCK / Left::TERMS;  // threads that fetch one line
    int tile = blockIdx.x, first_output = args.output_tiles.split(tile) * 16 * FRAGMENTS;
    int line = threadIdx.x / ACROSS, pack = threadIdx.x % ACROSS, output_packs = args.outputs / PER_PACK<T>;
    Shift columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) columns[i] = args.windows.column((4 * tile + i) * ACROSS + pack);

    Product<T, FRAGMENTS, ByTerm> product(stages, [&](auto& stage, int s) {
        int index = (blockIdx.y * stages + s) * Left::TERMS + line;
        Shift row = args.windows.row(index);
#pragma unroll
        for (int i = 0; i < 4; ++i) args.gather(&stage.right.packs[line][i * ACROSS + pack], row, columns[i]);
#pragma unroll
        for (int first = 0; first < Left::PACKS; first += ACROSS) {
            int own = first + pack, source = first_output / PER_PACK<T> + own;
            bool exists = index < args.windows.rows && source < output_packs;
            if (FRAGMENTS > 1 || own < Left::PACKS)
                copy_async(&stage.left.packs[line][own],
                           args.factor + (exists ? int64_t(index) * output_packs + source : 0), exists);
        }
    });

    int64_t width = int64_t(args.windows.width.value) * PER_PACK<T>;
#pragma unroll
    for (int k = 0; k < 2 * FRAGMENTS; ++k) {
        int output = first_output + 8 * k + lane() / 4;
        float* row = args.out + (int64_t(blockIdx.y) * args.outputs + output) * width;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            int64_t element = int64_t(tile) * SPAN + first_of_warp() + 8 * j + lane() % 4 * 2;
            const float* pair = product.sums[k / 2][j] + k % 2 * 2;
            if (output < args.outputs && element < width)
                *reinterpret_cast<float2*>(row + element) = {pair[0], pair[1]};
        }
    }
}

// Describes the work, and calls body(arguments, T(), fragments). `grid` is (N, *positions, O), and `taps` their counts.
template <typename Body>
int with_tiling(const View& out, const View& image, const View& factor, const View& grid, const int64_t* taps,
                const Sliding& sliding, Body body) {
    int64_t outputs = grid.shape[grid.rank - 1];
    auto with_fragments = [&](auto zero, auto fragments) {
        Arguments args = {{},
                          static_cast<const uint4*>(image.data),
                          static_cast<const uint4*>(factor.data),
                          static_cast<float*>(out.data),
                          int(outputs),
                          ceil_div(outputs, 16 * fragments)};
        RETURN_IF_FAILED(args.windows.describe(image, grid.shape + 1, taps, sliding, PER_PACK<decltype(zero)>));
        return body(args, zero, fragments);
    };
    auto with_type = [&](auto zero) {
        if (outputs <= 16) return with_fragments(zero, std::integral_constant<int, 1>());
        if (outputs <= 32) return with_fragments(zero, std::integral_constant<int, 2>());
        return with_fragments(zero, std::integral_constant<int, 4>());
    };
    return image.dtype == BFLOAT16 ? with_type(bfloat16()) : with_type(float());
}

}  // namespace

int quagga_convolve(void* stream, const View* out, const View* image, const View* filters, const View* bias,
                    const Sliding* sliding, double beta) {
    int last = out->rank - 1;
    Delivery delivery = {
        {{out}, last}, out->strides[last], bias->strides[0], static_cast<const float*>(bias->data), float(beta)};
    int quads = int(delivery.positions.quads());
    return with_tiling(*out, *image, *filters, *out, filters->shape + 1, *sliding,
                       [&](const Arguments& args, auto zero, auto fragments) {
                           unsigned blocks = unsigned(ceil_div(quads, SPAN / 4) * args.output_tiles.value);
                           return launch(convolve<decltype(zero), fragments>, blocks, BLOCK, stream, args, delivery,
                                         quads);
                       });
}

int quagga_filter_gradient(void* stream, const View* parts, const View* grid, const View* image,
                           const Sliding* sliding) {
    return with_tiling(*parts, *image, *grid, *grid, parts->shape + 2, *sliding,
                       [&](const Arguments& args, auto zero, auto fragments) {
                           using T = decltype(zero);
                           int64_t shares = parts->shape[0],
                                   tiles = ceil_div(args.windows.width.value, SPAN / PER_PACK<T>);
                           int stages = int(ceil_div(args.windows.rows, shares * STAGE_PACKS * PER_PACK<T>));
                           dim3 blocks(unsigned(tiles * args.output_tiles.value), unsigned(shares));
                           return launch(filter_gradient<T, fragments>, blocks, BLOCK, stream, args, stages);
                       });
}
