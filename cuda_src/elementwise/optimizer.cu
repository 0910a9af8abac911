// Parameter updates and the gradient norm, each over many tensors in one launch.
#include <cfloat>
#include <vector>

#include "common/strided.cuh"

namespace {

constexpr int PER_BLOCK = 8 * THREADS;

// The tensors travel as kernel arguments, so a captured graph holds its own copy.
struct Batch {
    static constexpr int CAPACITY = 64;  // Arguments are limited to 4 KiB.
    Tensor tensors[CAPACITY];
    unsigned ends[CAPACITY];  // Tensor k has the blocks from ends[k - 1] up to ends[k].
    unsigned blocks;

    // Calls body(tensor, offset, count) for this thread's quads.
    template <typename Body>
    __device__ void for_quads(Body body) const {
        int k = 0;
        while (blockIdx.x >= ends[k]) ++k;
        int64_t first = int64_t(blockIdx.x - (k ? ends[k - 1] : 0)) * PER_BLOCK;
#pragma unroll
        for (int round = 0; round < PER_BLOCK; round += 4 * THREADS) {
            int64_t at = first + round + 4 * threadIdx.x;
            if (at < tensors[k].size) body(tensors[k], at, quad_count(at, tensors[k].size));
        }
    }
};

std::vector<Batch> in_batches(const Tensor* tensors, int count) {
    std::vector<Batch> batches(ceil_div(count, Batch::CAPACITY));
    for (int k = 0; k < count; ++k) {
        Batch& batch = batches[k / Batch::CAPACITY];
        batch.tensors[k % Batch::CAPACITY] = tensors[k];
        batch.ends[k % Batch::CAPACITY] = batch.blocks += unsigned(ceil_div(tensors[k].size, PER_BLOCK));
    }
    return batches;
}

template <typename T>
__device__ Elements as_elements(void* data) {
    return {data, sizeof(T) == 4 ? FLOAT32 : FLOAT64};
}

// The squared norm is kept twice, as Σ g² and as DBL_MIN * Σ g². The second is finite wherever the norm itself is.
template <typename T>
__global__ void square_blocks(const __grid_constant__ Batch batch, double2* partials) {
    auto sum_of_squares = [&](auto factor) {  // in the type of `factor`
        decltype(factor) total = 0;
        batch.for_quads([&](const Tensor& tensor, int64_t at, int count) {
            for (T g : as_elements<T>(tensor.gradient).template load<T>(at, 1, count).at) total += factor * g * g;
        });
        return sum_group<THREADS>(total);
    };
    double total = sum_of_squares(T(1));
    double2 sums = {total, DBL_MIN * total};
    // Most GPUs are slow at float64, so only a block that overflowed pays for it.
    if (!isfinite(total)) sums = {sum_of_squares(1.0), sum_of_squares(DBL_MIN)};
    if (threadIdx.x == 0) partials[blockIdx.x] = sums;
}

constexpr int SUMMING_THREADS = 1024;

__global__ void sum_blocks(const double2* partials, int64_t count, double* out) {
    double plain = 0, scaled = 0;
    for (int64_t i = threadIdx.x; i < count; i += SUMMING_THREADS) plain += partials[i].x, scaled += partials[i].y;
    plain = sum_group<SUMMING_THREADS>(plain);
    scaled = sum_group<SUMMING_THREADS>(scaled);
    if (threadIdx.x == 0) out[0] = plain, out[1] = scaled;
}

// A sparse gradient's sum of squares may round to less than 0.
__device__ double norm_from(const double* squared_norm) {
    auto root = [](double square) { return square < 0 && isfinite(square) ? 0 : sqrt(square); };
    return isfinite(squared_norm[0]) ? root(squared_norm[0]) : root(squared_norm[1]) / sqrt(DBL_MIN);
}

// Both forms of Adam are p = decay * p - step_size * m / (sqrt(v + inner_epsilon) + outer_epsilon).
struct Coefficients {
    double gradient_scale, step_size, momentum, decay, inner_epsilon, outer_epsilon;
    bool skip;
};

// One thread works out what all share, and is the only one to read the host's flag over the bus.
__global__ void prepare(UpdateRule rule, const double* settings, double* steps, double* applied_learning_rate,
                        const double* squared_norm, const volatile BadIndex* report, Coefficients* out) {
    double learning_rate = settings[0];
    Coefficients k = {1, learning_rate,      settings[1], 1 - learning_rate * rule.weight_decay, rule.epsilon,
                      0, report->raised != 0};
    if (rule.clip_norm > 0) {
        double norm = norm_from(squared_norm);
        k.skip |= !isfinite(norm);
        k.gradient_scale = rule.clip_norm / fmax(norm, rule.clip_norm);
    }
    double t = *steps + !k.skip;
    if (rule.optimizer == ADAM) {
        double correction = sqrt(1 - pow(rule.beta2, t));
        k.step_size *= correction / (1 - pow(rule.beta1, t));
        if (!rule.epsilon_inside_root) k.inner_epsilon = 0, k.outer_epsilon = rule.epsilon * correction;
    }
    *steps = t;
    *applied_learning_rate = k.skip ? 0 : learning_rate * k.gradient_scale;
    *out = k;
}

template <typename T>
__global__ void update(const __grid_constant__ Batch batch, UpdateRule rule, const Coefficients* shared) {
    Coefficients k = *shared;
    if (k.skip) return;
    T scale = T(k.gradient_scale), step_size = T(k.step_size), momentum = T(k.momentum);
    batch.for_quads([&](const Tensor& tensor, int64_t at, int count) {
        auto load = [&](void* data) { return data ? as_elements<T>(data).template load<T>(at, 1, count) : Quad<T>{}; };
        auto store = [&](void* data, const Quad<T>& quad) { as_elements<T>(data).store(at, 1, count, quad); };
        Quad<T> p = load(tensor.parameter), g = load(tensor.gradient), m = load(tensor.m), v = load(tensor.v);
        for (int i = 0; i < 4; ++i) {
            T gradient = scale * g.at[i], root = 1;
            if (tensor.v) {
                v.at[i] = T(rule.beta2) * v.at[i] + T(1 - rule.beta2) * gradient * gradient;
                root = sqrt(v.at[i] + T(k.inner_epsilon)) + T(k.outer_epsilon);
            }
            if (rule.optimizer == ADAM) {
                m.at[i] = T(rule.beta1) * m.at[i] + T(1 - rule.beta1) * gradient;
                p.at[i] = T(k.decay) * p.at[i] - step_size * m.at[i] / root;
            } else {  // Without a velocity m is 0, which leaves plain descent.
                T descent = step_size * gradient / root;
                m.at[i] = momentum * m.at[i] - descent;
                p.at[i] += rule.optimizer == NESTEROV ? momentum * m.at[i] - descent : m.at[i];
            }
        }
        if (tensor.m) store(tensor.m, m);
        if (tensor.v) store(tensor.v, v);
        store(tensor.parameter, p);
    });
}

}  // namespace

int quagga_sum_of_squares(void* stream, Scratch* scratch, double* out, const Tensor* tensors, int32_t count,
                          int32_t dtype) {
    std::vector<Batch> batches = in_batches(tensors, count);
    int64_t blocks = 0;
    for (const Batch& batch : batches) blocks += batch.blocks;
    RETURN_IF_FAILED(reserve(scratch, blocks * sizeof(double2)));
    double2 *partials = static_cast<double2*>(scratch->data), *next = partials;
    for (const Batch& batch : batches) {
        auto kernel = dtype == FLOAT64 ? square_blocks<double> : square_blocks<float>;
        RETURN_IF_FAILED(launch(kernel, batch.blocks, THREADS, stream, batch, next));
        next += batch.blocks;
    }
    return launch(sum_blocks, 1, SUMMING_THREADS, stream, partials, blocks, out);
}

int quagga_update(void* stream, Scratch* scratch, const UpdateRule* rule, const Tensor* tensors, int32_t count,
                  int32_t dtype, const double* settings, double* steps, double* applied_learning_rate,
                  const double* squared_norm, const BadIndex* report) {
    RETURN_IF_FAILED(reserve(scratch, sizeof(Coefficients)));
    auto coefficients = static_cast<Coefficients*>(scratch->data);
    RETURN_IF_FAILED(launch(prepare, 1, 1, stream, *rule, settings, steps, applied_learning_rate, squared_norm, report,
                            coefficients));
    for (const Batch& batch : in_batches(tensors, count)) {
        auto kernel = dtype == FLOAT64 ? update<double> : update<float>;
        RETURN_IF_FAILED(launch(kernel, batch.blocks, THREADS, stream, batch, *rule, coefficients));
    }
    return cudaSuccess;
}
