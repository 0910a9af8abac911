// A program is one pass of a recurrent layer, forward or backward, as the persistent kernel runs it. builtin.cuh has
// those of the built-in cells, and users' cells are compiled into others.
//
// An element is one unit of one row. A thread has a few elements, all of one unit, and the program is a struct with:
//
//   FORWARD                  whether it calls `multiply` or `multiply_transposed`
//   PRODUCTS, gates(p)       how many products a step has, and how many matrices each
//   ROW_SUMS                 how many values a step sums over rows
//   ACCUMULATORS             how many values each unit sums over all rows and steps, such as a bias's gradient
//   INPUTS_FOLLOW_PRODUCT    whether `step` reads no Inputs before it calls product 0, which saves registers
//   OUTPUTS_PRECEDE_PRODUCT  whether it has set all Outputs by then, likewise
//   Arguments                the arrays
//   Places<HELD>             the Series that an element loads and stores, made from (arguments, row, unit)
//   Parameters               a unit's own parameters
//   State                    what an element carries from step to step
//   Inputs, Outputs          what it loads and stores at each step. Leave Inputs in the types that memory has: a
//                            conversion would wait for the load, which is issued long before.
//
//   load_parameters(arguments, unit, parameters)
//   begin(arguments, row, unit, state)
//   load(arguments, places, step, inputs)
//   prefetch(arguments, each)                         calls each(array) for the Steps that `load` reads
//   step(kernel, arguments, parameters, inputs, states, outputs)      with arrays of Kernel::ELEMENTS
//   store(arguments, places, step, outputs, accumulators)
//   end(arguments, row, unit, state)
//
// Unless the Outputs precede the product, step 0 is stored twice, the first time as zeros.
//
// Only `step` runs for elements beyond the edge of the layer. Their structs hold zeros, and whatever they compute is
// ignored. It has kernel.step, kernel.unit, kernel.row(e) and Kernel::Math, and must make each of these calls exactly
// once, outside any branch, with x and y as float[ELEMENTS] and the others as arrays of those:
//
//   kernel.template multiply<p>(x, results)               results[g] = x @ matrix g of product p
//   kernel.template multiply_transposed<p>(gradients, y)  y = Σ gradients[g] @ matrix gᵀ
//   kernel.template sum_rows<first>(values)               each becomes its sum over the row; they are the row sums
//                                                         first, first + 1, ...
//   kernel.template moments<first>(x, results, width)     two row sums: that of all x in `width` units, and that of
//                                                         their squared deviations from their mean
#pragma once

#include "recurrent/activations.cuh"
#include "recurrent/series.cuh"

// A (T, B, columns) array with adjacent columns, indexed by the steps of the pass: where time runs backward, `data` is
// the last step and the stride is negative. One that is absent has no data and no strides.
template <typename T>
struct Steps {
    T* data;
    int step_stride, row_stride;
};

// A matrix with any strides, or a vector, whose row is then 0.
struct StridedMatrix {
    float* data;
    int64_t row_stride, column_stride;

    __device__ float& operator()(int row, int column) const { return data[row * row_stride + column * column_stride]; }
    __device__ float or_zero(int row, int column) const { return data ? (*this)(row, column) : 0.0f; }
};
