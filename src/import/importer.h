/* One walk over an exported program, and the call to a rule within it. */
#ifndef HX_IMPORT_IMPORTER_H
#define HX_IMPORT_IMPORTER_H

#include "import/alias.h"
#include "import/import.h"
#include "import/pt2/archive.h"
#include "import/symbols.h"

typedef enum hx_operand_kind {
    HX_OPERAND_MISSING, /* not yielded, or the result of a node that was refused */
    HX_OPERAND_TENSOR,
    HX_OPERAND_NUMBER
} hx_operand_kind;

/* What a name in the exported graph stands for. */
typedef struct hx_operand {
    hx_operand_kind kind;
    hx_tensor *tensor;
    hx_number number;
} hx_operand;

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
} hx_definitions;

/* Warnings that are given once, however many nodes deserve them. */
enum hx_notice { HX_NOTICE_STATISTICS = 1 };

typedef struct hx_importer {
    hx_builder builder;
    hx_error error; /* the builder's */
    const hx_archive *archive;
    const hx_import_options *options;
    const hx_definitions *definitions;
    hx_imported *out;
    hx_table rules;
    hx_symbols symbols;
    const hx_exported_graph *graph; /* the one being walked */
    hx_table selections;            /* by the mask that each was made from */
    hx_operand *operands;           /* by hx_declared.id */
    hx_tensor **inputs;             /* parallel to out->inputs */
    hx_value **output_lengths;      /* parallel to out->outputs; NULL unless bounded */
    hx_tensor *poison;
    HX_LIST(bool) is_trained; /* by value id, as far as has been needed: see hx_takes_gradient */
    hx_status first_refusal;
    unsigned notices;
    bool doubts_shapes; /* the file is known to declare some wrongly from here on */
} hx_importer;

/* What a rule is to see in place of one of its node's arguments. */
typedef struct hx_substitute {
    const hx_argument *argument;
    hx_operand operand;
} hx_substitute;

struct hx_call_state {
    hx_importer *importer;
    const hx_exported_node *node;
    bool *consumed; /* for each argument */
    hx_operand *results;
    int yielded;
    size_t position;                    /* of the node in importer->graph */
    HX_LIST(hx_substitute) substitutes; /* the last for an argument counts */
};

/* import.c */

hx_status hx_import_archive(hx_ir *ir, hx_archive *archive, const hx_import_options *options,
                            const hx_definitions *definitions, hx_imported *out, hx_error *error);

/* definitions.c */

/* Close them after a failure too. */
hx_status hx_open_definitions(hx_ir *ir, hx_strings texts, hx_definitions *out, hx_error *error);
void hx_close_definitions(hx_definitions *definitions);
/* NULL if the user has not defined the op. */
const hx_rule *hx_find_definition(const hx_importer *importer, const hx_exported_node *node);
/* Builds a body's nodes for the builder's own sources, on operands of its computed dtypes. */
void hx_emit_body(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out);
/* Which of a body's inputs an HX_TENSOR_UPDATED_INPUT output is for. */
size_t hx_updated_input(const hx_imported *body, size_t output);

/* custom_op.c */

/* The body computes the op if there is one, and else the kernel. `qnn_op` may be NULL. */
void hx_lower_custom_op(hx_call *call, const char *op, const hx_op_kernel *kernel, const hx_imported *body,
                        const hx_qnn_op *qnn_op);

/* describe.c */

/* As in an hx_op_call. */
hx_short_text hx_op_name_of(const hx_exported_node *node);
/* Adds a sentence with the node's arguments to the builder's failure. */
void hx_append_call(hx_importer *importer, const hx_exported_node *node);
/* Fails the builder with the op's schema, and the ways to define it. */
void hx_refuse_undefined(hx_importer *importer, const hx_exported_node *node);

/* walk.c */

/* Lowers each node. One that is refused is recorded, and the walk goes on: only a failure such as lack of memory is
 * left in the builder. */
void hx_walk(hx_importer *importer, const hx_exported_graph *graph);
/* Gives a name its meaning, checking that against the file. */
void hx_bind(hx_importer *importer, const hx_declared *name, hx_operand operand);
/* The meaning of a literal number or a name. */
hx_operand hx_resolve(const hx_importer *importer, const hx_argument *argument);
void hx_importer_warn(hx_importer *importer, const char *format, ...) HX_PRINTF(2);
/* True the first time. */
bool hx_first_notice(hx_importer *importer, enum hx_notice notice);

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

void hx_index_rules(hx_importer *importer);
/* NULL if there is none. */
const hx_rule *hx_find_rule(const hx_importer *importer, const char *op, hx_derivation *out_derivation);
/* Whether the size of some result depends on the data. */
bool hx_has_unknown_size(const hx_importer *importer, const hx_exported_node *node);
/* Fails the builder, saying why a node without a rule cannot be compiled, and what to do instead. */
void hx_refuse_without_rule(hx_importer *importer, const hx_exported_node *node);

/* by_parts.c */

/* Calls the rule, or if the node has complex tensors, lowers it through their parts. */
void hx_lower_by_rule(hx_call *call, const hx_rule *rule);

/* arguments.c */

/* NULL if it is absent or None. */
const hx_argument *hx_find_argument(const hx_call *call, const char *name);
/* What the rule is to see for an argument, or an item of one, which may be NULL. */
hx_operand hx_call_operand(const hx_call *call, const hx_argument *argument);

/* HX_F64 if PyTorch computes the node in float64, and else HX_F32. */
hx_dtype hx_real_dtype_for(const hx_call *call);

/* bounded/adapters.c */

/* Whether any of these arguments has an axis whose length depends on the data. */
bool hx_has_bounded(const hx_call *call, hx_argument_list list);
/* Calls the rule, by way of an adapter if any length depends on the data. */
void hx_lower_adapted(hx_call *call, const hx_rule *rule);

/* results.c */

void hx_yield_operand(hx_call *call, hx_operand operand);
/* The nearby node that takes the call's first result as its first argument, or NULL. */
const hx_exported_node *hx_first_user(const hx_call *call);

/* inputs.c */

/* Settles the shapes of the user's inputs, adds them to the graph, and describes them in `out`. */
void hx_bind_inputs(hx_importer *importer, const hx_import_options *options);
hx_status hx_copy_sample(const hx_archive *archive, hx_arena *arena, hx_imported *out, hx_error *error);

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

/* choose_weights.c */

hx_status hx_choose_weights(const hx_exported *exported, hx_weights *weights, const hx_import_options *options,
                            hx_error *error);
/* After the walk: true for the batch counter of a norm that was kept from updating its statistics. */
bool hx_is_idle_counter(const hx_importer *importer, const hx_weights *weights, const hx_weight *weight);

#endif
