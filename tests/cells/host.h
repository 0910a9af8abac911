// Enough of CUDA for a host compiler to run generated kernels. Blocks run one after another. A block's threads are
// coroutines, which take turns at each barrier.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

static struct {
    unsigned x, y;
} threadIdx, blockIdx, blockDim, gridDim;

inline unsigned __float_as_uint(float x) { return *reinterpret_cast<unsigned*>(&x); }
inline float __uint_as_float(unsigned x) { return *reinterpret_cast<float*>(&x); }

constexpr int MAX_THREADS = 512, STACK_BYTES = 1 << 16;
static ucontext_t scheduler, threads[MAX_THREADS];

inline void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance) {
    static T values[MAX_THREADS];
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x ^ distance];
    __syncthreads();
    return value;
}

static void run_thread();
static void** arguments;

template <typename Arrays>
void call(void (*kernel)(int, int, Arrays)) {
    kernel(*static_cast<int*>(arguments[0]), *static_cast<int*>(arguments[1]), *static_cast<Arrays*>(arguments[2]));
}

static unsigned unfinished;

extern "C" int start(unsigned blocks_x, unsigned blocks_y, unsigned count, void** parameters) {
    static char* stacks = static_cast<char*>(malloc(MAX_THREADS * STACK_BYTES));
    gridDim = {blocks_x, blocks_y}, blockDim = {count, 1}, arguments = parameters;
    for (unsigned block = 0; block < blocks_x * blocks_y; ++block) {
        blockIdx = {block % blocks_x, block / blocks_x};
        for (unsigned i = 0; i < count; ++i) {
            getcontext(&threads[i]);
            threads[i].uc_stack = {stacks + i * STACK_BYTES, 0, STACK_BYTES};
            threads[i].uc_link = &scheduler;
            makecontext(&threads[i], [] { run_thread(), --unfinished; }, 0);
        }
        // Every thread passes the same barriers, so all finish in one round.
        for (unfinished = count; unfinished;) {
            for (threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x) swapcontext(&scheduler, &threads[threadIdx.x]);
        }
    }
    return 0;
}
