/* Shape rules: the one place that says which operands and attributes an op accepts. Kernels rely on it. */
#ifndef HX_IR_INFER_H
#define HX_IR_INFER_H

#include "ir/graph.h"

typedef struct hx_node_spec {
    hx_op op;
    hx_value *const *in;
    int input_count;
    const hx_attr *attr; /* NULL: all zero */
    /* Optional encoding for the first result, which must be float32 before encoding. If NULL, results are not
     * quantized, except that an HX_MOVES op keeps a per-tensor encoding that its data operands share. */
    const hx_quant *quant;
    const hx_opaque *opaque;
} hx_node_spec;

/* A spec for a copy of `node`, which may be from another graph, on the operands `in`. */
static inline hx_node_spec hx_spec_of(const hx_node *node, hx_value *const *in) {
    const hx_quant *quant = node->opaque ? NULL : node->out[0]->type.quant;
    return (hx_node_spec){node->op, in, node->input_count, &node->attr, quant, node->opaque};
}

typedef struct hx_inferred {
    int count;
    hx_type types[HX_MAX_RESULTS];
    /* The spec's attributes, with unused fields zeroed so that equal nodes compare equal. */
    hx_attr attr;
} hx_inferred;

/* Checks a spec and infers its result types. For an opaque node it sets only the count: use hx_inferred_type. */
hx_status hx_infer(const hx_node_spec *spec, hx_inferred *out, hx_error *error);

static inline const hx_type *hx_inferred_type(const hx_node_spec *spec, const hx_inferred *inferred, int result) {
    const hx_opaque *opaque = spec->opaque;
    if (!opaque) return &inferred->types[result];
    return opaque->types ? &opaque->types[opaque->operand_count + result] : &opaque->body->outputs[result]->type;
}

#endif
