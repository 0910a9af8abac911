// Both passes of 'fp32'.
#include "recurrent/builtin_launch.cuh"

int launch_float32(const PersistentCall& call) {
    return call.gradients ? launch_pass<builtin::Backward, Float32>(call)
                          : launch_pass<builtin::Forward, Float32>(call);
}
