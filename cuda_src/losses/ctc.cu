// Connectionist temporal classification (Graves et al., 2006).
//
// An example with L labels has 2L + 1 states: blanks at the even ones, and label j at 2j + 1. A block takes one example
// through its frames in one direction, so α and β are found side by side. Both are logarithms that fall with every
// frame, and are kept in float64. Only differences between them go through exp and log, in the scores' own type.
#include "common/indexed.cuh"
#include "common/ptx.cuh"

namespace {

constexpr int MAX_THREADS = 1024;
constexpr int MAX_SHARED_STATES = 2048;
constexpr int PREFETCHED_FRAMES = 4;  // Every frame ends in a barrier, so one miss in L2 would stall the whole block.

// A label that is not masked. Equal ones form a chain, along which their gradients are summed in a fixed order.
struct Label {
    int id, next;  // `next` is 0 at the end of a chain.
    bool is_first;
};

struct Arguments {
    View log_probs, labels, mask, labels_mask, alphas, betas, log_likelihoods;
    int64_t frames, batch, blank, max_labels;
    int* counts;      // (B,)
    Label* targets;   // (B, max_labels)
    double* columns;  // (B, 2 directions, 2, states), for examples whose states do not fit shared memory
    BadIndex* report;
};

// Closes the gaps that the mask leaves between an example's labels, and links the equal ones.
__global__ void list_labels(const __grid_constant__ Arguments args) {
    const int64_t row = blockIdx.x;
    Label* own = args.targets + row * args.max_labels;
    int count = 0;
    for (int64_t j = 0; j < args.max_labels; ++j) {
        if (!is_kept(args.labels_mask, j, row)) continue;
        if (count % blockDim.x == threadIdx.x) {
            int64_t id = load<int64_t>(args.labels, j, row);
            own[count].id = check_index(id, args.blank, args.report) ? int(id) : 0;
        }
        ++count;
    }
    if (threadIdx.x == 0) args.counts[row] = count;
    __syncthreads();
    for (int j = threadIdx.x; j < count; j += blockDim.x) {
        int id = own[j].id, next = 0;
        bool is_first = true;
        for (int other = count - 1; other >= 0; --other) {
            if (own[other].id != id) continue;
            if (other > j) next = other;
            if (other < j) is_first = false;
        }
        own[j].next = next, own[j].is_first = is_first;
    }
}

template <typename T>
__device__ double log_add(double a, double b, double c = -INFINITY) {
    double peak = finite_part(fmax(a, fmax(b, c)));
    return peak + log(exp(T(a - peak)) + exp(T(b - peak)) + exp(T(c - peak)));
}

// β is α of the example with its frames and labels reversed, but without the frame's own emission.
template <typename T>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    forward(const __grid_constant__ Arguments args, const __grid_constant__ View rows) {
    __shared__ double shared[2 * MAX_SHARED_STATES];
    const int64_t row = blockIdx.x;
    const bool reverse = blockIdx.y;
    const int count = args.counts[row], states = 2 * count + 1;
    const Label* own = args.targets + row * args.max_labels;
    double* column = shared;
    if (states > MAX_SHARED_STATES) column = args.columns + (2 * row + reverse) * 2 * (2 * args.max_labels + 1);
    double* next = column + states;
    auto id_of = [&](int s) { return s % 2 ? own[reverse ? count - 1 - s / 2 : s / 2].id : int(args.blank); };

    for (int s = threadIdx.x; s < states; s += blockDim.x) column[s] = s ? -INFINITY : 0;
    __syncthreads();
    for (int64_t done = 0; done < args.frames; ++done) {
        const int64_t t = reverse ? args.frames - 1 - done : done;
        if (!is_kept(args.mask, t, row)) continue;
        const int64_t ahead = smaller<int64_t>(PREFETCHED_FRAMES, args.frames - 1 - done);
        for (int s = threadIdx.x; s < states; s += blockDim.x) {
            const int id = id_of(s);
            const T emission = at<T>(args.log_probs, t, row, id);
            prefetch_to_l2(&at<T>(args.log_probs, reverse ? t - ahead : t + ahead, row, id));
            const bool may_skip_blank = s > 1 && id != id_of(s - 2);
            double sum =
                log_add<T>(column[s], s ? column[s - 1] : -INFINITY, may_skip_blank ? column[s - 2] : -INFINITY);
            next[s] = sum + emission;
            if (reverse) {
                at<double>(args.betas, t, row, states - 1 - s) = sum;
            } else if (args.alphas.data) {
                at<double>(args.alphas, t, row, s) = sum + emission;
            }
        }
        __syncthreads();  // One is enough: a column is written again only after the barrier that ends its reading.
        double* spent = column;
        column = next;
        next = spent;
    }
    if (reverse || threadIdx.x) return;
    const double log_likelihood = log_add<T>(column[states - 1], count ? column[states - 2] : -INFINITY);
    at<double>(args.log_likelihoods, row) = log_likelihood;
    at<T>(rows, row, 0) = T(-finite_part(log_likelihood));
    at<T>(rows, row, 1) = log_likelihood != -INFINITY;
}

// A warp takes a frame: dx[k] = (p[k] - Σ exp(α + β - ln p) over the states that emit k) / divisor + beta * dx[k].
template <typename T>
__global__ void backward(const __grid_constant__ Arguments args, const __grid_constant__ View dx, const T* divisor,
                         T beta) {
    const int lane = threadIdx.x % WARP;
    const int64_t size = args.frames * args.batch;
    for (int64_t index = global_thread() / WARP; index < size; index += global_threads() / WARP) {
        const int64_t t = divide(index, args.batch), row = index - t * args.batch;
        const double log_likelihood = at<double>(args.log_likelihoods, row);
        const T factor = is_kept(args.mask, t, row) && log_likelihood != -INFINITY ? 1 / *divisor : 0;
        for (int64_t k = lane; k <= args.blank; k += WARP) {
            T& element = at<T>(dx, t, row, k);
            element = weigh(factor, exp(at<T>(args.log_probs, t, row, k))) + weigh(beta, element);
        }
        if (factor == 0) continue;
        __syncwarp();
        auto occupancy = [&](int s) {
            return exp(T(at<double>(args.alphas, t, row, s) + at<double>(args.betas, t, row, s) - log_likelihood));
        };
        const int count = args.counts[row];
        const Label* own = args.targets + row * args.max_labels;
        T blanks = 0;
        for (int j = lane; j <= count; j += WARP) {
            blanks += occupancy(2 * j);
            if (j == count || !own[j].is_first) continue;
            T sum = occupancy(2 * j + 1);
            for (int other = own[j].next; other; other = own[other].next) sum += occupancy(2 * other + 1);
            at<T>(dx, t, row, own[j].id) -= factor * sum;
        }
        blanks = sum_group<WARP>(blanks);
        if (lane == 0) at<T>(dx, t, row, args.blank) -= factor * blanks;
    }
}

// Fills in the sizes and the working memory, and lists the labels there.
int prepare(void* stream, Scratch* scratch, Arguments& args) {
    args.frames = args.log_probs.shape[0], args.batch = args.log_probs.shape[1];
    args.blank = args.log_probs.shape[2] - 1, args.max_labels = args.labels.shape[0];
    const int64_t states = 2 * args.max_labels + 1, doubles = states > MAX_SHARED_STATES ? args.batch * 4 * states : 0;
    const int64_t labels = args.batch * args.max_labels;
    RETURN_IF_FAILED(reserve(scratch, doubles * sizeof(double) + labels * sizeof(Label) + args.batch * sizeof(int)));
    args.columns = static_cast<double*>(scratch->data);
    args.targets = reinterpret_cast<Label*>(args.columns + doubles);
    args.counts = reinterpret_cast<int*>(args.targets + labels);
    return launch(list_labels, unsigned(args.batch), 4 * WARP, stream, args);
}

}  // namespace

int quagga_ctc_forward(void* stream, Scratch* scratch, const View* rows, const View* alphas, const View* betas,
                       const View* log_likelihoods, const View* log_probs, const View* labels, const View* mask,
                       const View* labels_mask, BadIndex* report) {
    Arguments args = {*log_probs, *labels, *mask, *labels_mask, *alphas, *betas, *log_likelihoods};
    args.report = report;
    RETURN_IF_FAILED(prepare(stream, scratch, args));
    const unsigned threads = unsigned(std::min<int64_t>(round_up(2 * args.max_labels + 1, WARP), MAX_THREADS));
    return with_real_type(log_probs->dtype, [&](auto zero) {
        return launch(forward<decltype(zero)>, dim3(unsigned(args.batch), betas->data ? 2 : 1), threads, stream, args,
                      *rows);
    });
}

int quagga_ctc_backward(void* stream, Scratch* scratch, const View* dx, const View* alphas, const View* betas,
                        const View* log_likelihoods, const View* log_probs, const View* labels, const View* mask,
                        const View* labels_mask, const void* divisor, double beta, BadIndex* report) {
    Arguments args = {*log_probs, *labels, *mask, *labels_mask, *alphas, *betas, *log_likelihoods};
    args.report = report;
    RETURN_IF_FAILED(prepare(stream, scratch, args));
    return with_real_type(log_probs->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(backward<T>, blocks_for(args.frames * args.batch, THREADS / WARP), THREADS, stream, args, *dx,
                      static_cast<const T*>(divisor), T(beta));
    });
}
