// The forward passes of 'mixed'. The built-in cells' h lies within ±1, so float16 has range enough.
#include "recurrent/builtin_launch.cuh"

int launch_float16(const PersistentCall& call) { return launch_pass<builtin::Forward, Float16>(call); }
