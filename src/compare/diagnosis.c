/* Turns measures into verdicts, and rows into the report. */
#include <math.h>

#include "compare/comparison.h"

#define DEFAULT_NODE_DB 10
#define DEFAULT_LOCAL_DB 30
#define DEFAULT_8_BIT_LOCAL_DB 15
/* A node this much noisier than perfect rounding is a fault. Being one level off everywhere is 11 dB noisier. */
#define FAULT_MARGIN_DB 12

static bool has_8_bits(const hx_value *value) { return value->type.quant && value->type.quant->bits <= 8; }

double hx_local_threshold_db(const hx_comparison *comparison, const hx_value *result) {
    if (comparison->options->min_local_sqnr != 0) return comparison->options->min_local_sqnr;
    return has_8_bits(result) ? DEFAULT_8_BIT_LOCAL_DB : DEFAULT_LOCAL_DB;
}

static double local_margin_db(const hx_comparison *comparison, const hx_site *site, int result) {
    return hx_sqnr_db(&site->own[result].actual) - hx_local_threshold_db(comparison, site->node->out[result]);
}

static void find_worst_sites(hx_comparison *comparison) {
    for (size_t i = 0; i < comparison->sites.count; i++) {
        const hx_site *site = &comparison->sites.items[i];
        for (int k = 0; k < site->node->output_count; k++) {
            hx_row *row = site->shown[k] ? site->shown[k] : site->node->out[k]->use_count ? site->blamed : NULL;
            if (!row || (row->worst_site && local_margin_db(comparison, row->worst_site, row->worst_result) <=
                                                local_margin_db(comparison, site, k)))
                continue;
            row->worst_site = site;
            row->worst_result = k;
        }
    }
}

static const char *explain_own_error(const hx_site *site, int result) {
    const hx_own_error *own = &site->own[result];
    if (own->overflows) return "fp16_overflow";
    if (hx_sqnr_db(&own->actual) < hx_sqnr_db(&own->ideal) - FAULT_MARGIN_DB) return "backend_fault";
    if (!site->node->out[result]->type.quant) return "fp16_rounding";
    return own->clipped_noise > own->ideal.noise / 2 ? "clipping" : "quantization";
}

/* The verdict for an error that built up while each node alone was accurate: blame the coarsest format used. */
static const char *explain_drift(const hx_comparison *comparison, const hx_row *row) {
    const char *verdict = "fp32_rounding";
    for (const hx_site *site = comparison->sites.items; row->site && site <= row->site; site++) {
        if (hx_node_is_quantized(site->node)) return "quantization";
        if (site->on_npu) verdict = "fp16_rounding";
    }
    return verdict;
}

/* Flags, by value id, the masks that select rows and all values after a selection. One near tie shifts every row of
 * these, so only their local errors mean anything. NULL when out of memory. */
static const bool *find_chosen(hx_arena *arena, const hx_graph *graph) {
    bool *chosen = HX_NEW(arena, bool, graph->value_count);
    for (size_t n = 0; chosen && n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        bool follows = hx_op_has(node->op, HX_SELECTS);
        for (int i = 0; i < node->input_count; i++) follows |= chosen[node->in[i]->id];
        for (int i = 0; i < node->output_count; i++) chosen[node->out[i]->id] = follows;
    }
    for (size_t n = graph->node_count; chosen && n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            chosen[node->in[i]->id] |= chosen[node->out[0]->id] && node->in[i]->type.dtype == HX_BOOL;
    }
    return chosen;
}

hx_status hx_comparison_diagnose(hx_comparison *comparison, hx_error *error) {
    const bool *chosen = find_chosen(comparison->arena, hx_comparison_reference(comparison));
    if (!chosen) return hx_fail_memory(error);
    double least_db = comparison->options->min_node_sqnr != 0 ? comparison->options->min_node_sqnr : DEFAULT_NODE_DB;
    find_worst_sites(comparison);
    for (size_t i = 0; i < comparison->rows.count; i++) {
        hx_row *row = comparison->rows.items[i];
        bool follows_failure = false;
        for (size_t k = 0; k < row->inputs.count; k++) follows_failure |= row->inputs.items[k]->tainted;
        row->tainted = follows_failure;
        row->passed = true;
        if (!hx_row_is_compared(row)) continue;
        bool is_sound = !row->worst_site || local_margin_db(comparison, row->worst_site, row->worst_result) >= 0;
        bool may_differ = chosen[row->in_reference.value->id];
        row->passed = is_sound && (may_differ || hx_sqnr_db(&row->difference.sqnr) >= least_db);
        row->tainted |= !row->passed;
        if (row->passed)
            row->verdict = "ok";
        else if (!is_sound)
            row->verdict = explain_own_error(row->worst_site, row->worst_result);
        else
            row->verdict = follows_failure ? "inherited" : explain_drift(comparison, row);
    }
    return HX_OK;
}

static void put_histogram(const hx_chart *histogram, json_object *entry) {
    if (histogram->lowest > histogram->highest) return;
    json_object *object = hx_json_put(entry, "histogram", json_object_new_object());
    hx_json_put_real(object, "lowest", histogram->lowest);
    hx_json_put_real(object, "highest", histogram->highest);
    json_object *expected = hx_json_array(object, "reference"), *actual = hx_json_array(object, "program");
    for (int i = 0; i < HX_CHART_BINS; i++) {
        hx_json_push(expected, json_object_new_int64(histogram->expected[i]));
        hx_json_push(actual, json_object_new_int64(histogram->actual[i]));
    }
}

static double cosine(const hx_difference *difference) {
    double norms = sqrt(difference->sqnr.signal * difference->actual_energy);
    return norms > 0 ? fmin(difference->product / norms, 1) : difference->sqnr.noise == 0;
}

static void put_measures(const hx_comparison *comparison, const hx_row *row, json_object *entry) {
    const hx_difference *difference = &row->difference;
    const hx_own_error *own = row->worst_site ? &row->worst_site->own[row->worst_result] : &(hx_own_error){0};
    const hx_value *value = row->in_program.value;
    int64_t worst = 0;
    for (int64_t i = 1; i < difference->channel_count; i++)
        if (difference->channel_noise[i] > difference->channel_noise[worst]) worst = i;

    hx_json_put_text(entry, "backend", row->site && row->site->on_npu ? "npu" : "cpu");
    bool in_fp16 = row->site && row->site->on_npu && value->type.dtype == HX_F32;
    hx_json_put_text(entry, "dtype", hx_dtype_name(in_fp16 ? HX_F16 : value->type.dtype));
    const hx_shape *shape = hx_pytorch_shape(&row->in_program);
    json_object *dims = hx_json_array(entry, "shape");
    for (int i = 0; i < shape->rank; i++) hx_json_push(dims, json_object_new_int64(shape->dims[i]));
    hx_json_put_real(entry, "sqnr_db", hx_sqnr_db(&difference->sqnr));
    hx_json_put_real(entry, "local_sqnr_db", hx_sqnr_db(&own->actual));
    hx_json_put_real(entry, "cosine", cosine(difference));
    hx_json_put_real(entry, "mse", difference->sqnr.noise / fmax(difference->count, 1));
    hx_json_put_real(entry, "max_abs", sqrt(difference->largest));
    hx_json_put_int(entry, "worst_channel", worst);
    hx_json_put_real(entry, "clipped_share", own->clipped_count / fmax(own->count, 1));
    if (comparison->options->metric)
        hx_json_put_real(entry, "metric", row->metric_total / (double)comparison->samples->count);
    hx_json_put_bool(entry, "passed", row->passed);
    hx_json_put_text(entry, "verdict", row->verdict);
    put_histogram(&row->histogram, entry);
}

static json_object *describe_row(const hx_comparison *comparison, const hx_row *row) {
    json_object *entry = hx_json_source(row->source);
    hx_json_put_text(entry, "id", row->id);
    hx_json_put_text(entry, "method", comparison->module->methods.items[comparison->method].name);
    hx_json_put_int(entry, "output", row->output);
    json_object *inputs = hx_json_array(entry, "inputs");
    for (size_t i = 0; i < row->inputs.count; i++)
        hx_json_push(inputs, json_object_new_string(row->inputs.items[i]->id));
    return entry;
}

void hx_comparison_report(const hx_comparison *comparison, json_object *report) {
    json_object *nodes = hx_json_array(report, "nodes"), *others = hx_json_array(report, "not_compared");
    for (size_t i = 0; i < comparison->rows.count; i++) {
        const hx_row *row = comparison->rows.items[i];
        json_object *entry = hx_json_push(hx_row_is_compared(row) ? nodes : others, describe_row(comparison, row));
        if (hx_row_is_compared(row)) {
            put_measures(comparison, row, entry);
        } else {
            hx_json_put_text(entry, "reason",
                             !row->in_model     ? "constant_or_unused"
                             : row->absorbed_by ? "absorbed"
                                                : "removed");
            hx_json_put_text(entry, "absorbed_by", row->absorbed_by ? row->absorbed_by->id : NULL);
        }
        if (row->passed || json_object_object_get(report, "first_bad")) continue;
        hx_json_put_text(report, "first_bad", row->source->name);
        hx_json_put_text(report, "first_bad_id", row->id);
        hx_json_put_text(report, "verdict", row->verdict);
    }
}
