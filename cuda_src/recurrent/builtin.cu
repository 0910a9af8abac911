// The persistent kernels of the built-in cells.
#include "recurrent/builtin_launch.cuh"

int quagga_persistent(void* stream, const Plan* plan, const Launch* launch, const Recurrence* layer,
                      const RecurrenceGradients* gradients) {
    const PersistentCall call = {stream, *plan, *launch, *layer, gradients};
    if (plan->format == FORMAT_FLOAT32) return launch_float32(call);
    if (plan->format == FORMAT_SCALED_FLOAT16) return launch_scaled_float16(call);
    if (plan->format == FORMAT_TF32) return launch_tf32(call);
    if (plan->format != (gradients ? FORMAT_BFLOAT16 : FORMAT_FLOAT16)) return cudaErrorInvalidValue;
    return gradients ? launch_bfloat16(call) : launch_float16(call);
}
