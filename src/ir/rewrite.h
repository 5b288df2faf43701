/* A pass maps an old graph to a new one, node by node. */
#ifndef HX_IR_REWRITE_H
#define HX_IR_REWRITE_H

#include "ir/formulas.h"

/* Gets an old node and its operands in the new graph. It either builds the results and returns true, or returns false
 * to have the node copied. Sources carry over automatically, and so do origins if a result keeps its shape. Results may
 * change type, but outputs and updates must get their old types back: see `leave`. `use_count` is valid only in the old
 * graph. */
typedef bool hx_rewrite_fn(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user);

typedef struct hx_rewriter {
    hx_rewrite_fn *node;
    /* Optional. Gets the copy of each input, constant and variable, and returns the value that nodes should use. */
    hx_value *(*enter)(hx_builder *b, const hx_value *old, hx_value *copy, void *user);
    /* Optional. Converts the new value of an output or update back to its old type. */
    hx_value *(*leave)(hx_builder *b, const hx_value *old, hx_value *mapped, void *user);
    /* Optional. Called last. It may add inputs and outputs, or replace the outputs. */
    void (*finish)(hx_builder *b, void *user);
    void *user;
    const bool *dropped_inputs; /* optional, by input: inputs to remove; `enter` gets NULL as their copy */
    bool verbatim;              /* neither fold nor reuse nodes in the new graph */
    bool own_origins;           /* if the `node` callback returns true, it sets the results' origins itself */
} hx_rewriter;

/* The result is verified, and has the old graph's inputs, outputs and variables. */
hx_status hx_rewrite(const hx_graph *graph, const hx_rewriter *rewriter, hx_graph **out_graph, hx_error *error);
/* Like hx_rewrite, but on success destroys *graph and replaces it. */
hx_status hx_rewrite_in_place(hx_graph **graph, const hx_rewriter *rewriter, hx_error *error);

/* During a rewrite: the new value for an old value that precedes the current node. */
static inline hx_value *hx_mapped(const hx_builder *b, const hx_value *old) { return b->mapped[old->id]; }

/* Copies a constant from any graph of the same hx_ir, sharing its data. */
hx_value *hx_copy_constant(hx_builder *b, const hx_value *constant);
/* Builds a copy of `body`, which has no variables, on the given operands. */
void hx_inline(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out);
/* Replaces each narrow constant with a float32 copy. */
hx_status hx_widen_constants(hx_graph **graph, hx_error *error);
/* Replaces each NPU partition with its body. */
hx_status hx_inline_bodies(const hx_graph *graph, hx_graph **out_graph, hx_error *error);

#endif
