// What turns a convolution into matrix products: moving the channels last, im2col (unfold) and col2im (fold).
#include "common/packs.cuh"
#include "images/windows.cuh"

namespace {

// Repacking. A thread moves 4 positions by 4 channels, and so can read and write quads whichever of the two lie
// side by side in each array.

enum Operand { OUT, X, BIAS, OPERANDS };

constexpr int MAX_QUADS_ACROSS = 8;  // A warp then takes 32 channels of 16 positions: whole sectors either way.

struct Repacking {
    Walk<OPERANDS> walk;  // over positions
    Elements elements[OPERANDS];
    int64_t channels[OPERANDS], channel_steps[OPERANDS];
};

template <typename T>
struct Patch {
    Quad<T> rows[4];

    __device__ Patch transposed_if(bool wanted) const {
        Patch result;
#pragma unroll
        for (int i = 0; i < 16; ++i)
            result.rows[i / 4].at[i % 4] = wanted ? rows[i % 4].at[i / 4] : rows[i / 4].at[i % 4];
        return result;
    }

    __device__ void add(const Patch& other, T factor) {
#pragma unroll
        for (int i = 0; i < 16; ++i) rows[i / 4].at[i % 4] += factor * other.rows[i / 4].at[i % 4];
    }
};

// Where a patch lies in one operand: `lines` quads, which run along the channels if those are adjacent.
struct Site {
    Elements elements;
    bool along_positions;
    int64_t at, line_step, step;
    int lines, count;

    __device__ Site(const Repacking& args, Operand k, const Walk<OPERANDS>::Place& place, int64_t channel)
        : elements(args.elements[k]), along_positions(args.channel_steps[k] != 1) {
        int channels = quad_count(channel, args.channels[k]);  // 0 or less in a margin
        at = place.offsets[k] + channel * args.channel_steps[k];
        line_step = along_positions ? args.channel_steps[k] : args.walk.step(k);
        step = along_positions ? args.walk.step(k) : 1;
        lines = along_positions ? channels : place.count;
        count = along_positions ? place.count : channels;
    }

    // A row for each position, with zeros for what the operand lacks.
    template <typename T>
    __device__ Patch<T> load() const {
        Patch<T> patch;
        const float* first = static_cast<const float*>(elements.data) + at;
        bool is_whole = elements.dtype == FLOAT32 && lines == 4 && count == 4 && step == 1;
        if (is_whole && line_step % 4 == 0 && uintptr_t(first) % sizeof(Quad<float>) == 0) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {  // Only loads without branches between them overlap.
                Quad<float> line = *reinterpret_cast<const Quad<float>*>(first + i * line_step);
                for (int j = 0; j < 4; ++j) patch.rows[i].at[j] = line.at[j];
            }
        } else {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                bool exists = i / 4 < lines && i % 4 < count;
                patch.rows[i / 4].at[i % 4] =
                    exists ? static_cast<const T*>(elements.data)[at + i / 4 * line_step + i % 4 * step] : 0;
            }
        }
        return patch.transposed_if(along_positions);
    }

    template <typename T>
    __device__ void store(Patch<T> patch) const {
        patch = patch.transposed_if(along_positions);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (i < lines) elements.store(at + i * line_step, step, count, patch.rows[i]);
        }
    }
};

// A block takes `across` quads of channels, one of `groups` such, by THREADS / across quads of positions.
template <typename T>
__global__ void repack(const __grid_constant__ Repacking args, int across, int64_t groups, int64_t blocks,
                       int64_t quads, T beta) {
    for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
        int64_t tile = divide(block, groups), quad = tile * (THREADS / across) + threadIdx.x / across;
        int64_t channel = ((block - tile * groups) * across + threadIdx.x % across) * 4;
        if (quad >= quads || channel >= args.channels[OUT]) continue;
        auto place = args.walk.quad(quad);
        Patch<T> patch = Site(args, X, place, channel).load<T>();
        if (args.elements[BIAS].data) patch.add(Site(args, BIAS, place, channel).load<T>(), 1);
        Site out(args, OUT, place, channel);
        if (beta != 0) patch.add(out.load<T>(), beta);
        out.store(patch);
    }
}

// Unfolding and folding. Threads move packs of channels.

constexpr int ROWS_PER_THREAD = 4;

int describe(Windows& g, const View& image, const View& windows, const Sliding& sliding, int per_pack) {
    if (windows.dtype == BFLOAT16 && per_pack == 1) return cudaErrorInvalidValue;
    RETURN_IF_FAILED(g.describe(image, windows.shape + 1, windows.shape + image.rank - 1, sliding, per_pack));
    return int64_t(g.rows) * g.width.value > INT_MAX / 2 ? cudaErrorInvalidValue : cudaSuccess;
}

// A thread copies one column of rows that are `spacing` apart, so neighbouring threads write neighbouring packs.
template <typename Unit>
__global__ void unfold(const __grid_constant__ Windows g, int spacing, Unit* windows, const Unit* image) {
    int first = blockIdx.x * THREADS + threadIdx.x, index = g.width.split(first);
    if (first >= spacing) return;
    Shift column = g.column(index);
    Unit packs[ROWS_PER_THREAD] = {};
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) {
        Shift row = g.row(first + i * spacing);
        if (g.is_inside(row, column)) packs[i] = image[row.packs + column.packs];
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) {
        int row = first + i * spacing;
        if (row < g.rows) windows[row * g.width.value + index] = packs[i];
    }
}

// Which window along `axis` has its `tap` on `position`, or -1.
__device__ inline int window_at(const Windows& g, int axis, int position, int tap) {
    int start = position + g.padding[axis] - tap * g.dilation[axis], window = g.stride[axis].quotient(start);
    return start >= 0 && window < g.grid[axis].value && window * g.stride[axis].value == start ? window : -1;
}

// Each thread gathers what lands on its own pack of the image, in the order of the taps, so the bits repeat.
template <typename Sum, typename Term, int N>
__global__ void fold(const __grid_constant__ Windows g, Pack<Sum, N>* image, const Pack<Term, N>* windows) {
    int index = blockIdx.x * THREADS + threadIdx.x, sample = index;
    if (index >= g.image_packs) return;
    int channel = g.depth.split(sample), x = g.image[2].split(sample), y = g.image[1].split(sample),
        z = g.image[0].split(sample);
    Pack<Sum, N> total = {};
    for (int i = 0; i < g.taps[0].value; ++i) {
        int plane = window_at(g, 0, z, i);
        for (int j = 0; plane >= 0 && j < g.taps[1].value; ++j) {
            int line = window_at(g, 1, y, j);
            if (line < 0) continue;
            int first_row = ((sample * g.grid[0].value + plane) * g.grid[1].value + line) * g.grid[2].value;
            int first_column = (i * g.taps[1].value + j) * g.taps[2].value * g.depth.value + channel;
            for (int k = 0; k < g.taps[2].value; ++k) {
                int window = window_at(g, 2, x, k);
                if (window < 0) continue;
                Pack<Term, N> term = windows[(first_row + window) * g.width.value + first_column + k * g.depth.value];
#pragma unroll
                for (int c = 0; c < N; ++c) total.at[c] += Sum(term.at[c]);
            }
        }
    }
    image[index] = total;
}

template <typename Unit>
int launch_unfold(void* stream, const Windows& g, const View& windows, const View& image) {
    int spacing = int(ceil_div(g.rows, ROWS_PER_THREAD));
    return launch(unfold<Unit>, unsigned(ceil_div(spacing * g.width.value, THREADS)), THREADS, stream, g, spacing,
                  static_cast<Unit*>(windows.data), static_cast<const Unit*>(image.data));
}

template <typename Sum, typename Term, int N>
int launch_fold(void* stream, const Windows& g, const View& image, const View& windows) {
    return launch(fold<Sum, Term, N>, unsigned(ceil_div(g.image_packs, THREADS)), THREADS, stream, g,
                  static_cast<Pack<Sum, N>*>(image.data), static_cast<const Pack<Term, N>*>(windows.data));
}

// How many elements a thread moves at a time: 16 bytes of them where the channels allow it, which those of bfloat16
// always do, or else one.
int pack_length(const View& image, const View& windows) {
    int pack = windows.dtype == BFLOAT16 ? 8 : windows.dtype == FLOAT32 ? 4 : 1;
    bool is_aligned = (uintptr_t(image.data) | uintptr_t(windows.data)) % 16 == 0;
    return is_aligned && image.shape[image.rank - 1] % pack == 0 ? pack : 1;
}

}  // namespace

int quagga_repack(void* stream, const View* out, const View* x, const View* bias, double beta) {
    const View* const views[OPERANDS] = {out, x, bias};
    int last = out->rank - 1, across = 1;
    Repacking args = {{views, last}, {*out, *x, *bias}};
    for (int k = 0; k < OPERANDS; ++k)
        args.channels[k] = views[k]->shape[last], args.channel_steps[k] = views[k]->strides[last];
    while (across < MAX_QUADS_ACROSS && across * 4 < args.channels[OUT]) across *= 2;
    int64_t quads = args.walk.quads(), groups = ceil_div(args.channels[OUT], across * 4);
    int64_t blocks = groups * ceil_div(quads, THREADS / across);
    return with_real_type(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(repack<T>, blocks_for(blocks, 1), THREADS, stream, args, across, groups, blocks, quads, T(beta));
    });
}

int quagga_unfold(void* stream, const View* windows, const View* image, const Sliding* sliding) {
    Windows g;
    int length = pack_length(*image, *windows);
    RETURN_IF_FAILED(describe(g, *image, *windows, *sliding, length));
    if (length > 1) return launch_unfold<uint4>(stream, g, *windows, *image);
    return with_real_type(image->dtype,
                          [&](auto zero) { return launch_unfold<decltype(zero)>(stream, g, *windows, *image); });
}

int quagga_fold(void* stream, const View* image, const View* windows, const Sliding* sliding) {
    Windows g;
    int length = pack_length(*image, *windows);
    RETURN_IF_FAILED(describe(g, *image, *windows, *sliding, length));
    if (length == 8) return launch_fold<float, bfloat16, 8>(stream, g, *image, *windows);
    if (length == 4) return launch_fold<float, float, 4>(stream, g, *image, *windows);
    return with_real_type(image->dtype, [&](auto zero) {
        return launch_fold<decltype(zero), decltype(zero), 1>(stream, g, *image, *windows);
    });
}
