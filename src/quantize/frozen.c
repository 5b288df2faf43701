/* In a trainable program only frozen weights are quantized. Activations and gradients stay in floating point, so no
 * calibration is needed. */
#include "ir/rewrite.h"
#include "quantize/constants.h"
#include "quantize/quantize.h"
#include "quantize/rules.h"

#define LEAST_FP16 0x1p-24f

typedef struct rounder {
    const hx_quantize_options *options;
    hx_table rounded; /* by the float weight's id, so that the forward and the backward product share one copy */
} rounder;

static hx_value *round_weight(hx_builder *b, const hx_node *layer, const hx_quantize_options *options) {
    const hx_value *floats = layer->in[1];
    int bits = hx_weight_bits(options->precision);
    int64_t columns = hx_count(floats) / hx_dim(floats, 0), block = options->weight_block;
    if (bits == 8 || hx_rank(floats) != 2 || !block || columns % block) block = columns;
    return hx_round_rows(b, floats, bits, block, LEAST_FP16);
}

/* With `keeps_weights`, as on the CPU, a LINEAR's gradient is a MATMUL with the same matrix. */
static bool is_frozen_layer(const hx_ir *ir, const hx_node *node) {
    bool is_layer = node->op == HX_OP_LINEAR || node->op == HX_OP_CONV;
    if (ir->keeps_weights && node->op == HX_OP_MATMUL)
        is_layer = hx_rank(node->in[1]) == 2 && node->in[1]->type.dtype == HX_F32 && !node->attr.matmul.transpose_a;
    is_layer |= ir->keeps_weights && node->op == HX_OP_CONV_TRANSPOSE;
    return is_layer && hx_is_constant(node->in[1]) && hx_count(node->in[1]) > 0;
}

static bool has_frozen_layer(const hx_module *module) {
    for (size_t m = 0; m < module->methods.count; m++)
        for (size_t i = 0; i < module->methods.items[m].graph->node_count; i++)
            if (is_frozen_layer(&module->ir, module->methods.items[m].graph->nodes[i])) return true;
    return false;
}

static bool round_frozen_layer(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    if (!is_frozen_layer(b->ir, node) || hx_node_is_quantized(node)) return false;
    rounder *r = user;
    r->rounded.arena = &b->scratch;
    hx_value *weight = hx_table_get(&r->rounded, node->in[1]->id);
    if (!weight) weight = round_weight(b, node, r->options);
    if (!hx_table_put(&r->rounded, node->in[1]->id, weight)) hx_builder_fail_memory(b);
    /* The CPU would expand a convolution's weight at load. With a cast, it is floats only while the layer runs. */
    if (b->ir->keeps_weights && hx_rank(weight) > 2) weight = hx_cast(b, weight, HX_F32);
    hx_emit_like(b, node, (hx_value *[]){in[0], weight, in[node->input_count - 1]}, out);
    return true;
}

hx_status hx_quantize_frozen(hx_module *module, const hx_quantize_options *options, hx_error *error) {
    if (options->precision == HX_PRECISION_AUTO || options->pins.count)
        return hx_fail(error, HX_BAD_ARGUMENT, "--train takes neither --precision auto nor --pin: give one precision");
    if (!hx_precision_quantizes(options->precision)) return HX_OK;
    if (options->precision == HX_PRECISION_W8A8)
        return hx_fail(error, HX_BAD_ARGUMENT, "--train never quantizes activations: give --precision w8a16, not w8a8");
    if (options->precision == HX_PRECISION_W16A16)
        return hx_fail(error, HX_BAD_ARGUMENT, "--train has no 16-bit integer weights: leave out --precision w16a16");
    if (!has_frozen_layer(module))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "with --train, --precision %s rounds only frozen layers, and there are none: leave it out",
                       hx_precision_text(options->precision));
    for (size_t m = 0; m < module->methods.count; m++) {
        hx_rewriter rewriter = {.node = round_frozen_layer, .user = &(rounder){options}};
        HX_TRY(hx_rewrite_in_place(&module->methods.items[m].graph, &rewriter, error));
    }
    return HX_OK;
}
