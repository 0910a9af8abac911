// What a persistent kernel gets besides its program's arguments. pyquagga/backends/gpu/persistent/ fills it in.
#pragma once

enum { MAX_PRODUCTS = 4, MAX_GATES = 8 };

// The grid is (blocks of a group, groups). Offsets in shared memory count vectors of 16 bytes; the operand is at 0.
typedef struct {
    int steps;
    int batch;
    int width;                          // units
    int rows;                           // of a batch tile
    int partial_sums;                   // their offset
    int barriers;                       // that of the products' and the row sums', and then of the latter's buffers
    int tiles[MAX_PRODUCTS];            // of weights, for each warp
    int shared_weights[MAX_PRODUCTS];   // the offset of those that the registers do not hold
    const void* weights[MAX_PRODUCTS];  // as quagga_pack_weights left them
    void* exchange;                     // the products' exchange buffers, with all bits set
    void* row_sums;                     // those of the sums over rows, likewise
    float* accumulated;                 // (groups * THREADS / UNITS, ACCUMULATORS, width)
} Launch;
