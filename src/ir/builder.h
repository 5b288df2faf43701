/* Builds graphs. The builder infers types, folds constants, reuses equal nodes and drops unused nodes.
 *
 * After the first failure, calls do nothing and return "poison", a harmless float32 scalar. So lowerings read like
 * formulas, and errors are checked once, by hx_builder_finish. formulas.h has a function for each op. */
#ifndef HX_IR_BUILDER_H
#define HX_IR_BUILDER_H

#include "base/hash.h"
#include "ir/infer.h"

typedef struct hx_builder {
    hx_ir *ir;
    hx_status status;
    hx_error *error;
    const hx_sources *sources;    /* given to new nodes */
    hx_constraint constraint;     /* also given to new nodes */
    bool verbatim;                /* neither fold nor reuse nodes: for graphs that are final */
    hx_dtype real;                /* the type that formulas compute in: HX_F32, or HX_F64 after hx_compute_in */
    hx_value *guard;              /* see hx_set_branch_guard */
    uint64_t most_constant_bytes; /* limit on the total size of the constants made; 0 for no limit */
    /* Set by adapt.h. It may change a new node's spec and return 0, or build the results and return their count. */
    int (*adapt)(struct hx_builder *b, hx_node_spec *spec, hx_value **out);

    uint64_t constant_bytes;
    size_t made_nodes; /* including nodes that were folded */
    hx_arena arena;    /* handed to the graph when the builder finishes */
    hx_arena scratch;  /* freed when the builder ends; callers may use it too */
    HX_LIST(hx_value *) values, inputs, outputs;
    HX_LIST(hx_node *) nodes;
    HX_LIST(hx_variable) variables;
    hx_table known_nodes, known_constants, widened;
    hx_value poison;
    hx_value **mapped; /* during hx_rewrite: the new value for each old value id */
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
/* Counts a constant that is about to be made against most_constant_bytes. If over, fails the builder and returns
 * false. */
bool hx_builder_afford(hx_builder *b, const hx_type *type);
/* Clears the failure, so that more errors can be collected. Earlier poison values must not be used again. */
static inline void hx_builder_recover(hx_builder *b) { b->status = HX_OK; }

/* Names must outlive the graph: allocate them in the hx_ir's arena. */
hx_value *hx_add_input(hx_builder *b, const char *name, hx_type type);
void hx_add_output(hx_builder *b, hx_value *value);
/* `data` lies in `blob`, which gains a reference. If `blob` is NULL, `data` is copied. Unused variables are kept. */
hx_value *hx_add_variable(hx_builder *b, hx_role role, const char *name, hx_type type, const void *data, hx_blob *blob);
void hx_set_update(hx_builder *b, hx_value *variable, hx_value *update);

/* `data` and `blob` are as for a variable. `name` may be NULL. Small unnamed constants are merged when equal. */
hx_value *hx_add_constant(hx_builder *b, const char *name, hx_type type, const void *data, hx_blob *blob);
/* A constant that the caller fills through *out_data before using it. On failure *out_data is NULL. */
hx_value *hx_new_constant(hx_builder *b, hx_type type, void **out_data);
/* A narrow constant (see constant.h), whose `data` is of this 16-bit dtype and lies in `blob`. */
hx_value *hx_add_narrow_constant(hx_builder *b, const char *name, hx_shape shape, hx_dtype dtype, const void *data,
                                 hx_blob *blob);
/* A narrow constant's float32 copy. Any other value is returned as it is. */
hx_value *hx_widen(hx_builder *b, hx_value *value);
/* A constant without contents, known only by its hash: a weight that is stored only inside an NPU context. */
hx_value *hx_add_absent_constant(hx_builder *b, const char *name, hx_type type, uint64_t content_hash);

/* Returns the number of results, or 0 on failure. `out` needs room for HX_MAX_RESULTS, or an opaque node's results. */
int hx_emit_node(hx_builder *b, const hx_node_spec *spec, hx_value **out);
/* The usual case: a node with one result and no explicit encoding. */
hx_value *hx_emit(hx_builder *b, hx_op op, hx_value *const *in, int input_count, const hx_attr *attr);
/* Emits hx_spec_of(node, in). */
void hx_emit_like(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out);

/* Attributes new nodes to this PyTorch node, which must outlive the graph. */
void hx_set_source(hx_builder *b, const hx_source *source);
/* Sets new nodes' sources to those of `node`, then the current ones. Used when a batch norm folds into its conv. */
void hx_merge_sources(hx_builder *b, const hx_node *node);
/* Sets new nodes' sources to the current one, then those of `node`. Used when a conv absorbs the pad before it. */
void hx_absorb_sources(hx_builder *b, const hx_node *node);
/* New nodes take the sources and the constraint of `node`. With NULL, they have neither. */
void hx_build_for(hx_builder *b, const hx_node *node);
/* New nodes take the sources of `node`, and this constraint. For HX_HOST_OP and HX_HOST_CHECK, `reason` may be NULL. */
void hx_constrain(hx_builder *b, const hx_node *node, hx_constraint_kind kind, const char *reason);
/* Records that `value` is result `output` of a PyTorch node. */
void hx_add_origin(hx_builder *b, hx_value *value, const hx_source *source, int output);
/* Gives `value` all these origins. If `value` needs a `step` to equal the tensor that had them, pass it; it is
 * copied. */
void hx_inherit_origins(hx_builder *b, hx_value *value, const hx_origin *origins, const hx_origin_step *step);

#endif
