#include "npu/partition/skip.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

typedef bool match_fn(const char *pattern, const hx_source *source);

/* "aten.conv2d.default" goes by that name, by "aten.conv2d", "aten::conv2d" and "conv2d", and so does its in-place
 * form, "aten.conv2d_.default". */
static bool matches_op(const char *pattern, const hx_source *source) {
    if (hx_glob_match(pattern, source->op)) return true;
    const char *dot = strchr(source->op, '.');
    if (!dot) return false;
    int space = (int)(dot - source->op), length = (int)strcspn(dot + 1, ".");
    for (int shortest = length - (dot[length] == '_'); length >= shortest; length--) {
        static const char *const separators[] = {".", "::"};
        for (size_t i = 0; i < HX_COUNT(separators); i++) {
            char name[256];
            snprintf(name, sizeof name, "%.*s%s%.*s", space, source->op, separators[i], length, dot + 1);
            if (hx_glob_match(pattern, name) ||
                hx_glob_match(pattern, name + strlen(name) - strnlen(name, (size_t)length)))
                return true;
        }
    }
    return false;
}

static bool matches_node(const char *pattern, const hx_source *source) {
    return hx_glob_match(pattern, source->name) || (*source->module && hx_glob_match(pattern, source->module));
}

static const hx_source *matching_source(const hx_node *node, const char *pattern, match_fn *matches) {
    for (const hx_sources *link = node->sources; link; link = link->next)
        if (matches(pattern, link->source)) return link->source;
    return NULL;
}

static bool any_matches(const hx_node *node, hx_strings patterns, match_fn *matches) {
    for (size_t i = 0; i < patterns.count; i++)
        if (matching_source(node, patterns.items[i], matches)) return true;
    return false;
}

bool hx_npu_is_skipped(const hx_compilation *c, const hx_node *node) {
    if (node->constraint.kind) return true;
    return any_matches(node, c->options.skip_ops, matches_op) || any_matches(node, c->options.skip_nodes, matches_node);
}

static hx_status apply_pattern(hx_compilation *c, const char *flag, const char *pattern, match_fn *matches,
                               hx_error *error) {
    bool matched = false;
    for (size_t m = 0; m < c->target->placement_count; m++) {
        hx_placement *p = &c->target->placements[m];
        for (size_t i = 0; i < p->graph->node_count; i++) {
            if (!matching_source(p->graph->nodes[i], pattern, matches)) continue;
            matched = true;
            HX_TRY(hx_send_to_cpu(p, p->graph->nodes[i], error, "skipped by %s %s", flag, pattern));
        }
    }
    if (!matched)
        hx_warn(c, "%s %s matches nothing that is left to run; `hexcast inspect` lists the model's ops", flag, pattern);
    return HX_OK;
}

/* Passes make moves and casts in the name of whichever node asks first. So one of those goes with the nodes around it,
 * since it must not cut the network in two. */
static const char *why_float32(const hx_placement *p, const hx_node *node, const char *readers_reason) {
    const char *reason = node->constraint.reason;
    if (node->op != HX_OP_RESHAPE && node->op != HX_OP_PERMUTE && node->op != HX_OP_CAST) return reason;
    /* An index above 2048 would be rounded on its way to float32. */
    bool makes_float = !hx_dtype_is_float(hx_real_dtype(&node->in[0]->type)) && node->out[0]->type.dtype == HX_F32;
    if (reason && makes_float) return reason;
    const hx_node *producer = node->in[0]->producer;
    if (producer && !p->fates[producer->id].cpu_reason) return NULL;
    return reason ? reason : readers_reason;
}

static hx_status keep_float32(hx_placement *p, hx_error *error) {
    const hx_graph *graph = p->graph;
    const char **readers = HX_NEW(&p->arena, const char *, graph->value_count); /* the reason of one that has one */
    if (!readers) return hx_fail_memory(error);
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count && node->constraint.kind; i++)
            readers[node->in[i]->id] = node->constraint.reason;
    }
    for (size_t n = 0; n < graph->node_count; n++)
        if (!p->fates[n].cpu_reason)
            p->fates[n].cpu_reason = why_float32(p, graph->nodes[n], readers[graph->nodes[n]->out[0]->id]);
    return HX_OK;
}

/* QNN passes such a reshape alone, but after another node it would need a float16 tensor, and split the graph. */
static void keep_float_reshapes(hx_placement *p) {
    for (size_t n = 0; n < p->graph->node_count; n++) {
        const hx_node *node = p->graph->nodes[n];
        if (node->op == HX_OP_RESHAPE && node->out[0]->type.dtype == HX_F32 && node->in[0]->producer &&
            !p->fates[n].cpu_reason)
            p->fates[n].cpu_reason = "this SoC's NPU has no float16";
    }
}

hx_status hx_apply_skips(hx_compilation *c, hx_error *error) {
    for (size_t m = 0; m < c->target->placement_count && c->target_lacks_float; m++)
        keep_float_reshapes(&c->target->placements[m]);
    for (size_t m = 0; m < c->target->placement_count; m++) HX_TRY(keep_float32(&c->target->placements[m], error));
    for (size_t i = 0; i < c->options.skip_ops.count; i++)
        HX_TRY(apply_pattern(c, "--skip-op", c->options.skip_ops.items[i], matches_op, error));
    for (size_t i = 0; i < c->options.skip_nodes.count; i++)
        HX_TRY(apply_pattern(c, "--skip-node", c->options.skip_nodes.items[i], matches_node, error));
    return HX_OK;
}

static void report_matches(hx_compilation *c, size_t method, const hx_node *node, hx_strings patterns,
                           match_fn *matches) {
    const char *reason = c->target->placements[method].fates[node->id].cpu_reason;
    for (size_t i = 0; reason && i < patterns.count; i++) {
        const hx_source *source = matching_source(node, patterns.items[i], matches);
        if (source) hx_report_cpu_node(c, method, source, reason);
    }
}

void hx_report_skips(hx_compilation *c, size_t method, const hx_node *node) {
    report_matches(c, method, node, c->options.skip_ops, matches_op);
    report_matches(c, method, node, c->options.skip_nodes, matches_node);
}
