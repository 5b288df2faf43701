/* The state of an import, and of one call to a rule. Most rules need only rule.h. */
#ifndef HX_IMPORT_CORE_IMPORTER_H
#define HX_IMPORT_CORE_IMPORTER_H

#include "import/core/options.h"
#include "import/core/rule.h"
#include "import/core/symbols.h"

typedef enum hx_operand_kind {
    HX_OPERAND_MISSING, /* the rule gave no such result, or the node was refused */
    HX_OPERAND_TENSOR,
    HX_OPERAND_NUMBER,
    HX_OPERAND_SEQUENCE, /* ONNX's list of tensors */
    HX_OPERAND_EMPTY     /* ONNX's optional without a value */
} hx_operand_kind;

/* What a name in the exported graph stands for. */
typedef struct hx_operand {
    hx_operand_kind kind;
    hx_tensor *tensor;
    hx_number number;
    hx_tensors sequence;
} hx_operand;

typedef struct hx_importer {
    hx_builder builder;
    hx_error error; /* the builder's error */
    const hx_archive *archive;
    hx_rule_options settings;
    hx_import_notes *warnings;
    bool warned_of_statistics; /* the warning about a norm in training mode is given only once */
    bool warned_of_dropout;    /* and so is the one about dropout */
    hx_value *random_state;    /* NULL until the first draw */
    int64_t draw_count;
    hx_symbols symbols;
    const hx_exported_graph *graph; /* the graph or subgraph that is being walked */
    hx_table selections;            /* each mask's hx_selection, so that a mask that is used twice is scanned once */
    hx_operand *operands;           /* indexed by hx_declared.id */
    hx_tensor *poison;              /* a harmless tensor, handed out after a failure */

    /* Only the driver, in the parent folder, uses the members below. */
    const struct hx_import_options *options;
    const struct hx_definitions *definitions;
    struct hx_imported *out;
    hx_table rules;            /* by op name */
    hx_tensor **inputs;        /* parallel to out->inputs */
    hx_value **output_lengths; /* parallel to out->outputs; NULL for an output of fixed shape */
    HX_LIST(bool) is_trained;  /* by value id: whether it depends on a trainable parameter. Filled on demand */
    struct hx_need *needs;     /* by value id, or NULL: see rounding.c */
    hx_status first_refusal;
    size_t nodes_to_skip; /* set by a rule that has lowered the nodes after its own */
    bool doubts_shapes;   /* stop checking shapes: the file was found to declare some of them wrongly */
} hx_importer;

/* Replaces one of a node's arguments, so that the rule reads `operand` instead. */
typedef struct hx_substitute {
    const hx_argument *argument;
    hx_operand operand;
} hx_substitute;

struct hx_call_state {
    hx_importer *importer;
    const hx_exported_node *node;
    bool *consumed; /* for each argument, whether the rule has read it */
    hx_operand *results;
    int yielded;
    bool takes_gradient;                /* when training: an argument depends on a trainable parameter */
    bool rounds;                        /* a 16-bit result must be PyTorch's to the last bit */
    size_t position;                    /* the node's index in importer->graph */
    HX_LIST(hx_substitute) substitutes; /* if an argument has several, the last one applies */
};

/* The operand that an argument stands for: a literal number, or whatever its name is bound to. */
hx_operand hx_resolve(const hx_importer *importer, const hx_argument *argument);
/* Adds a warning to the compile report. A NULL `text` means that formatting it ran out of memory. */
void hx_add_warning(hx_importer *importer, const char *text);
#define hx_importer_warn(importer, ...) \
    hx_add_warning(importer, hx_arena_printf(&(importer)->builder.ir->arena, __VA_ARGS__))
/* Whether the size of any of the node's results depends on the data. */
bool hx_has_unknown_size(const hx_importer *importer, const hx_exported_node *node);
/* Whether `name` matches one of `patterns`, which are globs separated by spaces. */
bool hx_matches_one(const char *patterns, const char *name);
/* The row of a rule table that lists this op name, or NULL. */
const hx_rule *hx_find_in_table(const hx_rule *table, const char *name);

/* arguments.c */

/* The node's argument of this name, or NULL if it is absent or None. */
const hx_argument *hx_find_argument(const hx_call *call, const char *name);
/* Like hx_resolve, but applies the call's substitutes. `argument` may be an item of a list, or NULL. */
hx_operand hx_call_operand(const hx_call *call, const hx_argument *argument);

/* Consumes and returns all of the node's arguments, for ops that take them by position. */
hx_argument_list hx_consume_all(hx_call *call);
/* A tensor's contents, or a number as a scalar. NULL for a missing operand. */
hx_value *hx_operand_value(hx_builder *b, hx_operand operand);
/* torch.result_type of all of the node's tensors, or of its numbers if it has no tensor. */
hx_dtype hx_promoted_operands(const hx_call *call);
/* HX_F64 if PyTorch computes the node in float64, and else HX_F32. */
hx_dtype hx_real_dtype_for(const hx_call *call);

/* results.c */

void hx_yield_operand(hx_call *call, hx_operand operand);
/* The node, among the next few, whose first argument is the call's first result. NULL if there is none. */
const hx_exported_node *hx_first_user(const hx_call *call);

#endif
