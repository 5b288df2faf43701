/* The debugger: compares every tensor of a compiled program with the model's. Structs follow the rules in runtime.h. */
#ifndef HEXCAST_COMPARE_H
#define HEXCAST_COMPARE_H

#include "hexcast/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hx_reference {
    HX_REFERENCE_ORIGINAL = 0,   /* the model, in fp32 */
    HX_REFERENCE_TRANSFORMED = 1 /* the program's own graph, quantized as it is, in the interpreter */
} hx_reference;

/* A custom metric. It is called for each tensor of each sample, with both sides as float32 in PyTorch's layout.
 * `tensor->name` is the node's id. The report gives each node's mean result as "metric". */
typedef double hx_metric_fn(void *user, const hx_tensor_info *tensor, const float *expected, const float *actual);

typedef struct hx_compare_options {
    size_t size;
    const hx_host *host;
    const char *model_path, *program_path;
    const char *weights_path; /* this and `op_bodies` must be what they were when compiling */
    hx_strings op_bodies;
    const hx_custom_ops *custom_ops;
    const char *method; /* NULL: every method that was compiled from this model */
    const char *qnn_dir;
    int threads;

    hx_strings input_paths; /* each "[METHOD=]DATA"; with none and no `inputs`, the sample saved in the .pt2 */
    const hx_samples *inputs;
    const hx_image_options *images;

    hx_reference reference;
    hx_strings min_sqnr;   /* each "[OUTPUT=]DB"; an output that none names needs 30 dB, or 20 if quantized */
    double min_node_sqnr;  /* for the error that a node has accumulated; 0: 10 dB */
    double min_local_sqnr; /* for a node's own error; 0: 15 dB for an 8-bit result, and else 30 dB */
    int tap_mb;            /* how many MB of intermediate tensors to capture in one run; 0: 256 */
    hx_metric_fn *metric;
    void *metric_user;

    const char *csv_path, *dot_path, *html_path, *dump_path; /* each optional */

    const char *cache_dir; /* caches graphs that QNN has compiled; NULL: the user's cache folder */
    bool no_cache;
    const char *soc; /* of a program for several chips, the one to compare; NULL: the first */

    /* Each "[METHOD=]DATA": what the program was calibrated on, for trying a fix; none: the inputs serve for that. */
    hx_strings calibration_paths;
    const char *fix_path; /* optional: where the fix is written as a config, if one is found */
} hx_compare_options;

/* Returns HX_OK even if an output misses its threshold: check hx_report_missed_threshold. `out_report` may be NULL. */
HX_API hx_status hx_compare(const hx_compare_options *options, hx_report **out_report, hx_error *error);

#ifdef __cplusplus
}
#endif
#endif
