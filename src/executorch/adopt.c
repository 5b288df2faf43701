/* A context that ExecuTorch's compiler made is run unchanged, as an NPU partition that has no body. */
#include <string.h>

#include "executorch/executorch.h"
#include "executorch/qnn_delegate.h"

static hx_status check_adoption(hx_adoption adoption, const hx_npu_context *context, hx_error *error) {
    if (adoption == HX_REFUSE_TO_COMPARE)
        return hx_fail(error, HX_BAD_ARGUMENT, "a context has no graph to compare with: give the model's .pt2");
    if (adoption == HX_REFUSE_TO_RECOMPILE)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "it is already compiled for %s, and runs as it is. To choose an SoC or a precision, or to train "
                       "or check the model, compile its .pt2",
                       context->soc);
    return HX_OK;
}

/* Adds a context to the module. Each method maps the file again, so a shared context is recognized by its contents. */
static hx_status keep_context(hx_module *module, const hx_npu_context *context, size_t *out_index, hx_error *error) {
    for (*out_index = 0; *out_index < module->contexts.count; ++*out_index) {
        const hx_npu_context *kept = &module->contexts.items[*out_index];
        if (kept->soc_id != context->soc_id)
            return hx_fail(error, HX_BAD_ARGUMENT, "it is for %s, but an earlier one is for %s", context->soc,
                           kept->soc);
        if (kept->size == context->size && memcmp(kept->data, context->data, context->size) == 0) return HX_OK;
    }
    if (!HX_PUSH(&module->ir.arena, &module->contexts, *context)) return hx_fail_memory(error);
    hx_blob_retain(context->blob);
    return HX_OK;
}

static hx_status adopt(void *user, const hx_pte_delegate *delegate, const char *method, hx_delegate_graph *out,
                       hx_error *error) {
    hx_adopter *adopter = user;
    hx_module *module = adopter->module;
    hx_qnn_delegate qnn;
    hx_qnn_description description;
    HX_TRY(hx_qnn_delegate_unwrap(delegate, &qnn, error));
    HX_TRY(check_adoption(adopter->adoption, &qnn.context, error));
    HX_TRY(hx_qnn_describe(&adopter->describer, &qnn.context, method, &module->ir.arena, &description, error));
    HX_TRY(hx_qnn_delegate_match(&description, qnn.keeps_input_order, &module->ir.arena, out, error));
    qnn.context.shares_weights &= description.graph_count > 1;
    return keep_context(module, &qnn.context, &out->context, error);
}

void hx_adopter_start(hx_adopter *adopter, hx_module *module, hx_adoption adoption, const char *qnn_dir) {
    *adopter = (hx_adopter){{adopter, adopt}, module, adoption, {qnn_dir}};
}

void hx_adopter_stop(hx_adopter *adopter) { hx_worker_stop(&adopter->describer.worker); }
