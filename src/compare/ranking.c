#include "compare/ranking.h"

#include <stdlib.h>
#include <string.h>

#include "ir/rewrite.h"
#include "passes/passes.h"
#include "quantize/options.h"
#include "quantize/rules.h"

/* A model counts as rewritten if more than this share of the program's layers cannot be measured apart. */
#define MOST_HIDDEN_SHARE 0.1
/* A back end's error counts as at most this many times the tensor's own power, since it may be infinite. */
#define MOST_RELATIVE_NOISE 1e4

/* The entry for a node of the model. NULL when out of memory. */
static hx_ranked *layer_entry(hx_ranking *ranking, const hx_source *source) {
    const hx_row *row = hx_find_row(ranking->comparison, source->name, 0);
    hx_ranked *entry = hx_table_get_text(&ranking->by_name, source->name);
    if (entry) return entry;
    hx_arena *arena = ranking->comparison->arena;
    entry = hx_arena_copy(arena, &(hx_ranked){row ? row->source : source, source->name, 1}, 1, sizeof *entry);
    bool added = entry && HX_PUSH(arena, &ranking->layers, entry);
    return added && hx_table_put_text(&ranking->by_name, entry->name, entry) ? entry : NULL;
}

static hx_status add_rounding(hx_ranking *ranking, const hx_tensor_costs *costs, hx_error *error) {
    for (const hx_tensor_cost *cost = costs->items; cost < costs->items + costs->count; cost++) {
        hx_ranked *entry = layer_entry(ranking, cost->source);
        if (!entry) return hx_fail_memory(error);
        entry->weights += cost->weights;
        entry->activations += cost->activations;
    }
    return HX_OK;
}

/* The back end's error at a site is what it adds to that of perfect rounding. Its cost is that of random noise of the
 * same power, in the next tensor that was measured. */
static hx_status add_back_end(hx_ranking *ranking, const hx_tensor_costs *costs, hx_error *error) {
    const hx_comparison *comparison = ranking->comparison;
    hx_table by_row = {.arena = comparison->arena};
    for (hx_tensor_cost *cost = costs->items; cost < costs->items + costs->count; cost++) {
        const hx_row *row = hx_find_row(comparison, cost->origin->source->name, cost->origin->output);
        if (row && row->site && !hx_table_put(&by_row, (uintptr_t)row->site, cost)) return hx_fail_memory(error);
    }
    for (const hx_site *site = comparison->sites.items; site < comparison->sites.items + comparison->sites.count;
         site++) {
        const hx_tensor_cost *cost = hx_table_get(&by_row, (uintptr_t)site);
        if (!cost && site->blamed) cost = hx_table_get(&by_row, (uintptr_t)site->blamed->site);
        const hx_own_error *own = site->own;
        double excess = (own->actual.noise - own->ideal.noise) / own->actual.signal;
        if (!site->on_npu || !cost || !(excess > 0)) continue;
        hx_ranked *entry = layer_entry(ranking, site->node->sources ? hx_node_source(site->node) : cost->source);
        if (!entry) return hx_fail_memory(error);
        /* In fp16, the excess includes the rounding of the weights, which is counted already. */
        double counted = hx_is_layer(site->node) && !hx_node_is_quantized(site->node) ? entry->weights : 0;
        entry->backend += fmax(fmin(excess, MOST_RELATIVE_NOISE) * cost->unit_cost - counted, 0);
    }
    return HX_OK;
}

static bool hides_layers(const hx_ranking *ranking) {
    const hx_comparison *comparison = ranking->comparison;
    double layers = 0, hidden = 0;
    for (size_t i = 0; i < comparison->sites.count; i++) {
        const hx_node *node = comparison->sites.items[i].node;
        if (!hx_is_layer(node) || !node->in[1]->type.quant) continue;
        layers++;
        hidden += !hx_table_get_text(&ranking->by_name, hx_node_source(node)->name);
    }
    return hidden > MOST_HIDDEN_SHARE * layers;
}

static int costliest_first(const void *left, const void *right) {
    const hx_ranked *a = *(hx_ranked *const *)left, *b = *(hx_ranked *const *)right;
    if (hx_total_cost(a) != hx_total_cost(b)) return hx_total_cost(a) > hx_total_cost(b) ? -1 : 1;
    return strcmp(a->name, b->name);
}

static void add_to(hx_ranked *sum, const hx_ranked *layer) {
    sum->layer_count++;
    sum->weights += layer->weights;
    sum->activations += layer->activations;
    sum->backend += layer->backend;
}

static void sort_layers(hx_ranking *ranking) {
    ranking->total = (hx_ranked){0};
    for (size_t i = 0; i < ranking->layers.count; i++) {
        hx_ranked *layer = ranking->layers.items[i];
        /* The program's own graph has the same rounding, so against it only the back end differs. */
        if (ranking->comparison->transformed) layer->weights = layer->activations = 0;
        if (hx_total_cost(layer) > 0) add_to(&ranking->total, layer);
    }
    if (ranking->layers.count)
        qsort((void *)ranking->layers.items, ranking->layers.count, sizeof(hx_ranked *), costliest_first);
}

/* Measures against the simplified model, which has the same tensors in the program's layout, and so runs faster. */
static hx_status measure(const hx_comparison *comparison, hx_tensor_costs *out, hx_error *error) {
    const hx_graph *program = comparison->module->methods.items[comparison->method].graph;
    double *floors_db = HX_NEW(comparison->arena, double, program->output_count);
    if (!floors_db) return hx_fail_memory(error);
    for (size_t i = 0; i < program->output_count; i++) floors_db[i] = comparison->scores[i].floor.db;
    hx_graph *model = NULL;
    hx_status status = hx_rewrite(comparison->imported->method.graph, &(hx_rewriter){0}, &model, error);
    if (status == HX_OK) status = hx_simplify(&model, error);
    hx_sensitivity_options options = {
        model, program, comparison->samples, floors_db, hx_has_partition(program), comparison->options->threads};
    if (status == HX_OK) status = hx_measure_sensitivity(comparison->arena, &options, out, error);
    hx_graph_destroy(model);
    return status;
}

hx_status hx_rank_layers(const hx_comparison *comparison, hx_ranking *out, hx_error *error) {
    *out = (hx_ranking){comparison, .by_name.arena = comparison->arena};
    hx_tensor_costs costs;
    HX_TRY(measure(comparison, &costs, error));
    HX_TRY(add_rounding(out, &costs, error));
    out->is_rewritten = hides_layers(out);
    HX_TRY(add_back_end(out, &costs, error));
    sort_layers(out);
    return HX_OK;
}

hx_status hx_rank_by_recompile(hx_ranking *ranking, const hx_tensor_costs *costs, hx_error *error) {
    for (size_t i = 0; i < ranking->layers.count; i++)
        ranking->layers.items[i]->weights = ranking->layers.items[i]->activations = 0;
    ranking->is_from_recompile = true;
    HX_TRY(add_rounding(ranking, costs, error));
    sort_layers(ranking);
    return HX_OK;
}

static void put_costs(const hx_ranked *entry, double total, json_object *object) {
    hx_json_put_real(object, "cost", hx_total_cost(entry));
    hx_json_put_real(object, "share", hx_total_cost(entry) / total);
    hx_json_put_real(object, "weights", entry->weights / total);
    hx_json_put_real(object, "activations", entry->activations / total);
    hx_json_put_real(object, "backend", entry->backend / total);
}

typedef struct module_list {
    HX_LIST(hx_ranked *) entries;
    hx_table by_path;
} module_list;

static bool add_to_modules(hx_arena *arena, module_list *modules, const hx_ranked *layer) {
    const char *path = layer->source->module;
    for (size_t length = hx_next_module(path, 0); length; length = hx_next_module(path, length)) {
        const char *name = hx_arena_text(arena, path, length);
        hx_ranked *entry = name ? hx_table_get_text(&modules->by_path, name) : NULL;
        if (!entry) {
            entry = name ? hx_arena_copy(arena, &(hx_ranked){NULL, name}, 1, sizeof *entry) : NULL;
            if (!entry || !HX_PUSH(arena, &modules->entries, entry) ||
                !hx_table_put_text(&modules->by_path, name, entry))
                return false;
        }
        add_to(entry, layer);
    }
    return true;
}

/* Modules with the same layers have the same cost, and the outermost sorts first. Only that one is listed. */
static hx_status put_modules(const hx_ranking *ranking, json_object *array, hx_error *error) {
    hx_arena *arena = ranking->comparison->arena;
    module_list modules = {.by_path.arena = arena};
    for (size_t i = 0; i < ranking->total.layer_count; i++)
        if (!add_to_modules(arena, &modules, ranking->layers.items[i])) return hx_fail_memory(error);
    if (modules.entries.count)
        qsort((void *)modules.entries.items, modules.entries.count, sizeof(hx_ranked *), costliest_first);
    for (size_t i = 0; i < modules.entries.count; i++) {
        const hx_ranked *entry = modules.entries.items[i], *before = i ? modules.entries.items[i - 1] : NULL;
        bool repeats =
            before && before->layer_count == entry->layer_count && hx_total_cost(before) == hx_total_cost(entry);
        if (repeats || entry->layer_count == ranking->total.layer_count) continue;
        json_object *object = hx_json_push(array, json_object_new_object());
        hx_json_put_text(object, "module", entry->name);
        hx_json_put_int(object, "layers", (int64_t)entry->layer_count);
        put_costs(entry, hx_total_cost(&ranking->total), object);
    }
    return HX_OK;
}

hx_status hx_report_ranking(const hx_ranking *ranking, json_object *report, hx_error *error) {
    double total = hx_total_cost(&ranking->total);
    if (!(total > 0)) return HX_OK;
    const hx_comparison *comparison = ranking->comparison;
    json_object *object = hx_json_put(report, "ranking", json_object_new_object());
    hx_json_put_text(object, "method", comparison->module->methods.items[comparison->method].name);
    hx_json_put_text(object, "measured_in", ranking->is_from_recompile ? "recompile" : "program");
    put_costs(&ranking->total, total, object);
    json_object *layers = hx_json_array(object, "layers");
    for (size_t i = 0; i < ranking->total.layer_count; i++) {
        const hx_ranked *layer = ranking->layers.items[i];
        put_costs(layer, total, hx_json_push(layers, hx_json_source(layer->source)));
    }
    return put_modules(ranking, hx_json_array(object, "modules"), error);
}
