// Local response normalisation: y = x * base^-power, where base = shift + scale * Σ x² over nearby channels.
#include "common/channels.cuh"

namespace {

using namespace channels;

struct Arguments {
    Channels x, y, bases, dx, dy;
    int64_t N, C, S, size;
    double scale, power, shift, beta;

    // Calls body(n, c, s, first, last) for this thread's packs, with the channels from c - before to c + after.
    template <int V, typename Body>
    __device__ void for_packs(int64_t before, int64_t after, Body body) const {
        for (int64_t position = global_thread(); position < N * C * (S / V); position += global_threads()) {
            int64_t plane = divide(position, S / V), n = divide(plane, C), c = plane - n * C;
            body(n, c, (position - plane * (S / V)) * V, c - smaller(c, before), smaller(c + after, C - 1));
        }
    }
};

template <typename T, int V>
__global__ void response_norm(const __grid_constant__ Arguments args) {
    auto body = [&](int64_t n, int64_t c, int64_t s, int64_t first, int64_t last) {
        Pack<T, V> base = {}, y = args.x.pack<T, V>(n, c, s);
        for (int64_t near = first; near <= last; ++near) {
            Pack<T, V> x = args.x.pack<T, V>(n, near, s);
            for (int i = 0; i < V; ++i) base.at[i] += x.at[i] * x.at[i];
        }
        for (int i = 0; i < V; ++i) {
            base.at[i] = T(args.shift) + T(args.scale) * base.at[i];
            y.at[i] *= pow(base.at[i], T(-args.power));
        }
        args.bases.pack<T, V>(n, c, s) = base;
        args.y.pack<T, V>(n, c, s) = y;
    };
    args.for_packs<V>(args.size / 2, (args.size - 1) / 2, body);
}

// dx = dy * base^-power - 2 * scale * power * x * Σ dy * y / base, over the channels that have this one nearby
template <typename T, int V>
__global__ void response_norm_backward(const __grid_constant__ Arguments args) {
    auto body = [&](int64_t n, int64_t c, int64_t s, int64_t first, int64_t last) {
        Pack<T, V> total = {}, x = args.x.pack<T, V>(n, c, s);
        for (int64_t near = first; near <= last; ++near) {
            Pack<T, V> dy = args.dy.pack<T, V>(n, near, s), y = args.y.pack<T, V>(n, near, s),
                       base = args.bases.pack<T, V>(n, near, s);
            for (int i = 0; i < V; ++i) total.at[i] += dy.at[i] * y.at[i] / base.at[i];
        }
        Pack<T, V> dy = args.dy.pack<T, V>(n, c, s), base = args.bases.pack<T, V>(n, c, s);
        T factor = T(2 * args.scale * args.power);
        for (int i = 0; i < V; ++i) {
            total.at[i] = dy.at[i] * pow(base.at[i], T(-args.power)) - factor * x.at[i] * total.at[i];
        }
        blend(args.dx.pack<T, V>(n, c, s), total, T(args.beta));
    };
    args.for_packs<V>((args.size - 1) / 2, args.size / 2, body);
}

}  // namespace

int quagga_response_norm(void* stream, const View* y, const View* bases, const View* x, int64_t size, double scale,
                         double power, double shift) {
    const int64_t* shape = x->shape;
    Arguments args = {*x, *y, *bases, View{}, View{}, shape[0], shape[1], shape[2], size, scale, power, shift, 0};
    return with_pack(x->dtype, has_packs<4>({x, y, bases}, 2), [&](auto zero, auto width) {
        constexpr int V = decltype(width)::value;
        unsigned blocks = blocks_for(args.N * args.C * args.S / V);
        return launch(response_norm<decltype(zero), V>, blocks, THREADS, stream, args);
    });
}

int quagga_response_norm_backward(void* stream, const View* dx, const View* dy, const View* y, const View* bases,
                                  const View* x, int64_t size, double scale, double power, double beta) {
    const int64_t* shape = x->shape;
    Arguments args = {*x, *y, *bases, *dx, *dy, shape[0], shape[1], shape[2], size, scale, power, 0, beta};
    return with_pack(x->dtype, has_packs<4>({x, y, bases, dx, dy}, 2), [&](auto zero, auto width) {
        constexpr int V = decltype(width)::value;
        unsigned blocks = blocks_for(args.N * args.C * args.S / V);
        return launch(response_norm_backward<decltype(zero), V>, blocks, THREADS, stream, args);
    });
}
