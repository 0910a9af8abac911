// What the instructions of cuda_src/common/cluster.cuh do, as the PTX manual describes them.
#pragma once

#include "common/ptx.cuh"

#define HAS_CLUSTERS 1

struct Barrier {
    int32_t pending_bytes;
    uint16_t has_arrival, parity;

    void end_phase_if_complete() {
        if (has_arrival && !pending_bytes) has_arrival = 0, parity ^= 1;
    }
};

inline void initialize(Barrier* barrier) { *barrier = {}; }

inline void expect_bytes(Barrier* barrier, int bytes) {
    if (barrier->has_arrival) abort();
    barrier->pending_bytes += bytes, barrier->has_arrival = 1;
    barrier->end_phase_if_complete();
}

inline bool has_ended(Barrier* barrier, uint32_t parity) {
    emulator::yield();
    return barrier->parity != parity;
}

inline void synchronize_cluster() {
    emulator::wait((emulator::current->block - blockIdx.x)->of_cluster, gridDim.x * blockDim.x);
}

template <typename T>
void store_to_block_if(bool condition, int block, T* target, const T& value, Barrier* barrier) {
    if (!condition) return;
    if (block >= gridDim.x || uintptr_t(target) % sizeof(T)) abort();
    const auto own = reinterpret_cast<char*>(dynamic_shared_memory());
    const auto other = reinterpret_cast<char*>(emulator::current->block[block - int(blockIdx.x)].shared.data());
    *reinterpret_cast<T*>(other + (reinterpret_cast<char*>(target) - own)) = value;
    barrier = reinterpret_cast<Barrier*>(other + (reinterpret_cast<char*>(barrier) - own));
    barrier->pending_bytes -= sizeof(T);
    barrier->end_phase_if_complete();
}
