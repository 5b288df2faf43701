/* Which form a node takes: always, for an op that HTP lacks, or in recovery, after QNN has failed on the node. */
#include "npu/legalize/forms.h"

#include "npu/lower/direct.h"

/* A form may use ops that have forms of their own, but no chain of them is longer than this. */
#define MOST_ROUNDS 8
#define MOST_ALTERNATIVES 3
#define LONG_ROW_ELEMENTS 65536 /* padded to eight rows, that is 1 MB of halves */

static hx_value *expand(hx_builder *b, const hx_node *node, hx_value *const *in) {
    return hx_expand_op(b, node->op, in, node->input_count, &node->attr);
}

static hx_value *add_bias_afterwards(hx_builder *b, const hx_node *node, hx_value *const *in) {
    return hx_add(b, hx_emit(b, node->op, in, 2, &node->attr), in[2]);
}

static bool is_float(const hx_node *node) { return hx_dtype_is_float(node->out[0]->type.dtype); }
static bool has_computed_bias(const hx_node *node) { return node->input_count > 2 && !hx_is_constant(node->in[2]); }

static bool has_slope_by_channel(const hx_node *prelu) {
    const hx_value *slope = prelu->in[1];
    return hx_is_constant(slope) && hx_shape_equal(&prelu->in[0]->type.shape, &prelu->out[0]->type.shape) &&
           (hx_count(slope) == 1 || hx_count(slope) == hx_dim(slope, -1));
}

/* A convolution or pool along one axis, as audio models have, that is large enough to spill. */
static bool is_long_row(const hx_node *node) {
    hx_op op = node->op;
    if (op != HX_OP_CONV && op != HX_OP_CONV_TRANSPOSE && op != HX_OP_MAX_POOL && op != HX_OP_AVG_POOL) return false;
    const hx_value *in = node->in[0], *out = node->out[0];
    if (hx_rank(in) != 4 || hx_dim(in, 1) != 1 || hx_dim(out, 1) != 1) return false;
    return HX_MAX(hx_dim(in, 2), hx_dim(out, 2)) > 8 &&
           HX_MAX(hx_dim(in, 2) * hx_dim(in, 3), hx_dim(out, 2) * hx_dim(out, 3)) > LONG_ROW_ELEMENTS;
}

/* Output padding that no tap reaches. */
static bool ends_in_bias(const hx_node *transposed) {
    const int64_t *cropped = transposed->attr.window.pad_after;
    return cropped[0] < 0 || cropped[1] < 0 || cropped[2] < 0;
}

static hx_form_fn *matmul_form(const hx_node *node) {
    bool is_outer_product = hx_dim(node->in[0], node->attr.matmul.transpose_a ? -2 : -1) == 1;
    return is_outer_product || !is_float(node) ? hx_form_matmul_as_sum : hx_form_matmul_as_linear;
}

static hx_form_fn *convolution_form(const hx_node *node) {
    if (has_computed_bias(node)) return add_bias_afterwards;
    bool has_one_weight_each = hx_count(node->in[1]) == hx_dim(node->in[1], 0);
    if (has_one_weight_each && node->attr.window.groups == 1) return hx_form_conv_as_linear;
    if (hx_qnn_has_direct_form(node)) return hx_form_trimmed_conv;
    if (hx_qnn_has_blind_windows(node)) return hx_form_conv_inside;
    if (hx_rank(node->in[0]) != 4) return hx_form_conv_as_linear;
    if (hx_qnn_has_bad_stride(node, 0) || hx_qnn_has_bad_stride(node, 1)) return hx_form_stride_as_slice;
    return hx_form_upright; /* what is left is a row that HTP would fold wrongly */
}

static hx_form_fn *required_form(const hx_node *node) {
    switch (node->op) {
    case HX_OP_EXPM1:
    case HX_OP_LOG1P:
    case HX_OP_SILU:
    case HX_OP_ATTENTION: return expand;
    case HX_OP_ERF: return hx_form_erf;
    case HX_OP_ATAN2: return hx_form_atan2;
    case HX_OP_FLOOR: return hx_form_exact_floor;
    case HX_OP_CAST: return hx_form_exact_truncation;
    case HX_OP_REM: return hx_form_remainder;
    case HX_OP_POW: return hx_form_constant_power;
    case HX_OP_PROD: return hx_form_product_tree;
    case HX_OP_EQ: return hx_form_infinity_test;
    /* Over one element, a quantized RmsNorm does not prepare. */
    case HX_OP_RMS_NORM: return hx_dim(node->in[0], -1) == 1 ? expand : NULL;
    case HX_OP_LOG_SOFTMAX: return hx_qnn_has_direct_form(node) ? NULL : expand;
    case HX_OP_PRELU: return has_slope_by_channel(node) ? NULL : expand;
    case HX_OP_PAD: return hx_qnn_has_direct_form(node) ? NULL : hx_form_pad_as_concat;
    case HX_OP_SLICE: return hx_qnn_has_direct_form(node) ? NULL : hx_form_slice_as_gather;
    case HX_OP_SCATTER_ELEMENTS:
        return is_float(node) && node->attr.index.combine != HX_COMBINE_SET ? hx_form_flat_indices : NULL;
    case HX_OP_MATMUL: return matmul_form(node);
    case HX_OP_LINEAR:
        if (!hx_is_constant(node->in[1])) return expand;
        if (hx_dim(node->in[1], 1) == 1) return hx_form_linear_as_product;
        return has_computed_bias(node) ? add_bias_afterwards : NULL;
    case HX_OP_CONV: return convolution_form(node);
    case HX_OP_CONV_TRANSPOSE:
        if (ends_in_bias(node)) return hx_form_transposed_inside;
        if (!hx_qnn_has_direct_form(node)) return hx_form_transposed_as_conv;
        return has_computed_bias(node) ? add_bias_afterwards : NULL;
    case HX_OP_MAX_POOL: return hx_qnn_has_direct_form(node) ? NULL : hx_form_pool_by_slices;
    case HX_OP_AVG_POOL:
        if (hx_qnn_has_direct_form(node)) return NULL;
        return hx_rank(node->in[0]) == 4 ? hx_form_average_as_conv : hx_form_pool_by_slices;
    case HX_OP_RESIZE: return hx_qnn_has_direct_form(node) ? NULL : hx_form_resize_by_axis;
    default: return NULL;
    }
}

/* HTP folds a row into eight if a convolution keeps its length and that divides. Any other it pads to eight, and spills
 * whole, whereas it works through a column in tiles. Going between the two spills too, so one choice serves a graph. */
static bool prefers_columns(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (!is_long_row(node)) continue;
        int64_t length = hx_dim(node->in[0], 2);
        if (node->op != HX_OP_CONV || hx_dim(node->out[0], 2) != length || length % 8 != 0) return true;
    }
    return false;
}

typedef struct form_round {
    const hx_legalize_options *options;
    bool changed, prefers_columns;
} form_round;

static bool apply_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    form_round *round = user;
    const hx_legalize_options *options = round->options;
    bool stands_up = round->prefers_columns && is_long_row(node) && hx_qnn_has_direct_form(node);
    hx_form_fn *form = stands_up ? hx_form_upright : required_form(node);
    if (!form || hx_node_is_quantized(node) || hx_count(node->in[0]) == 0) return false;
    if (options->stays_on_cpu && options->stays_on_cpu(options->user, node)) return false;
    out[0] = form(b, node, in);
    if (!out[0]) return false;
    if (node->output_count > 1) out[1] = hx_form_pool_indices(b, node, in);
    round->changed = true;
    return true;
}

hx_status hx_apply_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error) {
    form_round round = {options, true, prefers_columns(*graph)};
    for (int i = 0; i < MOST_ROUNDS && round.changed; i++) {
        round.changed = false;
        HX_TRY(hx_rewrite_in_place(graph, &(hx_rewriter){.node = apply_form, .user = &round}, error));
    }
    return HX_OK;
}

/* A quantized node's own op, which like all of its forms runs in floats. */
static hx_value *in_floats(hx_builder *b, const hx_node *node, hx_value *const *in) {
    bool only_relabels = node->op == HX_OP_CAST || node->op == HX_OP_RESHAPE;
    return hx_node_is_quantized(node) && !only_relabels ? hx_emit(b, node->op, in, node->input_count, &node->attr)
                                                        : NULL;
}

/* Best first. Each reaches other kernels of HTP's than the node itself does. */
static hx_form_fn *alternative(hx_op op, int index) {
    static hx_form_fn *const FORMS[HX_OP_COUNT][MOST_ALTERNATIVES] = {
        [HX_OP_GELU] = {expand},
        [HX_OP_HARDSWISH] = {expand},
        [HX_OP_CLAMP] = {hx_form_clamp_as_bounds},
        [HX_OP_PRELU] = {expand},
        [HX_OP_WHERE] = {hx_form_full_operands, hx_form_blend},
        [HX_OP_SLICE] = {hx_form_slice_as_gather},
        [HX_OP_PAD] = {hx_form_pad_as_concat},
        [HX_OP_GATHER_ELEMENTS] = {hx_form_flat_indices},
        [HX_OP_SCATTER_ELEMENTS] = {hx_form_flat_indices},
        [HX_OP_CUMSUM] = {hx_form_cumsum_as_matmul},
        [HX_OP_CONV] = {hx_form_conv_as_linear, hx_form_padding_apart, hx_form_upright},
        [HX_OP_CONV_TRANSPOSE] = {hx_form_transposed_as_conv},
        [HX_OP_MATMUL] = {hx_form_plain_matmul, hx_form_matmul_as_sum},
        [HX_OP_MAX_POOL] = {hx_form_global_pool, hx_form_pool_by_slices},
        [HX_OP_AVG_POOL] = {hx_form_global_pool, hx_form_average_as_conv, hx_form_pool_by_slices},
        [HX_OP_RESIZE] = {hx_form_resize_by_axis},
        [HX_OP_SOFTMAX] = {expand},
        [HX_OP_LOG_SOFTMAX] = {expand},
        [HX_OP_LAYER_NORM] = {hx_form_bounded_norm},
        [HX_OP_RMS_NORM] = {hx_form_bounded_norm},
        [HX_OP_GROUP_NORM] = {hx_form_bounded_norm},
    };
    if (index == 0) return in_floats;
    if (FORMS[op][0] || index > 1) return FORMS[op][index - 1];
    if (hx_op_has(op, HX_REDUCES)) return hx_form_reduce_rows;
    return hx_op_has(op, HX_POINTWISE) ? hx_form_full_operands : NULL;
}

/* A weight becomes a plain constant, since HTP dequantizes only by tensor. */
static hx_value *dequantize(hx_builder *b, hx_value *x) {
    if (!hx_is_constant(x)) return hx_cast(b, x, HX_F32);
    void *reals = NULL;
    hx_value *plain = hx_new_constant(b, (hx_type){HX_F32, x->type.shape}, &reals);
    if (reals) hx_dequantize_data(&x->type, x->data, reals);
    return plain;
}

/* The form as a legal graph, whose inputs are the operands that are not constants; those go to `computed`. A quantized
 * node's form runs in floats. *out_graph stays NULL if the form does not suit the node. */
static hx_status build_form(hx_builder *outer, const hx_node *node, hx_value *const *in, hx_form_fn *form,
                            hx_value **computed, hx_graph **out_graph) {
    hx_builder b;
    hx_builder_init(&b, outer->ir, outer->error);
    hx_build_for(&b, node);
    hx_value **operands = (hx_value **)hx_builder_scratch(&b, (size_t)node->input_count, sizeof *operands);
    for (int i = 0; operands && i < node->input_count; i++) {
        if (!hx_is_constant(in[i])) computed[b.inputs.count] = in[i];
        hx_value *operand = hx_is_constant(in[i]) ? hx_copy_constant(&b, in[i]) : hx_add_input(&b, "", in[i]->type);
        operands[i] = operand->type.quant ? dequantize(&b, operand) : operand;
    }
    hx_value *result = hx_builder_ok(&b) ? form(&b, node, operands) : &b.poison;
    if (!result) {
        hx_builder_discard(&b);
        return HX_OK;
    }
    hx_add_output(&b, node->out[0]->type.quant ? hx_encode(&b, result, node->out[0]->type.quant) : result);
    HX_TRY(hx_builder_finish(&b, out_graph));
    return hx_legalize(out_graph, &(hx_legalize_options){0}, NULL, outer->error);
}

bool hx_qnn_equivalent_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, int form) {
    hx_value **computed = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *computed);
    if (!computed || node->output_count != 1 || node->opaque || hx_count(node->in[0]) == 0) return false;
    for (int index = 0; index <= MOST_ALTERNATIVES && hx_builder_ok(b) && form > 0; index++) {
        hx_graph *graph = NULL;
        if (alternative(node->op, index))
            b->status = build_form(b, node, in, alternative(node->op, index), computed, &graph);
        if (graph && --form == 0) hx_inline(b, graph, computed, out);
        hx_graph_destroy(graph);
    }
    return form == 0;
}
