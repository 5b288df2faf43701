/* A context from ExecuTorch's compiler runs as it is: an NPU partition without a body. */
#include <math.h>
#include <string.h>

#include "executorch/qnn_delegate.h"
#include "executorch/stages.h"

/* Without a body, nothing can calibrate, differentiate or check the graph around it. */
static hx_status check_options(const hx_adopter *adopter, const hx_npu_context *context, hx_error *error) {
    const hx_compile_options *options = &adopter->c->options;
    if (adopter->survey) return HX_OK;
    if (!options->output_path)
        return hx_fail(error, HX_BAD_ARGUMENT, "a context has no graph to compare with: give the model's .pt2");
    if (adopter->c->target || options->precision != HX_PRECISION_FP32 || options->pins.count ||
        options->trainable.count || options->min_sqnr.count || options->cpu_twin)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "it is already compiled for %s, and runs as it is. To choose an SoC or a precision, or to train "
                       "or check the model, compile its .pt2",
                       context->soc);
    return HX_OK;
}

/* Each method maps the file anew, so a context that several share is known by its contents. */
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
    hx_module *module = &adopter->c->module;
    hx_qnn_delegate qnn;
    hx_qnn_description description;
    HX_TRY(hx_qnn_delegate_unwrap(delegate, &qnn, error));
    HX_TRY(check_options(adopter, &qnn.context, error));
    HX_TRY(hx_qnn_describe(&adopter->describer, &qnn.context, method, &module->ir.arena, &description, error));
    HX_TRY(hx_qnn_delegate_match(&description, qnn.keeps_input_order, &module->ir.arena, out, error));
    qnn.context.shares_weights &= description.graph_count > 1;
    return keep_context(module, &qnn.context, &out->context, error);
}

void hx_adopter_start(hx_adopter *adopter, hx_compilation *c, bool survey) {
    *adopter = (hx_adopter){{adopter, adopt}, c, survey, {c->options.qnn_dir}};
}

void hx_adopter_stop(hx_adopter *adopter) { hx_worker_stop(&adopter->describer.worker); }

void hx_report_adopted_contexts(hx_compilation *c) {
    int64_t partitions = 0;
    hx_forget_cpu_nodes(c);
    for (size_t m = 0; m < c->module.methods.count; m++) {
        const hx_graph *graph = c->module.methods.items[m].graph;
        for (size_t i = 0; graph && i < graph->node_count; i++) {
            const hx_node *node = graph->nodes[i];
            if (node->opaque && node->opaque->kind == HX_OPAQUE_NPU)
                partitions++;
            else if (node->sources && strcmp(hx_node_source(node)->op, HX_DELEGATE_OP) != 0)
                hx_report_cpu_node(c, m, hx_node_source(node), "the .pte does not delegate it");
        }
    }
    hx_json_put_text(c->report, "soc", c->module.contexts.items[0].soc);
    if (c->options.output_path) hx_json_put_text(c->report, "precision", "as delegated");
    hx_json_put_int(c->report, "npu_partitions", partitions);
    hx_json_put_real(c->report, "npu_mac_share", NAN); /* a context does not tell its MACs */
}
