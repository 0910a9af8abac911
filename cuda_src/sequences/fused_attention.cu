// Attention without its matrix of weights: FlashAttention-2 (Dao, 2023), on bfloat16 tensor cores.
//
// A block keeps some rows of one sequence in registers while the other sequence streams through shared memory. The
// forward pass keeps only each query's log-sum-exp, from which the backward pass recomputes the weights: once in a
// kernel that owns queries, and once in one that owns keys. So every sum has one owner and a fixed order.
//
// The queries are multiplied by log2(e) / √width before they are rounded, which leaves exp2 of a difference for each
// weight. With q for those, and p for the weights:
//
//     p = exp2(q kᵀ - log_sum)     y = p v       delta = Σ dy y      ds = p (dy vᵀ - delta)
//     dq = ds k / √width           dv = pᵀ dy    dk = dsᵀ q / log2(e)
#include "common/dependent_launch.cuh"
#include "common/indexed.cuh"
#include "sequences/head_tiles.cuh"

namespace {

constexpr float LOG2_E = 1.44269504f;
constexpr int STAGE_ROWS = 64;
constexpr int MAX_SHARED_BYTES = 99 << 10;  // what sm_86 and sm_89 give a block

// Each kernel's tiling, for heads up to 64 wide and up to 128. On sm_80 to sm_90, none spills a register.
struct Narrow {
    using Forward = HeadTiling<64, 1, 4, 32, 4>;
    using Queries = HeadTiling<64, 1, 4, 32, 3>;
    using Keys = HeadTiling<64, 1, 4, 32, 3>;
};

struct Wide {
    using Forward = HeadTiling<128, 1, 4, 32, 3>;
    using Queries = HeadTiling<128, 1, 4, 32, 2>;
    using Keys = HeadTiling<128, 1, 4, 16, 2>;
};

// What a block owns: rows of one head of one example, from `first` on.
struct Place {
    int example, head, first;
};

// A (length, B, heads * width) array. One that is absent has no rows.
template <typename T>
struct Sequence {
    Head<T> first_head;
    int64_t example_stride;

    Sequence() = default;
    Sequence(const View& view, int heads)
        : first_head{static_cast<T*>(view.data), uint32_t(view.strides[0] * sizeof(T)), int(view.shape[0]),
                     int(view.shape[2] / heads)},
          example_stride(view.strides[1]) {}

    __host__ __device__ int length() const { return first_head.length; }

    __device__ Head<T> operator[](const Place& place) const {
        Head<T> head = first_head;
        head.data += place.example * example_stride + place.head * head.width;
        return head;
    }
};

// A number for each step, from an array of (B, heads, length), or of (B, length) that all heads share.
struct Numbers {
    float* data;
    int64_t example_stride, head_stride;

    Numbers() = default;
    Numbers(const View& view)
        : data(static_cast<float*>(view.data)),
          example_stride(view.strides[0]),
          head_stride(view.rank == 3 ? view.strides[1] : 0) {}

    __device__ float* operator[](const Place& place) const {
        return data + place.example * example_stride + place.head * head_stride;
    }
};

struct Arguments {
    int batch, heads;
    bool causal;
    float scale;  // 1 / √width
    Numbers mask, log_sums, deltas;
    Sequence<bfloat16> q, k, v, rounded_dy;
    Sequence<float> queries, y, dy, dq, dk, dv;
    float dq_beta, dk_beta, dv_beta;
};

// The blocks of a head are neighbours, and so share its other sequence while that is in L2.
template <typename Tiling>
__device__ Place place_of_block(const Arguments& args, int length) {
    const unsigned tiles = (length + Tiling::ROWS - 1) / Tiling::ROWS, matrix = blockIdx.x / tiles;
    return {int(matrix / args.heads), int(matrix % args.heads), int(blockIdx.x % tiles * Tiling::ROWS)};
}

template <typename Tiling>
__device__ int first_row_of_warp(const Place& place) {
    return place.first + warp_index() * Tiling::WARP_ROWS;
}

// Rows of the sequence that streams by: keys, values and the mask, or else q, dy, log-sums and deltas.
template <typename Tiling>
struct Stage {
    using Rows = Tile<STAGE_ROWS, Tiling::WIDTH>;
    Rows tiles[2];
    float numbers[2][STAGE_ROWS];

    __device__ __forceinline__ void fetch_tiles(const Strip& a, const Strip& b, int first) {
        tiles[0].template fetch<Tiling::BLOCK>(a, first);
        tiles[1].template fetch<Tiling::BLOCK>(b, first);
    }

    __device__ __forceinline__ void fetch_numbers(int which, int line, const float* source, int first, int length) {
        copy_async(&numbers[which][line], source + first + line, first + line < length);
    }
};

// The block's own rows are in registers before the second stage is first filled, so they pass through its memory.
template <typename Tiling>
union Shared {
    Stage<Tiling> stages[2];
    struct {
        Stage<Tiling> first_stage;
        Tile<Tiling::ROWS, Tiling::WIDTH> tiles[2];
        float deltas[Tiling::ROWS];
    } own;

    __device__ static Shared& get() { return *reinterpret_cast<Shared*>(dynamic_shared_memory()); }
};

__device__ inline void await_block_copies() {
    commit_copies();
    await_copies<0>();
    __syncthreads();
}

// The block streams the rows from `begin` to `end`: fetch(stage, first) starts the copies for a stage, and has been
// called for the first one. The warp calls step(stage, line, first) for every STEP rows before `warp_end`, where row
// `first` is that line of the stage.
template <typename Tiling, typename Fetch, typename Step>
__device__ __forceinline__ void sweep(int begin, int end, int warp_end, Fetch fetch, Step step) {
    Stage<Tiling>* stages = Shared<Tiling>::get().stages;
    for (int first = begin, s = 0; first < end; first += STAGE_ROWS, s ^= 1) {
        await_block_copies();  // Stage s is whole, and nobody still reads the other.
        if (first + STAGE_ROWS < end) fetch(stages[s ^ 1], first + STAGE_ROWS);
#pragma unroll
        for (int line = 0; line < STAGE_ROWS; line += Tiling::STEP) {
            if (first + line < warp_end) step(stages[s], line, first + line);
        }
    }
}

template <typename Tiling>
using Scores = Accumulators<Tiling::FRAGMENTS, Tiling::STEP>;

template <typename Tiling>
using Results = Accumulators<Tiling::FRAGMENTS, Tiling::WIDTH>;

template <typename Tiling>
using OwnRows = LeftFactor<Tiling::FRAGMENTS, Tiling::WIDTH>;

__device__ inline uint32_t low_bits(int count) { return count <= 0 ? 0 : count >= 32 ? ~0u : (1u << count) - 1; }

// visible(row) has a bit for each column of that row of the warp. The other scores become -inf, even if they are NaN.
template <typename Scores, typename Visible>
__device__ __forceinline__ void hide(Scores& scores, Visible visible) {
    scores.for_each([&](float& score, int r, int c) {
        if (!(visible(Scores::row(r)) >> Scores::column(c) & 1)) score = -INFINITY;
    });
}

// The keys and values as they stream past a block that owns queries.
template <typename Tiling>
struct KeyStream {
    using Rows = typename Stage<Tiling>::Rows;
    const Arguments& args;
    const Place place;
    const Strip k = Rows::share_of(args.k[place]), v = Rows::share_of(args.v[place]);

    __device__ __forceinline__ void fetch(Stage<Tiling>& stage, int first) const {
        static_assert(Tiling::BLOCK >= STAGE_ROWS);
        stage.fetch_tiles(k, v, first);
        if (args.mask.data && threadIdx.x < STAGE_ROWS)
            stage.fetch_numbers(0, threadIdx.x, args.mask[place], first, args.k.length());
    }

    // Calls body(scores, keys, values, line) for each step in which the warp's queries may see a key. Skipping the
    // others changes no bit, so the amount of padding does not either.
    template <typename Body>
    __device__ __forceinline__ void for_scores(const OwnRows<Tiling>& q, int first_query, Body body) const {
        auto keys_before = [&](int query) { return args.causal ? smaller(query, args.k.length()) : args.k.length(); };
        const int warp_end = first_query < args.y.length() ? keys_before(first_query + Tiling::WARP_ROWS) : 0;
        const int seen_by_all = keys_before(first_query + 1);
        auto step = [&](const Stage<Tiling>& stage, int line, int first) {
            uint32_t kept = ~0u;
            if (args.mask.data) {
                kept = __ballot_sync(0xffffffff, stage.numbers[0][line + lane_index() % Tiling::STEP] != 0);
                if (!kept) return;
            }
            Scores<Tiling> scores;
            scores.add_times_transposed(q, stage.tiles[0], line);
            if (~kept || first + Tiling::STEP > seen_by_all)
                hide(scores, [&](int row) { return kept & low_bits(keys_before(first_query + row + 1) - first); });
            body(scores, stage.tiles[0], stage.tiles[1], line);
        };
        auto fetch_stage = [&](Stage<Tiling>& stage, int first) { fetch(stage, first); };
        sweep<Tiling>(0, keys_before(place.first + Tiling::ROWS), warp_end, fetch_stage, step);
    }
};

// The online softmax: y and the totals are kept relative to the highest score so far, and shrink when that rises.
template <typename Tiling>
__global__ void __launch_bounds__(Tiling::BLOCK, Tiling::RESIDENT) forward(const __grid_constant__ Arguments args) {
    constexpr int LANE_ROWS = Scores<Tiling>::LANE_ROWS;
    const Place place = place_of_block<Tiling>(args, args.y.length());
    const KeyStream<Tiling> keys = {args, place};
    const int first_query = first_row_of_warp<Tiling>(place);
    auto& own = Shared<Tiling>::get().own;
    await_previous_kernel();
    keys.fetch(own.first_stage, 0);
    FloatRows<Tiling>(args.queries[place], place.first)
        .cast(args.scale * LOG2_E, own.tiles[0], args.q[place], place.first);
    __syncthreads();
    const OwnRows<Tiling> q(own.tiles[0]);

    Results<Tiling> y;
    float peaks[LANE_ROWS], totals[LANE_ROWS];  // A total is only of the lane's own columns until the end.
#pragma unroll
    for (int r = 0; r < LANE_ROWS; ++r) peaks[r] = -INFINITY, totals[r] = 0;
    keys.for_scores(q, first_query, [&](Scores<Tiling>& p, const auto&, const auto& v, int line) {
        float shifts[LANE_ROWS], decays[LANE_ROWS];
#pragma unroll
        for (int r = 0; r < LANE_ROWS; ++r) {
            float peak = peaks[r];
#pragma unroll
            for (int c = 0; c < Scores<Tiling>::LANE_COLUMNS; ++c) peak = fmaxf(peak, p.at(r, c));
            peak = reduce_lanes<4>(peak, [](float a, float b) { return fmaxf(a, b); });
            shifts[r] = finite_part(peak);
            decays[r] = approximate_exp2(peaks[r] - shifts[r]);
            peaks[r] = peak, totals[r] *= decays[r];
        }
        p.for_each([&](float& x, int r, int) { x = approximate_exp2(x - shifts[r]), totals[r] += x; });
        y.for_each([&](float& x, int r, int) { x *= decays[r]; });
        y.add_times(p.rounded(), v, line);
    });

    float factors[LANE_ROWS];
#pragma unroll
    for (int r = 0; r < LANE_ROWS; ++r) {
        const float total = sum_lanes<4>(totals[r]);
        const int query = first_query + y.row(r);
        factors[r] = total == 0 ? 0 : approximate_reciprocal(total);
        if (query < args.y.length() && lane_index() % 4 == 0)
            args.log_sums[place][query] = total == 0 ? 0 : peaks[r] + log2f(total);
    }
    y.for_each([&](float& x, int r, int) { x *= factors[r]; });
    y.store(args.y[place], first_query, 0);
}

// Rounds the block's rows of dy and finds their deltas, for the block itself and for `key_gradients`. A delta is of the
// rounded dy, as dy vᵀ is, so that the rounding cancels in their difference.
template <typename Tiling>
__device__ __forceinline__ void prepare_dy(const Arguments& args, const Place& place) {
    using Rows = FloatRows<Tiling>;
    auto& own = Shared<Tiling>::get().own;
    Rows dy(args.dy[place], place.first), y(args.y[place], place.first);
    dy.cast(1, own.tiles[1], args.rounded_dy[place], place.first);
#pragma unroll
    for (int i = 0; i < Rows::COUNT; ++i) {
        float delta = 0;
#pragma unroll
        for (int c = 0; c < 4; ++c) delta += dy.quads[i].at[c] * y.quads[i].at[c];
        delta = sum_lanes<Rows::ACROSS>(delta);
        if (Rows::column() == 0) own.deltas[Rows::line(i)] = delta;
    }
    await_block_copies();
    static_assert(Tiling::ROWS <= Tiling::BLOCK);
    const int line = threadIdx.x;
    if (line < Tiling::ROWS && place.first + line < args.rounded_dy.length())
        args.deltas[place][place.first + line] = own.deltas[line];
}

template <typename Tiling>
__global__ void __launch_bounds__(Tiling::BLOCK, Tiling::RESIDENT)
    query_gradients(const __grid_constant__ Arguments args) {
    constexpr int LANE_ROWS = Scores<Tiling>::LANE_ROWS;
    const Place place = place_of_block<Tiling>(args, args.y.length());
    const KeyStream<Tiling> keys = {args, place};
    const int first_query = first_row_of_warp<Tiling>(place);
    auto& own = Shared<Tiling>::get().own;
    await_previous_kernel();
    if (args.dq.length()) {
        own.tiles[0].template fetch<Tiling::BLOCK>(own.tiles[0].share_of(args.q[place]), place.first);
        keys.fetch(own.first_stage, 0);
    }
    float log_sums[LANE_ROWS], deltas[LANE_ROWS];
#pragma unroll
    for (int r = 0; r < LANE_ROWS; ++r)
        log_sums[r] = args.log_sums[place][smaller(first_query + Scores<Tiling>::row(r), args.y.length() - 1)];
    prepare_dy<Tiling>(args, place);
    if (!args.dq.length()) return;
#pragma unroll
    for (int r = 0; r < LANE_ROWS; ++r) deltas[r] = own.deltas[first_query - place.first + Scores<Tiling>::row(r)];
    const OwnRows<Tiling> q(own.tiles[0]), dy(own.tiles[1]);

    Results<Tiling> dq;
    keys.for_scores(q, first_query, [&](Scores<Tiling>& scores, const auto& k, const auto& v, int line) {
        Scores<Tiling> ds;
        ds.add_times_transposed(dy, v, line);
        ds.for_each(
            [&](float& x, int r, int c) { x = approximate_exp2(scores.at(r, c) - log_sums[r]) * (x - deltas[r]); });
        dq.add_times(ds.rounded(), k, line);
    });
    dq.for_each([&](float& x, int, int) { x *= args.scale; });
    dq.store(args.dq[place], first_query, args.dq_beta);
}

// Everything is transposed here: rows are keys, and columns are queries. Those past the end need no hiding, since
// their q, dy and delta are zeros. A masked key spoils only its own rows, which are cleared at the end.
template <typename Tiling>
__global__ void __launch_bounds__(Tiling::BLOCK, Tiling::RESIDENT)
    key_gradients(const __grid_constant__ Arguments args) {
    const Place place = place_of_block<Tiling>(args, args.k.length());
    const int first_key = first_row_of_warp<Tiling>(place), begin = args.causal ? place.first : 0;
    auto& own = Shared<Tiling>::get().own;
    using Rows = typename Stage<Tiling>::Rows;
    static_assert(Tiling::BLOCK >= 2 * STAGE_ROWS);
    const Strip q = Rows::share_of(args.q[place]), dy = Rows::share_of(args.rounded_dy[place]);
    const int which = threadIdx.x / STAGE_ROWS;
    const float* numbers = which ? args.deltas[place] : args.log_sums[place];
    auto fetch = [&](Stage<Tiling>& stage, int first) {
        stage.fetch_tiles(q, dy, first);
        if (Tiling::BLOCK == 2 * STAGE_ROWS || which < 2)
            stage.fetch_numbers(which, threadIdx.x % STAGE_ROWS, numbers, first, args.q.length());
    };
    await_previous_kernel();
    own.tiles[0].template fetch<Tiling::BLOCK>(own.tiles[0].share_of(args.k[place]), place.first);
    own.tiles[1].template fetch<Tiling::BLOCK>(own.tiles[1].share_of(args.v[place]), place.first);
    fetch(own.first_stage, begin);
    const int key = first_key + lane_index() % Tiling::WARP_ROWS;
    const uint32_t visible =
        __ballot_sync(0xffffffff, key < args.k.length() && (!args.mask.data || args.mask[place][key] != 0));
    await_block_copies();
    const OwnRows<Tiling> k(own.tiles[0]), v(own.tiles[1]);

    Results<Tiling> dk, dv;
    sweep<Tiling>(begin, args.q.length(), visible ? args.q.length() : 0, fetch,
                  [&](const Stage<Tiling>& stage, int line, int first) {
                      if (args.causal && first + Tiling::STEP <= first_key) return;
                      auto of_query = [&](int i, int c) {
                          const float2 pair = *reinterpret_cast<const float2*>(
                              &stage.numbers[i][line + Scores<Tiling>::column(c - c % 2)]);
                          return c % 2 ? pair.y : pair.x;
                      };
                      Scores<Tiling> p, ds;
                      p.add_times_transposed(k, stage.tiles[0], line);
                      if (args.causal && first < first_key + Tiling::WARP_ROWS - 1)
                          hide(p, [&](int row) { return ~low_bits(first_key + row - first); });
                      ds.add_times_transposed(v, stage.tiles[1], line);
                      p.for_each([&](float& x, int, int c) { x = approximate_exp2(x - of_query(0, c)); });
                      ds.for_each([&](float& x, int r, int c) { x = p.at(r, c) * (x - of_query(1, c)); });
                      dv.add_times(p.rounded(), stage.tiles[1], line);
                      dk.add_times(ds.rounded(), stage.tiles[0], line);
                  });

    auto finish = [&](Results<Tiling>& sums, float factor, const Sequence<float>& out, float beta) {
        sums.for_each([&](float& x, int r, int) { x = visible >> sums.row(r) & 1 ? factor * x : 0; });
        sums.store(out[place], first_key, beta);
    };
    // If dk and dv are one array, each element has the same thread in both.
    finish(dk, 1 / LOG2_E, args.dk, args.dk_beta);
    finish(dv, 1, args.dv, args.dv_beta);
}

// `length` is that of the sequence whose rows the blocks own.
template <typename Tiling>
int launch_tiled(void (*kernel)(Arguments), void* stream, const Arguments& args, int length) {
    constexpr int BYTES = sizeof(Shared<Tiling>);
    static_assert(BYTES <= MAX_SHARED_BYTES);
    RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES));
    const unsigned blocks = unsigned(ceil_div(length, Tiling::ROWS) * args.batch * args.heads);
    return launch_dependent(BYTES, kernel, blocks, Tiling::BLOCK, stream, args);
}

template <typename Body>
int with_tilings(const Arguments& args, Body body) {
    const int width = std::max(args.k.first_head.width, args.v.first_head.width);
    if (width <= Narrow::Forward::WIDTH) return body(Narrow());
    return width <= Wide::Forward::WIDTH ? body(Wide()) : cudaErrorInvalidValue;
}

// What both passes take.
Arguments describe(const View& y, const View& log_sums, const View& q, const View& k, const View& v, const View& mask,
                   bool causal) {
    const int heads = int(log_sums.shape[1]);
    Arguments args = {int(log_sums.shape[0]), heads, causal, float(sqrt(double(heads) / k.shape[2])), mask, log_sums};
    args.y = {y, heads}, args.q = {q, heads}, args.k = {k, heads}, args.v = {v, heads};
    return args;
}

}  // namespace

int quagga_fused_attention(void* stream, const View* y, const View* log_sums, const View* q, const View* queries,
                           const View* k, const View* v, const View* mask, int32_t causal) {
    Arguments args = describe(*y, *log_sums, *q, *k, *v, *mask, causal);
    args.queries = {*queries, args.heads};
    return with_tilings(args, [&](auto tilings) {
        using Tiling = typename decltype(tilings)::Forward;
        return launch_tiled<Tiling>(forward<Tiling>, stream, args, args.y.length());
    });
}

int quagga_fused_attention_backward(void* stream, const View* dq, const View* dk, const View* dv,
                                    const View* rounded_dy, const View* deltas, const View* dy, const View* y,
                                    const View* log_sums, const View* q, const View* k, const View* v, const View* mask,
                                    int32_t causal, double dq_beta, double dk_beta, double dv_beta) {
    Arguments args = describe(*y, *log_sums, *q, *k, *v, *mask, causal);
    args.dq = {*dq, args.heads}, args.dk = {*dk, args.heads}, args.dv = {*dv, args.heads};
    args.dq_beta = float(dq_beta), args.dk_beta = float(dk_beta), args.dv_beta = float(dv_beta);
    args.dy = {*dy, args.heads}, args.rounded_dy = {*rounded_dy, args.heads}, args.deltas = *deltas;
    return with_tilings(args, [&](auto tilings) {
        using Queries = typename decltype(tilings)::Queries;
        using Keys = typename decltype(tilings)::Keys;
        RETURN_IF_FAILED(launch_tiled<Queries>(query_gradients<Queries>, stream, args, args.y.length()));
        return launch_tiled<Keys>(key_gradients<Keys>, stream, args, dk->data || dv->data ? args.k.length() : 0);
    });
}
