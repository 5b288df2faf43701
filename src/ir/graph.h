/* A graph is an immutable list of nodes in running order, made only by a builder. Every node is an assertion, or feeds
 * an assertion, an output or an update. Ids index the graph's arrays, so passes can keep notes in plain arrays. */
#ifndef HX_IR_GRAPH_H
#define HX_IR_GRAPH_H

#include "base/arena.h"
#include "base/blob.h"
#include "ir/op.h"
#include "ir/origin.h"

typedef struct hx_node hx_node;
typedef struct hx_graph hx_graph;

/* Computes a node whose operands are all constants. */
typedef hx_status hx_fold_fn(const hx_host *host, const hx_node *node, void *const *results, hx_error *error);

/* The recipe that turned a float weight into an int8 weight, so that a file can omit the int8 copy. Each number was
 * multiplied by its input channel's factor, divided by its output channel's factor, and quantized. */
typedef struct hx_rounding {
    uint64_t rounded_hash, source_hash;
    const hx_quant *quant;
    int64_t count, groups, inputs;               /* weights in all; groups; input channels in each group */
    const float *input_factors, *output_factors; /* NULL: all 1 */
} hx_rounding;

/* Holds what outlives a single graph: names, origins, encodings and the bodies of opaque nodes. Not thread-safe. */
typedef struct hx_ir {
    hx_arena arena;         /* every graph allocates through this arena's host */
    hx_fold_fn *fold;       /* hx_reference_fold, or NULL to fold nothing */
    bool keeps_narrow;      /* large 16-bit weights stay in 16 bits: see constant.h */
    bool prefers_narrow;    /* for float32 on the CPU: so do filters, and no pass rescales a narrow weight */
    bool keeps_weights;     /* for training: passes must not transpose weights, since gradients read them too */
    bool fuses_activations; /* the NPU may approximate activations more coarsely: see verify/fusion_error.h */
    HX_LIST(hx_graph *) bodies;
    HX_LIST(const hx_quant *) given_encodings; /* encodings of the constants of an already quantized model */
    HX_LIST(hx_rounding) roundings;
} hx_ir;

void hx_ir_free(hx_ir *ir);
/* Takes over a graph that is to be an opaque node's body. When out of memory, destroys it and returns false. */
bool hx_ir_adopt(hx_ir *ir, hx_graph *body);

/* Files store these numbers. */
typedef enum hx_role {
    HX_COMPUTED = 0,
    HX_INPUT = 1,
    HX_CONSTANT = 2,  /* the only role that is ever folded or merged */
    HX_PARAMETER = 3, /* trainable: a session owns a copy */
    HX_STATE = 4      /* a session owns a copy, and runs update that copy */
} hx_role;

typedef struct hx_value {
    size_t id;
    hx_role role;
    hx_type type;
    const char *name;  /* of an input or variable, or of a constant that PyTorch named; else NULL */
    hx_node *producer; /* of a computed value */
    int result;        /* index among the producer's results, or among the graph's variables */
    /* A constant's contents, or a variable's initial contents, aligned to the element size. In a loaded program it is
     * NULL for a constant that is stored only in an NPU context; `content_hash` then identifies that constant.
     * It is also NULL for a narrow constant: see constant.h. */
    const void *data;
    const void *narrow_data;
    hx_dtype narrow_dtype;
    bool meets_bfloat16; /* of a narrow weight: in the user's model, its layer's input is bfloat16 too */
    hx_blob *blob;       /* keeps the data alive, unless that is in the graph's own arena */
    uint64_t content_hash;
    bool starts_as_zeros; /* set only on a loaded program's variables, so that resetting them need not read `data` */
    size_t use_count;     /* uses as an operand, output or update; set when the graph is finished */
    const hx_origin *origins;
} hx_value;

typedef enum hx_opaque_kind { HX_OPAQUE_NPU, HX_OPAQUE_CUSTOM } hx_opaque_kind;

/* Another graph for an NPU partition, which reads only the first `length` positions of each KV cache. */
typedef struct hx_short_graph {
    const char *name;
    int64_t length;
    size_t context;
} hx_short_graph;

/* What an OPAQUE node stands for. Allocated in the hx_ir's arena. */
typedef struct hx_opaque {
    hx_opaque_kind kind;
    const char *name;     /* the graph's name in its NPU context, or the custom op's name */
    size_t context;       /* NPU: index into the module's contexts */
    const hx_graph *body; /* optional: an equivalent graph without variables, whose inputs are the operands */
    /* The types of the operands and then of the results. If NULL, the body's types apply. A custom op always has this
     * array, and its operand types are unquantized. */
    const hx_type *types;
    int operand_count, result_count;
    const struct hx_custom_op *custom; /* see custom_op.h */
    /* NPU: shortest first. If there are any, the node has one more operand than its body: an int64 [1] with the last
     * position that the call attends to. Any of these that holds that position gives the body's results. */
    const hx_short_graph *short_graphs;
    size_t short_graph_count;
} hx_opaque;

/* Why a node must run in float32 on the CPU, whatever the target. A pass copies this constraint to the nodes that
 * replace the node. It matters only while compiling, and is not stored. */
typedef enum hx_constraint_kind {
    HX_UNCONSTRAINED,
    HX_NEEDS_FLOAT32, /* no narrower type computes it correctly */
    HX_HOST_OP,       /* runs on the CPU before or after the NPU by design, so is not reported as a CPU node */
    HX_HOST_CHECK     /* a host op that runs before the NPU, as do all the nodes that its operands come from */
} hx_constraint_kind;

typedef struct hx_constraint {
    hx_constraint_kind kind;
    const char *reason; /* what the user is told */
} hx_constraint;

struct hx_node {
    size_t id;
    hx_op op;
    int input_count, output_count;
    hx_value **in, **out;
    hx_attr attr;
    const hx_opaque *opaque;
    const hx_sources *sources; /* may be NULL: see hx_node_source */
    hx_constraint constraint;
};

/* A parameter or state. Methods share variables that have the same name. During a run, reads see the old contents. */
typedef struct hx_variable {
    hx_value *value;
    hx_value *update; /* its contents after the run, or NULL if this graph leaves it alone */
} hx_variable;

struct hx_graph {
    hx_ir *ir;
    hx_arena arena;
    hx_value **values, **inputs, **outputs; /* an output may be any value, and may repeat */
    hx_node **nodes;
    hx_variable *variables;
    size_t value_count, input_count, output_count, node_count, variable_count;
};

void hx_graph_destroy(hx_graph *graph);
/* Destroys *slot and puts `next` in its place. */
void hx_graph_replace(hx_graph **slot, hx_graph *next);
static inline const hx_host *hx_graph_host(const hx_graph *graph) { return graph->ir->arena.host; }

static inline bool hx_graph_owns(const hx_graph *graph, const hx_value *value) {
    return value->id < graph->value_count && graph->values[value->id] == value;
}

/* Checks order, ids and roles, and every node against its shape rule. */
hx_status hx_graph_verify(const hx_graph *graph, hx_error *error);

/* Zeroed room for the contents of each value, or NULL when out of memory. */
void **hx_buffers_for(hx_arena *arena, hx_value *const *values, size_t count);
/* Allocates a buffer for each variable, filled with its initial contents. hx_reset_variables refills such buffers. */
void **hx_variable_buffers(hx_arena *arena, const hx_graph *graph);
void hx_reset_variables(const hx_graph *graph, void *const *buffers);

/* The PyTorch node that this node came from. If that is unknown, all its fields are empty strings. Never NULL. */
const hx_source *hx_node_source(const hx_node *node);
/* Puts the node's PyTorch name and source line before the message. */
void hx_error_at_node(hx_error *error, const hx_node *node);
/* Multiply-accumulates in contractions and attention, and in an opaque node's body. */
double hx_node_macs(const hx_node *node);
/* True if an operand or a result has an encoding. */
bool hx_node_is_quantized(const hx_node *node);
/* Whether a movement op can copy its data as it is held: none of it is narrow, and it has the result's encoding, which
 * is per tensor or none. */
bool hx_only_moves(const hx_node *node);
/* hx_node_macs and hx_node_is_quantized over a whole graph, including the nodes inside NPU partitions. */
double hx_graph_macs(const hx_graph *graph);
bool hx_graph_is_quantized(const hx_graph *graph);
bool hx_has_partition(const hx_graph *graph); /* for the NPU */
/* True if an operand or a result is float64. */
bool hx_node_has_float64(const hx_node *node);
static inline bool hx_is_assertion(const hx_node *node) {
    return node->op == HX_OP_CHECK && node->attr.check.what == HX_CHECK_ASSERTION;
}
static inline size_t hx_opaque_result_count(const hx_opaque *opaque) {
    return opaque->types ? (size_t)opaque->result_count : opaque->body->output_count;
}
/* These two return NULL if the node is not a custom op, or not an NPU partition with a body, respectively. */
static inline const struct hx_custom_op *hx_custom_op_of(const hx_node *node) {
    return node->opaque ? node->opaque->custom : NULL;
}
static inline const hx_graph *hx_partition_body(const hx_node *node) {
    return node->opaque && !node->opaque->custom ? node->opaque->body : NULL;
}

static inline bool hx_is_constant(const hx_value *value) { return value->role == HX_CONSTANT; }
/* The value's producer if that is an `op`, else NULL. */
static inline hx_node *hx_made_by(const hx_value *value, hx_op op) {
    return value->producer && value->producer->op == op ? value->producer : NULL;
}
static inline bool hx_has_float_dtype(const hx_value *value) { return hx_dtype_is_float(value->type.dtype); }
static inline bool hx_is_float_or_quantized(const hx_value *value) {
    return hx_dtype_is_float(hx_real_dtype(&value->type));
}
/* True for an unquantized constant with one element. */
bool hx_as_scalar(const hx_value *value, double *out_number);

static inline int hx_rank(const hx_value *value) { return value->type.shape.rank; }
/* A negative axis counts from the end. An axis before the first has length 1, as in broadcasting. So a lowering can
 * safely go on asking for dims of the builder's poison, which is a scalar. */
static inline int64_t hx_dim(const hx_value *value, int axis) {
    if (axis < 0) axis += hx_rank(value);
    return axis < 0 ? 1 : value->type.shape.dims[axis];
}
static inline int64_t hx_count(const hx_value *value) { return hx_shape_count(&value->type.shape); }
static inline size_t hx_bytes(const hx_value *value) { return hx_type_bytes(&value->type); }

#endif
