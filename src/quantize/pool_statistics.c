/* A decoder's methods are one model at several lengths. `decode` sees one token in a call, so its own calibration shows
 * far too few for its ranges to hold on other text. Each method therefore gets the statistics of all.
 *
 * Nodes are paired by the PyTorch node that they came from, and their op. If one PyTorch node became several nodes with
 * the same op, those are paired in order, provided that both methods have equally many. */
#include <string.h>

#include "data/prelude.h"
#include "quantize/quantizer.h"

/* A method's calibration data adds little if it is under this share of `prefill`'s. */
#define NEGLIGIBLE_SHARE 0.1

typedef HX_LIST(const hx_node *) node_list;
typedef void transfer_fn(hx_value_notes *own, hx_value_notes *prefills);

static hx_quantizer *prefill_of(hx_quantizer *methods, const hx_quantizer *q) {
    const hx_prelude *prelude = q->samples.prelude;
    for (size_t i = 0; prelude && i < prelude->writers.count; i++)
        if (prelude->writers.items[i].is_prefill) return &methods[prelude->writers.items[i].method];
    return NULL;
}

static uint64_t key_of(const hx_node *node) {
    const hx_source *source = hx_node_source(node);
    uint64_t key = hx_hash(source->name, strlen(source->name), node->op);
    return hx_hash(source->module, strlen(source->module), key);
}

/* Fills `lists` with a node_list for each key. False when out of memory. */
static bool list_nodes(const hx_graph *graph, hx_table *lists) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (node->output_count != 1 || !*hx_node_source(node)->name) continue;
        node_list *list = hx_table_get(lists, key_of(node));
        if (!list) list = HX_NEW(lists->arena, node_list, 1);
        if (!list || !hx_table_put(lists, key_of(node), list) || !HX_PUSH(lists->arena, list, node)) return false;
    }
    return true;
}

static hx_status transfer_notes(hx_quantizer *q, hx_quantizer *prefill, transfer_fn *transfer, hx_error *error) {
    hx_arena arena = {.host = q->arena.host};
    hx_table own_lists = {.arena = &arena}, other_lists = {.arena = &arena};
    bool listed = list_nodes(q->graph, &own_lists) && list_nodes(prefill->graph, &other_lists);
    for (size_t i = 0; listed && i < q->graph->node_count; i++) {
        uint64_t key = key_of(q->graph->nodes[i]);
        const node_list *own = hx_table_get(&own_lists, key), *other = hx_table_get(&other_lists, key);
        if (!own || !other || own->count != other->count || own->items[0] != q->graph->nodes[i]) continue;
        for (size_t k = 0; k < own->count; k++) {
            hx_value_notes *a = hx_notes(q, own->items[k]->out[0]), *b = hx_notes(prefill, other->items[k]->out[0]);
            if (a->channels.count && b->channels.count && hx_holds_mask(a->seen) == hx_holds_mask(b->seen))
                transfer(a, b);
        }
    }
    hx_arena_free(&arena);
    return listed ? HX_OK : hx_fail_memory(error);
}

static void add_to_prefill(hx_value_notes *own, hx_value_notes *prefills) {
    prefills->seen = hx_range_union(prefills->seen, own->seen);
    prefills->lowest_peak = fminf(prefills->lowest_peak, own->lowest_peak);
    prefills->rows.db_sum += own->rows.db_sum;
    prefills->rows.count += own->rows.count;
    hx_channel_statistics *all = &prefills->channels;
    if (all->count != own->channels.count) return;
    for (int64_t c = 0; c < all->count; c++) {
        all->lowest[c] = fminf(all->lowest[c], own->channels.lowest[c]);
        all->highest[c] = fmaxf(all->highest[c], own->channels.highest[c]);
        all->sum[c] += own->channels.sum[c];
        all->square_sum[c] += own->channels.square_sum[c];
    }
    all->rows += own->channels.rows;
}

static void take_from_prefill(hx_value_notes *own, hx_value_notes *prefills) {
    own->seen = prefills->seen;
    own->lowest_peak = prefills->lowest_peak;
    own->rows = prefills->rows;
    if (own->channels.count == prefills->channels.count) own->channels = prefills->channels;
}

static hx_status transfer_all(hx_quantizer *methods, size_t count, transfer_fn *transfer, hx_error *error) {
    for (hx_quantizer *q = methods; q < methods + count; q++) {
        hx_quantizer *prefill = prefill_of(methods, q);
        if (prefill) HX_TRY(transfer_notes(q, prefill, transfer, error));
    }
    return HX_OK;
}

/* If only weights are quantized and `prefill` rounds all of them, this method's statistics hardly matter. It then gets
 * one sample, so `prefill` need not run again before each of its sequences. */
static void drop_needless_calls(hx_quantizer *q, const hx_quantizer *prefill) {
    if (hx_calibration_macs(q) > NEGLIGIBLE_SHARE * hx_calibration_macs(prefill)) return;
    if (!q->options.weights_only || !q->samples.prelude->opening_count) return;
    for (size_t i = 0; i < q->graph->node_count; i++)
        if (q->nodes[i].stored && q->nodes[i].stored->methods < q->store->methods) return;
    q->samples.count = 1;
}

hx_status hx_observe_methods(hx_quantizer *methods, size_t count, size_t busiest, hx_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (prefill_of(methods, &methods[i]) == &methods[busiest]) drop_needless_calls(&methods[i], &methods[busiest]);
        HX_TRY(hx_observe_channels(&methods[i], error));
    }
    HX_TRY(transfer_all(methods, count, add_to_prefill, error));
    return transfer_all(methods, count, take_from_prefill, error);
}
