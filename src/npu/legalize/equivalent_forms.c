/* Other ways to write a node, which the partitioner tries in turn after QNN has failed on the node. */
#include "npu/legalize/forms.h"
#include "npu/legalize/legalize.h"

#define MOST_ALTERNATIVES 3

/* Runs a quantized node's own op in float, between a dequantize and a quantize. */
static hx_value *in_floats(hx_builder *b, const hx_node *node, hx_value *const *in) {
    bool only_relabels = node->op == HX_OP_CAST || node->op == HX_OP_RESHAPE;
    return hx_node_is_quantized(node) && !only_relabels ? hx_emit(b, node->op, in, node->input_count, &node->attr)
                                                        : NULL;
}

/* An op's alternative forms, best first. Each form uses different HTP kernels than the original node does. */
static hx_form_fn *alternative(hx_op op, int index) {
    static hx_form_fn *const FORMS[HX_OP_COUNT][MOST_ALTERNATIVES] = {
        [HX_OP_GELU] = {hx_form_expansion},
        [HX_OP_HARDSWISH] = {hx_form_expansion},
        [HX_OP_CLAMP] = {hx_form_clamp_as_bounds},
        [HX_OP_PRELU] = {hx_form_expansion},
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
        [HX_OP_GRID_SAMPLE] = {hx_form_sample_by_gathers},
        [HX_OP_SOFTMAX] = {hx_form_expansion},
        [HX_OP_LOG_SOFTMAX] = {hx_form_expansion},
        [HX_OP_LAYER_NORM] = {hx_form_bounded_norm},
        [HX_OP_RMS_NORM] = {hx_form_bounded_norm},
        [HX_OP_GROUP_NORM] = {hx_form_bounded_norm},
    };
    if (index == 0) return in_floats;
    if (FORMS[op][0] || index > 1) return FORMS[op][index - 1];
    if (hx_op_has(op, HX_REDUCES)) return hx_form_reduce_rows;
    return hx_op_has(op, HX_POINTWISE) ? hx_form_full_operands : NULL;
}

/* Builds the form as a small graph, and legalizes it. The node's non-constant operands become that graph's inputs, and
 * are listed in `computed`. A quantized node's form runs in float. *out_graph stays NULL if the form does not apply. */
static hx_status build_form(hx_builder *outer, const hx_node *node, hx_value *const *in, hx_form_fn *form,
                            hx_value **computed, hx_graph **out_graph) {
    hx_builder b;
    hx_builder_init(&b, outer->ir, outer->error);
    hx_build_for(&b, node);
    hx_value **operands = (hx_value **)hx_builder_scratch(&b, (size_t)node->input_count, sizeof *operands);
    for (int i = 0; operands && i < node->input_count; i++) {
        if (!hx_is_constant(in[i])) computed[b.inputs.count] = in[i];
        hx_value *operand = hx_is_constant(in[i]) ? hx_copy_constant(&b, in[i]) : hx_add_input(&b, "", in[i]->type);
        operands[i] = hx_dequantize(&b, operand); /* HTP cannot dequantize a weight with per-channel scales itself */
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
