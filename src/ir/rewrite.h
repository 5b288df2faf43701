/* A pass maps an old graph to a new one, node by node. */
#ifndef HX_IR_REWRITE_H
#define HX_IR_REWRITE_H

#include "ir/formulas.h"

/* Sees an old node and its operands in the new graph. Either builds values for its results and returns true, or
 * returns false to have it copied. Sources and origins follow by themselves; origins only where the shape is kept.
 * Results may change type, as long as the graph's outputs and updates get theirs back (see `leave`).
 * `use_count` is meaningful in the old graph alone. */
typedef bool hx_rewrite_fn(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user);

typedef struct hx_rewriter {
    hx_rewrite_fn *node;
    /* Optional. What nodes are to see in place of an input, constant or variable, given its copy. */
    hx_value *(*enter)(hx_builder *b, const hx_value *old, hx_value *copy, void *user);
    /* Optional. Turns what an output or update was mapped to into a value of its old type. */
    hx_value *(*leave)(hx_builder *b, const hx_value *old, hx_value *mapped, void *user);
    /* Optional. Called last, when it may add inputs and outputs, or replace the outputs. */
    void (*finish)(hx_builder *b, void *user);
    void *user;
    const bool *dropped_inputs; /* optional, by input: the new graph lacks these, and `enter` gets NULL for them */
    bool verbatim;              /* as the builder's */
    bool own_origins;           /* `node` hands origins on itself, whenever it returns true */
} hx_rewriter;

/* The result is verified, and has the old graph's inputs, outputs and variables. */
hx_status hx_rewrite(const hx_graph *graph, const hx_rewriter *rewriter, hx_graph **out_graph, hx_error *error);
/* The same, replacing *graph on success. */
hx_status hx_rewrite_in_place(hx_graph **graph, const hx_rewriter *rewriter, hx_error *error);

/* During a rewrite: the new value for any old one that precedes the current node. */
static inline hx_value *hx_mapped(const hx_builder *b, const hx_value *old) { return b->mapped[old->id]; }

/* Copies a constant from any graph of the same hx_ir, sharing its data. */
hx_value *hx_copy_constant(hx_builder *b, const hx_value *constant);
/* Builds a copy of `body`, which has no variables, on the given operands. */
void hx_inline(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out);
/* Replaces each NPU partition with its body. */
hx_status hx_inline_bodies(const hx_graph *graph, hx_graph **out_graph, hx_error *error);

#endif
