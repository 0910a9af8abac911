// All steps of a cell whose units never meet, in one launch. It runs the programs that recurrent/program.cuh describes,
// if they call no collectives, with one element for each thread.
#pragma once

#include "recurrent/series.cuh"

struct NoCollectives {};

// Calls body(step, inputs) for the steps from `begin` to before `end`. Memory bounds a scan, and a layer may have too
// few units for the GPU to hide the latency by switching warps. So a thread loads AHEAD steps at once, while it
// computes as many from the loads before.
template <typename Program, int AHEAD, typename Body>
__device__ __forceinline__ void for_each_step(const typename Program::Arguments& arguments, int begin, int end, int row,
                                              int unit, Body body) {
    typename Program::Inputs now[AHEAD][1], next[AHEAD];
    auto load_from = [&](int first) {
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (first + i < end) Program::template load<false>(arguments, {arguments, row, unit}, first + i, next[i]);
        }
    };
    load_from(begin);
    for (int first = begin; first < end; first += AHEAD) {
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) now[i][0] = next[i];
        load_from(first + AHEAD);
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (first + i >= end) break;
            body(first + i, now[i]);
        }
    }
}

template <typename Program, int AHEAD>
__device__ __forceinline__ void run_steps(const typename Program::Arguments& arguments,
                                          const typename Program::Parameters& parameters, int begin, int end, int row,
                                          int unit, typename Program::State (&state)[1]) {
    for_each_step<Program, AHEAD>(arguments, begin, end, row, unit, [&](int step, const auto& inputs) {
        NoCollectives kernel;
        typename Program::Outputs outputs[1];
        Program::step(kernel, arguments, parameters, inputs, state, outputs);
        Program::template store<false>(arguments, {arguments, row, unit}, step, outputs[0], nullptr);
    });
}

template <typename Program, int WIDTH, int AHEAD>
__device__ inline void scan(int steps, int rows, const typename Program::Arguments& arguments) {
    const int element = blockIdx.x * blockDim.x + threadIdx.x, row = element / WIDTH, unit = element % WIDTH;
    if (row >= rows) return;
    typename Program::Parameters parameters;
    typename Program::State state[1];
    Program::load_parameters(arguments, unit, parameters);
    Program::begin(arguments, row, unit, state[0]);
    run_steps<Program, AHEAD>(arguments, parameters, 0, steps, row, unit, state);
    Program::end(arguments, row, unit, state[0]);
}

// For a step that is affine in the state, s -> A s + c. A block has LANES elements, and cuts time into CHUNKS. Each
// thread first finds A and c for its whole chunk, from those its chunk's initial state, and then runs the chunk.
//
// Of State::carried, the first STATES are s, and the rest, up to CARRIED, add up what the steps give them.
// Program::linear_step applies one step's A.
template <typename Program, int WIDTH, int AHEAD, int LANES, int CHUNKS>
__device__ inline void scan_in_chunks(int steps, int rows, const typename Program::Arguments& arguments) {
    constexpr int STATES = Program::STATES;
    __shared__ Real maps[CHUNKS][STATES + 1][STATES][LANES];  // the columns of A, and then c
    const int lane = threadIdx.x % LANES, chunk = threadIdx.x / LANES, element = blockIdx.x * LANES + lane;
    const bool is_live = element < rows * WIDTH;
    const int row = is_live ? element / WIDTH : 0, unit = element % WIDTH, length = (steps + CHUNKS - 1) / CHUNKS;
    const int begin = chunk * length, end = !is_live ? 0 : begin + length < steps ? begin + length : steps;
    typename Program::Parameters parameters;
    typename Program::State state[1];
    Program::load_parameters(arguments, unit, parameters);
    Program::begin(arguments, row, unit, state[0]);
    Real(&carried)[Program::CARRIED] = state[0].carried;

    typename Program::State from_zero[1] = {state[0]};
    Real columns[STATES][STATES] = {};
    for (int i = 0; i < STATES; ++i) from_zero[0].carried[i] = 0, columns[i][i] = 1;
    for_each_step<Program, AHEAD>(arguments, begin, end, row, unit, [&](int, const auto& inputs) {
        NoCollectives kernel;
        typename Program::Outputs unused[1];
        for (auto& column : columns) Program::linear_step(parameters, inputs, from_zero, column);
        Program::step(kernel, arguments, parameters, inputs, from_zero, unused);
    });
    for (int i = 0; i < STATES; ++i) {
        for (int j = 0; j < STATES; ++j) maps[chunk][j][i][lane] = columns[j][i];
        maps[chunk][STATES][i][lane] = from_zero[0].carried[i];
    }
    __syncthreads();

    for (int earlier = 0; earlier < chunk; ++earlier) {
        Real next[STATES];
        for (int i = 0; i < STATES; ++i) {
            next[i] = maps[earlier][STATES][i][lane];
            // A may have overflowed, where step by step a state of 0 would have stayed 0.
            for (int j = 0; j < STATES; ++j) next[i] += carried[j] == 0 ? 0 : maps[earlier][j][i][lane] * carried[j];
        }
        for (int i = 0; i < STATES; ++i) carried[i] = next[i];
    }
    run_steps<Program, AHEAD>(arguments, parameters, begin, end, row, unit, state);

#pragma unroll
    for (int i = STATES; i < Program::CARRIED; ++i) {
        __syncthreads();
        maps[chunk][0][0][lane] = carried[i];
        __syncthreads();
        for (int earlier = 0; earlier < chunk; ++earlier) carried[i] += maps[earlier][0][0][lane];
    }
    if (is_live && chunk == CHUNKS - 1) Program::end(arguments, row, unit, state[0]);
}
