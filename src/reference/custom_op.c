/* Calls the kernel that a plug-in supplies for a custom op. */
#include "ir/custom_op.h"
#include "reference/kernels.h"

hx_status hx_call_plugin_kernel(const hx_custom_op *custom, const void *const *in, void *const *out, hx_error *error) {
    if (!custom->run) return hx_fail_without_kernel(custom, error);
    hx_op_call call = custom->call;
    call.inputs = in;
    call.outputs = out;
    for (size_t i = 0; i < custom->written_count; i++) {
        size_t result = call.output_count - custom->written_count + i, bytes = call.output_info[result]->bytes;
        if (bytes) memcpy(out[result], in[custom->written[i]], bytes);
    }
    hx_error failure;
    failure.message[0] = '\0';
    hx_status status = custom->run(custom->user, &call, &failure);
    if (status == HX_OK) return HX_OK;
    /* A QNN status from a plug-in would make the compiler blame the NPU, so it becomes HX_BAD_INPUT. */
    bool is_plain = (unsigned)status < HX_QNN_MISSING || status == HX_CANCELLED || status == HX_INTERNAL;
    return hx_fail(error, is_plain ? status : HX_BAD_INPUT, "the kernel of %s failed: %.*s", call.op,
                   (int)sizeof failure.message - 1, *failure.message ? failure.message : "it gave no reason");
}
