/* In a trainable program only frozen weights are quantized. Activations and gradients stay in floating point, so no
 * calibration is needed. */
#include "ir/rewrite.h"
#include "quantize/quantize.h"
#include "quantize/rules.h"
#include "quantize/weights.h"

static hx_value *round_weight(hx_builder *b, const hx_node *layer, const hx_quantize_options *options) {
    hx_weight_matrix w = hx_weight_matrix_of(layer);
    int bits = hx_weight_bits(options->precision);
    int64_t block = options->weight_block;
    if (bits == 8 || layer->op != HX_OP_LINEAR || !block || w.columns % block) block = w.columns;
    size_t per_row = (size_t)(w.columns / block), count = per_row * (size_t)w.rows;
    float *scales = HX_NEW(&b->ir->arena, float, count);
    hx_quant *quant = HX_NEW(&b->ir->arena, hx_quant, 1);
    if (!scales || !quant) return hx_builder_fail_memory(b);
    for (int64_t row = 0; row < w.rows; row++)
        hx_choose_row_scales(w.data + row * w.columns, w.columns, block, bits, 0x1p-24f, scales + row * per_row);
    *quant = (hx_quant){HX_I8, bits, 0, per_row > 1 ? block : 0, 0, count, scales};
    void *stored;
    hx_value *weight = hx_new_constant(b, (hx_type){HX_I8, layer->in[1]->type.shape, quant}, &stored);
    if (stored) hx_quantize_data(&weight->type, w.data, stored);
    return weight;
}

static bool is_frozen_layer(const hx_node *node) {
    bool is_layer = node->op == HX_OP_LINEAR || node->op == HX_OP_CONV;
    return is_layer && hx_is_constant(node->in[1]) && hx_count(node->in[1]) > 0;
}

static bool has_frozen_layer(const hx_module *module) {
    for (size_t m = 0; m < module->methods.count; m++)
        for (size_t i = 0; i < module->methods.items[m].graph->node_count; i++)
            if (is_frozen_layer(module->methods.items[m].graph->nodes[i])) return true;
    return false;
}

static bool round_frozen_layer(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    if (!is_frozen_layer(node) || hx_node_is_quantized(node)) return false;
    hx_emit_like(b, node, (hx_value *[]){in[0], round_weight(b, node, user), in[node->input_count - 1]}, out);
    return true;
}

hx_status hx_quantize_frozen(hx_module *module, const hx_quantize_options *options, hx_error *error) {
    if (options->precision == HX_PRECISION_AUTO || options->pins.count)
        return hx_fail(error, HX_BAD_ARGUMENT, "--train takes neither --precision auto nor --pin: give one precision");
    if (!hx_precision_quantizes(options->precision)) return HX_OK;
    if (options->precision == HX_PRECISION_W8A8)
        return hx_fail(error, HX_BAD_ARGUMENT, "--train never quantizes activations: give --precision w8a16, not w8a8");
    if (!has_frozen_layer(module))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "with --train, --precision %s rounds only frozen layers, and there are none: leave it out",
                       hx_precision_text(options->precision));
    hx_rewriter rewriter = {.node = round_frozen_layer, .user = (void *)options};
    for (size_t m = 0; m < module->methods.count; m++)
        HX_TRY(hx_rewrite_in_place(&module->methods.items[m].graph, &rewriter, error));
    return HX_OK;
}
