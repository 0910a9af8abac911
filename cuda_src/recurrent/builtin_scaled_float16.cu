// Both passes of 'mixed' on a GPU without bfloat16, whose arrays are all float32.
#include "recurrent/builtin_launch.cuh"

int launch_scaled_float16(const PersistentCall& call) {
    return with_cell(call.layer.cell, [&](auto cell) {
        using Cell = decltype(cell);
        return call.gradients ? launch_narrow<builtin::Backward<Cell, float>, ScaledFloat16>(call)
                              : launch_narrow<builtin::Forward<Cell, float>, Float16>(call);
    });
}
