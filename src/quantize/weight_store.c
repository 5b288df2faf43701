/* Recognizes equal weights by their contents, within a method and across methods, so that each is rounded once. */
#include "ir/constant.h"
#include "quantize/quantizer.h"

hx_status hx_register_weights(hx_quantizer *q, hx_error *error) {
    hx_weight_store *store = q->store;
    store->by_contents.arena = &store->arena;
    store->methods++;
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!hx_is_weighted(node) || hx_count(node->in[1]) == 0) continue;
        const hx_value *weight = node->in[1];
        int64_t layout[] = {node->op, hx_dim(weight, 0), hx_dim(weight, -1), hx_dim(node->in[0], -1)};
        uint64_t hash = hx_hash(hx_held_data(weight), hx_held_bytes(weight), 0),
                 key = hx_hash(layout, sizeof layout, hash);
        hx_stored_weight *stored = hx_table_get(&store->by_contents, key);
        if (!stored) stored = HX_NEW(&store->arena, hx_stored_weight, 1);
        if (!stored || !hx_table_put(&store->by_contents, key, stored)) return hx_fail_memory(error);
        store->weights += stored->uses++ == 0;
        store->pairs += stored->last_method != store->methods;
        stored->methods += stored->last_method != store->methods;
        stored->last_method = store->methods;
        stored->hash = hash;
        q->nodes[i].stored = stored;
    }
    return HX_OK;
}

bool hx_has_own_weight(const hx_quantizer *q, const hx_node *node) {
    const hx_stored_weight *stored = q->nodes[node->id].stored;
    bool methods_are_alike = q->store->pairs == q->store->weights * q->store->methods;
    return stored && stored->uses <= (methods_are_alike ? stored->methods : 1);
}

void hx_weight_store_free(hx_weight_store *store) {
    for (size_t i = 0; i < store->blobs.count; i++) hx_blob_release(store->blobs.items[i]);
    hx_arena_free(&store->arena);
}
