/* Convolutions and linear layers, whose weights are packed once. */
#include <string.h>

#include "base/hash.h"
#include "cpu/steps/int/product.h"

typedef struct weight_layout {
    const hx_integer_kernels *kernels;
    int64_t groups, columns, depth, panel_bytes;
    int64_t blocks; /* 0 for 8-bit activations, whose panels hold no scales */
    int64_t nibbles;
    uint64_t scales_hash; /* keeps equal weights with different scales from sharing one packed copy */
} weight_layout;

static int64_t wide_block_bytes(const weight_layout *layout) {
    int64_t depth = (int64_t)hx_round_up((size_t)(layout->depth / layout->blocks), HX_INTEGER_STEP);
    return layout->kernels->panel_columns * ((int64_t)sizeof(float) + (layout->nibbles ? depth / 2 : depth));
}

static void pack_wide_panel(const weight_layout *layout, const hx_quant *quant, int64_t first_channel,
                            hx_panel_source source, uint8_t *panel) {
    int width = layout->kernels->panel_columns;
    source.padded_columns = width;
    source.nibbles = layout->nibbles;
    source.depth /= layout->blocks;
    double totals[HX_WIDEST_VECTOR] = {0};
    for (int64_t block = 0; block < layout->blocks; block++, source.data += source.depth) {
        float *scales = (float *)(panel + block * wide_block_bytes(layout)) + width;
        int32_t sums[HX_WIDEST_VECTOR];
        layout->kernels->pack_panel(&source, (uint8_t *)(scales + width), sums);
        for (int i = 0; i < width; i++) {
            int64_t index = quant->axis < 0 ? 0 : (first_channel + i) * layout->blocks + block;
            float scale = 0;
            if (i < source.columns) hx_read_scales(quant, (size_t)index, 1, &scale);
            totals[i] += (double)scale * sums[i];
            scales[i] = layout->nibbles ? scale / HX_NIBBLE_GAIN : scale;
        }
    }
    for (int i = 0; i < width; i++) ((float *)panel)[i] = (float)totals[i];
}

static void pack_weights(const void *description, const hx_value *weight, void *packed) {
    const weight_layout *layout = description;
    int width = layout->kernels->panel_columns;
    uint8_t *panel = packed;
    for (int64_t group = 0; group < layout->groups; group++) {
        for (int64_t column = 0; column < layout->columns; column += width, panel += layout->panel_bytes) {
            int64_t channel = group * layout->columns + column;
            hx_panel_source source = {(const uint8_t *)weight->data + channel * layout->depth, layout->depth, 1,
                                      layout->depth, (int)HX_MIN(width, layout->columns - column)};
            if (layout->blocks)
                pack_wide_panel(layout, weight->type.quant, channel, source, panel);
            else
                hx_pack_narrow_panel(layout->kernels, source, panel);
        }
    }
}

static void plan_weights(hx_cpu_planner *planner, const hx_value *weight, hx_panel_product *product) {
    const hx_quant *quant = weight->type.quant;
    product->blocks = quant->block ? product->depth / quant->block : 1;
    weight_layout layout = {product->kernels, product->part_count, product->columns, product->depth,
                            hx_narrow_panel_bytes(product)};
    if (product->coding.size == 2) {
        layout.blocks = product->blocks;
        layout.nibbles = product->nibbles = quant->bits == 4;
        layout.panel_bytes =
            product->kernels->panel_columns * (int64_t)sizeof(float) + layout.blocks * wide_block_bytes(&layout);
        layout.scales_hash = hx_scales_hash(quant);
    }
    product->panel_bytes = layout.panel_bytes;
    size_t bytes = (size_t)(layout.groups * hx_panel_count(product) * layout.panel_bytes);
    product->panels = hx_cpu_pack(
        planner, &(hx_cpu_packing){weight, bytes, pack_weights, &layout, sizeof layout, .reads_bytes = true});
}

static void plan_patches(hx_cpu_planner *planner, const hx_node *node, hx_panel_product *product) {
    product->window = hx_cpu_window_of(node);
    if (hx_cpu_window_is_pointwise(&product->window)) return;
    size_t count = (size_t)(product->window.axes[2].kernel * product->window.group_channels);
    uint8_t *padding = hx_cpu_plan_memory(planner, count, (size_t)product->coding.size);
    for (size_t i = 0; padding && i < count; i++)
        hx_store_int(node->in[0]->type.dtype, padding, i, product->coding.zero_point);
    product->padding = padding;
}

static void plan_layer(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = node->in[0], *weight = node->in[1];
    int64_t channels = hx_dim(weight, 0), groups = node->op == HX_OP_CONV ? node->attr.window.groups : 1;
    hx_panel_product product = {hx_integer_kernels_of(planner),
                                .part_count = groups,
                                .rows = hx_count(node->out[0]) / channels,
                                .depth = hx_count(weight) / channels,
                                .columns = channels / groups,
                                .in = hx_cpu_read(planner, x),
                                .coding = hx_coding_of(x)};
    product.in_stride = hx_dim(x, -1) * product.coding.size;
    if (node->op == HX_OP_CONV) plan_patches(planner, node, &product);
    plan_weights(planner, weight, &product);
    if (!hx_allocate_panel_tables(planner, node, &product)) return;
    for (int64_t group = 0; group < groups; group++) {
        int64_t column = group * product.columns;
        product.parts[group] = (hx_panel_part){.in = group * product.in_stride / groups,
                                               .out_column = column,
                                               .panel = group * hx_panel_count(&product),
                                               .scale = column};
    }
    if (hx_add_integer_winograd(planner, node, &product)) return;
    hx_add_panel_product(planner, node, &product,
                         product.coding.size == 1 ? "int8_layer"
                         : product.nibbles        ? "w4a16_layer"
                                                  : "w8a16_layer");
}

static bool takes_layer(const hx_node *node) {
    /* A convolution with one input channel in each group would leave most of each tile idle, so it is not taken. */
    if (node->op == HX_OP_CONV && node->attr.window.groups > 1 && hx_dim(node->in[1], -1) == 1) return false;
    return hx_is_integer_layer(node);
}

const hx_cpu_family hx_integer_layers = {takes_layer, plan_layer};
