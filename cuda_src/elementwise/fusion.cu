// Several elementwise calls on float32 and bfloat16 matrices as one launch.
//
// A thread owns one quad of positions and runs every call there, in order. That needs no barrier, provided that
// any element that two calls share, one of them writing, is at the same position in both. A lone call runs through
// the same kernel, so fusing never changes a bit.
#include <climits>
#include <optional>

#include "elementwise/elementwise.cuh"

namespace {

constexpr int MAX_STEPS = 16;
constexpr int64_t FREE_QUADS = 1 << 17;  // So few threads take no longer than a launch, busy or idle.

struct alignas(16) Plane {
    enum Access : uint8_t { ABSENT, LAST_RESULT, VECTOR, SCALARS };

    char* data;
    unsigned row_bytes;
    uint16_t column_bytes;
    bool narrow;  // bfloat16
    Access access;

    __device__ char* at(unsigned row, unsigned column) const {
        return data + uint64_t(column) * column_bytes + uint64_t(row) * row_bytes;
    }

    // If PLAIN, the quad is whole, and any memory behind it is aligned float32.
    template <bool PLAIN>
    __device__ Quad<float> load(unsigned row, unsigned column, int count, const Quad<float>& last_result) const {
        Quad<float> quad = access == LAST_RESULT ? last_result : Quad<float>{1, 1, 1, 1};
        const char* first = at(row, column);
        if (access == VECTOR && (PLAIN || (count == 4 && !narrow))) {
            quad = *reinterpret_cast<const Quad<float>*>(first);
        } else if (!PLAIN && access >= VECTOR) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const char* element = first + smaller(i, count - 1) * column_bytes;
                quad.at[i] = narrow ? float(*reinterpret_cast<const bfloat16*>(element))
                                    : *reinterpret_cast<const float*>(element);
            }
        }
        return quad;
    }

    template <bool PLAIN, typename T>
    __device__ void store(unsigned row, unsigned column, int count, const Quad<float>& values) const {
        Quad<T> quad = {T(values.at[0]), T(values.at[1]), T(values.at[2]), T(values.at[3])};
        char* first = at(row, column);
        if (PLAIN || (access == VECTOR && count == 4)) {
            *reinterpret_cast<Quad<T>*>(first) = quad;
        } else {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if (i < count) *reinterpret_cast<T*>(first + i * column_bytes) = quad.at[i];
            }
        }
    }
};

struct Step {
    Plane out, inputs[MAX_INPUTS], old;  // `old` is out again, if beta wants it
    unsigned rows, columns;
    int operation;
    float alpha, beta, p, q;
    Dropout dropout;

    __device__ bool covers(unsigned row, unsigned column) const { return row < rows && column < columns; }

    template <bool PLAIN>
    __device__ void run(unsigned row, unsigned column, Quad<float>& result) const {
        int count = smaller(columns - column, 4u);
        auto load = [&](const Plane& plane) { return plane.load<PLAIN>(row, column, count, result); };
        Quad<float> a = load(inputs[0]), b = load(inputs[1]), before = load(old);
        if (dropout.draws) drop(dropout, row * columns + column, a);
        evaluate(operation, a, b, PLAIN ? Quad<float>{1, 1, 1, 1} : load(inputs[2]), p, q);
        for (int i = 0; i < 4; ++i) {
            result.at[i] = __fmul_rn(alpha, a.at[i]);
            if (old.access != Plane::ABSENT) result.at[i] = fmaf(beta, before.at[i], result.at[i]);
        }
        if (out.narrow) {
            out.store<PLAIN, bfloat16>(row, column, count, result);
        } else {
            out.store<PLAIN, float>(row, column, count, result);
        }
    }

    // A step's time is mostly its own instructions, and the usual step needs a third of them.
    bool is_plain() const {
        auto loads_plainly = [](const Plane& plane) { return plane.access != Plane::SCALARS && !plane.narrow; };
        return columns % 4 == 0 && out.access == Plane::VECTOR && inputs[2].access == Plane::ABSENT &&
               loads_plainly(inputs[0]) && loads_plainly(inputs[1]) && loads_plainly(old);
    }
};

template <int CAPACITY>
struct Program {
    int count;
    unsigned rows, quads;  // enough for every step
    Step steps[CAPACITY];
};

template <int CAPACITY, bool PLAIN>
__global__ void fused(const __grid_constant__ Program<CAPACITY> program) {
    unsigned index = blockIdx.x * THREADS + threadIdx.x, row = index / program.quads;
    unsigned column = (index - row * program.quads) * 4;
    Quad<float> result = {};
#pragma unroll 1
    for (int s = 0; s < program.count; ++s) {
        const Step step = program.steps[CAPACITY > 1 ? s : 0];  // All at once, not a field when it is needed.
        if (step.covers(row, column)) step.run<PLAIN>(row, column, result);
    }
}

// The call as rows and columns, if it is that simple. Either the columns are its last axis, as they are for its
// neighbours, or they are `as_long_as_possible`.
std::optional<Step> as_step(const Elementwise& call, bool as_long_as_possible) {
    const View* const views[] = {&call.out, &call.inputs[0], &call.inputs[1], &call.inputs[2]};
    int last = call.out.rank - 1;
    if (last < 0) return {};
    Walk<4> walk(views, as_long_as_possible ? last + 1 : last);
    int row_axis = as_long_as_possible;
    int64_t columns = as_long_as_possible ? walk.shape[0] : call.out.shape[last];
    int64_t rows = as_long_as_possible ? (columns ? walk.size / columns : 0) : walk.size;
    if (walk.rank > row_axis + 1 || !rows || !columns || rows * round_up(columns, 4) > INT_MAX) return {};

    Step step = {};
    Plane* const planes[] = {&step.out, &step.inputs[0], &step.inputs[1], &step.inputs[2]};
    for (int k = 0; k < 4; ++k) {
        const View& view = *views[k];
        if (!view.data) continue;
        int size = view.dtype == BFLOAT16 ? 2 : 4;
        int64_t row_bytes = walk.strides[row_axis][k] * size;
        int64_t column_bytes = (as_long_as_possible ? walk.strides[0][k] : view.strides[last]) * size;
        bool in_range = std::min(row_bytes, column_bytes) >= 0 && row_bytes <= UINT_MAX && column_bytes <= USHRT_MAX;
        if ((view.dtype != FLOAT32 && view.dtype != BFLOAT16) || !in_range) return {};
        bool aligned = column_bytes == size && (uintptr_t(view.data) | row_bytes) % (4 * size) == 0;
        *planes[k] = {static_cast<char*>(view.data), unsigned(row_bytes), uint16_t(column_bytes), size == 2,
                      aligned ? Plane::VECTOR : Plane::SCALARS};
    }
    if (float(call.beta) != 0) step.old = step.out;
    step.rows = unsigned(rows), step.columns = unsigned(columns), step.operation = call.operation;
    step.alpha = float(call.alpha), step.beta = float(call.beta), step.p = float(call.p), step.q = float(call.q);
    step.dropout = call.dropout;
    return step;
}

bool coincide(const Plane& a, const Plane& b) {
    return a.data == b.data && a.row_bytes == b.row_bytes && a.column_bytes == b.column_bytes && a.narrow == b.narrow;
}

// Whether some element of `written` could be at another position in `other`.
bool collide(const Step& writer, const Step& step, const Plane& other) {
    const Plane& written = writer.out;
    if (other.access == Plane::ABSENT) return false;
    auto width = [](const Step& s, const Plane& p) {
        return int64_t(s.columns - 1) * p.column_bytes + (p.narrow ? 2 : 4);
    };
    auto extent = [&](const Step& s, const Plane& p) { return int64_t(s.rows - 1) * p.row_bytes + width(s, p); };
    int64_t distance = other.data - written.data, pitch = written.row_bytes;
    if (distance >= extent(writer, written) || -distance >= extent(step, other)) return false;
    // Both must be rows of one matrix, and then either the same columns or different ones.
    bool one_row = writer.rows == 1 && step.rows == 1;
    bool tidy = written.column_bytes && (one_row || std::max(width(writer, written), width(step, other)) <= pitch);
    if (!tidy || coincide(written, other)) return !tidy;
    if (one_row || other.row_bytes != pitch) return true;
    int64_t shift = (distance % pitch + pitch) % pitch;
    return shift < width(writer, written) || shift + width(step, other) > pitch;
}

bool independent(const Step& earlier, const Step& later) {
    for (int k = 0; k < MAX_INPUTS; ++k) {
        if (collide(earlier, later, later.inputs[k]) || collide(later, earlier, earlier.inputs[k])) return false;
    }
    return !collide(earlier, later, later.out);
}

// Adds the step unless that is unsafe, or would leave most threads idle.
bool append(Program<MAX_STEPS>& program, Step step) {
    int64_t quads = ceil_div(step.columns, 4), max_rows = std::max(program.rows, step.rows);
    int64_t max_quads = std::max<int64_t>(program.quads, quads);
    int64_t needed = std::max<int64_t>(int64_t(program.rows) * program.quads, step.rows * quads);
    if (program.count == MAX_STEPS || max_rows * max_quads > std::max(needed, FREE_QUADS)) return false;
    for (int s = 0; s < program.count; ++s) {
        if (!independent(program.steps[s], step)) return false;
    }
    // What the last step wrote is still in registers, which saves a trip to L2.
    const Step& last = program.steps[std::max(program.count - 1, 0)];
    if (program.count && !last.out.narrow && last.rows == step.rows && last.columns == step.columns) {
        for (Plane* plane : {&step.inputs[0], &step.inputs[1], &step.inputs[2], &step.old}) {
            if (coincide(*plane, last.out)) plane->access = Plane::LAST_RESULT;
        }
    }
    program.steps[program.count++] = step;
    program.rows = unsigned(max_rows), program.quads = unsigned(max_quads);
    return true;
}

template <int CAPACITY>
int run(void* stream, const Program<CAPACITY>& program) {
    bool plain = std::all_of(program.steps, program.steps + program.count, [](auto& step) { return step.is_plain(); });
    unsigned blocks = unsigned(ceil_div(int64_t(program.rows) * program.quads, THREADS));
    return launch(plain ? fused<CAPACITY, true> : fused<CAPACITY, false>, blocks, THREADS, stream, program);
}

}  // namespace

int run_fused(void* stream, const Elementwise* calls, int count, int& taken) {
    Program<MAX_STEPS> program = {};
    for (taken = 0; taken < count; ++taken) {
        std::optional<Step> step = as_step(calls[taken], false);
        if (!step || !append(program, *step)) break;
    }
    if (taken > 1) return run(stream, program);
    std::optional<Step> alone = as_step(calls[0], true);
    if (!alone && taken) alone = program.steps[0];
    taken = alone.has_value();
    return alone ? run(stream, Program<1>{1, alone->rows, unsigned(ceil_div(alone->columns, 4)), {*alone}})
                 : cudaSuccess;
}
