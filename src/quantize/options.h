/* What the user can ask of the quantizer. */
#ifndef HX_QUANTIZE_OPTIONS_H
#define HX_QUANTIZE_OPTIONS_H

#include "hexcast/compiler.h"
#include "verify/thresholds.h"

#define HX_PRECISION_COUNT (HX_PRECISION_W16A16 + 1)

/* Sets the precision of the nodes that match a pattern. */
typedef struct hx_pin {
    const char *pattern;
    hx_precision precision;
    const char *text; /* "PATTERN=PRECISION" */
} hx_pin;

typedef HX_LIST(hx_pin) hx_pins;

/* Gives a graph's simulated cycles on the target NPU, or 0 if they are unknown. */
typedef struct hx_cycle_meter {
    hx_status (*measure)(const void *user, const hx_graph *graph, double *out_cycles, hx_error *error);
    const void *user;
} hx_cycle_meter;

struct hx_quantizer;

/* Gets each method's quantized graph with the quantizer that made it, and may replace the graph by a better one. */
typedef struct hx_graph_trainer {
    hx_status (*train)(void *user, size_t method, const struct hx_quantizer *q, hx_graph **graph, hx_error *error);
    void *user;
} hx_graph_trainer;

typedef struct hx_quantize_options {
    hx_precision precision; /* for the nodes that no --pin option matches */
    hx_pins pins;           /* the last one that matches a node wins */
    hx_range_method range_method;
    int weight_block; /* 0: one scale for each channel */
    int threads;
    bool targets_cpu;           /* not an NPU. KV caches, and attention over them, then stay in float */
    bool lacks_float;           /* the target NPU has no fp16, so a node in float would run on the CPU */
    bool weights_only;          /* set by hx_quantize: only linear layers' weights are quantized, and no activation */
    bool lacks_cpu;             /* the program is a .pte, in which the NPU must run every node */
    bool is_reformed;           /* set by a search: hx_reform has been applied to the graphs already */
    struct hx_choices *choices; /* for an NPU: see npu/choices/choices.h. May be NULL */
    size_t holdout;
    const hx_thresholds *thresholds; /* the accuracy that a search must reach */
    hx_cycle_meter meter;            /* optional: what a search minimizes, in place of a count of operations */
    hx_graph_trainer trainer;        /* optional */
} hx_quantize_options;

/* The name of a precision, such as "w8a8". Not for HX_PRECISION_DEFAULT. */
const char *hx_precision_text(hx_precision precision);
const char *hx_range_method_text(hx_range_method method);
hx_status hx_parse_pins(hx_arena *arena, hx_strings texts, hx_pins *out, hx_error *error);
/* A pattern matches a node by its name, by its module, or by a module around it. `inside_pattern` comes from
 * hx_inside_pattern, which returns NULL when out of memory. */
bool hx_pin_matches(const hx_source *source, const char *pattern, const char *inside_pattern);
const char *hx_inside_pattern(hx_arena *arena, const char *pattern);
/* Walks into a module's path, such as "encoder.layer.0" or ONNX's "/encoder/layer.0". Given the length of one module's
 * own path, or 0 at first, returns that of the next module inside it, or 0 at the end. */
size_t hx_next_module(const char *path, size_t length);

#endif
