/* A whole program in memory: what the compiler works on, and what a .hxp file holds. */
#ifndef HX_IR_MODULE_H
#define HX_IR_MODULE_H

#include "base/hash.h"
#include "ir/graph.h"

/* The names and flags under which callers see one of a graph's outputs. */
typedef struct hx_port {
    const char *name;  /* "output_2", or for HX_TENSOR_UPDATED_INPUT the input's name */
    const char *alias; /* or NULL */
    uint32_t flags;
    int bounded_axis; /* with HX_TENSOR_BOUNDED */
} hx_port;

/* True if `name` is the output's name or its alias. Options accept either. */
bool hx_names_port(const char *name, const hx_port *port);
/* Appends each output's name and alias to the error message. */
void hx_list_ports(const hx_port *ports, size_t count, hx_error *error);

/* The range of an input or variable for which the method gives correct results. A run outside that range fails. */
typedef struct hx_guard {
    bool is_checked; /* if false, every number is accepted and the other members are unused */
    bool takes_nan, takes_infinity;
    bool is_clipped; /* the tensor is quantized, so a few outliers may be clipped to the range */
    double lowest, highest;
    double least_peak; /* unless all numbers are zero, the largest magnitude must reach this */
    bool is_divisor;   /* every number, not just the largest, must reach `least_peak` in magnitude */
} hx_guard;

/* Everything but the graph is allocated in the hx_ir's arena. */
typedef struct hx_method {
    const char *name;
    hx_graph *graph;
    hx_port *outputs;
    const char *input_tree, *output_tree; /* PyTorch's tree specs, as it serializes them */
    uint64_t source_hash;                 /* hx_hash of the .pt2 file, with seed 0 */
    hx_guard *guards;                     /* one for each input and then each variable, or NULL for none */
} hx_method;

/* A method has guards for its inputs and then its variables. These two functions count and index them in that order. */
static inline size_t hx_guarded_count(const hx_graph *graph) { return graph->input_count + graph->variable_count; }
static inline const hx_value *hx_guarded_value(const hx_graph *graph, size_t index) {
    return index < graph->input_count ? graph->inputs[index] : graph->variables[index - graph->input_count].value;
}

/* The number of outputs that callers see. The graph has one more output for each bounded output: its length, as an
 * int64 scalar. Inside the graph, a bounded output has its full capacity, with zeros past that length. */
size_t hx_method_result_count(const hx_method *method);

/* A chip. qnn/soc.h has the table of known ones. */
typedef struct hx_soc {
    const char *name; /* "SM8650" */
    int id;           /* QNN's number for it */
    int htp_version;  /* 75 for V75 */
    int vtcm_mb;      /* 0 leaves the size to QNN */
    bool lacks_fp16;
} hx_soc;

typedef HX_LIST(hx_soc) hx_socs;

/* A QNN context binary, and the chip and QAIRT release that it was compiled for. Those are checked before loading. */
typedef struct hx_npu_context {
    const char *soc; /* "SM8650" */
    int soc_id, htp_version, vtcm_mb;
    const char *qairt_version; /* "2.47.0" */
    bool shares_weights;
    const void *data;
    size_t size;
    hx_blob *blob; /* keeps `data` alive; the module holds one reference */
} hx_npu_context;

static inline hx_soc hx_soc_of_context(const hx_npu_context *context) {
    return (hx_soc){context->soc, context->soc_id, context->htp_version, context->vtcm_mb};
}

/* A QNN op package, which is a library of custom ops. The user names it at load; program files never do. */
typedef struct hx_op_package {
    const char *library, *provider;
    bool is_for_dsp; /* if false, it is built for the CPU process that calls QNN */
} hx_op_package;

typedef struct hx_op_packages {
    const hx_op_package *items;
    size_t count;
} hx_op_packages;

/* Text that the runtime carries without reading, such as the compile report. */
typedef struct hx_note {
    const char *key, *text;
} hx_note;

/* A named file that a program carries for the libraries above the runtime, such as a tokenizer. */
typedef struct hx_attachment {
    const char *name;
    const void *data;
    size_t size;
    hx_blob *blob; /* keeps `data` alive; the module holds one reference */
} hx_attachment;

/* A weight or a context in the file that a module was read from. */
typedef struct hx_stored_blob {
    const void *data; /* NULL if only the hash is stored */
    uint64_t size, hash;
    bool is_in_debug_file;
} hx_stored_blob;

/* Graphs point at `ir`, so a module may not move. Start one with `hx_module module = {.ir.arena.host = host};`. */
typedef struct hx_module {
    hx_ir ir;
    HX_LIST(hx_method) methods;
    HX_LIST(hx_npu_context) contexts;
    hx_socs socs;   /* the chips that the contexts were compiled for; may be empty, since each context names its own */
    bool uses_fp16; /* some context computes in float16, which not every chip can */
    HX_LIST(hx_note) notes;
    HX_LIST(hx_attachment) attachments;
    hx_blob *file, *debug_file; /* the files that the module was read from, which its encodings point into; or NULL */
    bool cpu_twin; /* NPU partitions keep their weights, so the CPU can run them if the NPU is unavailable */
    /* Content hashes of the constants that can be rebuilt from the .pt2 alone. If only NPU partitions read such a
     * constant, the file omits it, because the context already holds it. */
    hx_table recoverable;
    bool omits_npu_weights;               /* the file omits every such constant, whether or not it can be rebuilt */
    HX_LIST(hx_stored_blob) stored_blobs; /* empty unless the module was read from a file */
    HX_LIST(struct hx_custom_op *) custom_ops; /* the custom ops read from a file, which need kernels bound */
    hx_op_packages op_packages;                /* to register before the contexts are restored */
} hx_module;

void hx_module_free(hx_module *module);
/* The text of the first note with this key, or NULL. */
const char *hx_module_note(const hx_module *module, const char *key);
/* The texts are not copied. A NULL one, as from a failed allocation, gives HX_NO_MEMORY. */
hx_status hx_module_add_note(hx_module *module, const char *key, const char *text, hx_error *error);
/* The attachment with this name, or NULL. */
const hx_attachment *hx_module_attachment(const hx_module *module, const char *name);
/* Attaches the whole blob, which gains a reference. The name is not copied, and must be new. */
hx_status hx_module_attach(hx_module *module, const char *name, hx_blob *blob, hx_error *error);

#endif
