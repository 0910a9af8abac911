// Kernels that work along the last axis: their arguments, and a row that a group of threads holds in registers.
#pragma once

#include "common/strided.cuh"

// The first operand gives the shape. Any other may be absent, or have a last axis of its own.
template <int OPERANDS>
struct RowArguments {
    using Place = typename Walk<OPERANDS>::Place;

    Walk<OPERANDS> walk;  // over rows
    Elements elements[OPERANDS];
    int64_t column_steps[OPERANDS];
    int64_t width;
    BadIndex* report;

    RowArguments(const View* const (&views)[OPERANDS], BadIndex* report)
        : walk(views, views[0]->rank - 1), width(views[0]->shape[views[0]->rank - 1]), report(report) {
        for (int k = 0; k < OPERANDS; ++k) {
            elements[k] = views[k] ? Elements(*views[k]) : Elements(nullptr, 0);
            column_steps[k] = elements[k].data ? views[k]->strides[views[k]->rank - 1] : 0;
        }
    }

    // Whether operand k is absent, or its rows are whole, aligned quads of float32.
    bool is_plain(int k) const {
        bool plain = elements[k].dtype == FLOAT32 && column_steps[k] == 1 && width % 4 == 0 &&
                     uintptr_t(elements[k].data) % sizeof(Quad<float>) == 0;
        for (int axis = 0; axis < walk.rank; ++axis) plain = plain && walk.strides[axis][k] % 4 == 0;
        return plain || !elements[k].data;
    }

    __device__ int64_t offset(const Place& row, int k, int64_t column = 0) const {
        return row.offsets[k] + column * column_steps[k];
    }

    template <typename T>
    __device__ T load(const Place& row, int k, int64_t column = 0) const {
        return elements[k].template load<T>(offset(row, k, column));
    }
};

// GROUP adjacent threads share a row, and compute in T. If PLAIN, no branch stands between their loads.
template <typename Real, int GROUP_SIZE, bool IS_PLAIN>
struct RowForm {
    using T = Real;
    static constexpr int GROUP = GROUP_SIZE;
    static constexpr bool PLAIN = IS_PLAIN;
};

// A thread's share of one row of the first N operands, for any number of passes. Its first quads stay in registers, so
// only the rest of a long row is read again.
template <typename Form, int N, typename Arguments>
class HeldRow {
    using T = typename Form::T;
    static constexpr int SPAN = 4 * Form::GROUP, HELD = Form::PLAIN ? 8 : 2, LATER = Form::PLAIN ? 4 : 2;

    // Quads that lie SPAN apart, and whose loads are all in flight together.
    template <int QUADS>
    struct Tile {
        int64_t first, width;
        Quad<T> quads[QUADS][N];

        __device__ Tile(const Arguments& args, const typename Arguments::Place& row, int64_t first)
            : first(first), width(args.width) {
#pragma unroll
            for (int j = 0; j < QUADS * N; ++j) {
                int k = j % N;
                int64_t column = first + j / N * SPAN;
                Quad<T>& quad = quads[j / N][k] = {};
                if (column >= width) continue;
                if constexpr (Form::PLAIN) {
                    quad = *quad_at(args, row, k, column);
                } else {
                    quad = args.elements[k].template load<T>(args.offset(row, k, column), args.column_steps[k],
                                                             quad_count(column, width));
                }
            }
        }

        // Calls body(column, quads).
        template <typename Body>
        __device__ void for_quads(Body body) const {
#pragma unroll
            for (int j = 0; j < QUADS; ++j) {
                if (first + j * SPAN < width) body(first + j * SPAN, quads[j]);
            }
        }

        // Calls body(a, b) with the elements of the first operand and the last.
        template <typename Body>
        __device__ void for_elements(Body body) const {
            for_quads([&](int64_t column, const Quad<T>* own) {
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    if (Form::PLAIN || column + i < width) body(own[0].at[i], own[N - 1].at[i]);
                }
            });
        }
    };

    const Arguments& args;
    const typename Arguments::Place& row;
    Tile<HELD> held;

    __device__ static Quad<T>* quad_at(const Arguments& args, const typename Arguments::Place& row, int k,
                                       int64_t column) {
        return reinterpret_cast<Quad<T>*>(static_cast<T*>(args.elements[k].data) + row.offsets[k] + column);
    }

   public:
    __device__ HeldRow(const Arguments& args, const typename Arguments::Place& row)
        : args(args), row(row), held(args, row, threadIdx.x % Form::GROUP * 4) {}

    template <typename Body>
    __device__ void for_tiles(Body body) const {
        body(held);
#pragma unroll 1
        for (int64_t first = held.first + HELD * SPAN; first < args.width; first += LATER * SPAN) {
            body(Tile<LATER>(args, row, first));
        }
    }

    template <typename Combine>
    __device__ static T combine_group(T value, Combine combine) {
        if constexpr (Form::GROUP > 1) value = reduce_group<Form::GROUP>(value, combine);
        return value;
    }

    // Σ term(a, b) over the whole row
    template <typename Term>
    __device__ T sum(Term term) const {
        T total = 0;
        for_tiles([&](const auto& tile) { tile.for_elements([&](T a, T b) { total += term(a, b); }); });
        return combine_group(total, [](T a, T b) { return a + b; });
    }

    // operand k = term(column, a, b) + beta * operand k, which may have any dtype and layout unless IS_PLAIN.
    template <bool IS_PLAIN = Form::PLAIN, typename Term>
    __device__ void write(int k, T beta, Term term) const {
        for_tiles([&](const auto& tile) {
            tile.for_quads([&](int64_t column, const Quad<T>* own) {
                Quad<T> result;
#pragma unroll
                for (int i = 0; i < 4; ++i) result.at[i] = term(column + i, own[0].at[i], own[N - 1].at[i]);
                if constexpr (IS_PLAIN) {
                    Quad<T>* out = quad_at(args, row, k, column);
                    if (beta != 0) {
                        Quad<T> old = *out;
                        for (int i = 0; i < 4; ++i) result.at[i] += beta * old.at[i];
                    }
                    *out = result;
                } else {
                    args.elements[k].blend(args.offset(row, k, column), args.column_steps[k],
                                           quad_count(column, args.width), result, T(1), beta);
                }
            });
        });
    }
};
