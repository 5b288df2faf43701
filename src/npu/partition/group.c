/* Orders the nodes in numbered stages, even for the CPU and odd for the NPU. Each node gets the earliest stage that its
 * operands allow. So partitions never form a cycle, and no other order switches between CPU and NPU less often. */
#include <string.h>

#include "ir/custom_op.h"
#include "npu/partition/cut.h"

/* A trip to the NPU costs about as much as this many passes over a tensor on the CPU. An estimate, not a measurement.
 */
enum { FEWEST_NODES_WORTH_A_TRIP = 8 };

typedef struct staging {
    hx_placement *placement;
    size_t *stages;  /* by node id */
    size_t *starts;  /* where each stage begins in the order, and one more for the end */
    bool *feeds_cpu; /* by node id: the next CPU stage depends on the node's result */
    size_t stage_count;
} staging;

void hx_drop_short_graphs(hx_partition *partition) {
    while (partition->short_count) hx_blob_release(partition->shorts[--partition->short_count].prepared.binary);
}

static void release_partitions(hx_placement *p) {
    for (size_t i = 0; i < p->partitions.count; i++) {
        hx_blob_release(p->partitions.items[i].prepared.binary);
        hx_drop_short_graphs(&p->partitions.items[i]);
    }
    p->partitions.count = 0;
}

hx_status hx_placement_init(hx_placement *p, const char *method, hx_graph *graph, hx_error *error) {
    *p = (hx_placement){.method = method, .graph = graph, .arena.host = hx_graph_host(graph)};
    p->nodes = HX_NEW(&p->arena, hx_node_placement, graph->node_count);
    p->order = HX_NEW(&p->arena, const hx_node *, graph->node_count);
    if (!p->nodes || !p->order) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->node_count; i++)
        if (hx_custom_op_of(graph->nodes[i]) && !hx_is_package_op(graph->nodes[i]))
            p->nodes[i] = (hx_node_placement){HX_CPU_PLUGIN, "a plug-in's kernel computes it"};
    return HX_OK;
}

void hx_placement_free(hx_placement *p) {
    release_partitions(p);
    hx_graph_destroy(p->graph);
    hx_arena_free(&p->arena);
}

hx_status hx_send_to_cpu(hx_placement *p, const hx_node *node, hx_cpu_cause cause, const char *reason,
                         hx_error *error) {
    p->nodes[node->id] = (hx_node_placement){cause, hx_arena_printf(&p->arena, "%s", reason)};
    return p->nodes[node->id].cpu_reason ? HX_OK : hx_fail_memory(error);
}

static void assign_stages(staging *s) {
    const hx_graph *graph = s->placement->graph;
    s->stage_count = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        size_t stage = 0;
        for (int k = 0; k < node->input_count; k++)
            if (node->in[k]->producer) stage = HX_MAX(stage, s->stages[node->in[k]->producer->id]);
        bool on_npu = !s->placement->nodes[i].cpu_cause;
        s->stages[i] = stage + (stage % 2 != on_npu);
        s->stage_count = HX_MAX(s->stage_count, s->stages[i] + 1);
    }

    memset(s->starts, 0, (s->stage_count + 1) * sizeof *s->starts);
    for (size_t i = 0; i < graph->node_count; i++) s->starts[s->stages[i]]++;
    for (size_t stage = 1; stage <= s->stage_count; stage++) s->starts[stage] += s->starts[stage - 1];
    memset(s->feeds_cpu, 0, graph->node_count);
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        s->placement->order[--s->starts[s->stages[i]]] = node;
        for (int k = 0; k < node->input_count; k++) {
            const hx_node *producer = node->in[k]->producer;
            if (!producer) continue;
            size_t gap = s->stages[i] - s->stages[producer->id];
            if (gap == 1 || (gap == 0 && s->feeds_cpu[i])) s->feeds_cpu[producer->id] = true;
        }
    }
}

static hx_node_run stage_run(const staging *s, size_t stage) {
    return (hx_node_run){s->placement->order + s->starts[stage], s->starts[stage + 1] - s->starts[stage]};
}

/* Why an NPU stage is too small to be worth a call to the NPU, or NULL if it is worth one. The words are followed by
 * those that name a neighbour on the CPU. */
static const char *why_trivial(const staging *s, size_t stage) {
    hx_node_run run = stage_run(s, stage);
    bool has_input = false, follows_cpu = false, multiplies = false;
    size_t computing = 0;
    for (size_t i = 0; i < run.count; i++) {
        const hx_node *node = run.nodes[i];
        multiplies |= hx_node_macs(node) > 0 || hx_is_package_op(node);
        computing += !hx_op_has(node->op, HX_MOVES) && node->op != HX_OP_CAST;
        for (int k = 0; k < node->input_count; k++) {
            const hx_node *producer = node->in[k]->producer;
            /* A host op's result counts as a graph input, so that an index check pulls no other node to the CPU. */
            bool is_leaf = !producer || s->placement->nodes[producer->id].cpu_cause == HX_CPU_HOST_OP;
            follows_cpu |= !is_leaf && s->stages[producer->id] != stage;
            has_input |= is_leaf && !hx_is_constant(node->in[k]);
        }
    }
    bool precedes_cpu = stage + 1 < s->stage_count;
    if (!has_input && !follows_cpu) return "it reads only constants, which QNN refuses, and is next to";
    if (multiplies || !(follows_cpu || precedes_cpu)) return NULL;
    if (computing == 0) return "it only moves data next to";
    if (follows_cpu && precedes_cpu && computing < FEWEST_NODES_WORTH_A_TRIP)
        return "it has too little work for a trip to the NPU, between another CPU step and";
    return NULL;
}

/* The node itself if it has a cause of its own to be on the CPU, and else the culprit that has been found for it. */
static const hx_node *culprit_of(const hx_placement *p, const hx_node *node) {
    hx_cpu_cause cause = p->nodes[node->id].cpu_cause;
    return cause && cause != HX_CPU_SMALL && cause != HX_CPU_HOST_OP ? node : p->nodes[node->id].culprit;
}

/* Gives each node of a small stage a culprit, from the nodes that it reads or else from those that read it. */
static void find_culprits(const staging *s, size_t stage) {
    hx_placement *p = s->placement;
    size_t first = s->starts[stage], end = s->starts[stage + 1];
    for (size_t i = first; i < end; i++) {
        const hx_node *node = p->order[i], *culprit = NULL;
        for (int k = 0; k < node->input_count && !culprit; k++)
            if (node->in[k]->producer) culprit = culprit_of(p, node->in[k]->producer);
        p->nodes[node->id].culprit = culprit;
    }
    for (size_t i = s->starts[HX_MIN(stage + 2, s->stage_count)]; i-- > first;) {
        const hx_node *node = p->order[i];
        for (int k = 0; k < node->input_count; k++) {
            const hx_node *producer = node->in[k]->producer;
            if (producer && s->stages[producer->id] == stage && !p->nodes[producer->id].culprit)
                p->nodes[producer->id].culprit = culprit_of(p, node);
        }
    }
}

static hx_status strand(hx_placement *p, const hx_node *node, const char *why, hx_error *error) {
    const hx_node *culprit = p->nodes[node->id].culprit;
    const hx_source *source = culprit && culprit->sources ? hx_node_source(culprit) : NULL;
    const char *cause = culprit ? p->nodes[culprit->id].cpu_reason : NULL, *reason = NULL;
    if (source)
        reason =
            hx_arena_printf(&p->arena, "%s %s (%s), which is on the CPU: %s", why, source->name, source->op, cause);
    else if (culprit)
        reason = hx_arena_printf(&p->arena, "%s a %s, which is on the CPU: %s", why, hx_op_name(culprit->op), cause);
    else
        reason = hx_arena_printf(&p->arena, "%s the runtime's own work on inputs, outputs or state", why);
    p->nodes[node->id] = (hx_node_placement){HX_CPU_SMALL, reason, .culprit = culprit};
    return reason ? HX_OK : hx_fail_memory(error);
}

/* Moves to the CPU those nodes of a small stage that the next CPU stage needs. The rest join the next NPU stage. */
static hx_status dissolve_trivial_stage(staging *s, bool *out_found, hx_error *error) {
    *out_found = false;
    for (size_t stage = 1; stage < s->stage_count && !*out_found; stage += 2) {
        const char *why = why_trivial(s, stage);
        if (!why) continue;
        *out_found = true;
        find_culprits(s, stage);
        hx_node_run run = stage_run(s, stage);
        for (size_t i = 0; i < run.count; i++) {
            if (s->feeds_cpu[run.nodes[i]->id] || stage + 1 == s->stage_count)
                HX_TRY(strand(s->placement, run.nodes[i], why, error));
            else
                s->placement->nodes[run.nodes[i]->id].culprit = NULL;
        }
    }
    return HX_OK;
}

static hx_status list_partitions(const staging *s, hx_error *error) {
    hx_placement *p = s->placement;
    for (size_t stage = 1; stage < s->stage_count; stage += 2) {
        hx_node_run run = stage_run(s, stage);
        for (size_t first = 0, end = 1; end <= run.count; end++) {
            if (end < run.count && !p->nodes[run.nodes[end]->id].starts_partition) continue;
            HX_TRY(hx_add_partitions(p, hx_subrun(run, first, end), error));
            first = end;
        }
    }
    return HX_OK;
}

hx_status hx_placement_group(hx_placement *p, hx_error *error) {
    release_partitions(p);
    size_t count = p->graph->node_count;
    hx_arena scratch = {.host = p->arena.host};
    staging s = {p, HX_NEW(&scratch, size_t, count), HX_NEW(&scratch, size_t, count + 2),
                 HX_NEW(&scratch, bool, count)};
    hx_status status = s.stages && s.starts && s.feeds_cpu ? HX_OK : hx_fail_memory(error);
    for (bool found = true; found && status == HX_OK;) {
        assign_stages(&s);
        status = dissolve_trivial_stage(&s, &found, error);
    }
    if (status == HX_OK) status = list_partitions(&s, error);
    hx_arena_free(&scratch);
    return status;
}
