/* The driver's steps, from the top down. Each file calls only files that are listed after it.
 *
 * driver.c opens the file, and method.c turns it into a graph: it binds the inputs and weights, has walk.c call a rule
 * for each node, and adds the outputs. Rules are in aten/, and are written against core/. */
#ifndef HX_IMPORT_STAGES_H
#define HX_IMPORT_STAGES_H

#include "import/core/importer.h"
#include "import/import.h"

/* A stored tensor, under all the names that are tied to it. These outlast a walk. */
typedef struct hx_weight {
    const char *name;
    const hx_stored *stored;
    const hx_stored_tensor *replacement; /* or NULL */
    bool is_buffer, is_parameter, is_trainable, needed;
    bool is_state;           /* an earlier walk saw it written, or another method writes it */
    bool is_widened;         /* as state it is float32, like that other method's */
    struct hx_weight *cover; /* state that it is a view of, or NULL */
    struct hx_weight *next_in_storage, *first_in_storage;
    hx_tensor *tensor; /* these two belong to the current walk */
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

/* Close them after a failure too. */
hx_status hx_open_definitions(hx_ir *ir, const hx_import_options *options, hx_definitions *out, hx_error *error);
void hx_close_definitions(hx_definitions *definitions);

/* method.c */

hx_status hx_import_archive(hx_ir *ir, hx_archive *archive, const hx_import_options *options,
                            const hx_definitions *definitions, hx_imported *out, hx_error *error);

/* custom_op.c */

/* Builds a body's nodes for the builder's own sources, on operands of its computed dtypes. */
void hx_emit_body(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out);
/* Which of a body's inputs an HX_TENSOR_UPDATED_INPUT output is for. */
size_t hx_updated_input(const hx_imported *body, size_t output);
/* The body computes the op if there is one, and else the kernel. `qnn_op` may be NULL. */
void hx_lower_custom_op(hx_call *call, const char *op, const hx_op_kernel *kernel, const hx_imported *body,
                        const hx_qnn_op *qnn_op);

/* inputs.c */

/* Settles the shapes of the user's inputs, adds them to the graph, and describes them in `out`. */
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
/* After the walk: makes state of the constants that were written. If there were any, the walk must be done again. */
bool hx_discover_state(const hx_importer *importer, hx_weights *weights);
void hx_make_state(hx_weight *written);
hx_status hx_list_constant_weights(const hx_exported *exported, const hx_weights *weights, hx_table *names,
                                   hx_error *error);
void hx_update_state(hx_importer *importer, const hx_weights *weights);

/* subgraphs.c */

extern const hx_rule hx_subgraph_rules[];

/* walk.c */

/* Lowers each node. One that is refused is recorded, and the walk goes on: only a failure such as lack of memory is
 * left in the builder. */
void hx_walk(hx_importer *importer, const hx_exported_graph *graph);
/* Gives a name its meaning, checking that against the file. */
void hx_bind(hx_importer *importer, const hx_declared *name, hx_operand operand);

/* trained.c */

/* Whether a gradient could pass from any of these arguments to a trainable parameter. */
bool hx_takes_gradient(hx_importer *importer, hx_argument_list list);

/* lookup.c */

/* How a node's op is derived from the rule that was found for it. */
typedef enum hx_derivation {
    HX_AS_WRITTEN,
    HX_IN_PLACE,
    HX_COPYING,
    HX_DEFINED /* by the user, to whom an argument called `out` is like any other */
} hx_derivation;

/* Adds a table of rules to importer->rules, with one entry for each op name. */
void hx_index_rules(hx_importer *importer, const hx_rule *table);
/* The user's definition of the node's op, or else the built-in rule, or NULL. */
const hx_rule *hx_find_rule(const hx_importer *importer, const hx_exported_node *node, hx_derivation *out_derivation);
/* Fails the builder, saying why a node without a rule cannot be compiled, and what to do instead. */
void hx_refuse_without_rule(hx_importer *importer, const hx_exported_node *node);

/* describe.c */

/* Adds a sentence with the node's arguments to the builder's failure. */
void hx_append_call(hx_importer *importer, const hx_exported_node *node);
/* Fails the builder with the op's schema, and the ways to define it. */
void hx_refuse_undefined(hx_importer *importer, const hx_exported_node *node);

/* by_parts.c */

/* Calls the rule, or if the node has complex tensors, lowers it through their parts. */
void hx_lower_by_rule(hx_call *call, const hx_rule *rule);

#endif
