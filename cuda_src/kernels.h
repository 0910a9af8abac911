// The kernel library's C interface. pyquagga/cuda/_kernels.py mirrors it, and the numpy twins in
// pyquagga/backends/cpu state what each function computes.
//
// Every function queues work on `stream`, allocates nothing, never waits, and returns a cudaError_t or
// NEEDS_SCRATCH. Shapes arrive checked and broadcast. A `beta` of 0 means that the result is not read.
#pragma once

#include <stdint.h>

#include "recurrent/launch.h"

#define QUAGGA_API extern "C" __attribute__((visibility("default")))

enum { MAX_AXES = 8, MAX_INPUTS = 3 };

enum Status { NEEDS_SCRATCH = -1 };

enum DType { FLOAT32, FLOAT64, BFLOAT16, INT32, INT64, BOOL };

// A strided array; strides count elements. An optional argument that is absent has no `data`.
typedef struct {
    void* data;
    int32_t dtype;
    int32_t rank;
    int64_t shape[MAX_AXES];
    int64_t strides[MAX_AXES];
} View;

// Temporary memory. Given too little, a function launches nothing, raises `nbytes` to what it needs and
// returns NEEDS_SCRATCH.
typedef struct {
    void* data;
    int64_t nbytes;
} Scratch;

// Pinned host memory in which kernels report an index outside 0..bound-1.
typedef struct {
    int64_t index;
    int64_t bound;
    int32_t raised;
} BadIndex;

// elementwise.cu

enum Operation {
    COPY,
    ADD,
    SUBTRACT,
    MULTIPLY,
    CLIP,
    SELECT,
    WEIGH,
    MIX,
    LESS,
    MATCH,
    TANH,
    TANH_BACKWARD,
    SIGMOID,
    SIGMOID_BACKWARD,
    RELU,
    RELU_BACKWARD,
    RATIO,
    OVER_ROOT
};

// An element is dropped if the upper half of its random number is below `threshold`.
typedef struct {
    const int64_t* draws;
    uint64_t key;
    uint64_t threshold;
} Dropout;

// out = alpha * operation(inputs; p, q) + beta * out. Any `dropout` that has draws applies to the first input.
typedef struct {
    int32_t operation;
    double alpha;
    double beta;
    double p;
    double q;
    View out;
    View inputs[MAX_INPUTS];
    Dropout dropout;
} Elementwise;

// The calls in order, in as few launches as gives the same bits.
QUAGGA_API int quagga_elementwise(void* stream, const Elementwise* calls, int32_t count);

// ufunc.cu, which relies on this order

enum Ufunc {
    UFUNC_COPY,
    UFUNC_NEGATIVE,
    UFUNC_ABSOLUTE,
    UFUNC_SIGN,
    UFUNC_SQUARE,
    UFUNC_INVERT,
    UFUNC_FLOOR,
    UFUNC_CEIL,
    UFUNC_SQRT,
    UFUNC_EXP,
    UFUNC_EXPM1,
    UFUNC_LOG,
    UFUNC_LOG1P,
    UFUNC_TANH,
    UFUNC_ADD,
    UFUNC_SUBTRACT,
    UFUNC_MULTIPLY,
    UFUNC_DIVIDE,
    UFUNC_MAXIMUM,
    UFUNC_MINIMUM,
    UFUNC_BITWISE_AND,
    UFUNC_BITWISE_OR,
    UFUNC_BITWISE_XOR,
    UFUNC_POWER,
    UFUNC_FLOOR_DIVIDE,
    UFUNC_REMAINDER,
    UFUNC_SIN,
    UFUNC_COS,
    UFUNC_EQUAL,
    UFUNC_NOT_EQUAL,
    UFUNC_LESS,
    UFUNC_LESS_EQUAL,
    UFUNC_GREATER,
    UFUNC_GREATER_EQUAL,
    UFUNC_ISNAN
};

// Computes in `dtype`. An absent input stands for `constant`, a value of that dtype in host memory.
QUAGGA_API int quagga_ufunc(void* stream, int32_t ufunc, int32_t dtype, const View* out, const View* a, const View* b,
                            const void* constant);

// reduce_axes.cu

enum Reduction { REDUCE_SUM, REDUCE_PROD, REDUCE_MAX, REDUCE_MIN };

QUAGGA_API int quagga_reduce_axes(void* stream, Scratch* scratch, int32_t reduction, const View* out, const View* x);

// random.cu

enum Distribution { UNIFORM, NORMAL };

QUAGGA_API int quagga_draw(void* stream, const View* out, int32_t distribution, uint64_t key, const int64_t* draws,
                           double shift, double scale, double beta);
QUAGGA_API int quagga_sample_rows(void* stream, const View* out, const View* scores, uint64_t key, const int64_t* draws,
                                  double temperature, int64_t top_k, double top_p, const int64_t* row_numbers);

// reduce.cu

QUAGGA_API int quagga_reduce_sum(void* stream, Scratch* scratch, const View* out, const View* x, const View* weights,
                                 double beta);

// convolution.cu

// With an entry for each spatial axis.
typedef struct {
    int64_t stride[3];
    int64_t padding[3];
    int64_t dilation[3];
} Sliding;

QUAGGA_API int quagga_repack(void* stream, const View* out, const View* x, const View* bias, double beta);
QUAGGA_API int quagga_unfold(void* stream, const View* windows, const View* image, const Sliding* sliding);
QUAGGA_API int quagga_fold(void* stream, const View* image, const View* windows, const Sliding* sliding);

// implicit_gemm.cu. These need a GPU and a build of sm_80 or later.

QUAGGA_API int quagga_convolve(void* stream, const View* out, const View* image, const View* filters, const View* bias,
                               const Sliding* sliding, double beta);
QUAGGA_API int quagga_filter_gradient(void* stream, const View* parts, const View* grid, const View* image,
                                      const Sliding* sliding);

// maximum.cu

QUAGGA_API int quagga_maximum(void* stream, const View* values, const View* places, const View* x, const View* mask);

// pooling.cu. Arrays are (N, C, D, H, W).

enum PoolingWindows { SLIDING_WINDOWS, ADAPTIVE_WINDOWS, FRACTIONAL_WINDOWS };

enum PoolingRule { POOL_MAX, POOL_CHOSEN, POOL_SUM, POOL_MEAN, POOL_PADDED_MEAN, POOL_NORM };

typedef struct {
    int32_t rule;
    int32_t windows;
    double power;
    int64_t size[3];
    int64_t stride[3];
    int64_t padding[3];
    View samples;
} Pooling;

QUAGGA_API int quagga_pool(void* stream, const Pooling* pooling, const View* y, const View* indices, const View* x,
                           double beta);
QUAGGA_API int quagga_pool_backward(void* stream, const Pooling* pooling, const View* dx, const View* dy,
                                    const View* indices, const View* x, const View* y, double beta);

// normalization.cu. x and its like are (N, C, S), vectors are (C,), and `statistics` is contiguous.

typedef struct {
    int32_t over;
    double epsilon;
    double momentum;
    View x;
    View W;
    View b;
    View statistics;
    View running_mean;
    View running_var;
} Normalization;

enum NormalizedOver { OVER_BATCH, OVER_HISTORY, OVER_CHANNELS };

QUAGGA_API int quagga_normalize(void* stream, Scratch* scratch, const Normalization* layer, const View* y);
QUAGGA_API int quagga_normalize_backward(void* stream, Scratch* scratch, const Normalization* layer, const View* dy,
                                         const View* dW, const View* db, const View* dx, double beta_W, double beta_b,
                                         double beta_x);

// response_norm.cu. Arrays are (N, C, S).

QUAGGA_API int quagga_response_norm(void* stream, const View* y, const View* bases, const View* x, int64_t size,
                                    double scale, double power, double shift);
QUAGGA_API int quagga_response_norm_backward(void* stream, const View* dx, const View* dy, const View* y,
                                             const View* bases, const View* x, int64_t size, double scale, double power,
                                             double beta);

// indexing.cu

QUAGGA_API int quagga_count_up(void* stream, const View* out);
QUAGGA_API int quagga_gather_rows(void* stream, const View* out, const View* table, const View* indexes,
                                  BadIndex* report);
QUAGGA_API int quagga_scatter_add_rows(void* stream, Scratch* scratch, const View* table, const View* indexes,
                                       const View* rows, double alpha, BadIndex* report);
QUAGGA_API int quagga_clear_rows(void* stream, const View* table, const View* indexes, BadIndex* report);
QUAGGA_API int quagga_stack_steps(void* stream, const View* out, const View* steps);
QUAGGA_API int quagga_add_to_steps(void* stream, const View* steps, const View* x);

// softmax.cu

QUAGGA_API int quagga_softmax(void* stream, const View* out, const View* x, int32_t in_logs);
QUAGGA_API int quagga_softmax_backward(void* stream, const View* dx, const View* y, const View* dy, int32_t in_logs,
                                       double beta);
QUAGGA_API int quagga_softmax_ce_forward(void* stream, const View* rows, const View* x, const View* labels,
                                         const View* mask, double smoothing, BadIndex* report);
QUAGGA_API int quagga_softmax_ce_backward(void* stream, const View* dx, const View* rows, const View* x,
                                          const View* labels, double scale, const void* divisor, double beta,
                                          double smoothing, BadIndex* report);

// classify.cu

QUAGGA_API int quagga_classify(void* stream, const View* losses, const View* probabilities, const View* best,
                               const View* x, const View* bias, const View* labels, BadIndex* report);

// crf.cu

QUAGGA_API int quagga_crf_forward(void* stream, Scratch* scratch, const View* alphas, const View* log_sums,
                                  const View* rows, const View* scores, const View* transitions, const View* labels,
                                  const View* mask, BadIndex* report);
// `by_row` (B, K + 1, K + 1) is assigned each row's gradient of the transitions, for the caller to sum.
QUAGGA_API int quagga_crf_backward(void* stream, Scratch* scratch, const View* dx, const View* by_row,
                                   const View* alphas, const View* log_sums, const View* transitions,
                                   const View* labels, const View* mask, const void* divisor, double beta,
                                   BadIndex* report);
// `sources` (T + 1, B, K + 1) is working memory. It and `path` are int32.
QUAGGA_API int quagga_crf_viterbi(void* stream, Scratch* scratch, const View* path, const View* sources,
                                  const View* scores, const View* transitions, const View* mask);

// ctc.cu

QUAGGA_API int quagga_ctc_forward(void* stream, Scratch* scratch, const View* rows, const View* alphas,
                                  const View* betas, const View* log_likelihoods, const View* log_probs,
                                  const View* labels, const View* mask, const View* labels_mask, BadIndex* report);
QUAGGA_API int quagga_ctc_backward(void* stream, Scratch* scratch, const View* dx, const View* alphas,
                                   const View* betas, const View* log_likelihoods, const View* log_probs,
                                   const View* labels, const View* mask, const View* labels_mask, const void* divisor,
                                   double beta, BadIndex* report);

// attention.cu

QUAGGA_API int quagga_attention_softmax(void* stream, const View* weights, const View* scores, const View* mask,
                                        int32_t causal);
QUAGGA_API int quagga_attention_softmax_backward(void* stream, const View* d_scores, const View* weights,
                                                 const View* d_weights);

// fused_attention.cu

QUAGGA_API int quagga_fused_attention(void* stream, const View* y, const View* log_sums, const View* q,
                                      const View* queries, const View* k, const View* v, const View* mask,
                                      int32_t causal);
// `rounded_dy`, of bfloat16, and `deltas`, shaped as `log_sums`, are working memory that only dk and dv need.
QUAGGA_API int quagga_fused_attention_backward(void* stream, const View* dq, const View* dk, const View* dv,
                                               const View* rounded_dy, const View* deltas, const View* dy,
                                               const View* y, const View* log_sums, const View* q, const View* k,
                                               const View* v, const View* mask, int32_t causal, double dq_beta,
                                               double dk_beta, double dv_beta);

// beam.cu

// As in pyquagga/backends/_arguments.py.
typedef struct {
    View log_probs, prompts, drawn, limits, steps, places, totals, tokens, parents, all_totals, all_tokens, all_parents;
} Beams;

QUAGGA_API int quagga_beam_step(void* stream, const Beams* beams);

// pointwise.cu

enum Function {
    IDENTITY,
    LOGSIGMOID,
    HARDTANH,
    THRESHOLD,
    LEAKY_RELU,
    ELU,
    SOFTPLUS,
    SOFTSHRINK,
    ABS,
    SQUARE,
    SQRT,
    PRELU,
    SQUARED_ERROR,
    SMOOTH_L1,
    SOFT_MARGIN,
    HINGE,
    KL_DIV,
    BINARY_CE
};

// A function's value, or a derivative of it.
enum Quantity { VALUE, BY_X, BY_Y, BY_SCALE, BY_X_TWICE };

// Given `draws`, y is drawn uniformly between p and q.
QUAGGA_API int quagga_pointwise(void* stream, int32_t function, int32_t quantity, const View* out, const View* x,
                                const View* y, const View* weights, double p, double q, double alpha, double beta,
                                uint64_t key, const int64_t* draws);
QUAGGA_API int quagga_pointwise_sum(void* stream, Scratch* scratch, int32_t function, const View* out, const View* x,
                                    const View* y, const View* weights, double p, double q, double alpha);

// labels.cu

QUAGGA_API int quagga_nll_forward(void* stream, const View* losses, const View* weights, const View* x,
                                  const View* labels, const View* class_weights, const View* mask, BadIndex* report);
QUAGGA_API int quagga_nll_backward(void* stream, const View* dx, const View* labels, const View* weights, double alpha,
                                   BadIndex* report);
QUAGGA_API int quagga_multilabel_margin(void* stream, Scratch* scratch, const View* losses, const View* slopes,
                                        const View* x, const View* labels, const View* mask, BadIndex* report);

// distance.cu

QUAGGA_API int quagga_distance(void* stream, int32_t quantity, const View* out, const View* x, const View* y,
                               const View* scale, const View* weights, double beta);

// optimizer.cu

enum Optimizer { DESCENT, NESTEROV, ADAM };

// Contiguous arrays of one size. A rule may lack either moment, and the sum of squares needs only the gradient.
typedef struct {
    void* parameter;
    void* gradient;
    void* m;
    void* v;
    int64_t size;
} Tensor;

typedef struct {
    int32_t optimizer;
    int32_t epsilon_inside_root;
    double clip_norm;  // 0 for none
    double beta1;
    double beta2;
    double epsilon;
    double weight_decay;
} UpdateRule;

// `out` gets two numbers, Σ g² and DBL_MIN * Σ g², which quagga_update takes as `squared_norm`.
QUAGGA_API int quagga_sum_of_squares(void* stream, Scratch* scratch, double* out, const Tensor* tensors, int32_t count,
                                     int32_t dtype);
QUAGGA_API int quagga_update(void* stream, Scratch* scratch, const UpdateRule* rule, const Tensor* tensors,
                             int32_t count, int32_t dtype, const double* settings, double* steps,
                             double* applied_learning_rate, const double* squared_norm, const BadIndex* report);

// split_gemm.cu: float32 products on Hopper's tensor cores

// How many of its blocks the current GPU runs at once, or 0 if the GPU or the build lacks wgmma. This launches nothing.
QUAGGA_API int quagga_split_gemm_blocks(int32_t* blocks);
// out = alpha * op(a) @ op(b) + beta * out, where `out` is (slices, m, n) and each slice gets the sums over its own
// share of the k terms: k / slices rounded up to 32, which must leave some for the last. All rows are contiguous.
QUAGGA_API int quagga_split_gemm(void* stream, const View* out, const View* a, const View* b, int32_t transpose_a,
                                 int32_t transpose_b, double alpha, double beta, int32_t blocks);

// scaled_float16.cu: float32 matrices with contiguous rows, as the factors of a float16 product

// `largest` gets 4 bytes for each row, or else for each column, and `out` a scaled copy with rows `pitch` apart.
QUAGGA_API int quagga_scale_to_float16(void* stream, void* out, int64_t pitch, void* largest, const View* x,
                                       int32_t by_rows);
// out = alpha * product + beta * out, with the scales of the product's two factors undone. The two may be one matrix.
QUAGGA_API int quagga_unscale(void* stream, const View* out, const View* product, const void* of_rows,
                              const void* of_columns, double alpha, double beta);

// steps.cu. pyquagga/backends/_arguments.py gives each buffer's shape and role.

enum CellKind { LSTM, GRU, RNN };

typedef struct {
    int32_t cell;
    int32_t reverse;
    int32_t places[4];  // of the gates among the columns. Only the persistent kernels take any but 0, 1, 2, 3.
    View R;
    View bias;
    View recurrent_bias;
    View mask;
    View initial_h;
    View initial_c;
    View inputs;
    View kept;
    View h;
    View c;
    View history;
    View reset;
    View restart_h;
    View restart_c;
} Recurrence;

typedef struct {
    double clip;
    View h;
    View c;
    View inputs;
    View products;
    View initial_h;
    View initial_c;
    View restart_h;
    View restart_c;
} RecurrenceGradients;

// The step that runs after `count` others. `product` is (slices, B, gates * H) in R's dtype, and adds up to h_prev @ R.
QUAGGA_API int quagga_step_forward(void* stream, const Recurrence* layer, int32_t count, const View* product);
// The same step, where the slices of `product`, if any, add up to the next step's `products` @ Rᵀ. The gradients of the
// initial states carry the rest of dh and dc between steps. After step 0 the caller adds the last such product to dh.
QUAGGA_API int quagga_step_backward(void* stream, const Recurrence* layer, const RecurrenceGradients* gradients,
                                    int32_t count, const View* product);

// pipelined.cu: all those steps in one launch, where R is bfloat16.

typedef struct {
    int32_t blocks;           // of a group: a multiple of 8, with 16 units each
    int32_t rows;             // of a batch tile: a multiple of 8, up to 64
    int32_t tiles;            // of a group: up to four
    int32_t groups;           // of one launch. More rows than they hold take further launches.
    int32_t resident_chunks;  // of a block's weights, at least one
    int32_t stages;           // at least four
    int32_t shared_limit;     // the GPU's bytes for one block
} PipelinePlan;

// Whether the current GPU can run it.
QUAGGA_API int quagga_has_pipelined(int32_t* has_it);
// `gradients` is null going forward. Going back, the 16 warps of each group and launch leave a row each in
// `accumulated`, for `quagga_add_accumulated`. It is `taken` only if every array is aligned for vector accesses.
QUAGGA_API int quagga_pipelined(void* stream, Scratch* scratch, const PipelinePlan* plan, const Recurrence* layer,
                                const RecurrenceGradients* gradients, const View* accumulated, int32_t* taken);

// pack.cu and builtin.cu: all steps of a pass in one launch, for float32 states.

enum Format { FORMAT_FLOAT16, FORMAT_BFLOAT16, FORMAT_TF32, FORMAT_FLOAT32, FORMAT_SCALED_FLOAT16 };

// The kernel to launch, and its grid. recurrent/tiling.cuh has the terms.
typedef struct {
    int32_t forward;
    int32_t format;
    int32_t units;
    int32_t elements;
    int32_t fixed_blocks;
    int32_t cluster;
    int32_t register_tiles;
    int32_t blocks;
    int32_t groups;
    int32_t shared_bytes;
    int32_t shared_limit;
} Plan;

// Packs the `count` matrices of one product, each (in, out) or (heads, in, out), and sets all bits of `exchange`.
QUAGGA_API int quagga_pack_weights(void* stream, const Plan* plan, int32_t tiles, const View* gates, int32_t count,
                                   void* packed, void* exchange, int64_t exchange_bytes);
// ``totals[i] = Σ rows + betas[i] * totals[i]`` for those of two vectors of n = gates * width that exist. The first
// takes the first n columns of `accumulated`, and the second the last n. Gate k goes to places[k], of which there
// are 4.
QUAGGA_API int quagga_add_accumulated(void* stream, const View* totals, const double* betas, const View* accumulated,
                                      const int32_t* places, int32_t gates, int32_t width);
// How many clusters of that many blocks the current GPU runs at once, when each block has so much shared memory.
QUAGGA_API int quagga_resident_clusters(int32_t blocks, int32_t shared_bytes, int32_t* count);
// A built-in cell's forward pass or, given `gradients`, its backward pass.
QUAGGA_API int quagga_persistent(void* stream, const Plan* plan, const Launch* launch, const Recurrence* layer,
                                 const RecurrenceGradients* gradients);
