/* The state of reading an ONNX model, which model.c and graph.c share. */
#ifndef HX_IMPORT_ONNX_GRAPH_H
#define HX_IMPORT_ONNX_GRAPH_H

#include "import/core/exported.h"
#include "import/onnx/limits.h"
#include "import/onnx/tensors.h"

typedef HX_LIST(hx_argument) hx_onnx_arguments;

/* Where a node is: in a graph, a subgraph or one call of a function. */
typedef struct hx_onnx_scope {
    const struct hx_onnx_scope *outer; /* the scope whose names are visible too, or NULL */
    hx_table names;                    /* each name's hx_declared */
    hx_table *opsets;                  /* each domain's version, as an int */
    /* In a function: the node that calls it, that node's scope and name, and the FunctionProto. */
    hx_message call, function;
    struct hx_onnx_scope *caller;
    const char *call_name;
} hx_onnx_scope;

typedef struct hx_onnx_reader {
    hx_proto_reader proto;
    hx_onnx_tensors tensors;
    hx_arena *lasting;
    hx_archive *archive;
    hx_table ops;       /* each op's hx_onnx_op */
    hx_table functions; /* each function's hx_message, under hx_onnx_function_key */
    hx_table weight_names;
    hx_onnx_arguments inputs; /* the user's inputs and every weight */
    HX_LIST(hx_exported_port) input_ports;
    size_t node_count;
    int depth;
} hx_onnx_reader;

/* Reads the opset_import field of a model or a function. NULL on failure. */
hx_table *hx_onnx_read_opsets(hx_onnx_reader *o, hx_message message, uint32_t number);
const char *hx_onnx_function_key(hx_onnx_reader *o, const char *domain, const char *name, const char *overload);
/* Adds a name of which nothing is declared to the scope, which may be NULL. NULL on failure. */
hx_declared *hx_onnx_declare(hx_onnx_reader *o, hx_onnx_scope *scope, const char *name);
/* Adds a graph's initializers to the archive's weights, and their names to the scope. */
void hx_onnx_read_initializers(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message graph);
/* Reads a graph's nodes and outputs, once its initializers and inputs are in the scope. */
void hx_onnx_read_body(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message graph, hx_exported_graph *out);

enum { HX_GRAPH_NODE = 1, HX_GRAPH_INITIALIZER = 5, HX_GRAPH_INPUT = 11, HX_GRAPH_OUTPUT = 12, HX_GRAPH_SPARSE = 15 };
enum { HX_INFO_NAME = 1, HX_INFO_TYPE };

#endif
