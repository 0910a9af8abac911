// What the instructions of cuda_src/common/cluster.cuh do, as the PTX manual describes them.
#pragma once

#include "common/ptx.cuh"

#define HAS_CLUSTERS 1

struct Barrier {
    int32_t pending_bytes;
    uint8_t threads, arrivals, parity;

    void count(int new_arrivals, int bytes) {
        arrivals += new_arrivals, pending_bytes += bytes;
        if (arrivals > threads) abort();
        if (arrivals == threads && !pending_bytes) arrivals = 0, parity ^= 1;
    }
};

template <typename T>
T* in_block(int block, T* own) {
    if (block >= gridDim.x || uintptr_t(own) % sizeof(T)) abort();
    uint4* other = emulator::current->block[block - int(blockIdx.x)].shared.data();
    return reinterpret_cast<T*>(uintptr_t(other) + (uintptr_t(own) - uintptr_t(dynamic_shared_memory())));
}

inline void initialize(Barrier* barrier, int threads = 1) { *barrier = {0, uint8_t(threads)}; }
inline void expect_bytes(Barrier* barrier, int bytes) { barrier->count(1, bytes); }

inline void arrive_if(bool condition, Barrier* barrier) {
    if (condition) barrier->count(1, 0);
}

inline bool has_ended(Barrier* barrier, uint32_t parity) {
    emulator::yield();
    return barrier->parity != parity;
}

inline void synchronize_cluster() {
    emulator::wait((emulator::current->block - blockIdx.x)->of_cluster, gridDim.x * blockDim.x);
}

inline void copy_in_bulk(uint4* target, const uint4* source, int bytes, Barrier* barrier) {
    if (!bytes || (uintptr_t(source) | bytes) % sizeof(uint4)) abort();
    memcpy(target, source, bytes);
    barrier->count(0, -bytes);
}

inline void prefetch_in_bulk(const char*, int) {}
inline void fence_for_bulk_copies() {}

template <typename T>
void store_to_block_if(bool condition, int block, T* target, const T& value, Barrier* barrier) {
    if (!condition) return;
    *in_block(block, target) = value;
    in_block(block, barrier)->count(0, -int(sizeof(T)));
}
