/* Builds the names and nodes of the exported graph that the translator produces. */
#include <string.h>

#include "import/pte/translator.h"

void hx_translator_fail(hx_translator *t, hx_status code, const char *format, ...) {
    if (!hx_translating(t)) return;
    va_list arguments;
    va_start(arguments, format);
    hx_error_vset(t->error, code, format, arguments);
    va_end(arguments);
    t->status = code;
}

bool hx_translator_expect(hx_translator *t, bool holds, const char *fault) {
    if (!holds)
        hx_translator_fail(t, HX_BAD_MODEL, "the ExecuTorch program is corrupt: instruction %zu of %s %s", t->position,
                           t->method->name, fault);
    return holds && hx_translating(t);
}

void *hx_translator_allocated(hx_translator *t, void *memory) {
    if (!memory) hx_translator_fail(t, HX_NO_MEMORY, "out of memory");
    return memory;
}

const char *hx_translator_text(hx_translator *t, const char *text) {
    return hx_translator_allocated(t, (void *)text) ? text : "";
}

/* Declares a tensor's sizes. A .pte has only upper bounds for a dynamic tensor, so each of its sizes becomes a
 * symbol. */
static void declare_sizes(hx_translator *t, hx_declared *value, const hx_pte_tensor *tensor) {
    const hx_shape *shape = &tensor->type.shape;
    hx_size *sizes = hx_translator_allocated(t, HX_NEW(t->arena, hx_size, 2 * (size_t)shape->rank));
    if (!sizes) return;
    value->rank = shape->rank;
    value->sizes = sizes;
    value->strides = sizes + shape->rank;
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        int axis = tensor->order[i];
        sizes[axis].number = shape->dims[axis];
        value->strides[axis] = (hx_size){tensor->is_dynamic ? "" : NULL, stride};
        stride *= HX_MAX(shape->dims[axis], 1);
        if (tensor->is_dynamic)
            sizes[axis].expression =
                hx_translator_text(t, hx_arena_printf(t->arena, "s%zu", value->id * HX_MAX_RANK + (size_t)axis));
    }
}

hx_declared *hx_declare(hx_translator *t, const char *name, const hx_pte_tensor *tensor) {
    hx_declared *value = hx_translator_allocated(t, HX_NEW(t->arena, hx_declared, 1));
    if (!value) return &t->spare;
    *value = (hx_declared){.id = t->archive->exported.value_count++, .name = name, .number = {"", -1}};
    if (!tensor) return value;
    value->is_tensor = value->on_cpu = true;
    value->unsupported = tensor->unsupported;
    value->dtype = tensor->type.dtype;
    declare_sizes(t, value, tensor);
    return value;
}

const char *hx_node_name(hx_translator *t, const char *op) {
    const char *name = op + strcspn(op, ".");
    name += strspn(name, "._");
    return hx_translator_text(t, hx_arena_printf(t->lasting, "%.*s_%zu", (int)strcspn(name, "."), name, t->position));
}

void hx_add_node(hx_translator *t, const char *op, hx_arguments inputs, hx_arguments outputs, const char *refusal) {
    bool has_result = outputs.count > 0 && outputs.items[0].kind == HX_ARGUMENT_VALUE;
    hx_source source = {has_result ? outputs.items[0].value->name : hx_node_name(t, op), op, "", t->location};
    hx_exported_node node = {.source = hx_translator_allocated(t, hx_arena_copy(t->lasting, &source, 1, sizeof source)),
                             .inputs = hx_listed(inputs),
                             .outputs = hx_listed(outputs),
                             .refusal = refusal};
    HX_TRANSLATOR_PUSH(t, t->nodes, node);
}

hx_declared *hx_apply(hx_translator *t, const char *op, hx_argument first, const hx_argument *second,
                      const hx_pte_tensor *result) {
    hx_declared *value = hx_declare(t, "", result);
    value->name = hx_translator_text(t, hx_arena_printf(t->lasting, "%s_%zu", hx_node_name(t, op), value->id));
    hx_arguments inputs = {0}, outputs = {0};
    HX_TRANSLATOR_PUSH(t, &inputs, first);
    if (second) HX_TRANSLATOR_PUSH(t, &inputs, *second);
    HX_TRANSLATOR_PUSH(t, &outputs, hx_value_argument("", value));
    hx_add_node(t, op, inputs, outputs, NULL);
    return value;
}
