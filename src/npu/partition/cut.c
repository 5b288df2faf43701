#include "npu/partition/cut.h"

const hx_value *hx_weight_of(const hx_node *node) {
    if (node->opaque) return NULL;
    const hx_value *operand = node->op == HX_OP_GATHER ? node->in[0] : hx_node_macs(node) > 0 ? node->in[1] : NULL;
    return operand && hx_is_constant(operand) && hx_is_float_or_quantized(operand) ? operand : NULL;
}

/* Qualcomm's compiler gets floats as float16, and each 4-bit weight in a byte of its own. */
static size_t bytes_to_prepare(const hx_value *weight) {
    return (size_t)hx_count(weight) * (weight->type.quant ? hx_dtype_size(weight->type.dtype) : 2);
}

typedef struct cutter {
    hx_node_run run;
    size_t most_bytes;
    size_t *widths;     /* by place in the run: how many tensors cross a cut before that node */
    size_t *counted_in; /* by value id: one more than the first place of the latest part that counted this weight */
} cutter;

/* `last_reads` is by value id, and starts as zeros. */
static void measure_widths(cutter *c, size_t *last_reads) {
    for (size_t i = 0; i < c->run.count; i++)
        for (int k = 0; k < c->run.nodes[i]->input_count; k++) last_reads[c->run.nodes[i]->in[k]->id] = i;
    for (size_t i = 0; i < c->run.count; i++) {
        for (int k = 0; k < c->run.nodes[i]->output_count; k++) {
            size_t last = last_reads[c->run.nodes[i]->out[k]->id];
            if (last <= i) continue;
            c->widths[i + 1]++;
            c->widths[last + 1]--;
        }
    }
    for (size_t i = 1; i < c->run.count; i++) c->widths[i] += c->widths[i - 1];
}

/* The end of the part that starts at `first`. Once the part is half full, it ends where the fewest tensors cross, which
 * in a transformer is between two blocks. A single weight that is over the limit gets a part to itself. */
static size_t end_of_part(const cutter *c, size_t first) {
    size_t bytes = 0, best = first;
    bool best_is_half_full = false;
    for (size_t i = first; i < c->run.count; i++) {
        bool is_half_full = bytes >= c->most_bytes / 2;
        if (bytes && (best == first || is_half_full != best_is_half_full || c->widths[i] <= c->widths[best])) {
            best = i;
            best_is_half_full = is_half_full;
        }
        const hx_value *weight = hx_weight_of(c->run.nodes[i]);
        if (!weight || c->counted_in[weight->id] == first + 1) continue;
        c->counted_in[weight->id] = first + 1;
        bytes += bytes_to_prepare(weight);
        if (bytes > c->most_bytes && best > first) return best;
    }
    return c->run.count;
}

static size_t weight_bytes_read(hx_node_run run) {
    size_t bytes = 0;
    for (size_t i = 0; i < run.count; i++)
        bytes += hx_weight_of(run.nodes[i]) ? bytes_to_prepare(hx_weight_of(run.nodes[i])) : 0;
    return bytes;
}

static bool add_parts(hx_placement *p, hx_node_run run, hx_arena *scratch) {
    cutter c = {run, p->most_weight_bytes, HX_NEW(scratch, size_t, run.count + 1),
                HX_NEW(scratch, size_t, p->graph->value_count)};
    size_t *last_reads = HX_NEW(scratch, size_t, p->graph->value_count);
    if (!c.widths || !c.counted_in || !last_reads) return false;
    measure_widths(&c, last_reads);
    for (size_t first = 0, end; first < run.count; first = end) {
        end = end_of_part(&c, first);
        if (!HX_PUSH(&p->arena, &p->partitions, (hx_partition){hx_subrun(run, first, end)})) return false;
    }
    return true;
}

hx_status hx_add_partitions(hx_placement *p, hx_node_run run, hx_error *error) {
    hx_arena scratch = {.host = p->arena.host};
    bool is_small = !p->most_weight_bytes || weight_bytes_read(run) <= p->most_weight_bytes;
    bool added = is_small ? HX_PUSH(&p->arena, &p->partitions, (hx_partition){run}) : add_parts(p, run, &scratch);
    hx_arena_free(&scratch);
    return added ? HX_OK : hx_fail_memory(error);
}
