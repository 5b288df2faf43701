#include "tools/cli/top_classes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "data/class_names.h"
#include "formats/json.h"
#include "runtime/program.h"

/* How far from 1 a row of probabilities may add up, after rounding to 16 bits. */
#define SUM_TOLERANCE 0.005

static bool gives_probabilities(const hx_value *scores) {
    const hx_node *node = scores->producer;
    if (!node) return false;
    if (hx_partition_body(node)) return gives_probabilities(hx_partition_body(node)->outputs[scores->result]);
    if (node->op == HX_OP_CAST || node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_SLICE)
        return gives_probabilities(node->in[0]);
    /* The user's op tells, since it may have become several nodes. */
    const char *op = hx_node_source(node)->op;
    return (strcasestr(op, "softmax") || strcasestr(op, "sigmoid") || strcasestr(op, "expit")) &&
           !strcasestr(op, "log");
}

hx_status cli_top_classes_open(cli_context *cli, const cli_model *model, cli_top_classes *top, hx_error *error) {
    *top = (cli_top_classes){0};
    if (!cli->settings.top) return HX_OK;
    const hx_graph *graph = model->program->module.methods.items[model->selected.index].graph;
    top->output = hx_find_scores(graph, &top->classes);
    const hx_batch *batch = &model->selected.batch;
    bool has_score_for_each_row = top->classes && batch->rows > 1 && hx_rank(graph->outputs[top->output]) == 1 &&
                                  batch->outputs[top->output].axis == 0;
    if (!top->classes || has_score_for_each_row)
        return hx_fail(error, HX_BAD_ARGUMENT, "--top needs an output of shape [rows, classes], and %s has none",
                       model->selected.method->name);
    HX_TRY(cli_model_class_names(cli, model, &top->names, error));
    if (top->names.count)
        HX_TRY(hx_check_class_count(top->names, top->classes, !cli->settings.classes || cli->settings.weights, error));
    top->are_probabilities = gives_probabilities(graph->outputs[top->output]);
    top->all_add_up_to_one = true;
    top->is_bounded = model->selected.method->outputs[top->output]->flags & HX_TENSOR_BOUNDED;
    top->count = HX_MIN((size_t)cli->settings.top, top->names.count ? top->names.count : (size_t)top->classes);
    top->row = HX_NEW(&cli->arena, cli_ranked_class, (size_t)top->classes);
    return top->row ? HX_OK : hx_fail_memory(error);
}

/* Higher scores come first, NaN before them all as in torch.topk, and equal ones in their own order. */
static int compare_ranks(const void *first, const void *second) {
    const cli_ranked_class *a = first, *b = second;
    if (!isnan(a->score) != !isnan(b->score)) return isnan(a->score) ? -1 : 1;
    if (a->score > b->score || a->score < b->score) return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void rank_row(cli_top_classes *top, const hx_tensor_info *output, const void *scores, int64_t row) {
    double largest = -INFINITY, least = INFINITY, sum = 0, total = 0;
    for (int64_t k = 0; k < top->classes; k++) {
        double score = hx_load_real(output->dtype, scores, (size_t)(row * top->classes + k));
        if (output->scale != 0) score = (score - output->zero_point) * output->scale;
        top->row[k] = (cli_ranked_class){k, score};
        largest = fmax(largest, score), least = fmin(least, score), sum += score;
    }
    /* The graph does not always tell, as when the model averages several softmaxes. */
    top->all_add_up_to_one &= least >= 0 && fabs(sum - 1) <= SUM_TOLERANCE;
    for (int64_t k = 0; k < top->classes; k++) total += top->row[k].softmax = exp(top->row[k].score - largest);
    for (int64_t k = 0; k < top->classes; k++) top->row[k].softmax /= total;
    qsort(top->row, top->names.count ? top->names.count : (size_t)top->classes, sizeof *top->row, compare_ranks);
}

hx_status cli_top_classes_add(cli_context *cli, const cli_model *model, int64_t rows, cli_top_classes *top,
                              hx_error *error) {
    if (!top->count) return HX_OK;
    const hx_tensor_info *output = model->selected.method->outputs[top->output];
    const hx_output *result = &model->outputs[top->output];
    const hx_batch *batch = &model->selected.batch;
    int64_t count = output->rank < 2 ? 1 : top->is_bounded ? result->length : output->dims[0];
    /* The scores' rows are [outer, items, inner], and are kept item by item. */
    bool has_items = !top->is_bounded && output->rank > 1 && batch->rows && batch->outputs[top->output].axis == 0;
    int64_t items = has_items ? batch->rows : 1, outer = has_items ? batch->outputs[top->output].outer : 1;
    int64_t inner = count / outer / items, each = outer * inner, kept = (has_items && rows ? rows : items) * each;
    for (int64_t i = 0; i < kept; i++) {
        rank_row(top, output, result->data, (i % each / inner * items + i / each) * inner + i % inner);
        for (size_t k = 0; k < top->count; k++)
            if (!HX_PUSH(&cli->arena, &top->kept, top->row[k])) return hx_fail_memory(error);
    }
    return !top->is_bounded || HX_PUSH(&cli->arena, &top->lengths, (size_t)kept) ? HX_OK : hx_fail_memory(error);
}

static double probability_of(const cli_top_classes *top, const cli_ranked_class *ranked) {
    return top->are_probabilities || top->all_add_up_to_one ? ranked->score : ranked->softmax;
}

static const char *name_of(const cli_top_classes *top, const cli_ranked_class *ranked) {
    return top->names.count ? top->names.items[ranked->index] : NULL;
}

/* Where a row came from. `path` is NULL unless DATA is a folder, and `row` counts within that file. */
typedef struct row_place {
    const char *path;
    size_t row, rows;
} row_place;

static void write_json(hx_buffer *out, const cli_top_classes *top, const cli_ranked_class *ranked, row_place place) {
    hx_json_open(out, NULL, '{');
    hx_json_add_text(out, "path", place.path);
    hx_json_add_int(out, "row", (int64_t)place.row);
    hx_json_open(out, "classes", '[');
    for (size_t k = 0; k < top->count; k++) {
        hx_json_open(out, NULL, '{');
        hx_json_add_int(out, "index", ranked[k].index);
        hx_json_add_text(out, "name", name_of(top, &ranked[k]));
        hx_json_add_real(out, "score", ranked[k].score);
        hx_json_add_real(out, "probability", probability_of(top, &ranked[k]));
        hx_json_close(out, "}");
    }
    hx_json_close(out, "]}");
}

static void write_line(hx_buffer *out, const cli_top_classes *top, const cli_ranked_class *ranked, row_place place) {
    if (place.path) cli_append_printable(out, place.path);
    if (place.rows > 1) hx_buffer_printf(out, "%srow %zu", place.path ? ", " : "", place.row);
    if (place.path || place.rows > 1) hx_buffer_printf(out, ": ");
    for (size_t k = 0; k < top->count; k++) {
        if (name_of(top, &ranked[k]))
            hx_buffer_printf(out, "%s", name_of(top, &ranked[k]));
        else
            hx_buffer_printf(out, "class %" PRId64, ranked[k].index);
        hx_buffer_printf(out, " %.1f%%%s", 100 * probability_of(top, &ranked[k]), k + 1 < top->count ? "; " : "\n");
    }
}

void cli_top_classes_write(cli_context *cli, const cli_top_classes *top, const hx_data_source *sources,
                           size_t source_count) {
    size_t rows = top->kept.count / top->count, source_rows = 0;
    for (size_t i = 0; i < source_count; i++) source_rows += (size_t)sources[i].rows;
    const hx_data_source all = {NULL, (int64_t)rows};
    bool is_traced = source_rows && (top->is_bounded ? top->lengths.count == source_rows : rows % source_rows == 0);
    if (!is_traced) sources = &all, source_count = 1, source_rows = HX_MAX(rows, 1);
    const size_t *length = is_traced && top->is_bounded ? top->lengths.items : NULL;
    if (cli->settings.json) hx_json_open(&cli->out, "top", '[');
    const cli_ranked_class *ranked = top->kept.items;
    for (const hx_data_source *source = sources; source < sources + source_count; source++) {
        row_place place = {source->path};
        for (int64_t i = 0; i < source->rows; i++) place.rows += length ? *length++ : rows / source_rows;
        for (; place.row < place.rows; place.row++, ranked += top->count)
            (cli->settings.json ? write_json : write_line)(&cli->out, top, ranked, place);
    }
    if (cli->settings.json) hx_json_close(&cli->out, "]");
}
