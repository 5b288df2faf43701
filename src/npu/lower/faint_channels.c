/* A 16-bit layer multiplies each channel's sum by input scale * weight scale / result scale. HTP gives garbage for a
 * channel whose multiplier is under about 2^-24, as that of a nearly dead channel is. Such a channel's weights and bias
 * are rounded again with a coarser scale, which changes each product by under 1/100 of the result's step. */
#include <math.h>

#include "npu/lower/lower.h"

#define LEAST_MULTIPLIER 0x1p-22

/* The factor by which a row's scales must grow, or 1. With blocks, HTP's multiplier has a sixteenth of the largest. */
static double growth_of(const hx_node *layer, int64_t row) {
    const hx_quant *quant = layer->in[1]->type.quant;
    size_t per_row = quant->scale_count / (size_t)hx_dim(layer->in[1], 0);
    double scale = quant->axis < 0 ? quant->scales[0] : 0;
    for (size_t i = 0; i < per_row; i++) scale = fmax(scale, fabsf(quant->scales[(size_t)row * per_row + i]));
    if (quant->block) scale /= HX_BLOCK_STEPS;
    double multiplier = layer->in[0]->type.quant->scales[0] * scale / layer->out[0]->type.quant->scales[0];
    return multiplier > 0 ? fmax(LEAST_MULTIPLIER / multiplier, 1) : 1;
}

/* A copy of the layer's weight or bias in which each row's scales have grown. */
static hx_net_tensor *coarsen(hx_lowering *l, const hx_node *layer, const hx_net_tensor *constant) {
    const hx_quant *old = constant->type.quant;
    size_t rows = (size_t)hx_dim(layer->in[1], 0), count = (size_t)hx_shape_count(&constant->type.shape);
    hx_type type = constant->type;
    hx_quant *quant = hx_net_alloc(l->net, 1, sizeof *quant);
    float *scales = hx_net_alloc(l->net, old->scale_count, sizeof *scales);
    void *levels = hx_net_alloc(l->net, count, hx_dtype_size(type.dtype));
    if (!quant || !scales || !levels) return &l->net->poison;
    size_t parts = old->axis < 0 ? 1 : rows;
    for (size_t part = 0; part < parts; part++) {
        double growth = growth_of(layer, (int64_t)part);
        for (size_t i = part * old->scale_count / parts; i < (part + 1) * old->scale_count / parts; i++)
            scales[i] = (float)(old->scales[i] * growth);
        for (size_t i = part * count / parts, end = i + count / parts; i < end; i++) {
            double steps = hx_load_real(type.dtype, constant->data, i) - old->zero_point;
            hx_store_real(type.dtype, levels, i, nearbyint(steps / growth) + old->zero_point);
        }
    }
    *quant = *old;
    quant->scales = scales;
    type.quant = quant;
    hx_net_tensor *coarse = hx_net_static(l->net, type, levels);
    if (hx_net_ok(l->net)) coarse->data_rows = constant->data_rows;
    return coarse;
}

static bool is_quantized_constant(const hx_value *value) { return hx_is_constant(value) && value->type.quant; }

void hx_coarsen_faint_channels(hx_lowering *l, const hx_node *layer, hx_net_tensor **in) {
    if (layer->in[0]->type.dtype != HX_U16 || !layer->in[0]->type.quant || !layer->out[0]->type.quant) return;
    if (!hx_net_ok(l->net) || !is_quantized_constant(layer->in[1])) return;
    bool has_faint = false;
    for (int64_t row = 0; row < hx_dim(layer->in[1], 0); row++) has_faint |= growth_of(layer, row) > 1;
    if (!has_faint) return;
    in[1] = coarsen(l, layer, in[1]);
    if (layer->input_count < 3 || !is_quantized_constant(layer->in[2])) return;
    /* A bias with one scale for all channels cannot follow a weight that has a scale for each. */
    if (layer->in[2]->type.quant->axis >= 0 || layer->in[1]->type.quant->axis < 0) in[2] = coarsen(l, layer, in[2]);
}
