/* Builds graphs. The builder infers types, folds constants, reuses equal nodes and drops those that nothing needs.
 *
 * The first failure sticks: later calls do nothing and return a harmless poison value, a float32 scalar. So lowerings
 * read like formulas, and the result is checked once, by hx_builder_finish. formulas.h has a function for each op. */
#ifndef HX_IR_BUILDER_H
#define HX_IR_BUILDER_H

#include "base/hash.h"
#include "ir/graph.h"

typedef struct hx_builder {
    hx_ir *ir;
    hx_status status;
    hx_error *error;
    const hx_sources *sources; /* given to new nodes */
    hx_constraint constraint;  /* also given to new nodes */
    bool verbatim;             /* neither fold nor reuse nodes: for graphs that are final */
    hx_dtype
        real; /* what formulas compute in: HX_F32, or HX_F64, which also widens the float32 operands of new nodes */
    hx_value *guard;              /* optional, a bool scalar: where it is false, new nodes cannot fail the run */
    uint64_t most_constant_bytes; /* that it may make in all; 0 for no limit */

    uint64_t constant_bytes;
    size_t made_nodes; /* folded ones too */
    hx_arena arena;    /* becomes the graph's */
    hx_arena scratch;  /* for the caller too: freed when the builder ends */
    HX_LIST(hx_value *) values, inputs, outputs;
    HX_LIST(hx_node *) nodes;
    HX_LIST(hx_variable) variables;
    hx_table known_nodes, known_constants;
    hx_value poison;
    hx_value **mapped; /* during hx_rewrite */
} hx_builder;

/* The builder may not move. End it with exactly one finish or discard. */
void hx_builder_init(hx_builder *b, hx_ir *ir, hx_error *error);
/* Returns the first failure, if there was one. */
hx_status hx_builder_finish(hx_builder *b, hx_graph **out_graph);
void hx_builder_discard(hx_builder *b);

/* Fails the builder, unless it has failed already, and returns poison. */
hx_value *hx_builder_fail(hx_builder *b, hx_status code, const char *format, ...) HX_PRINTF(3);
static inline hx_value *hx_builder_fail_memory(hx_builder *b) {
    return hx_builder_fail(b, HX_NO_MEMORY, "out of memory");
}
static inline bool hx_builder_ok(const hx_builder *b) { return b->status == HX_OK; }
/* Zeroed memory that lasts until the builder ends. Fails the builder and gives NULL when there is none. */
void *hx_builder_scratch(hx_builder *b, size_t count, size_t size);
/* Counts a constant that is about to be made. Past most_constant_bytes, fails the builder and gives false. */
bool hx_builder_afford(hx_builder *b, const hx_type *type);
/* Forgets the failure, so that more faults can be collected. Poison values must not be used again. */
static inline void hx_builder_recover(hx_builder *b) { b->status = HX_OK; }

/* Names must outlive the graph: allocate them in the hx_ir's arena. */
hx_value *hx_add_input(hx_builder *b, const char *name, hx_type type);
void hx_add_output(hx_builder *b, hx_value *value);
/* `data` lies in `blob`, which gains a reference; without a blob it is copied. A variable stays, even if unused. */
hx_value *hx_add_variable(hx_builder *b, hx_role role, const char *name, hx_type type, const void *data, hx_blob *blob);
void hx_set_update(hx_builder *b, hx_value *variable, hx_value *update);

/* `data` as for a variable. `name` may be NULL. Small unnamed constants with equal contents are one value. */
hx_value *hx_add_constant(hx_builder *b, const char *name, hx_type type, const void *data, hx_blob *blob);
/* A constant that the caller fills through *out_data before using it. On failure *out_data is NULL. */
hx_value *hx_new_constant(hx_builder *b, hx_type type, void **out_data);
/* A constant of which only the hash is known. */
hx_value *hx_add_absent_constant(hx_builder *b, const char *name, hx_type type, uint64_t content_hash);

typedef struct hx_node_spec {
    hx_op op;
    hx_value *const *in;
    int input_count;
    const hx_attr *attr; /* NULL: all zero */
    /* Encodes the first result, which must be float32 in real terms. Without it, results are not quantized, except
     * that an HX_MOVES op keeps a per-tensor encoding that its data operands share. */
    const hx_quant *quant;
    const hx_opaque *opaque;
} hx_node_spec;

/* The same op, attributes and encoding as a node of any graph, on the given operands. */
static inline hx_node_spec hx_spec_of(const hx_node *node, hx_value *const *in) {
    const hx_quant *quant = node->opaque ? NULL : node->out[0]->type.quant;
    return (hx_node_spec){node->op, in, node->input_count, &node->attr, quant, node->opaque};
}

/* `out` has room for HX_MAX_RESULTS, or for all of an opaque node's. Returns the number of results, 0 on failure. */
int hx_emit_node(hx_builder *b, const hx_node_spec *spec, hx_value **out);
/* For the usual case, one result that is given no encoding. */
hx_value *hx_emit(hx_builder *b, hx_op op, hx_value *const *in, int input_count, const hx_attr *attr);
/* Emits hx_spec_of(node, in). */
void hx_emit_like(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out);

/* New nodes work for this PyTorch node, which must outlive the graph. */
void hx_set_source(hx_builder *b, const hx_source *source);
/* New nodes take `node`'s place, and absorb the current sources: a convolution absorbs its batch norm. */
void hx_merge_sources(hx_builder *b, const hx_node *node);
/* New nodes keep their own source, and absorb `node`'s: a convolution absorbs the pad before it. */
void hx_absorb_sources(hx_builder *b, const hx_node *node);
/* New nodes take the sources and the constraint of `node`. With NULL, they have neither. */
void hx_build_for(hx_builder *b, const hx_node *node);
/* New nodes take the sources of `node`, and this constraint. A host op needs no `reason`. */
void hx_constrain(hx_builder *b, const hx_node *node, hx_constraint_kind kind, const char *reason);
/* Records that `value` is result `output` of a PyTorch node. */
void hx_add_origin(hx_builder *b, hx_value *value, const hx_source *source, int output);
/* Records that `value`, after `step` if there is one, is all that `origins` lists. The step is copied. */
void hx_inherit_origins(hx_builder *b, hx_value *value, const hx_origin *origins, const hx_origin_step *step);

#endif
