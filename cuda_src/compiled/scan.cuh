// All steps of a cell whose units never meet, in one launch. It runs the programs that recurrent/program.cuh describes,
// if they call no collectives, with one element for each thread.
//
// Memory bounds it, and a layer may have too few units for the GPU to hide the latency by switching warps. So a
// thread loads AHEAD steps at once, while it computes as many from the loads before.
#pragma once

struct NoCollectives {};

template <typename Program, int WIDTH, int AHEAD>
__device__ inline void scan(int steps, int rows, const typename Program::Arguments& arguments) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / WIDTH, unit = thread % WIDTH;
    if (row >= rows) return;
    NoCollectives kernel;
    typename Program::Parameters parameters;
    typename Program::State state[1];
    typename Program::Inputs now[AHEAD][1], next[AHEAD];
    auto load_from = [&](int first) {
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (first + i < steps) Program::load(arguments, first + i, row, unit, next[i]);
        }
    };

    Program::load_parameters(arguments, unit, parameters);
    Program::begin(arguments, row, unit, state[0]);
    load_from(0);
    for (int done = 0; done < steps; done += AHEAD) {
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) now[i][0] = next[i];
        load_from(done + AHEAD);
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (done + i >= steps) break;
            typename Program::Outputs outputs[1];
            Program::step(kernel, arguments, parameters, now[i], state, outputs);
            Program::store(arguments, done + i, row, unit, outputs[0], nullptr);
        }
    }
    Program::end(arguments, row, unit, state[0]);
}
