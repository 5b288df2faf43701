/* The driver's steps, from the top down. Each file calls only files that are listed after it.
 *
 * driver.c opens the file, and method.c turns it into a graph: it binds the inputs and weights, has walk.c call a rule
 * for each node, and adds the outputs. Rules are in aten/ and onnx/ops/, and are written against core/. */
#ifndef HX_IMPORT_STAGES_H
#define HX_IMPORT_STAGES_H

#include "import/core/importer.h"
#include "import/import.h"

/* A parameter, buffer or constant. Tied weights share one hx_weight. It is kept when the graph is walked again. */
typedef struct hx_weight {
    const char *name;
    const hx_stored *stored;
    const hx_stored_tensor *replacement; /* from --weights, or NULL */
    bool is_buffer, is_parameter, is_trainable, needed;
    bool is_state;           /* this method or another one writes to it */
    bool is_widened;         /* a 16-bit cache kept as float32, because another method keeps it so */
    struct hx_weight *cover; /* the larger state tensor that this weight is a view of, or NULL */
    struct hx_weight *next_in_storage, *first_in_storage;
    hx_tensor *tensor; /* `tensor` and `variable` are made anew for each walk */
    hx_value *variable;
} hx_weight;

typedef struct hx_weights {
    HX_LIST(hx_weight *) all;
    hx_table by_name;
} hx_weights;

/* An op that the user defines by an exported graph. */
typedef struct hx_definition {
    const char *op; /* "my_ops::mul3", with or without an overload */
    const char *path;
    hx_blob *file;
    uint64_t hash;
    hx_archive archive;
    bool is_used;
} hx_definition;

typedef struct hx_definitions {
    hx_definition *items;
    size_t count;
    HX_LIST(const char *) ops; /* every op that has a body, a kernel or a QNN op */
    const hx_rule *rule;       /* the rule for all of `ops`, which overrides any built-in rule */
} hx_definitions;

/* definitions.c */

/* Opens the --define-op files. Call hx_close_definitions even if this fails. */
hx_status hx_open_definitions(hx_ir *ir, const hx_import_options *options, hx_definitions *out, hx_error *error);
void hx_close_definitions(hx_definitions *definitions);

/* method.c */

hx_status hx_import_archive(hx_ir *ir, hx_archive *archive, const hx_import_options *options,
                            const hx_definitions *definitions, hx_imported *out, hx_error *error);

/* custom_op.c */

/* Copies a body's nodes into the builder, as part of the current PyTorch node. Casts `in` to the body's input
 * dtypes. */
void hx_emit_body(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out);
/* For a body's output that is flagged HX_TENSOR_UPDATED_INPUT, the index of the input that it updates. */
size_t hx_updated_input(const hx_imported *body, size_t output);
/* Lowers the call to one opaque node, computed by `body`, or by `kernel` if `body` is NULL. `qnn_op` may be NULL. */
void hx_lower_custom_op(hx_call *call, const char *op, const hx_op_kernel *kernel, const hx_imported *body,
                        const hx_qnn_op *qnn_op);

/* inputs.c */

/* Chooses the shapes of the user's inputs, adds the inputs to the graph, and describes them in importer->out. */
void hx_bind_inputs(hx_importer *importer, const hx_import_options *options);
hx_status hx_copy_sample(const hx_archive *archive, hx_arena *arena, hx_imported *out, hx_error *error);

/* choose_weights.c */

hx_status hx_choose_weights(const hx_exported *exported, hx_weights *weights, const hx_import_options *options,
                            hx_error *error);

/* weights.c */

/* Finds the stored tensor behind each of the graph's parameters, buffers and constants. */
hx_status hx_find_weights(hx_archive *archive, hx_weights *out, hx_error *error);
int64_t hx_count_parameters(const hx_weights *weights);
void hx_bind_weights(hx_importer *importer, hx_weights *weights);
/* After a walk, marks each weight that was written as state. Returns true if it found any: the walk must be
 * repeated. */
bool hx_discover_state(const hx_importer *importer, hx_weights *weights);
void hx_make_state(hx_weight *written);
hx_status hx_list_constant_weights(const hx_exported *exported, const hx_weights *weights, hx_table *names,
                                   hx_error *error);
void hx_update_state(hx_importer *importer, const hx_weights *weights);

/* loops.c, which builds on unroll.h and subgraphs.h */

extern const hx_rule hx_loop_rules[];

/* walk.c */

/* Lowers each node of the graph. A node that cannot be lowered is recorded in out->refusals, and the walk goes on. Only
 * a fatal error, such as lack of memory, leaves the builder failed. */
void hx_walk(hx_importer *importer, const hx_exported_graph *graph);
/* Lowers a node that is not in the graph, as part of the call `outer`. Returns its results, or NULL on failure. */
hx_operand *hx_lower_within(hx_call *outer, const hx_exported_node *node);
/* Binds a name of the exported graph to an operand. Fails if the dtype or shape is not what the file declares. */
void hx_bind(hx_importer *importer, const hx_declared *name, hx_operand operand);

/* rounding.c */

/* Finds the 16-bit results that must be rounded as in PyTorch. Call it before the walk. */
void hx_plan_rounding(hx_importer *importer);
bool hx_must_round(const hx_importer *importer, const hx_exported_node *node);
/* Rounds the tensors that the rule has yielded to their dtypes. */
void hx_round_results(hx_call *call);

/* trained.c */

/* Whether a gradient could pass from any of these arguments to a trainable parameter. */
bool hx_takes_gradient(hx_importer *importer, hx_argument_list list);

/* lookup.c */

/* How a node's op is derived from the rule that was found for it. */
typedef enum hx_derivation {
    HX_AS_WRITTEN,
    HX_IN_PLACE,
    HX_COPYING,
    HX_DEFINED /* the user defined the op, so an argument called `out` has no special meaning */
} hx_derivation;

/* Adds a table of rules to importer->rules, with one entry for each op name. */
void hx_index_rules(hx_importer *importer, const hx_rule *table);
/* The user's definition of the node's op, or else the built-in rule, or NULL. */
const hx_rule *hx_find_rule(const hx_importer *importer, const hx_exported_node *node, hx_derivation *out_derivation);
/* Why the op has no rule, and what to do about it. NULL for a custom op: see hx_refuse_undefined. */
const char *hx_explain_missing_rule(const hx_importer *importer, const hx_exported_node *node);

/* describe.c */

/* Appends "It is called with (...)" to the builder's error message. */
void hx_append_call(hx_importer *importer, const hx_exported_node *node);
/* Refuses a custom op that has no definition. The message gives the op's schema and the ways to define it. */
void hx_refuse_undefined(hx_importer *importer, const hx_exported_node *node);

/* by_parts.c */

/* Calls the rule. If the node has complex tensors, the rule is applied to their real and imaginary parts. */
void hx_lower_by_rule(hx_call *call, const hx_rule *rule);

#endif
