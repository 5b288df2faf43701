#include "npu/partition/skip.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* Whether the pattern names the node's PyTorch op. "aten.conv2d.default" is matched by that name, "aten.conv2d",
 * "aten::conv2d" and "conv2d". The same patterns match its in-place form, "aten.conv2d_.default". */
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

bool hx_is_skipped(const hx_skips *skips, const hx_source *source) {
    for (size_t i = 0; i < skips->ops.count; i++)
        if (matches_op(skips->ops.items[i], source)) return true;
    for (size_t i = 0; i < skips->nodes.count; i++)
        if (matches_node(skips->nodes.items[i], source)) return true;
    return false;
}

static bool has_skipped_source(const hx_skips *skips, const hx_node *node) {
    for (const hx_sources *link = node->sources; link; link = link->next)
        if (hx_is_skipped(skips, link->source)) return true;
    return false;
}

bool hx_is_kept_off_npu(const void *skips, const hx_node *node) {
    return node->constraint.kind || has_skipped_source(skips, node);
}

hx_status hx_apply_skips(const hx_skips *skips, hx_placement *placements, size_t count, hx_warnings *warnings,
                         hx_error *error) {
    for (size_t i = 0; i < skips->ops.count + skips->nodes.count; i++) {
        bool is_op = i < skips->ops.count, matched = false;
        hx_strings pattern = {is_op ? &skips->ops.items[i] : &skips->nodes.items[i - skips->ops.count], 1};
        hx_skips only = is_op ? (hx_skips){.ops = pattern} : (hx_skips){.nodes = pattern};
        const char *flag = is_op ? "--skip-op" : "--skip-node";
        hx_error reason;
        hx_error_set(&reason, HX_OK, "skipped by %s %s", flag, *pattern.items);
        for (hx_placement *p = placements; p < placements + count; p++) {
            for (size_t n = 0; n < p->graph->node_count; n++) {
                if (!has_skipped_source(&only, p->graph->nodes[n])) continue;
                matched = true;
                if (p->nodes[n].cpu_cause != HX_CPU_HOST_OP)
                    HX_TRY(hx_send_to_cpu(p, p->graph->nodes[n], HX_CPU_SKIPPED, reason.message, error));
            }
        }
        if (!matched)
            hx_warn(warnings, "%s %s matches nothing that is left to run; `hexcast inspect` lists the model's ops",
                    flag, *pattern.items);
    }
    return HX_OK;
}

/* Why a node must stay in float32, or NULL. A reshape, permute or cast may serve both float32 nodes and NPU nodes. So
 * it stays on the CPU only if its operand is there already, since it would otherwise cut the network in two. */
static const char *why_float32(const hx_placement *p, const hx_node *node, const char *readers_reason) {
    const char *reason = node->constraint.reason;
    if (node->op != HX_OP_RESHAPE && node->op != HX_OP_PERMUTE && node->op != HX_OP_CAST) return reason;
    /* The NPU casts through float16, which would round an index above 2048. */
    bool makes_float = !hx_dtype_is_float(hx_real_dtype(&node->in[0]->type)) && node->out[0]->type.dtype == HX_F32;
    if (reason && makes_float) return reason;
    const hx_node *producer = node->in[0]->producer;
    if (producer && !p->nodes[producer->id].cpu_cause) return NULL;
    return reason ? reason : readers_reason;
}

static hx_status keep_float32(hx_placement *p, hx_error *error) {
    const hx_graph *graph = p->graph;
    const char **readers =
        HX_NEW(&p->arena, const char *, graph->value_count); /* by value id: why a node that reads it needs float32 */
    if (!readers) return hx_fail_memory(error);
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count && node->constraint.kind; i++)
            readers[node->in[i]->id] = node->constraint.reason;
    }
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        const char *reason = p->nodes[n].cpu_cause ? NULL : why_float32(p, node, readers[node->out[0]->id]);
        if (reason) p->nodes[n] = (hx_node_placement){HX_CPU_FLOAT32, reason};
    }
    return HX_OK;
}

hx_status hx_apply_constraints(hx_placement *p, bool has_fp16, hx_error *error) {
    /* Without fp16, float reshapes after a node go to the CPU. QNN's validator accepts one alone, but not there. */
    for (size_t n = 0; n < p->graph->node_count && !has_fp16; n++) {
        const hx_node *node = p->graph->nodes[n];
        if (node->op == HX_OP_RESHAPE && node->out[0]->type.dtype == HX_F32 && node->in[0]->producer &&
            !p->nodes[n].cpu_cause)
            p->nodes[n] = (hx_node_placement){HX_CPU_UNSUPPORTED, "this SoC's NPU has no float16"};
    }
    return keep_float32(p, error);
}
