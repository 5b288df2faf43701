/* Calls a custom op's kernel, or runs its body, in real terms. */
#include "ir/custom_op.h"
#include "reference/kernels.h"

static hx_status call_kernel(const hx_custom_op *custom, const void *const *in, void *const *out, hx_error *error) {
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
    /* QNN's statuses would have the compiler look for a fault on the NPU. */
    bool is_plain = (unsigned)status < HX_QNN_MISSING || status == HX_CANCELLED || status == HX_INTERNAL;
    return hx_fail(error, is_plain ? status : HX_BAD_INPUT, "the kernel of %s failed: %.*s", call.op,
                   (int)sizeof failure.message - 1, *failure.message ? failure.message : "it gave no reason");
}

static hx_status compute(const hx_opaque *opaque, const void *const *in, void *const *out, hx_error *error) {
    if (!opaque->body) return call_kernel(opaque->custom, in, out, error);
    return hx_reference_run(opaque->body, &(hx_reference_call){.inputs = in, .outputs = out}, error);
}

size_t hx_custom_op_scratch_bytes(const hx_node *node) {
    size_t bytes = 0;
    for (int i = 0; i < node->input_count; i++) bytes += sizeof(void *) + hx_real_copy_bytes(node->in[i]);
    for (int i = 0; i < node->output_count; i++) bytes += sizeof(void *) + hx_real_copy_bytes(node->out[i]);
    return bytes;
}

hx_status hx_run_custom_op(const hx_node *node, const void *const *in, void *const *out, void *scratch,
                           hx_error *error) {
    const void **real_in = (const void **)scratch;
    void **real_out = (void **)scratch + node->input_count;
    char *spare = (char *)(real_out + node->output_count);
    for (int i = 0; i < node->input_count; i++) {
        real_in[i] = node->in[i]->type.quant ? spare : in[i];
        if (node->in[i]->type.quant) hx_dequantize_data(&node->in[i]->type, in[i], (float *)spare);
        spare += hx_real_copy_bytes(node->in[i]);
    }
    for (int i = 0; i < node->output_count; i++) {
        real_out[i] = node->out[i]->type.quant ? spare : out[i];
        spare += hx_real_copy_bytes(node->out[i]);
    }
    HX_TRY(compute(node->opaque, real_in, real_out, error));
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i]->type.quant) hx_quantize_data(&node->out[i]->type, real_out[i], out[i]);
    return HX_OK;
}
