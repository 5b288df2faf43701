#include "npu/partition/share.h"

#include "npu/partition/bisect.h"
#include "npu/partition/lengths.h"

/* By default, weights are shared only if that saves this much, since the emulator cannot run shared weights. */
#define LEAST_DEFAULT_SAVING_BYTES ((size_t)8 << 20)

/* One graph of a context: a partition, or one of its short graphs. */
typedef struct member {
    hx_placement *placement;
    hx_partition *partition;
    hx_prepared *prepared;
    hx_body body;
    hx_netlist net;
} member;

typedef struct group {
    const hx_share_options *options;
    hx_arena arena;
    member *members; /* the partitions, and then their short graphs */
    hx_named_netlist *graphs;
    size_t count, partition_count;
} group;

static void drop_last(group *g) {
    member *last = &g->members[--g->count];
    hx_net_free(&last->net);
    hx_body_free(&last->body);
}

/* `shorter` is NULL for the partition itself. The member is added even if this fails. */
static hx_status add_member(group *g, hx_placement *p, hx_partition *partition, hx_short_partition *shorter,
                            hx_error *error) {
    member *added = &g->members[g->count];
    *added = (member){p, partition, shorter ? &shorter->prepared : &partition->prepared};
    g->graphs[g->count++] = (hx_named_netlist){shorter ? shorter->graph.name : p->method, &added->net};
    HX_TRY(hx_body_extract(p->graph->ir, partition->run, p->nodes, &added->body, error));
    if (shorter) HX_TRY(hx_shorten_attention(&added->body.graph, shorter->graph.length, error));
    return hx_preparer_lower(g->options->preparer, added->body.graph, &added->net, error);
}

static hx_status add_partitions(group *g, hx_placement *placements, size_t count, size_t position, hx_error *error) {
    g->members = HX_NEW(&g->arena, member, count * (1 + HX_MOST_SHORT_GRAPHS));
    g->graphs = HX_NEW(&g->arena, hx_named_netlist, count * (1 + HX_MOST_SHORT_GRAPHS));
    if (!g->members || !g->graphs) return hx_fail_memory(error);
    for (hx_placement *p = placements; p < placements + count; p++) {
        if (position >= p->partitions.count) continue;
        hx_drop_short_graphs(&p->partitions.items[position]);
        HX_TRY(add_member(g, p, &p->partitions.items[position], NULL, error));
    }
    g->partition_count = g->count;
    return HX_OK;
}

static hx_status add_short_graphs(group *g, hx_placement *p, hx_partition *partition, hx_error *error) {
    int64_t lengths[HX_MOST_SHORT_GRAPHS];
    size_t count =
        p->keeps_whole_length ? 0 : hx_plan_short_lengths(partition->run, g->options->attention_lengths, lengths);
    while (count-- > 0) {
        const char *name = hx_arena_printf(&p->graph->ir->arena, "%s_to_%lld", p->method, (long long)lengths[count]);
        if (!name) return hx_fail_memory(error);
        hx_short_partition *shorter = &partition->shorts[partition->short_count];
        *shorter = (hx_short_partition){{name, lengths[count]}};
        hx_error failure;
        hx_status status = add_member(g, p, partition, shorter, &failure);
        if (status == HX_OK)
            partition->short_count++;
        else
            drop_last(g);
        HX_TRY(hx_unless_fatal(status, &failure, error));
    }
    return HX_OK;
}

static void drop_short_graphs(group *g) {
    while (g->count > g->partition_count) drop_last(g);
    for (size_t i = 0; i < g->count; i++) hx_drop_short_graphs(g->members[i].partition);
}

/* Sharing pays if the graphs have enough bytes of weights in common. */
static hx_status should_share(group *g, bool *out_shares, hx_error *error) {
    hx_table owners = {.arena = &g->arena};
    size_t repeated_bytes = 0;
    for (member *current = g->members; current < g->members + g->count; current++) {
        for (size_t i = 0; g->options->sharing == HX_SHARING_AUTO && i < current->net.tensors.count; i++) {
            const hx_net_tensor *tensor = current->net.tensors.items[i];
            if (tensor->role != HX_NET_STATIC) continue;
            size_t bytes = hx_type_bytes(&tensor->type);
            uint64_t key = hx_hash(tensor->data, bytes, 0);
            const member *owner = hx_table_get(&owners, key);
            if (owner && owner != current) repeated_bytes += bytes;
            if (!hx_table_put(&owners, key, current)) return hx_fail_memory(error);
        }
    }
    *out_shares =
        g->count > 1 && (g->options->sharing == HX_SHARING_ALWAYS || repeated_bytes >= LEAST_DEFAULT_SAVING_BYTES);
    return HX_OK;
}

static void warn_of_whole_length(const group *g, const hx_error *failure) {
    hx_warn(g->options->warnings, "each call attends over the whole cache, since a shorter length failed: %s",
            failure->message);
}

/* Gives every member the one binary. If that fails with short graphs, it is tried without them. */
static hx_status prepare_shared(group *g, hx_error *error) {
    hx_prepared shared;
    hx_status status = hx_preparer_prepare(g->options->preparer, g->graphs, g->count, &shared, error);
    if (hx_is_refusal(status) && g->count > g->partition_count) {
        warn_of_whole_length(g, error);
        drop_short_graphs(g);
        return prepare_shared(g, error);
    }
    HX_TRY(status);
    for (size_t i = 0; i < g->count && status == HX_OK; i++) {
        hx_prepared *prepared = g->members[i].prepared;
        bool lacks_estimate = i < g->partition_count && !prepared->binary && !g->options->skips_estimates;
        if (lacks_estimate) status = hx_preparer_simulate(g->options->preparer, g->graphs[i], prepared, error);
        hx_blob_release(prepared->binary);
        prepared->binary = hx_blob_retain(shared.binary);
    }
    hx_blob_release(shared.binary);
    return status;
}

static hx_status prepare_separately(group *g, hx_error *error) {
    for (size_t i = 0; i < g->count; i++) {
        if (g->members[i].prepared->binary) continue;
        hx_error failure;
        hx_status status =
            hx_preparer_prepare_and_estimate(g->options->preparer, g->graphs[i], g->members[i].prepared, &failure);
        HX_TRY(hx_unless_fatal(status, &failure, error));
        if (status == HX_OK) continue;
        if (i < g->partition_count)
            g->members[i].placement->is_prepared = false;
        else
            warn_of_whole_length(g, &failure);
        drop_short_graphs(g);
    }
    return HX_OK;
}

static hx_status prepare_group(group *g, hx_error *error) {
    const hx_share_options *options = g->options;
    bool shares;
    HX_TRY(should_share(g, &shares, error));
    for (size_t i = 0; (shares || options->attention_lengths) && i < g->partition_count; i++)
        HX_TRY(add_short_graphs(g, g->members[i].placement, g->members[i].partition, error));
    if (!shares && g->count > g->partition_count) HX_TRY(should_share(g, &shares, error));
    if (!shares) return prepare_separately(g, error);

    hx_error failure;
    hx_status status = prepare_shared(g, &failure);
    if (status == HX_OK) return HX_OK;
    if (!hx_is_refusal(status) || options->sharing == HX_SHARING_ALWAYS)
        return hx_fail(error, status, "sharing weights between methods: %s", failure.message);
    hx_warn(options->warnings, "each method keeps its own copy of the weights, since sharing them failed: %s",
            failure.message);
    return prepare_separately(g, error);
}

hx_status hx_prepare_together(hx_placement *placements, size_t count, const hx_share_options *options,
                              hx_error *error) {
    size_t positions = 0;
    for (size_t m = 0; m < count; m++) positions = HX_MAX(positions, placements[m].partitions.count);
    for (size_t position = 0; position < positions; position++) {
        group g = {options, {.host = placements->arena.host}};
        hx_status status = add_partitions(&g, placements, count, position, error);
        if (status == HX_OK) status = prepare_group(&g, error);
        while (g.count) drop_last(&g);
        hx_arena_free(&g.arena);
        HX_TRY(status);
    }
    return HX_OK;
}
