/* A call to a custom op that stays whole: an opaque node that a plug-in's kernel computes, or a QNN op package.
 *
 * The kernel, or else the node's body, works in real terms. Around it, quantized operands are dequantized and results
 * are quantized, as for any node. Only an op of a package has a body, which stands in for it off the NPU. */
#ifndef HX_IR_CUSTOM_OP_H
#define HX_IR_CUSTOM_OP_H

#include "hexcast/plugin.h"
#include "ir/builder.h"

/* Allocated in the hx_ir's arena. */
typedef struct hx_custom_op {
    hx_op_call call;       /* without buffers */
    const char *writes;    /* as the kernel declared them, or ""; NULL if the node has a body instead */
    const size_t *written; /* the operands of which the last results are the new contents */
    size_t written_count;
    const char *package, *type; /* of the QNN op, or NULL */
    hx_op_kernel_fn *run;       /* NULL while no kernel is bound */
    void *user;
} hx_custom_op;

/* Whether a name as users write it, with or without an overload, covers an hx_op_call's op. */
bool hx_names_op(const char *name, const char *op);

/* Fills in the call's counts and tensor descriptions from the opaque's types. False when out of memory. */
bool hx_custom_op_describe(hx_arena *arena, const hx_opaque *opaque, hx_custom_op *custom);

static inline bool hx_is_package_op(const hx_node *node) {
    return hx_custom_op_of(node) && node->opaque->custom->package;
}

/* The node again, with an encoding or NULL for each result. */
void hx_emit_custom_op(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_quant *const *quants,
                       hx_value **out);

/* Says that the op has no kernel, and how to give it one. */
hx_status hx_fail_without_kernel(const hx_custom_op *custom, hx_error *error);

#endif
