// Launching the built-in programs. Each format has a file of its own, so that they compile side by side.
#pragma once

#include "recurrent/builtin.cuh"
#include "recurrent/persistent.cuh"

struct PersistentCall {
    void* stream;
    const Plan& plan;
    const Launch& launch;
    const Recurrence& layer;
    const RecurrenceGradients* gradients;  // None, going forward.
};

int launch_float16(const PersistentCall& call);
int launch_bfloat16(const PersistentCall& call);
int launch_tf32(const PersistentCall& call);
int launch_float32(const PersistentCall& call);
int launch_scaled_float16(const PersistentCall& call);

template <typename Program, typename Format, typename Tiling, typename... Others>
int launch_tiling(const PersistentCall& call) {
    const Plan& plan = call.plan;
    if (plan.units != Tiling::UNITS || plan.elements != Tiling::ELEMENTS || plan.fixed_blocks != Tiling::BLOCKS ||
        plan.cluster != Tiling::CLUSTER || plan.register_tiles != Tiling::REGISTER_TILES) {
        if constexpr (sizeof...(Others) > 0) return launch_tiling<Program, Format, Others...>(call);
        return cudaErrorInvalidValue;
    }
    constexpr bool ON_TURING = Format::PER_WORD == 2 && std::is_same_v<typename Program::Element, float>;
    auto kernel = persistent<Program, Format, Tiling, ON_TURING>;
    RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, plan.shared_limit));
    cudaLaunchAttribute together = {
        cudaLaunchAttributeCooperative};  // Blocks that wait for each other must be resident.
    together.val.cooperative = 1;
    if (Tiling::CLUSTER) {
        together.id = cudaLaunchAttributeClusterDimension;
        together.val.clusterDim = {Tiling::BLOCKS, 1, 1};
        RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    }
    return launch_with(Tiling::SINGLE_BLOCK ? nullptr : &together, plan.shared_bytes, kernel,
                       dim3(plan.blocks, plan.groups), THREADS, call.stream, call.launch,
                       typename Program::Arguments(call.layer, call.gradients));
}

// Weights get the registers that the rest of a step leaves unspilled. This and the lists of tilings are those of
// pyquagga/backends/gpu/persistent/tilings.py.
template <typename Format>
constexpr int register_tiles(bool forward, int units, int elements, int blocks) {
    if (forward && units == MMA_UNITS && blocks) return std::is_same_v<Format, Float32> ? 12 : 16 - elements / 2 * 2;
    if (std::is_same_v<Format, Float32>) return (forward ? 16 : 12) - elements / 2 * 4;
    return forward ? 20 - elements / 2 * 2 : 16 - elements / 4 * 2;
}

template <int UNITS, int ELEMENTS, int BLOCKS = 0, bool CLUSTER = false>
struct Choice {
    template <typename Program, typename Format>
    using For =
        Tiling<UNITS, ELEMENTS, BLOCKS, CLUSTER, register_tiles<Format>(Program::FORWARD, UNITS, ELEMENTS, BLOCKS)>;
};

template <int UNITS, int ELEMENTS, int BLOCKS>
using Cluster = Choice<UNITS, ELEMENTS, BLOCKS, true>;

template <typename Program, typename Format, typename... Choices>
int launch_among(const PersistentCall& call) {
    return launch_tiling<Program, Format, typename Choices::template For<Program, Format>...>(call);
}

// Among those that every format has, and `More`.
template <typename Program, typename Format, typename... More>
int launch_narrow(const PersistentCall& call) {
    return launch_among<Program, Format, Choice<32, 1, 1>, Choice<16, 1>, Choice<16, 2>, Choice<32, 1>, Choice<32, 2>,
                        More...>(call);
}

// Among those that every format from sm_80 on has, and `More`.
template <typename Program, typename Format, typename... More>
int launch_choice(const PersistentCall& call) {
    return launch_narrow<Program, Format, Choice<64, 1, 1>, Cluster<32, 1, 4>, Cluster<32, 1, 8>, More...>(call);
}

template <template <typename, typename> typename Pass, typename Format>
int launch_pass(const PersistentCall& call) {
    return with_cell(call.layer.cell, [&](auto cell) {
        if constexpr (Format::PER_WORD == 2) {
            return launch_choice<Pass<decltype(cell), bfloat16>, Format, Choice<128, 1, 1>, Choice<128, 4, 1>,
                                 Choice<32, 4>, Choice<64, 2>, Choice<64, 4>, Choice<32, 1, 8>, Choice<32, 1, 16>,
                                 Choice<32, 2, 12>, Choice<32, 2, 32>, Choice<64, 2, 4>, Choice<64, 4, 4>,
                                 Cluster<32, 2, 12>, Cluster<64, 2, 8>>(call);
        } else if constexpr (std::is_same_v<Format, Tf32>) {
            return launch_choice<Pass<decltype(cell), float>, Format, Choice<32, 1, 4>, Choice<32, 1, 8>,
                                 Choice<32, 1, 16>, Choice<16, 1, 64>, Choice<16, 2, 64>>(call);
        } else {
            return launch_choice<Pass<decltype(cell), float>, Format, Choice<16, 2, 64>>(call);
        }
    });
}
