/* A model as plain structs: PyTorch's exported graph, with its names resolved, and its weights. The readers of .pt2,
 * .pte and ONNX files all produce this. */
#ifndef HX_IMPORT_CORE_EXPORTED_H
#define HX_IMPORT_CORE_EXPORTED_H

#include <string.h>

#include "import/core/stored.h"
#include "ir/origin.h"

/* A size, stride or offset. */
typedef struct hx_size {
    const char *expression; /* NULL unless the size is symbolic */
    int64_t number;         /* the size. If symbolic, its value for the sample, or -1 */
} hx_size;

/* A name in the graph, with what the file declares about it: a tensor or a symbolic number. */
typedef struct hx_declared {
    size_t id; /* unique across subgraphs */
    const char *name;
    bool is_tensor, on_cpu;
    bool is_complex;         /* if so, the members below describe its torch.view_as_real */
    bool needed;             /* an output, or a node with a side effect, depends on it */
    const char *unsupported; /* NULL, or the unsupported kind of tensor that it is, such as "sparse" */
    hx_dtype dtype;
    int rank;
    hx_size *sizes, *strides, offset;
    hx_size number; /* the value, if the name is a symbolic integer */
    /* An ONNX file need not declare these. The tensor then has the shape or dtype that its rule gives it. */
    bool infers_shape, infers_dtype;
    const struct hx_operand *bound; /* in a node that a translation made up: the operand itself, instead of an id */
} hx_declared;

typedef enum hx_argument_kind {
    HX_ARGUMENT_NONE,
    HX_ARGUMENT_VALUE,
    HX_ARGUMENT_INT,
    HX_ARGUMENT_REAL,
    HX_ARGUMENT_COMPLEX,
    HX_ARGUMENT_BOOL,
    HX_ARGUMENT_TEXT,
    HX_ARGUMENT_DTYPE,
    HX_ARGUMENT_LIST,
    HX_ARGUMENT_GRAPH,
    HX_ARGUMENT_OPAQUE,    /* a delegate of an ExecuTorch program */
    HX_ARGUMENT_PLACEMENT, /* a device, memory format or strided layout, which cannot affect values */
    HX_ARGUMENT_OTHER
} hx_argument_kind;

typedef struct hx_argument_list {
    struct hx_argument *items;
    int count;
} hx_argument_list;

typedef struct hx_argument {
    const char *name; /* its name in the op's schema, or "" for an item of a list */
    hx_argument_kind kind;
    union {
        hx_declared *value;
        int64_t integer; /* an int or a bool */
        double real, parts[2];
        const char *text;
        hx_dtype dtype;
        hx_argument_list list;
        struct hx_exported_graph *graph;
        const struct hx_opaque *opaque;
    };
} hx_argument;

typedef struct hx_exported_node {
    const hx_source *source;
    hx_argument_list inputs;
    hx_argument_list outputs; /* with lists flattened */
    bool needed;
    bool has_own_backward; /* the node is inside an autograd.Function, whose backward is not in the file */
    const char *refusal;   /* NULL, or the file reader's reason why the node cannot be lowered */
    bool is_onnx;
    const struct hx_onnx_op *onnx; /* an ONNX node's translation, if it has one */
    int opset;                     /* the version of an ONNX node's domain */
} hx_exported_node;

typedef struct hx_exported_graph {
    hx_argument_list inputs, outputs;
    hx_exported_node *nodes;
    size_t node_count;
} hx_exported_graph;

typedef enum hx_port_kind {
    HX_PORT_USER,
    HX_PORT_PARAMETER,
    HX_PORT_BUFFER,
    HX_PORT_CONSTANT,
    HX_PORT_UPDATED_WEIGHT, /* an output: the new contents of a buffer or parameter */
    HX_PORT_UPDATED_INPUT,
    HX_PORT_TOKEN, /* an empty tensor, which keeps ops with side effects in order */
    HX_PORT_FIXED, /* an argument that is not a tensor, whose value export has fixed */
    HX_PORT_OTHER  /* a custom object */
} hx_port_kind;

/* The role of one of the graph's inputs or outputs. */
typedef struct hx_exported_port {
    hx_port_kind kind;
    const char *target; /* the name of the weight or input that the port reads or updates */
    /* NULL, or another name: a user output's path in the returned structure, such as "logits", or the name in PyTorch
     * of a parameter that an ONNX exporter has renamed. */
    const char *alias;
} hx_exported_port;

typedef struct hx_size_range {
    const char *symbol;
    int64_t lowest, highest;
} hx_size_range;

typedef struct hx_exported {
    hx_exported_graph graph;
    hx_exported_port *inputs, *outputs; /* parallel to graph.inputs and graph.outputs */
    size_t value_count;
    HX_LIST(hx_size_range) ranges;
    HX_LIST(const char *) guards; /* Python expressions over the inputs' sizes, all of which must hold */
    const char *torch_version, *input_tree, *output_tree;
} hx_exported;

/* A file beside the model that holds some of its weights. */
typedef struct hx_external_file {
    const char *path;
    hx_blob *blob;
} hx_external_file;

typedef HX_LIST(hx_external_file) hx_external_files;

typedef struct hx_archive {
    hx_unpacked unpacked;
    hx_exported exported;
    hx_stored_list weights;           /* parameters, buffers and constants, by their names in the module */
    hx_stored_list sample;            /* the tensors of the example inputs; empty if they cannot be read */
    hx_external_files external_files; /* `unpacked` keeps them mapped */
    HX_LIST(const char *) warnings;   /* whose texts outlive the archive */
    bool has_chosen_shapes;           /* the reader has applied --shape itself */
    bool has_open_sizes; /* only in a survey: some input's sizes are -1, so no node that depends on it is lowered */
} hx_archive;

/* Whether a file is what Git leaves in place of a large one that it has not fetched. */
static inline bool hx_is_lfs_pointer(const void *data, size_t size) {
    static const char start[] = "version https://git-lfs";
    return size >= sizeof start && memcmp(data, start, sizeof start - 1) == 0;
}

static inline void hx_archive_close(hx_archive *archive) { hx_unpacked_free(&archive->unpacked); }

/* The op's name as users write it: "my_ops::mul3", or "my_ops::mul3.out" for an overload other than the default. */
hx_short_text hx_op_name_of(const hx_exported_node *node);
/* Sets `needed` on the graph's nodes and names. Call it on subgraphs first. */
void hx_find_needed(hx_exported_graph *graph);

/* Whether the op writes to its first argument, as `add_` and `__iand__` do. */
bool hx_op_is_in_place(const char *op);

#endif
