/* Changes the types in which state is stored. */
#ifndef HX_PASSES_CACHES_H
#define HX_PASSES_CACHES_H

#include "ir/rewrite.h"

typedef struct hx_retyper {
    const hx_type *const *types; /* by variable: its new type, or NULL to keep it as it is */
    hx_rewrite_fn *node;         /* gets each retyped variable cast back to its old type */
    /* Builds the update of a retyped variable, in its new type. */
    hx_value *(*update)(hx_builder *b, const hx_variable *old, void *user);
    void *user;
} hx_retyper;

/* Rewrites the graph as hx_rewrite_in_place does, and converts the initial contents of the retyped variables. */
hx_status hx_retype_state(hx_graph **graph, const hx_retyper *retyper, hx_error *error);

/* During a rewrite: the new variable that stands for an old one. */
static inline hx_value *hx_new_variable(const hx_builder *b, const hx_value *old) {
    return b->variables.items[old->result].value;
}

#endif
