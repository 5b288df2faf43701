/* HTP computes on floats and int32, and has a few ops for bool. So each value is held in one of those three types
 * wherever that is exact. Each node casts its operands to the type that it needs, and values get their own dtypes back
 * only when they leave the graph. Casts to float16 or bfloat16 inside the graph are dropped. */
#include "npu/legalize/narrowing.h"

static hx_dtype carrier_of_bool(const hx_node *node, const hx_value *carried) {
    switch (node->op) {
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_EQ: return HX_BOOL;
    case HX_OP_CAST:
    case HX_OP_RESHAPE:
    case HX_OP_PERMUTE:
    case HX_OP_EXPAND: return carried->type.dtype;
    default: return HX_I32;
    }
}

static hx_value *carry_data(hx_builder *b, const hx_node *node, const hx_value *old, bool narrow) {
    hx_value *carried = hx_mapped(b, old);
    if (old->type.dtype == HX_BOOL) return hx_cast(b, carried, carrier_of_bool(node, carried));
    if (hx_has_float_dtype(old)) return hx_cast(b, carried, HX_F32);
    return hx_cast(b, carried, narrow ? HX_I32 : old->type.dtype);
}

/* Converts indices to non-negative int32. Every valid index fits. A computed index that might not is clamped first, so
 * that the cast cannot wrap it into range. An input needs no clamp, since the runtime checks it before the cast. */
static hx_value *carry_indices(hx_builder *b, const hx_node *node, const hx_interval *interval, hx_attr *attr) {
    int64_t length = hx_dim(node->in[0], attr->index.axis);
    hx_value *indices = hx_mapped(b, node->in[1]);
    if (length > INT32_MAX) return hx_cast(b, indices, node->in[1]->type.dtype);
    if (!hx_fits_int32(*interval) && indices->producer)
        indices = hx_binary_number(b, HX_OP_MAX, hx_binary_number(b, HX_OP_MIN, indices, INT32_MAX), INT32_MIN);
    indices = hx_cast(b, indices, HX_I32);
    if (attr->index.wraps && interval->lowest < 0) {
        hx_value *negative = hx_binary_number(b, HX_OP_LT, indices, 0);
        indices = hx_where(b, negative, hx_binary_number(b, HX_OP_ADD, indices, (double)length), indices);
    }
    attr->index.wraps = false;
    return indices;
}

static hx_value *carry_cast(hx_builder *b, const hx_node *node, const hx_interval *intervals) {
    const hx_value *old = node->in[0];
    hx_dtype dtype = node->out[0]->type.dtype;
    /* Even uint8 goes through int32, since HTP's direct cast to float16 is wrong if its result is a graph output. */
    hx_value *x = carry_data(b, node, old, hx_fits_int32(intervals[old->id]));
    if (hx_dtype_is_float(dtype)) return hx_cast(b, x, HX_F32);
    return hx_cast(b, x, hx_is_integer(node->out[0]) && hx_can_narrow(node, intervals) ? HX_I32 : dtype);
}

static hx_value *restore(hx_builder *b, const hx_value *old, hx_value *mapped, void *user) {
    (void)user;
    return old->type.quant ? mapped : hx_cast(b, mapped, old->type.dtype);
}

typedef struct carrying {
    const hx_interval *intervals;
    bool may_widen; /* the inputs' ranges come from samples, so an op that may overflow is worth moving to the CPU */
} carrying;

/* Computes the node in int64, which puts it on the CPU. Casting the result back wraps as the original dtype would. */
static void emit_in_int64(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out) {
    hx_value *operands[2] = {0};
    for (int i = 0; i < node->input_count; i++) operands[i] = hx_cast(b, in[i], HX_I64);
    hx_emit_like(b, node, operands, out);
    out[0] = hx_cast(b, out[0], node->out[0]->type.dtype);
}

static bool carry_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const carrying *c = user;
    const hx_interval *intervals = c->intervals;
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *operands);
    if (!operands) return false;
    if (hx_keeps_dtypes(node)) {
        for (int i = 0; i < node->input_count; i++) operands[i] = restore(b, node->in[i], in[i], NULL);
        hx_emit_like(b, node, operands, out);
        return true;
    }
    if (node->op == HX_OP_CAST) {
        out[0] = carry_cast(b, node, intervals);
        return true;
    }
    hx_attr attr = node->attr;
    bool narrow = hx_can_narrow(node, intervals);
    if (c->may_widen && hx_needs_int64(node, intervals)) {
        emit_in_int64(b, node, in, out);
        return true;
    }
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *old = node->in[i];
        if (hx_is_data_operand(node, i))
            operands[i] = carry_data(b, node, old, narrow);
        else if (hx_is_integer(old))
            operands[i] = carry_indices(b, node, &intervals[old->id], &attr);
        else
            operands[i] = restore(b, old, in[i], NULL);
    }
    if (node->op == HX_OP_ARGMAX || node->op == HX_OP_TOPK) attr.select.narrow |= hx_count(node->in[0]) <= INT32_MAX;
    hx_emit_node(b, &(hx_node_spec){node->op, operands, node->input_count, &attr}, out);
    return true;
}

hx_status hx_fit_dtypes(hx_graph **graph, const hx_sample_set *samples, hx_arena *scratch, hx_guard *out_guards,
                        hx_error *error) {
    hx_interval *intervals = HX_NEW(scratch, hx_interval, (*graph)->value_count);
    if (!intervals) return hx_fail_memory(error);
    HX_TRY(hx_assume_integers(*graph, samples, scratch, intervals, error));
    if (out_guards) HX_TRY(hx_guard_integers(*graph, intervals, scratch, out_guards, error));
    hx_rewriter rewriter = {.node = carry_node, .leave = restore, .user = &(carrying){intervals, samples != NULL}};
    return hx_rewrite_in_place(graph, &rewriter, error);
}
