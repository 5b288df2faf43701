/* A custom op that is not decomposed: an opaque node, computed by a plug-in's kernel or by a QNN op package.
 *
 * The kernel works on unquantized data; as for any node, operands are dequantized and results are quantized around it.
 * An op from a QNN package has a body instead of a kernel. The body computes the op when it is not on the NPU. */
#ifndef HX_IR_CUSTOM_OP_H
#define HX_IR_CUSTOM_OP_H

#include "hexcast/plugin.h"
#include "ir/builder.h"

/* Allocated in the hx_ir's arena. */
typedef struct hx_custom_op {
    hx_op_call call;       /* describes the call; its buffer pointers are NULL */
    const char *writes;    /* the arguments that the kernel mutates, or ""; NULL if the node has a body */
    const size_t *written; /* indices of the mutated operands; the last results are their new contents */
    size_t written_count;
    const char *package, *type; /* of the QNN op, or NULL */
    hx_op_kernel_fn *run;       /* NULL while no kernel is bound */
    void *user;
} hx_custom_op;

/* Whether a user's `name` matches `op`. A name without an overload, such as my::mul3, matches every overload. */
bool hx_names_op(const char *name, const char *op);

/* Fills in the call's counts and tensor descriptions from the opaque's types. False when out of memory. */
bool hx_custom_op_describe(hx_arena *arena, const hx_opaque *opaque, hx_custom_op *custom);

static inline bool hx_is_package_op(const hx_node *node) {
    return hx_custom_op_of(node) && node->opaque->custom->package;
}

/* Emits a copy of a custom op's node. quants[i] is the encoding of result i, or NULL. */
void hx_emit_custom_op(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_quant *const *quants,
                       hx_value **out);

/* Fails with a message that says the op has no kernel, and how to supply it. */
hx_status hx_fail_without_kernel(const hx_custom_op *custom, hx_error *error);

#endif
