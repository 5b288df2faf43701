/* Equivalent ways to write ops that HTP may get right on the samples, but would get wrong on larger or longer data. */
#include <math.h>

#include "npu/legalize/forms.h"

/* A longer cumulative sum becomes a matrix product, which rounds once. HTP's own op rounds after each term. */
#define MOST_DIRECT_TERMS 16
#define BLOCK_TERMS 128
/* HTP's top-k holds its indices in 16 bits, and its 16-bit argmax holds the length of the axis in 16 bits. */
#define LONGEST_SELECTION_AXIS 65535

/* sqrt(sum(x * x)), with x divided by its largest magnitude first, so that no square overflows or vanishes. */
static hx_value *scaled_norm(hx_builder *b, const hx_node *root) {
    const hx_node *sum = root->in[0]->producer;
    if (!sum || (sum->op != HX_OP_SUM && sum->op != HX_OP_MEAN) || hx_node_is_quantized(sum)) return NULL;
    const hx_node *square = hx_made_by(sum->in[0], HX_OP_MUL);
    if (!square || square->in[0] != square->in[1] || hx_node_is_quantized(square) || !hx_count(sum->in[0])) return NULL;
    hx_value *x = hx_mapped(b, square->in[0]);
    hx_value *largest = hx_reduce(b, HX_OP_AMAX, hx_unary(b, HX_OP_ABS, x), sum->attr.reduce.axes);
    hx_value *unit = hx_clamp(b, largest, 0x1p-14f, 0x1p14f);
    x = hx_div(b, x, unit);
    return hx_mul(b, hx_unary(b, HX_OP_SQRT, hx_reduce(b, sum->op, hx_mul(b, x, x), sum->attr.reduce.axes)), unit);
}

/* The cumulative sums along a matrix's rows. Each block is summed alone, and the earlier blocks' totals are added. */
static hx_value *running_sums_of_rows(hx_builder *b, hx_value *x) {
    int64_t rows = hx_dim(x, 0), length = hx_dim(x, 1), blocks = hx_ceil_div(length, BLOCK_TERMS);
    if (length <= MOST_DIRECT_TERMS) return hx_along(b, HX_OP_CUMSUM, x, 1);
    if (blocks == 1) return hx_form_cumsum_as_matmul(b, &(hx_node){.attr.axis = 1}, &x);
    x = hx_reshape(b, hx_pad(b, x, 1, 0, blocks * BLOCK_TERMS - length, 0), HX_SHAPE(rows * blocks, BLOCK_TERMS));
    hx_value *within = hx_reshape(b, running_sums_of_rows(b, x), HX_SHAPE(rows, blocks, BLOCK_TERMS));
    hx_value *totals = hx_reshape(b, hx_slice(b, within, 2, BLOCK_TERMS - 1, 1, 1), HX_SHAPE(rows, blocks));
    hx_value *before = hx_pad(b, running_sums_of_rows(b, hx_slice(b, totals, 1, 0, blocks - 1, 1)), 1, 1, 0, 0);
    hx_value *sums = hx_add(b, within, hx_unsqueeze(b, before, 2));
    return hx_slice(b, hx_reshape(b, sums, HX_SHAPE(rows, blocks * BLOCK_TERMS)), 1, 0, length, 1);
}

static hx_value *blocked_running_sum(hx_builder *b, const hx_node *node, hx_value *x) {
    int64_t length = hx_dim(x, node->attr.axis);
    if (x->type.dtype != HX_F32 || length <= MOST_DIRECT_TERMS || !hx_count(x)) return NULL;
    x = hx_move_axis(b, x, node->attr.axis, -1);
    hx_value *sums = running_sums_of_rows(b, hx_reshape(b, x, HX_SHAPE(hx_count(x) / length, length)));
    return hx_move_axis(b, hx_reshape(b, sums, x->type.shape), -1, node->attr.axis);
}

/* Runs the node's top-k or argmax on `x`. The selected values go to out[0], and their indices to out[1]. */
static void select_winners(hx_builder *b, const hx_node *node, hx_value *x, hx_value **out) {
    hx_emit_like(b, node, &x, out);
    if (node->op == HX_OP_TOPK) return;
    out[1] = out[0];
    out[0] = hx_along(b, node->attr.select.smallest ? HX_OP_AMIN : HX_OP_AMAX, x, node->attr.select.axis);
}

/* Runs a top-k or argmax on parts of a long axis, and then on the parts' results. False if those are too many. */
static bool select_in_parts(hx_builder *b, const hx_node *node, hx_value *x, hx_value **out) {
    int axis = node->attr.select.axis;
    int64_t length = hx_dim(x, axis), count = hx_ceil_div(length, LONGEST_SELECTION_AXIS);
    if (count * hx_dim(node->out[0], axis) > LONGEST_SELECTION_AXIS || hx_node_is_quantized(node)) return false;
    hx_value **values = (hx_value **)hx_builder_scratch(b, 2 * (size_t)count, sizeof *values);
    if (!values) return false;
    hx_value **indices = values + count, *winners[HX_MAX_RESULTS] = {&b->poison, &b->poison};
    for (int64_t i = 0; i < count; i++) {
        int64_t start = length * i / count, end = length * (i + 1) / count;
        select_winners(b, node, hx_slice(b, x, axis, start, end - start, 1), winners);
        values[i] = winners[0];
        indices[i] = hx_add_number(b, winners[1], (double)start);
    }
    select_winners(b, node, hx_concat(b, values, (int)count, axis), winners);
    hx_value *lookup[] = {hx_concat(b, indices, (int)count, axis), winners[1]};
    out[0] = winners[0];
    out[node->output_count - 1] = hx_emit(b, HX_OP_GATHER_ELEMENTS, lookup, 2, &(hx_attr){.index.axis = axis});
    return true;
}

static bool apply_stable_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_legalize_options *options = user;
    if (hx_stays_on_cpu(options, node)) return false;
    bool selects = node->op == HX_OP_TOPK || node->op == HX_OP_ARGMAX;
    if (selects && hx_dim(in[0], node->attr.select.axis) > LONGEST_SELECTION_AXIS) {
        if (select_in_parts(b, node, in[0], out)) return true;
        hx_constrain(b, node, HX_NEEDS_FLOAT32, "HTP selects among at most 65,535 numbers");
        hx_emit_like(b, node, in, out);
        return true;
    }
    if (!options->for_half || hx_node_is_quantized(node)) return false;
    if (node->op == HX_OP_SQRT) out[0] = scaled_norm(b, node);
    if (node->op == HX_OP_CUMSUM) out[0] = blocked_running_sum(b, node, in[0]);
    return out[0] != NULL;
}

hx_status hx_apply_stable_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error) {
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = apply_stable_form, .user = (void *)options}, error);
}
