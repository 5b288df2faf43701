#include "compare/comparison.h"

#define DEFAULT_TAP_MB 256
/* The most NPU tensors read in one run. Qualcomm's compiler gets very slow on a graph with a thousand outputs. */
#define MOST_NPU_TAPS 300

hx_row *hx_find_row(const hx_comparison *comparison, const char *node_name, int output) {
    hx_row *row = hx_table_get_text(&comparison->rows_by_name, node_name);
    while (row && row->output != output) row = row->next_output;
    return row;
}

static hx_row *add_row(hx_comparison *comparison, const hx_source *source, int output) {
    const char *method = comparison->module->methods.items[comparison->method].name;
    hx_row *row = HX_NEW(comparison->arena, hx_row, 1);
    if (!row || !HX_PUSH(comparison->arena, &comparison->rows, row)) return NULL;
    *row = (hx_row){source, output, hx_arena_printf(comparison->arena, "%s/%s:%d", method, source->name, output)};
    if (output) comparison->rows.items[comparison->rows.count - 2]->next_output = row;
    return row->id && (output || hx_table_put_text(&comparison->rows_by_name, source->name, row)) ? row : NULL;
}

/* Finds the last result of each PyTorch node that the model uses. The table maps the node's name to that hx_origin. */
static hx_status find_last_outputs(const hx_graph *model, hx_table *last, hx_error *error) {
    for (size_t i = 0; i < model->value_count; i++) {
        for (const hx_origin *origin = model->values[i]->origins; origin; origin = origin->next) {
            const hx_origin *known = hx_table_get_text(last, origin->source->name);
            if ((!known || known->output < origin->output) &&
                !hx_table_put_text(last, origin->source->name, (void *)origin))
                return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

static hx_status list_rows(hx_comparison *comparison, hx_error *error) {
    hx_table in_model = {.arena = comparison->arena}, in_reference = in_model, in_program = in_model, last = in_model;
    HX_TRY(hx_index_origins(comparison->imported->method.graph, &in_model, error));
    HX_TRY(hx_index_origins(hx_comparison_reference(comparison), &in_reference, error));
    HX_TRY(hx_index_origins(comparison->module->methods.items[comparison->method].graph, &in_program, error));
    HX_TRY(find_last_outputs(comparison->imported->method.graph, &last, error));
    for (size_t i = 0; i < comparison->imported->nodes.count; i++) {
        const hx_source *source = comparison->imported->nodes.items[i];
        if (hx_find_row(comparison, source->name, 0)) continue; /* a subgraph's node may repeat a name */
        const hx_origin *highest = hx_table_get_text(&last, source->name);
        for (int output = 0; output <= (highest ? highest->output : 0); output++) {
            hx_row *row = add_row(comparison, source, output);
            if (!row) return hx_fail_memory(error);
            const hx_match *reference = hx_find_origin(&in_reference, source->name, output);
            const hx_match *program = hx_find_origin(&in_program, source->name, output);
            row->in_model = hx_find_origin(&in_model, source->name, output);
            if (!reference || !program || !hx_shape_equal(hx_pytorch_shape(reference), hx_pytorch_shape(program)))
                continue;
            row->in_reference = *reference;
            row->in_program = *program;
        }
    }
    return HX_OK;
}

/* The row of the PyTorch node that computed this value. */
static hx_row *row_of(const hx_comparison *comparison, const hx_value *value) {
    if (!value->producer) return NULL;
    const hx_source *source = hx_node_source(value->producer);
    for (const hx_origin *origin = value->origins; origin; origin = origin->next)
        if (origin->source == source) return hx_find_row(comparison, source->name, origin->output);
    return hx_find_row(comparison, source->name, 0);
}

static bool has_input(const hx_row *row, const hx_row *input) {
    for (size_t i = 0; i < row->inputs.count; i++)
        if (row->inputs.items[i] == input) return true;
    return false;
}

static hx_status link_rows(hx_comparison *comparison, hx_error *error) {
    const hx_graph *model = comparison->imported->method.graph;
    for (size_t n = 0; n < model->node_count; n++) {
        const hx_node *node = model->nodes[n];
        hx_row *first = hx_find_row(comparison, hx_node_source(node)->name, 0);
        for (int i = 0; first && i < node->input_count; i++) {
            hx_row *input = row_of(comparison, node->in[i]);
            if (!input || input->source == first->source || has_input(first, input)) continue;
            for (hx_row *row = first; row; row = row->next_output)
                if (!HX_PUSH(comparison->arena, &row->inputs, input)) return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

static const hx_row *standing_for(const hx_row *row) {
    return !row || hx_row_is_compared(row) ? row : row->absorbed_by;
}

/* For each PyTorch tensor that was fused away, finds the first tensor after it that the program still holds. */
static hx_status find_absorbers(hx_comparison *comparison, hx_error *error) {
    const hx_graph *model = comparison->imported->method.graph;
    const hx_row **downstream = HX_NEW(comparison->arena, const hx_row *, model->value_count);
    if (!downstream) return hx_fail_memory(error);
    for (size_t id = model->value_count; id-- > 0;) {
        const hx_value *value = model->values[id];
        for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
            const hx_row *row = hx_find_row(comparison, origin->source->name, origin->output);
            if (row && hx_row_is_compared(row)) downstream[id] = row;
        }
        for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
            hx_row *row = hx_find_row(comparison, origin->source->name, origin->output);
            if (row && !hx_row_is_compared(row)) row->absorbed_by = downstream[id];
        }
        for (int i = 0; downstream[id] && value->producer && i < value->producer->input_count; i++)
            downstream[value->producer->in[i]->id] = downstream[id];
    }
    return HX_OK;
}

static hx_status list_sites(hx_comparison *comparison, const hx_graph *graph, bool on_npu, hx_error *error) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (hx_partition_body(node)) {
            HX_TRY(list_sites(comparison, node->opaque->body, true, error));
            continue;
        }
        hx_site site = {node, on_npu, .shown = HX_NEW(comparison->arena, hx_row *, node->output_count),
                        .own = HX_NEW(comparison->arena, hx_own_error, node->output_count)};
        if (!site.shown || !site.own || !HX_PUSH(comparison->arena, &comparison->sites, site))
            return hx_fail_memory(error);
    }
    return HX_OK;
}

static hx_status tie_sites_to_rows(hx_comparison *comparison, hx_error *error) {
    hx_table by_node = {.arena = comparison->arena};
    for (size_t i = 0; i < comparison->sites.count; i++)
        if (!hx_table_put(&by_node, (uintptr_t)comparison->sites.items[i].node, &comparison->sites.items[i]))
            return hx_fail_memory(error);
    for (size_t i = 0; i < comparison->rows.count; i++) {
        hx_row *row = comparison->rows.items[i];
        const hx_value *value = row->in_program.value;
        hx_site *site = value && value->producer ? hx_table_get(&by_node, (uintptr_t)value->producer) : NULL;
        row->site = site;
        if (site && !site->shown[value->result]) site->shown[value->result] = row;
    }
    const hx_row *following = NULL;
    for (size_t i = comparison->sites.count; i-- > 0;) {
        hx_site *site = &comparison->sites.items[i];
        const hx_row *own = standing_for(hx_find_row(comparison, hx_node_source(site->node)->name, 0));
        following = site->shown[0] ? site->shown[0] : own ? own : following;
        site->blamed = (hx_row *)following;
    }
    return HX_OK;
}

static void form_groups(hx_comparison *comparison) {
    size_t budget = (size_t)(comparison->options->tap_mb ? comparison->options->tap_mb : DEFAULT_TAP_MB) << 20,
           used = 0;
    size_t npu_taps = 0;
    comparison->group_count = 1;
    for (size_t i = 0; i < comparison->sites.count; i++) {
        hx_site *site = &comparison->sites.items[i];
        size_t bytes = 0;
        for (int k = 0; k < site->node->output_count; k++) bytes += hx_bytes(site->node->out[k]);
        if ((used && used + bytes > budget) || (site->on_npu && npu_taps == MOST_NPU_TAPS)) {
            comparison->group_count++;
            used = npu_taps = 0;
        }
        npu_taps += site->on_npu;
        used += bytes;
        site->group = comparison->group_count - 1;
    }
}

hx_status hx_comparison_plan(hx_comparison *comparison, hx_error *error) {
    comparison->rows_by_name.arena = comparison->arena;
    HX_TRY(list_rows(comparison, error));
    HX_TRY(link_rows(comparison, error));
    HX_TRY(find_absorbers(comparison, error));
    HX_TRY(list_sites(comparison, comparison->module->methods.items[comparison->method].graph, false, error));
    HX_TRY(tie_sites_to_rows(comparison, error));
    form_groups(comparison);
    return HX_OK;
}
