/* Chooses an equivalent form for each node whose op HTP lacks or gets wrong. Every compile applies these forms. */
#include "npu/legalize/forms.h"

#include "npu/choices/choices.h"
#include "npu/lower/direct.h"

/* A form may contain ops that need forms themselves, so the rewrite is repeated, at most this many times. */
#define MOST_ROUNDS 8
#define LONG_ROW_ELEMENTS 65536 /* HTP pads an image of one row to 8 rows, which is 1 MB of VTCM at this length */

static hx_value *add_bias_afterwards(hx_builder *b, const hx_node *node, hx_value *const *in) {
    return hx_add(b, hx_emit(b, node->op, in, 2, &node->attr), in[2]);
}

static bool has_computed_bias(const hx_node *node) { return node->input_count > 2 && !hx_is_constant(node->in[2]); }

static bool has_slope_by_channel(const hx_node *prelu) {
    const hx_value *slope = prelu->in[1];
    return hx_is_constant(slope) && hx_shape_equal(&prelu->in[0]->type.shape, &prelu->out[0]->type.shape) &&
           (hx_count(slope) == 1 || hx_count(slope) == hx_dim(slope, -1));
}

/* Whether the node is a 1-D convolution or pool, as in audio models, large enough to spill out of HTP's own memory. */
static bool is_long_row(const hx_node *node) {
    hx_op op = node->op;
    if (op != HX_OP_CONV && op != HX_OP_CONV_TRANSPOSE && op != HX_OP_MAX_POOL && op != HX_OP_AVG_POOL) return false;
    const hx_value *in = node->in[0], *out = node->out[0];
    if (hx_rank(in) != 4 || hx_dim(in, 1) != 1 || hx_dim(out, 1) != 1) return false;
    return HX_MAX(hx_dim(in, 2), hx_dim(out, 2)) > 8 &&
           HX_MAX(hx_dim(in, 2) * hx_dim(in, 3), hx_dim(out, 2) * hx_dim(out, 3)) > LONG_ROW_ELEMENTS;
}

/* Whether a transposed convolution has output padding that the kernel never reaches, and that so holds only the
 * bias. */
static bool ends_in_bias(const hx_node *transposed) {
    const int64_t *cropped = transposed->attr.window.pad_after;
    return cropped[0] < 0 || cropped[1] < 0 || cropped[2] < 0;
}

static hx_form_fn *matmul_form(const hx_node *node) {
    bool is_outer_product = hx_dim(node->in[0], node->attr.matmul.transpose_a ? -2 : -1) == 1;
    return is_outer_product || !hx_has_float_dtype(node->out[0]) ? hx_form_matmul_as_sum : hx_form_matmul_as_linear;
}

/* Matches the 1 by 1 convolutions that HTP may get wrong: with one input channel, or two or three on a one-line
 * image. */
static bool mixes_few_channels(const hx_node *conv) {
    const hx_value *x = conv->in[0], *weight = conv->in[1];
    int64_t channels = hx_dim(x, -1);
    if (conv->attr.window.groups != 1 || hx_count(weight) != hx_dim(weight, 0) * channels) return false;
    return channels == 1 || (channels < 4 && hx_rank(x) == 4 && (hx_dim(x, 1) == 1 || hx_dim(x, 2) == 1));
}

static hx_form_fn *convolution_form(const hx_node *node) {
    if (has_computed_bias(node)) return add_bias_afterwards;
    if (mixes_few_channels(node)) return hx_form_conv_as_linear;
    if (hx_qnn_has_direct_form(node)) return hx_form_trimmed_conv;
    if (hx_qnn_has_blind_windows(node)) return hx_form_conv_inside;
    if (hx_rank(node->in[0]) != 4) return hx_form_conv_as_linear;
    if (hx_qnn_has_bad_stride(node, 0) || hx_qnn_has_bad_stride(node, 1)) return hx_form_stride_as_slice;
    return hx_form_upright; /* the remaining case is a single row whose padding HTP gets wrong */
}

static hx_form_fn *required_form(const hx_node *node) {
    switch (node->op) {
    case HX_OP_EXPM1:
    case HX_OP_LOG1P:
    case HX_OP_SILU:
    case HX_OP_ATTENTION: return hx_form_expansion;
    case HX_OP_ERF: return hx_form_erf;
    case HX_OP_ATAN2: return hx_form_atan2;
    case HX_OP_FLOOR: return hx_form_exact_floor;
    case HX_OP_CAST: return hx_form_exact_truncation;
    case HX_OP_REM: return hx_form_remainder;
    case HX_OP_POW: return hx_form_constant_power;
    case HX_OP_PROD: return hx_form_product_tree;
    case HX_OP_EQ: return hx_form_infinity_test;
    /* QNN cannot prepare a quantized RmsNorm whose rows have one element. */
    case HX_OP_RMS_NORM: return hx_dim(node->in[0], -1) == 1 ? hx_form_expansion : NULL;
    case HX_OP_LOG_SOFTMAX: return hx_qnn_has_direct_form(node) ? NULL : hx_form_expansion;
    case HX_OP_PRELU: return has_slope_by_channel(node) ? NULL : hx_form_expansion;
    case HX_OP_PAD: return hx_qnn_has_direct_form(node) ? NULL : hx_form_pad_as_concat;
    case HX_OP_SLICE: return hx_qnn_has_direct_form(node) ? NULL : hx_form_slice_as_gather;
    case HX_OP_SCATTER_ELEMENTS:
        return hx_has_float_dtype(node->out[0]) && node->attr.index.combine != HX_COMBINE_SET ? hx_form_flat_indices
                                                                                              : NULL;
    case HX_OP_MATMUL: return matmul_form(node);
    case HX_OP_LINEAR:
        if (!hx_is_constant(node->in[1])) return hx_form_expansion;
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

/* Whether the graph's long 1-D ops should run on columns instead of rows. HTP handles a row well only in a convolution
 * that keeps a length divisible by 8, which it folds into eight rows. It pads any other row to eight rows and spills
 * it, whereas it works through a column in tiles. Switching layouts spills too, so the whole graph uses one. */
static bool prefers_columns(const hx_graph *graph, hx_choices *choices) {
    bool has_long_row = false, spills = false;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (!is_long_row(node)) continue;
        int64_t length = hx_dim(node->in[0], 2);
        has_long_row = true;
        spills |= node->op != HX_OP_CONV || hx_dim(node->out[0], 2) != length || length % 8 != 0;
    }
    return has_long_row && hx_choose(choices, HX_CHOICE_LONG_ROWS, spills);
}

typedef struct form_round {
    const hx_legalize_options *options;
    bool changed, prefers_columns;
} form_round;

static bool apply_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    form_round *round = user;
    bool runs_as_column = round->prefers_columns && is_long_row(node) && hx_qnn_has_direct_form(node);
    hx_form_fn *form = runs_as_column ? hx_form_upright : required_form(node);
    if (!form || hx_node_is_quantized(node) || hx_count(node->in[0]) == 0) return false;
    if (hx_stays_on_cpu(round->options, node)) return false;
    out[0] = form(b, node, in);
    if (!out[0]) return false;
    if (node->output_count > 1) out[1] = hx_form_pool_indices(b, node, in);
    round->changed = true;
    return true;
}

hx_status hx_apply_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error) {
    form_round round = {options, true, prefers_columns(*graph, options->choices)};
    for (int i = 0; i < MOST_ROUNDS && round.changed; i++) {
        round.changed = false;
        HX_TRY(hx_rewrite_in_place(graph, &(hx_rewriter){.node = apply_form, .user = &round}, error));
    }
    return HX_OK;
}
