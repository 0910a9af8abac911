// The backward passes of 'mixed'. Gradients need bfloat16's range.
#include "recurrent/builtin_launch.cuh"

int launch_bfloat16(const PersistentCall& call) { return launch_pass<builtin::Backward, Bfloat16>(call); }
