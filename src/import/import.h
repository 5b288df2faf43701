/* Turns a .pt2 archive, or part of a .pte, into a method. Views, mutation, type promotion and negative axes end here.
 */
#ifndef HX_IMPORT_IMPORT_H
#define HX_IMPORT_IMPORT_H

#include "formats/tensor_file.h"
#include "hexcast/compiler.h"
#include "import/core/options.h"
#include "ir/module.h"
#include "runtime/plugins.h"

typedef struct hx_input_shape {
    const char *input;
    hx_shape shape;
} hx_input_shape;

/* A custom op that the user has mapped to an op of a QNN package. The texts are in the hx_ir's arena, or outlive it. */
typedef struct hx_qnn_op {
    const char *op, *package, *type;
} hx_qnn_op;

typedef HX_LIST(hx_qnn_op) hx_qnn_ops;

/* Variables of other methods. A weight of the same name and shape is state in this one too, written or not. */
typedef HX_LIST(const hx_value *) hx_shared_state;

typedef struct hx_import_options {
    const hx_input_shape *shapes; /* for the inputs of a dynamic export; the rest keep the sample's */
    size_t shape_count;
    bool survey; /* succeed despite unsupported nodes, listing them; the method then has no usable graph */
    hx_import_mode mode;
    bool reduced_precision; /* the program will compute in float16 or integers, so float32's full range is not needed */
    hx_strings trainable;   /* patterns for the names of the parameters that are not to be constants */
    hx_shared_state shared_state;
    const hx_tensor_file *weights; /* optional: contents that replace the model's, by name */
    hx_strings op_bodies;          /* each "NAMESPACE::OP=BODY.pt2" */
    const hx_plugins *plugins;     /* optional; they must outlive the graph's use */
    hx_qnn_ops qnn_ops;
    size_t pte_method;                          /* which of an ExecuTorch program's */
    const struct hx_delegate_binder *delegates; /* without one, its delegates are refused */
    hx_capacity *capacities;
    size_t capacity_count;
} hx_import_options;

typedef struct hx_refusal {
    const hx_source *source;
    const char *reason;
} hx_refusal;

/* All but the graph and the sample's blobs is allocated in the hx_ir's arena. */
typedef struct hx_imported {
    hx_method method; /* without a name. The graph is the caller's; in a survey with refusals it is NULL */
    const char *torch_version;
    hx_blob **sample; /* dense contents for each input, or NULL if the file has none of the right shapes */
    size_t input_count, output_count;
    hx_tensor_info *inputs, *outputs; /* set in a survey too */
    int64_t parameter_count;          /* in elements, tied ones counted once */
    HX_LIST(const hx_source *) nodes; /* every node of the exported graph, in order */
    uint64_t bodies_hash;             /* of the files that stood in for ops, call by call; 0 if none did */
    hx_table constant_weights;        /* the names of the weights that were taken as constants */
    HX_LIST(hx_refusal) refusals;
    hx_warnings warnings;
} hx_imported;

/* `file` holds the archive, which constants may go on referring into. Messages name it as `path`. */
hx_status hx_import(hx_ir *ir, hx_blob *file, const char *path, const hx_import_options *options, hx_imported *out,
                    hx_error *error);
static inline bool hx_holds_as_constant(const hx_imported *imported, const char *weight) {
    return hx_table_get_text(&imported->constant_weights, weight) != NULL;
}
/* Releases the sample, and the graph unless the caller took it and left NULL. Safe after a failed import. */
void hx_imported_free(hx_imported *imported);

#endif
