/* Prepares a module to be written as a .pte. ExecuTorch lacks our CPU kernels, so every node must be on the NPU. */
#include <string.h>

#include "executorch/executorch.h"
#include "ir/rewrite.h"

static hx_status check_unshared(const hx_module *module, const hx_method *writer, const char *state, hx_error *error) {
    for (const hx_method *other = module->methods.items; other < module->methods.items + module->methods.count; other++)
        for (size_t i = 0; other != writer && i < other->graph->variable_count; i++)
            if (strcmp(other->graph->variables[i].value->name, state) == 0)
                return hx_fail(error, HX_UNSUPPORTED,
                               "%s and %s share the state %s, but ExecuTorch gives each method its own. Pass it as an "
                               "input and an output, or write a .hxp",
                               writer->name, other->name, state);
    return HX_OK;
}

hx_status hx_check_pte_state(const hx_module *module, hx_error *error) {
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_method *method = &module->methods.items[m];
        for (size_t i = 0; i < method->graph->variable_count; i++) {
            const hx_variable *variable = &method->graph->variables[i];
            if (variable->update) HX_TRY(check_unshared(module, method, variable->value->name, error));
        }
    }
    return HX_OK;
}

/* A copy of `x` that the NPU makes. An int64 is copied by casting, since HTP has no other op for that type. */
static hx_value *copy_on_npu(hx_builder *b, hx_value *x) {
    if (x->type.dtype != HX_I64) return hx_emit(b, HX_OP_RESHAPE, &x, 1, &(hx_attr){.shape = x->type.shape});
    hx_value *narrow = hx_cast(b, hx_made_by(x, HX_OP_CAST) ? x->producer->in[0] : x, HX_I32);
    return hx_emit(b, HX_OP_CAST, &narrow, 1, &(hx_attr){.cast.dtype = HX_I64});
}

static void copy_borrowed_updates(hx_builder *b, void *user) {
    (void)user;
    hx_build_for(b, NULL);
    for (size_t i = 0; i < b->variables.count; i++) {
        hx_variable variable = b->variables.items[i];
        if (!variable.update || variable.update == variable.value) continue;
        bool is_borrowed = variable.update->role != HX_COMPUTED;
        for (size_t j = 0; j < i; j++) is_borrowed |= b->variables.items[j].update == variable.update;
        if (is_borrowed) hx_set_update(b, variable.value, copy_on_npu(b, variable.update));
    }
}

hx_status hx_separate_updates(hx_graph **graph, hx_error *error) {
    const hx_rewriter rewriter = {.finish = copy_borrowed_updates, .verbatim = true};
    return (*graph)->variable_count ? hx_rewrite_in_place(graph, &rewriter, error) : HX_OK;
}
