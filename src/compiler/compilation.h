/* One compile in progress, and its stages in the order in which hx_compile runs them.
 * Each stage replaces the methods' graphs, and adds its own keys to the report. */
#ifndef HX_COMPILER_COMPILATION_H
#define HX_COMPILER_COMPILATION_H

#include "base/hash.h"
#include "compiler/report.h"
#include "import/import.h"

/* What the compiler knows of a method beyond what the program stores. */
typedef struct hx_method_work {
    hx_imported imported;   /* its graph is the one from import, kept while verification needs it */
    hx_samples calibration; /* count is 0 without calibration data */
    hx_samples check;       /* the user's inputs, else some calibration data, else the saved sample, else none */
    bool check_is_given;
    hx_samples tone; /* at full scale, for a method that takes a spectrum of its input; else count is 0 */
} hx_method_work;

typedef struct hx_compilation {
    hx_compile_options options; /* with the precision's default resolved */
    const hx_host *host;
    hx_module module;
    hx_method_work *work; /* parallel to module.methods */
    json_object *report;
    struct hx_npu_target *target; /* NULL when compiling for the CPU */

    hx_import_mode import_mode; /* for models that are not to be trained */
    hx_tensor_file weights;     /* of weights_path */
    hx_plugins plugins;         /* of custom_ops */
    hx_qnn_ops qnn_ops;
    hx_table listed_cpu_nodes;
    HX_LIST(struct hx_dataset *) datasets;
    HX_LIST(struct hx_threshold) thresholds;
} hx_compilation;

/* The report's object for the times and cache hits of this one compile. The program does not keep it. */
#define HX_PREPARE_KEY "prepare"

/* Adds to the report's "warnings". */
void hx_warn(hx_compilation *c, const char *format, ...) HX_PRINTF(2);
/* Adds a PyTorch node to the report's "cpu_nodes", unless it is there already. */
void hx_report_cpu_node(hx_compilation *c, size_t method, const hx_source *source, const char *reason);
/* Empties that list, before the methods are placed again. */
void hx_forget_cpu_nodes(hx_compilation *c);
/* The SQNR in dB that the user asked of an output, or NAN. */
double hx_threshold_db(const hx_compilation *c, const hx_port *output);
/* The same, or else the SQNR below which any output is taken to be wrong. */
double hx_required_db(const hx_compilation *c, const hx_port *output);

/* Resolves the SoC, starts the worker and sets c->target. It runs before import, so that slips show at once. */
hx_status hx_npu_target_open(hx_compilation *c, hx_error *error);
void hx_npu_target_close(hx_compilation *c);

/* For an SoC: rewrites the simplified graphs into forms that HTP takes. */
hx_status hx_stage_legalize(hx_compilation *c, hx_error *error);
/* For every precision and target: adopts the encodings that a model came with, or else, if the options ask for any
 * quantized node, calibrates and encodes. */
hx_status hx_stage_quantize(hx_compilation *c, hx_error *error);
/* In its place for a trainable program: rounds the weights that are not trained, if the precision has integer ones. */
hx_status hx_stage_quantize_frozen(hx_compilation *c, hx_error *error);
/* For an SoC: validates, partitions, prepares and recovers. Each partition becomes an HX_OPAQUE_NPU node, and each
 * node left outside is reported with its reason. */
hx_status hx_stage_place(hx_compilation *c, hx_error *error);
/* For an SoC, when the program missed its SQNR on the emulator: looks for nodes that the emulator computes wrongly,
 * and places the methods again without them. */
hx_status hx_stage_repair(hx_compilation *c, bool *out_changed, hx_error *error);
/* For an SoC, last of all: merges the methods' contexts so that they share weights, which the emulator cannot run. */
hx_status hx_stage_share_weights(hx_compilation *c, hx_error *error);

#endif
