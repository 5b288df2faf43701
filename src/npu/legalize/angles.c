/* Rotary and sinusoidal embeddings multiply an integer position by constant frequencies, and take the sine. At position
 * 1000, float16 rounds that angle by up to a quarter of a radian, and a sample at position 0 would not show it. So the
 * position is split into a high and a low digit, and each digit's angle is looked up in a table, modulo 2 pi. */
#include <math.h>

#include "npu/legalize/steps.h"

/* The two digits cover positions -65536 to 65535, which is more than float16 holds. Any other position fails the
 * run. */
#define LOW_DIGITS 256
#define HIGH_DIGITS 512
#define LEAST_POSITION (-LOW_DIGITS * HIGH_DIGITS / 2)
#define MOST_FREQUENCIES 1024

/* Marks the values that only reach sines and cosines, so that adding a multiple of 2 pi to them changes no result. */
static void find_angles(const hx_graph *graph, bool *is_angle) {
    for (size_t i = 0; i < graph->value_count; i++) is_angle[i] = !hx_leaves_graph(graph, graph->values[i]);
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        bool passes_on = hx_op_has(node->op, HX_MOVES) || node->op == HX_OP_ADD || node->op == HX_OP_SUB;
        bool is_periodic = node->op == HX_OP_SIN || node->op == HX_OP_COS || (passes_on && is_angle[node->out[0]->id]);
        for (int i = 0; i < node->input_count; i++) is_angle[node->in[i]->id] &= is_periodic;
    }
}

/* If `value` is an integer cast to float, and perhaps reshaped or sliced since, rebuilds it as int32. Otherwise
 * NULL. */
static hx_value *as_position(hx_builder *b, const hx_value *value) {
    const hx_node *node = value->producer;
    if (!node || node->input_count != 1 || hx_node_is_quantized(node)) return NULL;
    if (node->op == HX_OP_CAST) {
        hx_dtype dtype = node->in[0]->type.dtype;
        return dtype == HX_I32 || dtype == HX_I64 ? hx_cast(b, node->in[0], HX_I32) : NULL;
    }
    hx_value *moved = hx_op_has(node->op, HX_MOVES) && node->op != HX_OP_PAD ? as_position(b, node->in[0]) : NULL;
    return moved ? hx_emit(b, node->op, &moved, 1, &node->attr) : NULL;
}

/* Looks up (first + digit * step) * frequency, reduced to -pi..pi. `digits` and `frequencies` broadcast together. */
static hx_value *look_up(hx_builder *b, hx_value *digits, hx_value *frequencies, int digit_count, int first, int step) {
    int64_t width = hx_count(frequencies);
    void *data = NULL;
    hx_value *table = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(digit_count * width)}, &data);
    for (int64_t i = 0; data && i < hx_count(table); i++) {
        double position = (double)(first + i / width * step);
        ((float *)data)[i] = (float)remainder(position * ((const float *)frequencies->data)[i % width], 2 * M_PI);
    }
    hx_value *rows = hx_binary_number(b, HX_OP_MUL, digits, (double)width);
    return hx_gather(b, table, hx_add(b, rows, hx_reshape(b, hx_iota(b, HX_I32, width), frequencies->type.shape)), 0);
}

static hx_value *reduced_product(hx_builder *b, hx_value *x, hx_value *frequencies) {
    if (!hx_is_constant(frequencies) || hx_count(frequencies) > MOST_FREQUENCIES) return NULL;
    hx_value *position = as_position(b, x);
    if (!position) return NULL;
    position = hx_binary_number(b, HX_OP_SUB, position, LEAST_POSITION);
    hx_value *high = hx_binary_number(b, HX_OP_DIV, position, LOW_DIGITS);
    hx_value *low = hx_sub(b, position, hx_binary_number(b, HX_OP_MUL, high, LOW_DIGITS));
    hx_value *coarse = look_up(b, high, frequencies, HIGH_DIGITS, LEAST_POSITION, LOW_DIGITS);
    return hx_add(b, coarse, look_up(b, low, frequencies, LOW_DIGITS, 0, 1));
}

/* Rewrites position * frequency. The product may be a MUL, or a LINEAR or MATMUL whose inner dimension is 1. */
static bool reduce_angle(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const bool *is_angle = user;
    if (!is_angle[node->out[0]->id] || node->out[0]->type.dtype != HX_F32) return false;
    if (node->input_count != 2 || hx_node_is_quantized(node)) return false;
    hx_value *factors[] = {in[0], in[1]};
    if (node->op == HX_OP_LINEAR && hx_dim(in[1], 1) == 1) {
        factors[1] = hx_squeeze(b, in[1], 1);
    } else if (node->op == HX_OP_MATMUL && hx_dim(in[0], node->attr.matmul.transpose_a ? -2 : -1) == 1) {
        if (node->attr.matmul.transpose_a) factors[0] = hx_transpose(b, in[0], -1, -2);
        if (node->attr.matmul.transpose_b) factors[1] = hx_transpose(b, in[1], -1, -2);
    } else if (node->op != HX_OP_MUL) {
        return false;
    }
    out[0] = reduced_product(b, factors[0], factors[1]);
    if (!out[0]) out[0] = reduced_product(b, factors[1], factors[0]);
    return out[0] != NULL;
}

hx_status hx_reduce_angles(hx_graph **graph, hx_arena *scratch, hx_error *error) {
    bool *is_angle = HX_NEW(scratch, bool, (*graph)->value_count);
    if (!is_angle) return hx_fail_memory(error);
    find_angles(*graph, is_angle);
    /* A reduced angle no longer equals PyTorch's tensor, so the debugger must not link the two. */
    hx_rewriter rewriter = {.node = reduce_angle, .user = is_angle, .own_origins = true};
    return hx_rewrite_in_place(graph, &rewriter, error);
}
