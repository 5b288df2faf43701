/* Shape rules: the one place that says which operands and attributes an op accepts. Kernels rely on it. */
#ifndef HX_IR_INFER_H
#define HX_IR_INFER_H

#include "ir/builder.h"

typedef struct hx_inferred {
    int count;
    hx_type types[HX_MAX_RESULTS];
    /* The spec's attributes with everything that has no meaning zeroed, so that equal nodes compare equal. */
    hx_attr attr;
} hx_inferred;

/* For an opaque node it checks the operands against the opaque, and gives the count of results but not their types. */
hx_status hx_infer(const hx_node_spec *spec, hx_inferred *out, hx_error *error);

static inline const hx_type *hx_inferred_type(const hx_node_spec *spec, const hx_inferred *inferred, int result) {
    const hx_opaque *opaque = spec->opaque;
    if (!opaque) return &inferred->types[result];
    return opaque->types ? &opaque->types[opaque->operand_count + result] : &opaque->body->outputs[result]->type;
}

#endif
