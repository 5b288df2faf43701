/* Turns a .pt2, an ONNX model or one method of a .pte into an IR graph, which has no views, mutation, type promotion or
 * negative axes. */
#ifndef HX_IMPORT_IMPORT_H
#define HX_IMPORT_IMPORT_H

#include "formats/tensor_file.h"
#include "hexcast/compiler.h"
#include "import/core/exported.h"
#include "import/core/options.h"
#include "ir/module.h"
#include "runtime/plugins.h"

typedef struct hx_input_shape {
    const char *input;
    hx_shape shape;
} hx_input_shape;

/* A custom op that the user has mapped to an op of a QNN package. The strings must live as long as the hx_ir. */
typedef struct hx_qnn_op {
    const char *op, *package, *type;
} hx_qnn_op;

typedef HX_LIST(hx_qnn_op) hx_qnn_ops;

/* The state variables of other methods. A weight with the same name and shape becomes state in this method too, even if
 * this method never writes it. */
typedef HX_LIST(const hx_value *) hx_shared_state;

typedef struct hx_import_options {
    const hx_input_shape *shapes; /* for a dynamic export; an input not listed keeps its sample's shape */
    size_t shape_count;
    bool survey; /* list unsupported nodes instead of failing. If there are any, the method has no graph */
    hx_import_mode mode;
    bool reduced_precision; /* the program will compute in float16 or integers, so float32's full range is not needed */
    hx_strings trainable;   /* glob patterns for the names of the parameters to train */
    hx_shared_state shared_state;
    const hx_tensor_file *weights; /* optional: tensors that replace the model's weights of the same name */
    const char *encodings_path;    /* optional, for an ONNX model */
    hx_strings op_bodies;          /* each "NAMESPACE::OP=BODY.pt2" */
    const hx_plugins *plugins;     /* optional; must stay loaded while the graph is in use */
    hx_qnn_ops qnn_ops;
    size_t pte_method;                          /* the index of the method to import from a .pte */
    const struct hx_delegate_binder *delegates; /* if NULL, a .pte's delegates are refused */
    hx_capacity *capacities;
    size_t capacity_count;
} hx_import_options;

typedef struct hx_refusal {
    const hx_source *source;
    const char *reason;
} hx_refusal;

/* The result of an import. Everything except the graph and the sample's blobs is allocated in the hx_ir's arena. */
typedef struct hx_imported {
    hx_method method;          /* has no name yet. The caller owns its graph, which is NULL if any node was refused */
    const char *torch_version; /* NULL unless the model is a .pt2 */
    hx_blob **sample;          /* the example data of each input, or NULL if the file has none of the right shapes */
    size_t input_count, output_count;
    hx_tensor_info *inputs, *outputs; /* set even if nodes were refused */
    int64_t parameter_count;          /* in elements; tied parameters count once */
    HX_LIST(const hx_source *) nodes; /* every node of the exported graph, in order */
    uint64_t bodies_hash;             /* a hash of the --define-op files that were used; 0 if none was */
    hx_table constant_weights;        /* the names of the weights that were taken as constants */
    HX_LIST(hx_refusal) refusals;
    hx_import_notes warnings;
    hx_external_files external_files; /* with a reference to each blob */
} hx_imported;

/* Imports the model in `file`. The graph's constants may keep references to `file`. `path` is for messages, and
 * for finding an ONNX model's external weights. */
hx_status hx_import(hx_ir *ir, hx_blob *file, const char *path, const hx_import_options *options, hx_imported *out,
                    hx_error *error);
/* The `source_hash` that importing the file would give its method. */
hx_status hx_hash_model(hx_arena *arena, hx_blob *file, const char *path, uint64_t *out_hash, hx_error *error);
static inline bool hx_holds_as_constant(const hx_imported *imported, const char *weight) {
    return hx_table_get_text(&imported->constant_weights, weight) != NULL;
}
/* Frees the sample, the external files and the graph. To keep the graph, take it and set the member to NULL. Safe after
 * a failed import. */
void hx_imported_free(hx_imported *imported);

#endif
