// The products of a step, which all blocks of a group take together.
//
// Each has a phase on tensor cores between two barriers, which reads its operand from shared memory, laid out as
// [8 rows][chunk][row], and leaves partial sums there for the threads that own the elements to add up in a fixed order.
//
// Forward, a block publishes its units of x, gathers all of x, and multiplies that by its columns of the weights.
// Backward, it multiplies its own gradients by the same columns, and sends every block that one's part of the result.
// This moves a quarter of the bytes that gathering an LSTM's gate gradients would.
//
// Where a block has 16 units, only one warp needs each chunk of x, and takes it from L2 without shared memory.
// That needs the loop over chunks unrolled, and so a known number of blocks.
//
// In a cluster, blocks write the operand or those parts straight into each other's shared memory. The operand then has
// two buffers, as the exchange has.
//
// `meanwhile` is called once, at the moment that best hides its loads and stores.
#pragma once

#include "common/scaling.cuh"
#include "recurrent/chunks.cuh"
#include "recurrent/cluster_exchange.cuh"
#include "recurrent/tiling.cuh"

template <int N>
struct Constant {
    static constexpr int VALUE = N;
};

template <typename Format, typename Tiling, bool FORWARD>
class Products {
    static constexpr int UNITS = Tiling::UNITS, ELEMENTS = Tiling::ELEMENTS, ROWS = Tiling::ROWS;
    static constexpr int CHUNK = Format::CHUNK, PER_WORD = Format::PER_WORD;
    static constexpr int BLOCKS = Tiling::BLOCKS;
    static constexpr bool SINGLE_BLOCK = Tiling::SINGLE_BLOCK, CLUSTER = Tiling::CLUSTER;

    // Warps share the block's units among them, and what is left of their number splits the sum.
    static constexpr int UNIT_TILES = UNITS / MMA_UNITS, SPLITS = WARPS / UNIT_TILES;
    static constexpr bool WARPS_GATHER = FORWARD && UNIT_TILES == 1 && BLOCKS > 0;
    // The vectors that one block sends another going backward, and how many senders the threads read at once.
    static constexpr int PER_SENDER = 2 * WARP * ELEMENTS / PER_WORD, SENDERS = THREADS / PER_SENDER;
    static constexpr int BATCH = ROWS == MMA_ROWS && PER_WORD == 2 ? 4 : 8;  // vectors that a thread polls at once

    // Two buffers of so many float32 parts would not stay in L2. The one buffer is transposed at every exchange.
    static constexpr bool IN_PLACE = !FORWARD && PER_WORD == 1 && ROWS > 2 * MMA_ROWS;

    // A lane's sums as they travel.
    using Part = typename Format::FourValues;

    static __host__ __device__ constexpr int own_chunks(int gates) { return ceil_div(gates * UNITS, CHUNK); }
    // A warp's tiles come in runs that it uses together.
    static __host__ __device__ constexpr int run_length(int gates) {
        return FORWARD ? gates : SINGLE_BLOCK ? 1 : 2 * own_chunks(gates);
    }
    static __host__ __device__ constexpr int min_runs(int gates) {
        if (!BLOCKS) return 1;
        if (FORWARD || SINGLE_BLOCK) return ceil_div(own_chunks(FORWARD ? BLOCKS : gates), SPLITS);
        return ceil_div(BLOCKS * UNITS, 2 * MMA_UNITS * WARPS);
    }

   public:
    // For each warp. They are known when the kernel is compiled if the number of blocks is.
    static __host__ __device__ constexpr int tiles(int gates, int planned) {
        return BLOCKS ? min_runs(gates) * run_length(gates) : planned;
    }

    // Those that this warp needs. Where the chunks do not divide among the warps, the last run of some is zeros.
    __device__ int own_tiles(int gates, int tiles) const {
        if (BLOCKS || !FORWARD) return tiles;
        return gates * ceil_div(gathered_chunks() - int(place.product_warp) / UNIT_TILES, SPLITS);
    }

    __device__ Products(const Tiling& place, const Launch& launch)
        : place(place),
          partial_sums(launch.partial_sums),
          barriers(launch.barriers),
          exchange(launch.exchange,
                   FORWARD ? ROWS / MMA_ROWS * gathered_chunks() * WARP : Tiling::blocks() * parts_size()),
          in_cluster(launch.barriers) {
        // What no thread writes is still read, for rows and units that do not exist.
        for (int i = threadIdx.x; i < launch.shared_weights[0]; i += THREADS) dynamic_shared_memory()[i] = {};
        __syncthreads();
    }

    __device__ void set_up() const { in_cluster.set_up(); }

    __device__ void begin_tile(int live_rows) {
        rows = BLOCKS && !WARPS_GATHER ? ROWS : live_rows;
        // Going forward, a thread gathers the same row of every 8.
        int row = FORWARD ? place.lane() / 4 : received_row();
        int vectors = FORWARD ? (rows + MMA_ROWS - 1) / MMA_ROWS * gathered_chunks() * WARP : parts_size();
        to_receive = row < rows ? (vectors + THREADS - 1 - place.thread) / THREADS : 0;
    }

    template <int GATES, typename Weights, typename Meanwhile>
    __device__ __forceinline__ void multiply(const Weights& weights, Meanwhile meanwhile, const float (&x)[ELEMENTS],
                                             float (&results)[GATES][ELEMENTS]) {
        if constexpr (SINGLE_BLOCK) {
            write_operand(gathered_chunks(), place.own_unit(), x);
            __syncthreads();
            meanwhile();
        } else if constexpr (CLUSTER) {
            send_to_all(x);
            __syncthreads();  // All have read the last product's partial sums.
            in_cluster.receive(place.thread, parts_size() * sizeof(uint4), meanwhile);
        } else if constexpr (WARPS_GATHER) {
            publish(x);
            meanwhile();
            __syncthreads();  // All have read the last product's partial sums.
        } else {
            publish(x);
            uint4* own = operand() + place.thread;
            receive_all<BLOCKS * UNITS / CHUNK * 4 * ROWS>(
                0, place.thread, THREADS, meanwhile, [&](int i, const uint4& vector) { own[i * THREADS] = vector; });
            __syncthreads();
        }
        multiply_for_own_units<SINGLE_BLOCK ? smaller(SPLITS, own_chunks(1)) : SPLITS, min_runs(GATES)>(
            weights, gathered_chunks(), results);
        if (CLUSTER) in_cluster.advance();
        if (WARPS_GATHER) exchange.advance();
    }

    template <int GATES, typename Weights, typename Meanwhile>
    __device__ __forceinline__ void multiply_transposed(const Weights& weights, Meanwhile meanwhile,
                                                        float (&gradients)[GATES][ELEMENTS], float (&y)[ELEMENTS]) {
        constexpr int CHUNKS = own_chunks(GATES);
        float inverses[ELEMENTS];
        if constexpr (IS_SCALED<Format>) scale_rows(gradients, inverses);
#pragma unroll
        for (int g = 0; g < GATES; ++g) write_operand(CHUNKS, g * UNITS + place.own_unit(), gradients[g]);
        if constexpr (GATES * UNITS % CHUNK != 0) write_operand(CHUNKS, GATES * UNITS + place.own_unit(), {});
        __syncthreads();
        float result[1][ELEMENTS];
        if constexpr (SINGLE_BLOCK) {
            meanwhile();
            multiply_for_own_units<smaller(SPLITS, CHUNKS), min_runs(GATES)>(weights, CHUNKS, result);
        } else {
            for_each_row_tile([&](auto count, int first) {
                multiply_and_send<decltype(count)::VALUE, CHUNKS, min_runs(GATES)>(weights, first);
            });
            if constexpr (CLUSTER) {
                in_cluster.receive(place.thread, parts_size() * sizeof(uint4), meanwhile);
                add_received_parts(result[0]);
                in_cluster.advance();
            } else {
                receive_parts(meanwhile);
                __syncthreads();
                add_partial_sums<SENDERS>(result);
            }
        }
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e)
            y[e] = IS_SCALED<Format> && SINGLE_BLOCK ? inverses[e] * result[0][e] : result[0][e];
    }

   private:
    const Tiling place;
    const int partial_sums, barriers;
    Exchange<uint4, IN_PLACE ? 1 : 2> exchange;
    ClusterExchange in_cluster;
    int rows = 0;        // that are exchanged and multiplied
    int to_receive = 0;  // vectors, by this thread

    __device__ uint4* operand() const {
        return dynamic_shared_memory() + (CLUSTER ? in_cluster.buffer() * (partial_sums / 2) : 0);
    }
    // Going backward, a cluster's two buffers lie in the place of the partial sums.
    __device__ uint4* received() const {
        return dynamic_shared_memory() + partial_sums + in_cluster.buffer() * parts_size();
    }
    static __device__ int gathered_chunks() { return Tiling::blocks() * UNITS / CHUNK; }
    static __device__ int parts_size() { return Tiling::blocks() * PER_SENDER; }  // the vectors that a block is sent
    // In vectors, for the parts in L2.
    __device__ int sender_stride() const { return IN_PLACE && exchange.phase ? parts_size() : PER_SENDER; }
    __device__ int receiver_stride() const { return IN_PLACE && exchange.phase ? PER_SENDER : parts_size(); }
    __device__ int received_row() const { return place.thread % PER_SENDER * 2 * PER_WORD / UNITS * 2; }

    // An element's partial sums for all gates, which move as vectors.
    template <int GATES>
    struct alignas(GATES > 2 ? 16 : 4 * GATES) Gates {
        float at[GATES];
    };

    // The table is [row][part][unit], and the padding spreads neighbouring rows over the banks.
    template <int PARTS, int GATES>
    __device__ Gates<GATES>& partial_sum(int row, int part, int unit) const {
        constexpr int PITCH = PARTS * UNITS * sizeof(Gates<GATES>) / sizeof(uint4) + 1;
        return reinterpret_cast<Gates<GATES>*>(dynamic_shared_memory() + partial_sums +
                                               row * PITCH)[part * UNITS + unit];
    }

    template <int PARTS, int GATES>
    __device__ __forceinline__ void add_partial_sums(float (&results)[GATES][ELEMENTS]) const {
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            Gates<GATES> parts[PARTS];
#pragma unroll
            for (int p = 0; p < PARTS; ++p) parts[p] = partial_sum<PARTS, GATES>(place.row(e), p, place.own_unit());
#pragma unroll
            for (int distance = 1; distance < PARTS; distance *= 2) {
#pragma unroll
                for (int p = 0; p + distance < PARTS; p += 2 * distance) {
                    for (int g = 0; g < GATES; ++g) parts[p].at[g] += parts[p + distance].at[g];
                }
            }
            for (int g = 0; g < GATES; ++g) results[g][e] = parts[0].at[g];
        }
    }

    // Calls body(count, first) for the live rows, two MMAs' worth at a time, which then share each load of weights.
    template <typename Body>
    __device__ __forceinline__ void for_each_row_tile(Body body) const {
        if constexpr (ROWS == MMA_ROWS) {
            body(Constant<1>(), 0);
        } else if constexpr (BLOCKS > 0) {
#pragma unroll 1
            for (int first = 0; first < ROWS; first += 2 * MMA_ROWS) body(Constant<2>(), first);
        } else {
#pragma unroll 1
            for (int first = 0; first < rows; first += 2 * MMA_ROWS) {
                if (first + MMA_ROWS < rows) {
                    body(Constant<2>(), first);
                } else {
                    body(Constant<1>(), first);
                }
            }
        }
    }

    static __device__ int operand_index(int chunks, unsigned column, unsigned row) {
        return ((row / MMA_ROWS * chunks + column / CHUNK) * MMA_ROWS + row % MMA_ROWS) * CHUNK + column % CHUNK;
    }

    __device__ __forceinline__ void write_operand(int chunks, unsigned column, const float (&x)[ELEMENTS]) {
        using Bits = typename Format::Bits;
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            reinterpret_cast<Bits*>(operand())[operand_index(chunks, column, place.row(e))] =
                Bits(Format::pack(Format::saturate(x[e])));
        }
    }

    // One for each row. Blocks that scale have no cluster, and so no other use for the barriers' place.
    __device__ float* inverse_scales() const { return reinterpret_cast<float*>(dynamic_shared_memory() + barriers); }

    template <int GATES>
    __device__ __forceinline__ void scale_rows(float (&x)[GATES][ELEMENTS], float (&inverses)[ELEMENTS]) const {
        static_assert(UNITS <= WARP && !CLUSTER, "a row's units must lie in one warp");
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            float largest = 0;
            for (int g = 0; g < GATES; ++g) largest = fmaxf(largest, fabsf(x[g][e]));
            for (int distance = UNITS / 2; distance; distance /= 2) {
                largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, distance));
            }
            const Scale scale(Scale::magnitude_of(largest));
            for (int g = 0; g < GATES; ++g) x[g][e] *= scale.factor();
            inverses[e] = scale.inverse();
            if (!SINGLE_BLOCK && place.own_unit() == 0) inverse_scales()[place.row(e)] = inverses[e];
        }
    }

    __device__ __forceinline__ void publish(const float (&x)[ELEMENTS]) {
        uint32_t* words = reinterpret_cast<uint32_t*>(exchange.at(0));
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            float own = Format::saturate(x[e]), neighbour = PER_WORD == 2 ? __shfl_xor_sync(0xffffffff, own, 1) : 0;
            uint32_t word = Format::pack_even(own, neighbour) | exchange.phase;
            bool is_due = place.thread % PER_WORD == 0 && (BLOCKS || place.row(e) / MMA_ROWS * MMA_ROWS < rows);
            store_coherent_if(is_due, words + operand_index(gathered_chunks(), place.unit, place.row(e)) / PER_WORD,
                              word);
        }
    }

    // The lanes that hold a vector of x share out the blocks to send it to.
    __device__ __forceinline__ void send_to_all(const float (&x)[ELEMENTS]) {
        constexpr int LANES = 4 * PER_WORD;
        const int first_lane = place.lane() / LANES * LANES;
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            float own = Format::saturate(x[e]), neighbour = PER_WORD == 2 ? __shfl_xor_sync(0xffffffff, own, 1) : 0;
            const uint32_t packed = Format::pack(own, neighbour);
            auto word = [&](int i) { return __shfl_sync(0xffffffff, packed, first_lane + i * PER_WORD); };
            const uint4 vector = {word(0), word(1), word(2), word(3)};
            uint4* target = operand() + operand_index(gathered_chunks(), place.unit, place.row(e)) / LANES;
#pragma unroll
            for (int first = 0; first < BLOCKS; first += LANES) {
                const int block = first + place.lane() % LANES;
                in_cluster.send_if(first + LANES <= BLOCKS || block < BLOCKS, block, target, vector);
            }
        }
    }

    // Ends an exchange by receiving the thread's share of the vectors from `start` on, which are VECTORS if that is
    // known. The share begins at `offset`.
    template <int VECTORS, typename Meanwhile, typename Consume>
    __device__ __forceinline__ void receive_all(int start, unsigned offset, int stride, Meanwhile meanwhile,
                                                Consume consume) {
        constexpr int COUNT = ceil_div(VECTORS, THREADS);
        const uint4* first = exchange.at(start + offset);
        meanwhile();
        if constexpr (COUNT == 0 || COUNT > 8) {
            receive<BATCH, FORWARD>(first, stride, COUNT && VECTORS % THREADS == 0 ? COUNT : to_receive, exchange.phase,
                                    consume);
        } else {
            const bool has_last = VECTORS % THREADS == 0 || (COUNT - 1) * THREADS + place.thread < VECTORS;
            const uint4* last = has_last ? first + (COUNT - 1) * stride : exchange.at(start);
            receive_batch<COUNT, FORWARD>(first, stride, last, exchange.phase, [&](int i, const uint4& vector) {
                if (i < COUNT - 1 || has_last) consume(i, vector);
            });
        }
        exchange.advance();
    }

    template <int N>
    __device__ __forceinline__ auto chunks_of(int first_row, int part, int chunks) const {
        const int tile = first_row / MMA_ROWS * chunks * WARP;
        if constexpr (WARPS_GATHER) {
            return PolledChunks<N, SPLITS, BLOCKS * UNITS / CHUNK>(exchange.at(tile), place.lane(), rows - first_row,
                                                                   part, exchange.phase);
        } else {
            return SharedChunks<N, SPLITS>(operand() + tile + place.lane(), part, chunks);
        }
    }

    // A warp takes 16 of the block's units, and the chunks part, part + SPLITS, ... Only PARTS of them may have any.
    template <int PARTS, int RUNS, int GATES, typename Weights>
    __device__ __forceinline__ void multiply_for_own_units(const Weights& weights, int chunks,
                                                           float (&results)[GATES][ELEMENTS]) {
        const int part = place.product_warp / UNIT_TILES,
                  unit = place.product_warp % UNIT_TILES * MMA_UNITS + place.lane() / 4;
        if (PARTS == SPLITS || part < PARTS) {
            for_each_row_tile([&](auto count, int first) {
                constexpr int N = decltype(count)::VALUE;
                // An MMA waits for the last one with the same sums, so a lone tile alternates between two.
                constexpr int CHAINS = GATES * N == 1 && SINGLE_BLOCK ? 2 : 1;
                Sums sums[CHAINS][GATES][N] = {};
                auto source = chunks_of<N>(first, part, chunks);
                weights.template for_each<GATES, RUNS>([&](int i, auto tile) {
                    uint4 x[N];
                    source.take(i, x);
#pragma unroll
                    for (int g = 0; g < GATES; ++g) {
                        const Tile own = tile(g);
#pragma unroll
                        for (int n = 0; n < N; ++n) Format::multiply(sums[0][g][n], own, x[n]);
                    }
                    if constexpr (CHAINS == 2) swap(sums[0][0][0], sums[1][0][0]);
                });
#pragma unroll
                for (int i = 0; i < 4 * N; ++i) {
                    Gates<GATES> of_element;
                    for (int g = 0; g < GATES; ++g) of_element.at[g] = sums[0][g][i / 4][i % 4];
                    if constexpr (CHAINS == 2) of_element.at[0] += sums[1][0][0][i];
                    int row = first + i / 4 * MMA_ROWS + place.lane() % 4 * 2 + i % 2;
                    if (ROWS == ELEMENTS * Tiling::ROW_STRIDE || row < ELEMENTS * Tiling::ROW_STRIDE)
                        partial_sum<PARTS, GATES>(row, part, unit + i % 4 / 2 * 8) = of_element;
                }
            });
        }
        __syncthreads();
        add_partial_sums<PARTS>(results);
    }

    static __device__ __forceinline__ void swap(Sums& a, Sums& b) {
        for (int i = 0; i < 4; ++i) {
            float kept = a[i];
            a[i] = b[i], b[i] = kept;
        }
    }

    // A warp takes the layer's units in runs of 32: runs warp, warp + 8, ... A lane's sums are two neighbouring units
    // of two rows, and a buffer is [receiver][sender][pair of rows][pair of units], or its transpose.
    template <int N, int CHUNKS, int RUNS, typename Weights>
    __device__ __forceinline__ void multiply_and_send(const Weights& weights, int first) {
        constexpr bool HOLDS_OPERAND = CHUNKS * N <= Format::MAX_HELD_CHUNKS;
        const int row = first + place.lane() % 4 * 2, per_receiver = receiver_stride() * PER_WORD;
        auto destination = [&](unsigned unit) {
            return (CLUSTER ? 0 : unit / UNITS * per_receiver) + unit % UNITS / 2;
        };
        Part* own = reinterpret_cast<Part*>((CLUSTER ? received() : exchange.at(0)) + blockIdx.x * sender_stride()) +
                    (destination(place.product_warp * 2 * MMA_UNITS) + row / 2 * (UNITS / 2) + place.lane() / 4);
        const uint4* chunks = operand() + first / MMA_ROWS * CHUNKS * WARP + place.lane();
        uint4 held[HOLDS_OPERAND ? CHUNKS : 1][N];
#pragma unroll
        for (int i = 0; HOLDS_OPERAND && i < CHUNKS * N; ++i) {
            held[i / N][i % N] = chunks[(i % N * CHUNKS + i / N) * WARP];
        }
        // Unrolled beyond the registers' tiles, the loads of the others would all come first, and spill.
        weights.template for_each<2 * CHUNKS, smaller(RUNS, Weights::REGISTER_TILES / (2 * CHUNKS))>([&](int i,
                                                                                                         auto tile) {
            const int runs = Tiling::blocks() * UNITS / (2 * MMA_UNITS);
            if (i >= BLOCKS * UNITS / (2 * MMA_UNITS * WARPS) && place.product_warp + i * WARPS >= runs) return;
            Sums sums[2][N] = {};
#pragma unroll
            for (int c = 0; c < CHUNKS; ++c) {
                const Tile pair[2] = {tile(2 * c), tile(2 * c + 1)};
#pragma unroll
                for (int n = 0; n < N; ++n) {
                    const uint4 x = HOLDS_OPERAND ? held[HOLDS_OPERAND ? c : 0][n] : chunks[(n * CHUNKS + c) * WARP];
                    for (int m = 0; m < 2; ++m) Format::multiply(sums[m][n], pair[m], x);
                }
            }
#pragma unroll
            for (int j = 0; j < 2 * N; ++j) {
                const int m = j % 2, n = j / 2;
                for (int k = 0; IS_SCALED<Format> && k < 4; ++k)
                    sums[m][n][k] *= inverse_scales()[row + n * MMA_ROWS + k % 2];
                const Part part = part_of(sums[m][n]);
                Part* target = own + (i * destination(WARPS * 2 * MMA_UNITS) + destination(m * MMA_UNITS));
                target += n * (MMA_ROWS / 2) * (UNITS / 2);
                if constexpr (CLUSTER) {
                    in_cluster.send_if(true, (place.product_warp + i * WARPS) * 2 * MMA_UNITS / UNITS, target, part);
                } else {
                    store_coherent_if(BLOCKS || row + n * MMA_ROWS < rows, target, part);
                }
            }
            // Otherwise the compiler holds these parts back until the last run is done, and all go in one burst.
            if (PER_WORD == 1 && BLOCKS) __syncwarp();
        });
    }

    __device__ __forceinline__ Part part_of(const Sums& sums) const {
        using Sent = typename Format::Sent;
        auto with_phase = [&](float low, float high) {
            return CLUSTER ? Sent::pack(low, high) : Sent::pack_even(low, high) | exchange.phase;
        };
        if constexpr (PER_WORD == 2) {
            return {with_phase(sums[0], sums[2]), Sent::pack(sums[1], sums[3])};
        } else {
            return {with_phase(sums[0], 0), Sent::pack(sums[2]), with_phase(sums[1], 0), Sent::pack(sums[3])};
        }
    }

    __device__ __forceinline__ void add_received_parts(float (&y)[ELEMENTS]) const {
        const auto values = reinterpret_cast<const typename Format::Bits*>(received());
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            const unsigned row = place.row(e), unit = place.own_unit();
            const int index = (row / 2 * (UNITS / 2) + unit / 2) * 4 + row % 2 * 2 + unit % 2;
            float sums[2] = {};
#pragma unroll
            for (int sender = 0; sender < BLOCKS; ++sender) {
                sums[sender % 2] +=
                    __uint_as_float(uint32_t(values[sender * ROWS * UNITS + index]) << 16 * (PER_WORD - 1));
            }
            y[e] = sums[0] + sums[1];
        }
    }

    // A thread adds up one vector of every SENDERS-th sender: WIDTH units of two rows.
    template <typename Meanwhile>
    __device__ __forceinline__ void receive_parts(Meanwhile meanwhile) {
        constexpr int WIDTH = 2 * PER_WORD;
        const int unit = place.thread % PER_SENDER * WIDTH % UNITS, row = received_row();
        struct alignas(4 * WIDTH) Units {
            float at[WIDTH];
        } totals[2] = {};
        auto add = [&](int, const uint4& vector) {
            const uint32_t words[4] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if constexpr (PER_WORD == 2) {
                    totals[i % 2].at[i / 2 * 2] += __uint_as_float(words[i] << 16);
                    totals[i % 2].at[i / 2 * 2 + 1] += __uint_as_float(words[i] & 0xffff0000);
                } else {
                    totals[i / 2].at[i % 2] += __uint_as_float(words[i]);
                }
            }
        };
        const unsigned offset = place.thread + place.thread / PER_SENDER * (sender_stride() - PER_SENDER);
        receive_all<BLOCKS * PER_SENDER>(blockIdx.x * receiver_stride(), offset, SENDERS * sender_stride(), meanwhile,
                                         add);
        for (int i = 0; i < 2; ++i) {
            reinterpret_cast<Units&>(partial_sum<SENDERS, 1>(row + i, place.thread / PER_SENDER, unit)) = totals[i];
        }
    }
};
