// Both passes of 'tf32'.
#include "recurrent/builtin_launch.cuh"

int launch_tf32(const PersistentCall& call) {
    return call.gradients ? launch_pass<builtin::Backward, Tf32>(call) : launch_pass<builtin::Forward, Tf32>(call);
}
