#include "npu/partition/share.h"

#include "npu/partition/bisect.h"

/* By default, weights are shared only if that saves this much, since the emulator cannot run shared weights. */
#define LEAST_DEFAULT_SAVING_BYTES ((size_t)8 << 20)

typedef struct member {
    hx_partition *partition;
    hx_body body;
    hx_netlist net;
} member;

typedef struct group {
    hx_arena arena;
    member *members;
    hx_named_netlist *graphs;
    size_t count;
} group;

static hx_status gather(hx_partitioner *partitioner, size_t position, group *g, hx_error *error) {
    g->members = HX_NEW(&g->arena, member, partitioner->placement_count);
    g->graphs = HX_NEW(&g->arena, hx_named_netlist, partitioner->placement_count);
    if (!g->members || !g->graphs) return hx_fail_memory(error);
    for (size_t m = 0; m < partitioner->placement_count; m++) {
        const hx_placement *p = &partitioner->placements[m];
        if (position >= p->partitions.count) continue;
        member *joined = &g->members[g->count];
        g->graphs[g->count++] = (hx_named_netlist){p->method, &joined->net};
        joined->partition = &p->partitions.items[position];
        HX_TRY(hx_body_extract(p->graph->ir, joined->partition->run, p->nodes, &joined->body, error));
        HX_TRY(hx_preparer_lower(partitioner->preparer, joined->body.graph, &joined->net, error));
    }
    return HX_OK;
}

/* Counts the bytes of weights that a partition has in common with an earlier one in the group. */
static hx_status count_repeated_bytes(group *g, size_t *out_bytes, hx_error *error) {
    hx_table owners = {.arena = &g->arena};
    *out_bytes = 0;
    for (member *current = g->members; current < g->members + g->count; current++) {
        for (size_t i = 0; i < current->net.tensors.count; i++) {
            const hx_net_tensor *tensor = current->net.tensors.items[i];
            if (tensor->role != HX_NET_STATIC) continue;
            size_t bytes = hx_type_bytes(&tensor->type);
            uint64_t key = hx_hash(tensor->data, bytes, 0);
            const member *owner = hx_table_get(&owners, key);
            if (owner && owner != current) *out_bytes += bytes;
            if (!hx_table_put(&owners, key, current)) return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

static hx_status share(hx_partitioner *partitioner, group *g, bool *changed, hx_error *error) {
    size_t repeated_bytes;
    HX_TRY(count_repeated_bytes(g, &repeated_bytes, error));
    bool was_asked = partitioner->options.weight_sharing == HX_SHARING_ALWAYS;
    if (g->count < 2 || (!was_asked && repeated_bytes < LEAST_DEFAULT_SAVING_BYTES)) return HX_OK;

    hx_prepared shared;
    hx_error failure;
    hx_status status = hx_preparer_prepare(partitioner->preparer, g->graphs, g->count, &shared, &failure);
    if (hx_is_refusal(status) && !was_asked) {
        hx_warn(partitioner->warnings, "each method keeps its own copy of the weights, since sharing them failed: %s",
                failure.message);
        return HX_OK;
    }
    if (status != HX_OK) return hx_fail(error, status, "sharing weights between methods: %s", failure.message);
    for (size_t i = 0; i < g->count; i++) {
        hx_blob **binary = &g->members[i].partition->prepared.binary;
        hx_blob_release(*binary);
        *binary = hx_blob_retain(shared.binary);
    }
    hx_blob_release(shared.binary);
    *changed = true;
    return HX_OK;
}

hx_status hx_share_weights(hx_partitioner *partitioner, hx_error *error) {
    if (!hx_may_share_weights(partitioner) || partitioner->placement_count < 2) return HX_OK;
    bool changed = false;
    for (size_t position = 0, count = 2; count >= 2; position++) {
        group g = {.arena.host = partitioner->module->ir.arena.host};
        hx_status status = gather(partitioner, position, &g, error);
        if (status == HX_OK) status = share(partitioner, &g, &changed, error);
        count = g.count;
        for (size_t i = 0; i < g.count; i++) {
            hx_net_free(&g.members[i].net);
            hx_body_free(&g.members[i].body);
        }
        hx_arena_free(&g.arena);
        HX_TRY(status);
    }
    if (!changed) return HX_OK;
    hx_warn(partitioner->warnings,
            "the methods share their weights, a form that the emulator cannot run, so any check was made on their "
            "separate forms. Use --weight-sharing never for a program that also runs on a host");
    return hx_update_module(partitioner, error);
}
