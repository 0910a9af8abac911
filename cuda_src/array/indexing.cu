// Moving rows by index, and moving the steps of a sequence in and out of one buffer.
#include <climits>

#include "common/strided.cuh"

namespace {

// A matrix whose rows are reached by offset.
struct Rows {
    Elements elements;
    int64_t column_step;

    Rows(const View& view) : elements(view), column_step(view.strides[view.rank - 1]) {}

    template <typename T>
    __device__ Quad<T> load(int64_t row_offset, int64_t column, int count) const {
        return elements.load<T>(row_offset + column * column_step, column_step, count);
    }

    template <typename T>
    __device__ void blend(int64_t row_offset, int64_t column, int count, Quad<T> quad, T alpha, T beta) const {
        elements.blend(row_offset + column * column_step, column_step, count, quad, alpha, beta);
    }
};

struct Table : Rows {
    int64_t height, width, row_step;

    Table(const View& view) : Rows(view), height(view.shape[0]), width(view.shape[1]), row_step(view.strides[0]) {}
};

template <typename T>
__global__ void gather(const __grid_constant__ Walk<2> walk, Elements indexes, Rows out, Table table,
                       BadIndex* report) {
    int64_t per_row = ceil_div(table.width, 4);
    for (int64_t quad = global_thread(); quad < walk.size * per_row; quad += global_threads()) {
        int64_t row = divide(quad, per_row), column = (quad - row * per_row) * 4;
        auto place = walk.element(row);
        int64_t index = indexes.load<int64_t>(place.offsets[0]);
        int count = quad_count(column, table.width);
        Quad<T> values = {};
        if (check_index(index, table.height, report)) values = table.load<T>(index * table.row_step, column, count);
        out.blend(place.offsets[1], column, count, values, T(1), T(0));
    }
}

__global__ void count_up(Elements out, int64_t count) {
    for (int64_t i = global_thread(); i < count; i += global_threads()) out.store(i, i);
}

// Threads with equal indexes store the same zeros, so their order does not matter.
__global__ void clear(const __grid_constant__ Walk<1> walk, Elements indexes, Table table, BadIndex* report) {
    for (int64_t at = global_thread(); at < walk.size * table.width; at += global_threads()) {
        int64_t row = divide(at, table.width), index = indexes.load<int64_t>(walk.element(row).offsets[0]);
        if (check_index(index, table.height, report))
            table.elements.store(index * table.row_step + (at - row * table.width) * table.column_step, 0.f);
    }
}

// Scattering. Atomics would add in whatever order threads arrive. Instead the rows are sorted by index, stably,
// and each run of equal indexes is summed in order: long runs in segments first.
//
// A row's sorted place is the number of rows that belong before it: found by counting within its own tile of rows,
// and by bisection in the others. At these sizes that takes fewer launches than a radix sort.

constexpr int TILE = 1024, MAX_TILES = WARP / 2;
constexpr int SORTED_AT_ONCE = TILE * MAX_TILES;
constexpr int SEGMENT = WARP;
constexpr int INVALID_KEY = INT_MAX - 1;

struct SortedRow {
    int64_t offset;
    int key;
    int place_in_run;
    int run_length;
};

// A block places WARP rows within their tile, and its warps share the counting. Runs end with the tile.
__global__ void sort_tiles(const __grid_constant__ Walk<2> walk, Elements indexes, int64_t first, int count,
                           int64_t height, SortedRow* sorted, BadIndex* report) {
    __shared__ int keys[TILE];
    __shared__ int tallies[3][THREADS];
    int start = blockIdx.x * WARP / TILE * TILE, length = smaller(TILE, count - start);
    for (int i = threadIdx.x; i < length; i += THREADS) {
        int64_t index = indexes.load<int64_t>(walk.element(first + start + i).offsets[0]);
        keys[i] = check_index(index, height, report) ? int(index) : INVALID_KEY;
    }
    __syncthreads();
    int row = blockIdx.x * WARP % TILE + threadIdx.x % WARP, key = keys[smaller(row, length - 1)];
    int lower = 0, equal = 0, equal_before = 0;
#pragma unroll 8
    for (int i = threadIdx.x / WARP; i < length; i += THREADS / WARP) {
        lower += keys[i] < key;
        equal += keys[i] == key;
        equal_before += keys[i] == key && i < row;
    }
    tallies[0][threadIdx.x] = lower;
    tallies[1][threadIdx.x] = equal;
    tallies[2][threadIdx.x] = equal_before;
    __syncthreads();
    if (threadIdx.x >= WARP || row >= length) return;
    for (int other = threadIdx.x + WARP; other < THREADS; other += WARP) {
        lower += tallies[0][other];
        equal += tallies[1][other];
        equal_before += tallies[2][other];
    }
    sorted[start + lower + equal_before] = {walk.element(first + start + row).offsets[1], key, equal_before, equal};
}

// A warp places one row among all. Lane 2k counts the lower keys in tile k, and lane 2k + 1 the equal ones too.
__global__ void merge_tiles(const SortedRow* tiles, int count, SortedRow* sorted) {
    int at = int(global_thread() / WARP), lane = threadIdx.x % WARP;
    if (at >= count) return;
    SortedRow row = tiles[at];
    int start = lane / 2 * TILE, found = 0;
    for (int reach = TILE; reach; reach /= 2) {
        bool inside = found + reach <= smaller(TILE, count - start);
        if (inside && tiles[start + found + reach - 1].key < row.key + lane % 2) found += reach;
    }
    int equal = lane % 2 ? found : -found;
    int lower = sum_group<WARP>(lane % 2 ? 0 : found);
    row.place_in_run += sum_group<WARP>(lane / 2 < at / TILE ? equal : 0);
    row.run_length = sum_group<WARP>(equal);
    if (lane == 0) sorted[lower + row.place_in_run] = row;
}

// Where the segment that starts at sorted position `at` keeps its sum. Segments that open a long run are more than
// SEGMENT apart, and so are the others, so no two share a slot.
__device__ int slot_of(int at, bool opens_run) { return 2 * (at / SEGMENT) + opens_run; }

// A lane's sums of its columns, WARP apart, over `count` rows.
template <typename T, typename RowAt>
__device__ Quad<T> sum_rows(int count, int64_t column, int64_t width, int64_t column_step, RowAt row_at) {
    constexpr int IN_FLIGHT = 8;
    Quad<T> total = {};
    for (int first = 0; first < count; first += IN_FLIGHT) {
        Quad<T> terms[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const T* row = row_at(smaller(first + k, count - 1));
            for (int i = 0; i < 4; ++i) terms[k].at[i] = row[smaller(column + i * WARP, width - 1) * column_step];
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            for (int i = 0; i < 4; ++i) total.at[i] += first + k < count ? terms[k].at[i] : 0;
        }
    }
    return total;
}

// A warp takes one sorted position, and leaves at once unless something starts there. The first pass sums the
// segments of long runs; the second adds each run to the table.
template <typename T>
__global__ void add_runs(const SortedRow* sorted, int count, Rows rows, Table table, T* segments, bool second_pass,
                         T alpha) {
    int at = int(global_thread() / WARP);
    if (at >= count) return;
    SortedRow head = sorted[at];
    bool is_long = head.run_length > SEGMENT;
    bool starts = second_pass ? head.place_in_run == 0 : is_long && head.place_in_run % SEGMENT == 0;
    if (!starts || head.key == INVALID_KEY) return;
    auto segment = [&](int k) {
        return segments + slot_of(at + k * SEGMENT, head.place_in_run + k == 0) * table.width;
    };
    auto row = [&](int k) { return static_cast<const T*>(rows.elements.data) + sorted[at + k].offset; };
    T* target = static_cast<T*>(table.elements.data) + head.key * table.row_step;
    for (int64_t column = blockIdx.y * 4 * WARP + threadIdx.x % WARP; column < table.width;
         column += gridDim.y * 4 * WARP) {
        Quad<T> total = second_pass && is_long
                            ? sum_rows<T>(int(ceil_div(head.run_length, SEGMENT)), column, table.width, 1, segment)
                            : sum_rows<T>(smaller(SEGMENT, head.run_length - head.place_in_run), column, table.width,
                                          rows.column_step, row);
        Quad<T> old = {};
        for (int i = 0; i < 4; ++i) {
            if (second_pass && column + i * WARP < table.width)
                old.at[i] = target[(column + i * WARP) * table.column_step];
        }
        for (int i = 0; i < 4 && column + i * WARP < table.width; ++i) {
            if (second_pass) {
                target[(column + i * WARP) * table.column_step] = old.at[i] + alpha * total.at[i];
            } else {
                segment(0)[column + i * WARP] = total.at[i];
            }
        }
    }
}

// A small table, such as one of characters, needs no sorting. For one tile of rows and one row of the table, a warp
// lists the rows that have its index, and sums them in order. `sums` is (tiles, height, width).
constexpr int MAX_SMALL_HEIGHT = TILE / 2;

template <typename T>
__global__ void sum_by_index(const __grid_constant__ Walk<2> walk, Elements indexes, Rows rows, Table table, T* sums,
                             T alpha, BadIndex* report) {
    __shared__ int keys[TILE];
    __shared__ int64_t offsets[TILE];
    __shared__ uint16_t lists[THREADS / WARP][TILE];
    for (int i = threadIdx.x; i < TILE; i += THREADS) {
        int64_t row = int64_t(blockIdx.x) * TILE + i;
        auto place = walk.element(smaller(row, walk.size - 1));
        int64_t index = indexes.load<int64_t>(place.offsets[0]);
        keys[i] = row < walk.size && check_index(index, table.height, report) ? int(index) : INVALID_KEY;
        offsets[i] = place.offsets[1];
    }
    __syncthreads();
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, key = blockIdx.y * (THREADS / WARP) + warp, count = 0;
    if (key >= table.height) return;
#pragma unroll 8
    for (int first = 0; first < TILE; first += WARP) {
        bool is_own = keys[first + lane] == key;
        unsigned owners = __ballot_sync(0xffffffff, is_own);
        if (is_own) lists[warp][count + __popc(owners & ((1u << lane) - 1))] = uint16_t(first + lane);
        count += __popc(owners);
    }
    __syncwarp();
    auto row = [&](int k) { return static_cast<const T*>(rows.elements.data) + offsets[lists[warp][k]]; };
    T* target = sums + (blockIdx.x * table.height + key) * table.width;
    for (int64_t column = lane; column < table.width; column += 4 * WARP) {
        Quad<T> total = sum_rows<T>(count, column, table.width, rows.column_step, row);
        for (int i = 0; i < 4 && column + i * WARP < table.width; ++i) {
            target[column + i * WARP] = count ? alpha * total.at[i] : 0;
        }
    }
}

template <typename T>
int scatter_into_small_table(void* stream, Scratch* scratch, const View& table, const View& indexes, const View& rows,
                             T alpha, BadIndex* report) {
    Walk<2> walk({&indexes, &rows}, indexes.rank);
    int64_t tiles = ceil_div(walk.size, TILE), height = table.shape[0], width = table.shape[1];
    RETURN_IF_FAILED(reserve(scratch, tiles * height * width * sizeof(T)));
    dim3 grid(unsigned(tiles), blocks_for(height, THREADS / WARP));
    RETURN_IF_FAILED(launch(sum_by_index<T>, grid, THREADS, stream, walk, indexes, rows, table,
                            static_cast<T*>(scratch->data), alpha, report));
    View sums = {scratch->data, table.dtype, 3, {tiles, height, width}, {height * width, width, 1}};
    View total = {table.data, table.dtype, 3, {1, height, width}, {0, table.strides[0], table.strides[1]}};
    View no_weights = {};
    return quagga_reduce_sum(stream, nullptr, &total, &sums, &no_weights, 1);
}

template <typename T>
int scatter(void* stream, Scratch* scratch, Table table, const View& indexes, const View& rows, T alpha,
            BadIndex* report) {
    Walk<2> walk({&indexes, &rows}, indexes.rank);
    int64_t max_rows = std::min<int64_t>(walk.size, SORTED_AT_ONCE);
    RETURN_IF_FAILED(
        reserve(scratch, 2 * max_rows * sizeof(SortedRow) + 2 * ceil_div(max_rows, SEGMENT) * table.width * sizeof(T)));
    SortedRow *tiles = static_cast<SortedRow*>(scratch->data), *merged = tiles + max_rows;
    T* segments = reinterpret_cast<T*>(merged + max_rows);
    for (int64_t first = 0; first < walk.size; first += max_rows) {
        int count = int(std::min(walk.size - first, max_rows));
        dim3 warp_a_row(blocks_for(count, THREADS / WARP));
        RETURN_IF_FAILED(launch(sort_tiles, blocks_for(count, WARP), THREADS, stream, walk, indexes, first, count,
                                table.height, tiles, report));
        if (count > TILE) RETURN_IF_FAILED(launch(merge_tiles, warp_a_row, THREADS, stream, tiles, count, merged));
        warp_a_row.y = unsigned(std::min<int64_t>(ceil_div(table.width, 4 * WARP), 64));
        for (bool second_pass : {false, true}) {
            RETURN_IF_FAILED(launch(add_runs<T>, warp_a_row, THREADS, stream, count > TILE ? merged : tiles, count,
                                    rows, table, segments, second_pass, alpha));
        }
    }
    return cudaSuccess;
}

// Sequences. The steps' addresses travel as kernel arguments, so a captured graph holds its own copy.

struct Steps {
    static constexpr int CAPACITY = 128;  // Arguments are limited to 4 KiB.
    struct {
        void* data;
        int64_t row_step, column_step;
    } at[CAPACITY];
    int dtype;
};

template <typename T>
__global__ void move_steps(const __grid_constant__ Steps steps, const __grid_constant__ View whole, int64_t first,
                           bool into_whole) {
    auto step = steps.at[blockIdx.y];
    if (!step.data) return;
    Elements ours(whole.data, whole.dtype), theirs(step.data, steps.dtype);
    int64_t per_row = ceil_div(whole.shape[2], 4);
    for (int64_t quad = global_thread(); quad < whole.shape[1] * per_row; quad += global_threads()) {
        int64_t row = divide(quad, per_row), column = (quad - row * per_row) * 4;
        int count = quad_count(column, whole.shape[2]);
        int64_t in_whole = (first + blockIdx.y) * whole.strides[0] + row * whole.strides[1] + column * whole.strides[2];
        int64_t in_step = row * step.row_step + column * step.column_step;
        if (into_whole) {
            ours.store(in_whole, whole.strides[2], count, theirs.load<T>(in_step, step.column_step, count));
        } else {
            theirs.blend(in_step, step.column_step, count, ours.load<T>(in_whole, whole.strides[2], count), T(1), T(1));
        }
    }
}

int move(void* stream, const View& whole, const View* views, bool into_whole) {
    for (int64_t first = 0, count; first < whole.shape[0]; first += count) {
        Steps steps = {};
        for (count = 0; count < Steps::CAPACITY && first + count < whole.shape[0]; ++count) {
            const View& view = views[first + count];
            auto same = [&](auto& step) { return step.data == view.data; };
            // Two additions to one step must not run side by side.
            if (!into_whole && view.data && std::any_of(steps.at, steps.at + count, same)) break;
            if (view.data) steps.dtype = view.dtype;
            steps.at[count] = {view.data, view.strides[0], view.strides[1]};
        }
        dim3 grid(blocks_for(whole.shape[1] * ceil_div(whole.shape[2], 4)), unsigned(count));
        RETURN_IF_FAILED(with_any_type(whole.dtype, [&](auto zero) {
            return launch(move_steps<decltype(zero)>, grid, THREADS, stream, steps, whole, first, into_whole);
        }));
    }
    return cudaSuccess;
}

}  // namespace

int quagga_count_up(void* stream, const View* out) {
    return launch(count_up, blocks_for(out->shape[0]), THREADS, stream, Elements(*out), out->shape[0]);
}

int quagga_gather_rows(void* stream, const View* out, const View* table, const View* indexes, BadIndex* report) {
    Walk<2> walk({indexes, out}, indexes->rank);
    return with_any_type(out->dtype, [&](auto zero) {
        return launch(gather<decltype(zero)>, blocks_for(walk.size * ceil_div(table->shape[1], 4)), THREADS, stream,
                      walk, Elements(*indexes), Rows(*out), Table(*table), report);
    });
}

int quagga_scatter_add_rows(void* stream, Scratch* scratch, const View* table, const View* indexes, const View* rows,
                            double alpha, BadIndex* report) {
    if (table->shape[0] > INVALID_KEY) return cudaErrorInvalidValue;
    int64_t height = table->shape[0], count = Walk<1>({indexes}, indexes->rank).size;
    bool is_small = height > 0 && height <= MAX_SMALL_HEIGHT && count >= 2 * height;
    return with_real_type(table->dtype, [&](auto zero) {
        auto scale = decltype(zero)(alpha);
        return is_small ? scatter_into_small_table(stream, scratch, *table, *indexes, *rows, scale, report)
                        : scatter(stream, scratch, Table(*table), *indexes, *rows, scale, report);
    });
}

int quagga_clear_rows(void* stream, const View* table, const View* indexes, BadIndex* report) {
    Walk<1> walk({indexes}, indexes->rank);
    return launch(clear, blocks_for(walk.size * table->shape[1]), THREADS, stream, walk, Elements(*indexes),
                  Table(*table), report);
}

int quagga_stack_steps(void* stream, const View* out, const View* steps) { return move(stream, *out, steps, true); }

int quagga_add_to_steps(void* stream, const View* steps, const View* x) { return move(stream, *x, steps, false); }
