// Counter-based random numbers: SplitMix64 (Steele, Lea and Flood, 2014), bit for bit as on the CPU.
#include <cmath>

#include "strided.cuh"

namespace {

// Number `n` of the stream that starts at `seed`.
__device__ uint64_t split_mix(uint64_t seed, uint64_t n) {
    uint64_t z = seed + n * 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
}

template <typename T>
__global__ void dropout(const __grid_constant__ Walk<2> walk, int64_t quads, Elements out, Elements x, uint64_t key,
                        const int64_t* draws, uint64_t threshold, T alpha, T beta) {
    uint64_t seed = split_mix(key, *draws);
    for (int64_t index = global_thread(); index < quads; index += global_threads()) {
        auto place = walk.quad(index);
        Quad<T> quad = x.load<T>(place.offsets[1], walk.step(1), place.count);
        for (int i = 0; i < 4; ++i) {
            if (split_mix(seed, place.position + i) >> 32 < threshold) quad.at[i] = 0;
        }
        out.blend(place.offsets[0], walk.step(0), place.count, quad, alpha, beta);
    }
}

}  // namespace

int quagga_dropout(void* stream, const View* out, const View* x, uint64_t key, const int64_t* draws, double chance,
                   double alpha, double beta) {
    Walk<2> walk({out, x}, out->rank);
    uint64_t threshold = uint64_t(std::nearbyint(std::ldexp(chance, 32)));
    return with_real_type(out->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(dropout<T>, blocks_for(walk.quads()), THREADS, stream, walk, walk.quads(), Elements(*out),
                      Elements(*x), key, draws, threshold, T(alpha), T(beta));
    });
}
