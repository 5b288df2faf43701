/* One compile in progress: what its stages share.
 * Each stage replaces the methods' graphs, and adds its own keys to the report. */
#ifndef HX_COMPILATION_COMPILATION_H
#define HX_COMPILATION_COMPILATION_H

#include "base/hash.h"
#include "compilation/report.h"
#include "data/state_flow.h"
#include "import/import.h"
#include "verify/thresholds.h"

/* What the compiler knows of a method beyond what the program stores. */
typedef struct hx_method_work {
    hx_imported imported; /* its graph is the one from import, kept while verification needs it */
    hx_method_samples samples;
    hx_sample_set tone; /* at full scale, for a method that takes a spectrum of its input; else count is 0 */
} hx_method_work;

typedef struct hx_compilation {
    hx_compile_options options; /* with the precision's default resolved */
    const hx_host *host;
    hx_module module;
    hx_method_work *work; /* parallel to module.methods */
    json_object *report;
    struct hx_npu_target *target; /* NULL when compiling for the CPU */
    bool target_lacks_float;

    hx_import_mode import_mode; /* for models that are not to be trained */
    hx_tensor_file weights;     /* of weights_path */
    hx_plugins plugins;         /* of custom_ops */
    hx_qnn_ops qnn_ops;
    hx_table listed_cpu_nodes;
    HX_LIST(struct hx_dataset *) datasets;
    hx_thresholds thresholds;
    hx_shared_state shared_state; /* for `compare`: the program's state, which the model alone may not show */
} hx_compilation;

/* The report's object for the times and cache hits of this one compile. The program does not keep it. */
#define HX_PREPARE_KEY "prepare"

bool hx_writes_pte(const hx_compile_options *options);

/* Of any precision but HX_PRECISION_DEFAULT. */
const char *hx_precision_text(hx_precision precision);

/* Adds to the report's "warnings". */
void hx_warn(hx_compilation *c, const char *format, ...) HX_PRINTF(2);
/* Adds a PyTorch node to the report's "cpu_nodes", unless it is there already. */
void hx_report_cpu_node(hx_compilation *c, size_t method, const hx_source *source, const char *reason);
/* Empties that list, before the methods are placed again. */
void hx_forget_cpu_nodes(hx_compilation *c);

#endif
