// How the blocks of a group that is a cluster pass data to each other: each writes straight into the others' shared
// memory, where a barrier counts the bytes that have come.
//
// Exchange n uses buffer and barrier n % 2. Neither is used again too soon: a block sends n + 2 only after all of n + 1
// has reached it, which every warp of every block sent after reading n.
#pragma once

#include "common/cluster.cuh"
#include "recurrent/exchange.cuh"

class ClusterExchange {
   public:
    // Its two barriers are a vector of shared memory.
    __device__ explicit ClusterExchange(int offset) : offset(offset) {}

    // The cluster must then be synchronised.
    __device__ void set_up() const {
        if (threadIdx.x < 2) initialize(barriers() + threadIdx.x);
    }

    __device__ int buffer() const { return count % 2; }
    __device__ void advance() { ++count; }

    template <typename T>
    __device__ void send_if(bool condition, int block, T* target, const T& value) const {
        store_to_block_if(condition, block, target, value, barriers() + buffer());
    }

    template <typename Meanwhile>
    __device__ __forceinline__ void receive(unsigned thread, int bytes, Meanwhile meanwhile) const {
        if (thread == 0) expect_bytes(barriers() + buffer(), bytes);
        meanwhile();
        await_phase(barriers() + buffer(), count / 2 % 2);
    }

   private:
    const int offset;
    unsigned count = 0;

    __device__ Barrier* barriers() const { return reinterpret_cast<Barrier*>(dynamic_shared_memory() + offset); }
};
