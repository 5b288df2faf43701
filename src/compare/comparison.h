/* The comparison of one method. A row is one of PyTorch's tensors, with the error accumulated up to it. A site is one
 * of the program's nodes, with only the error that it adds, found by running the reference op on the same operands. */
#ifndef HX_COMPARE_COMPARISON_H
#define HX_COMPARE_COMPARISON_H

#include "compiler/report/json.h"
#include "formats/safetensors.h"
#include "hexcast/compare.h"
#include "import/import.h"
#include "verify/match.h"
#include "verify/tap.h"
#include "verify/trial.h"

#define HX_CHART_BINS 32

typedef struct hx_difference {
    hx_sqnr sqnr;
    double count, product, actual_energy, largest; /* `largest` is the largest squared error */
    double *channel_noise;
    int64_t channel_count;
} hx_difference;

/* A histogram of the first sample, over the finite range of both sides. */
typedef struct hx_chart {
    float lowest, highest;
    int64_t expected[HX_CHART_BINS], actual[HX_CHART_BINS];
} hx_chart;

typedef struct hx_own_error {
    hx_sqnr actual;
    hx_sqnr ideal; /* what a faultless back end would lose in the same number format */
    double count, clipped_count, clipped_noise;
    bool overflows; /* fp16 cannot hold what the node computes */
} hx_own_error;

typedef struct hx_site {
    const hx_node *node;
    bool on_npu;
    size_t group;          /* sites are tapped a group at a time */
    struct hx_row **shown; /* by result: the first row that holds it, or NULL */
    struct hx_row *blamed; /* the row that gets the error of a result with no row of its own */
    hx_own_error *own;     /* each result's own error */
} hx_site;

typedef struct hx_row {
    const hx_source *source;
    int output;
    const char *id;
    hx_match in_reference, in_program; /* both are set in a row that is compared */
    const hx_site *site;               /* the node that computes it; NULL for a view of an input or of state */
    bool in_model;                     /* it depends on an input, and some output depends on it */
    const struct hx_row *absorbed_by;
    HX_LIST(struct hx_row *) inputs;
    struct hx_row *next_output; /* the row for the same node's next result */

    hx_difference difference;
    hx_chart histogram;
    bool exceeds_half; /* the reference has values that fp16 cannot hold, masks aside */
    double metric_total;
    hx_saved_tensor *dumped; /* the reference's tensor, then the program's */

    const hx_site *worst_site; /* of the sites that report to this row, the one furthest below its threshold */
    int worst_result;
    bool passed, tainted; /* tainted: it failed, or something that it depends on did */
    const char *verdict;
} hx_row;

typedef struct hx_comparison {
    const hx_compare_options *options;
    hx_arena *arena;
    const hx_module *module; /* the compiled program */
    size_t method;
    const hx_imported *imported;
    hx_graph *transformed; /* the reference graph under --reference transformed, else NULL */
    const hx_sample_set *samples;
    const hx_thresholds *thresholds;
    const hx_score *scores; /* by output, once it is measured */

    HX_LIST(hx_row *) rows; /* in PyTorch's order */
    hx_table rows_by_name;  /* each node's first row */
    HX_LIST(hx_site) sites;
    size_t group_count;
    hx_output_file *dump;
    double tap_db; /* the lowest SQNR of a tapped run's outputs, against the untapped program's */
} hx_comparison;

static inline const hx_graph *hx_comparison_reference(const hx_comparison *comparison) {
    return comparison->transformed ? comparison->transformed : comparison->imported->method.graph;
}
static inline bool hx_row_is_compared(const hx_row *row) { return row->in_program.value != NULL; }

/* Lists the rows and sites, and ties them together. */
hx_status hx_comparison_plan(hx_comparison *comparison, hx_error *error);
/* NULL if there is none. */
hx_row *hx_find_row(const hx_comparison *comparison, const char *node_name, int output);
/* Taps each group, and measures its rows and sites on every sample. The trial has judged the untapped program. */
hx_status hx_comparison_measure(hx_comparison *comparison, hx_trial *trial, const hx_subject *subject, hx_error *error);

/* Adds one sample to a row. Both tensors are in PyTorch's layout. */
hx_status hx_measure_row(hx_arena *arena, hx_row *row, const float *expected, const float *actual, hx_error *error);
/* Adds one sample to a site's result. `original` is the reference's tensor for its row, or NULL if it has none. */
hx_status hx_measure_own_error(const hx_comparison *comparison, hx_site *site, int result, const hx_tap *tap,
                               const float *original, hx_error *error);

double hx_local_threshold_db(const hx_comparison *comparison, const hx_value *result);
/* Gives each compared row its verdict. */
hx_status hx_comparison_diagnose(hx_comparison *comparison, hx_error *error);
/* Adds the rows to the report's "nodes", and sets "first_bad" unless an earlier method has. */
void hx_comparison_report(const hx_comparison *comparison, json_object *report);

#endif
