/* Turns learned numbers into what a graph reads: floats while training, and encodings and integers at the end. */
#include <string.h>

#include "quantize/constants.h"
#include "quantize/qat/learned.h"
#include "quantize/weights.h"

#define MOST_LOG_STRETCH 4.0f
#define MOST_GAIN 4.0f

/* The least and greatest level, less the zero point. 8-bit weights are symmetric. */
static hx_range levels_of(const hx_quant *quant) {
    int64_t lowest, highest;
    hx_quant_limits(quant, &lowest, &highest);
    return (hx_range){(float)(HX_MAX(lowest, -INT8_MAX) - quant->zero_point), (float)(highest - quant->zero_point)};
}

static void settle_levels(const hx_learned *learned, size_t first, size_t end, float *read) {
    const hx_quant *quant = learned->source->type.quant;
    const hx_range levels = levels_of(quant), bounds = {levels.lowest - 0.5f, levels.highest + 0.5f};
    float *values = learned->parameter.values;
    for (size_t length = learned->parameter.count / quant->scale_count; first < end;) {
        size_t run = first / length, stop = HX_MIN((run + 1) * length, end);
        const float scale = quant->scales[run];
#pragma omp simd
        for (size_t i = first; i < stop; i++) {
            values[i] = hx_clip(values[i], bounds);
            read[i] = hx_nearest_level(values[i], levels.lowest, levels.highest) * scale;
        }
        first = stop;
    }
}

void hx_settle_learned(const hx_learned *learned, size_t first, size_t end, float *read) {
    float *values = learned->parameter.values;
    if (learned->kind == HX_LEARNED_RANGE) {
        hx_range bounds = {-MOST_LOG_STRETCH, learned->only_shrinks ? 0 : MOST_LOG_STRETCH};
        for (size_t i = first; i < end; i++) values[i] = hx_clip(values[i], bounds);
        hx_affine affine = hx_learned_affine(learned);
        read[0] = affine.scale;
        read[1] = (float)affine.zero_point;
    } else if (learned->kind == HX_LEARNED_WEIGHT || learned->kind == HX_LEARNED_VECTOR) {
        settle_levels(learned, first, end, read);
    } else {
        hx_range bounds = learned->kind == HX_LEARNED_GAIN ? (hx_range){1 / MOST_GAIN, MOST_GAIN} : HX_WHOLE_RANGE;
        for (size_t i = first; i < end; i++) read[i] = values[i] = hx_clip(values[i], bounds);
    }
}

static const hx_quant *learned_quant(hx_builder *b, const hx_learned *range, const hx_value *value) {
    if (!range) return value->type.quant;
    hx_affine affine = hx_learned_affine(range);
    hx_quant quant = *value->type.quant;
    affine.scale *= quant.scales[0];
    quant.scales = &affine.scale;
    quant.zero_point = affine.zero_point;
    return hx_keep_quant(b, quant);
}

/* Multiplies each row's scales by its gain. Block scales stay exact multiples of a sixteenth of their row's largest. */
static const hx_quant *gained_quant(hx_builder *b, const hx_learned *gain) {
    hx_quant quant = *gain->source->type.quant;
    size_t rows = gain->parameter.count, blocks = quant.scale_count / rows;
    float *scales = hx_builder_scratch(b, quant.scale_count, sizeof *scales);
    if (!scales) return NULL;
    for (size_t row = 0; row < rows; row++) {
        const float *old = quant.scales + row * blocks;
        float unit = hx_range_of(old, blocks).highest / HX_BLOCK_STEPS, gained = unit * gain->parameter.values[row];
        for (size_t i = 0; i < blocks; i++) scales[row * blocks + i] = gained * rintf(old[i] / unit);
    }
    quant.scales = scales;
    return hx_keep_quant(b, quant);
}

static hx_value *learned_constant(hx_builder *b, const hx_value *old, const hx_learned_operands *operands) {
    hx_type type = {old->type.dtype, old->type.shape,
                    operands->gain ? gained_quant(b, operands->gain) : old->type.quant};
    if (!hx_builder_ok(b)) return &b->poison;
    if (!operands->levels) return hx_add_constant(b, old->name, type, old->data, old->blob);
    void *data;
    hx_value *constant = hx_new_constant(b, type, &data);
    if (!data) return constant;
    constant->name = old->name;
    const hx_range levels = levels_of(type.quant);
    const float *values = operands->levels->parameter.values;
    const size_t count = operands->levels->parameter.count;
    if (type.dtype == HX_I8) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            ((int8_t *)data)[i] = (int8_t)hx_nearest_level(values[i], levels.lowest, levels.highest);
        return constant;
    }
    for (size_t i = 0; i < count; i++)
        hx_store_int(type.dtype, data, i,
                     (int64_t)hx_nearest_level(values[i], levels.lowest, levels.highest) + type.quant->zero_point);
    return constant;
}

/* A layer's bias is stored at its input's scale times its weight's. A norm's follows its input's scale too. */
static hx_value *learned_bias(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_learned *bias) {
    const hx_parameter *p = &bias->parameter;
    size_t count;
    const float *scales = hx_scales_for_bias(b, node->op, in, p->values, p->count, &count);
    return scales ? hx_quantized_bias(b, p->values, (int64_t)p->count, in[0], scales, count) : &b->poison;
}

typedef struct writer {
    const hx_learning *learning;
    hx_value **constants; /* by the index of a gain: its weight, which several layers may share */
} writer;

static bool write_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const writer *w = user;
    const hx_learned_operands *operands = &w->learning->operands[node->id];
    hx_value *changed[3] = {0};
    if (operands->levels || operands->bias) {
        memcpy((void *)changed, (const void *)in, (size_t)node->input_count * sizeof *in);
        hx_value **second = operands->gain ? &w->constants[operands->gain->index] : &changed[1];
        if (operands->gain ? !*second : operands->levels != NULL) *second = learned_constant(b, node->in[1], operands);
        changed[1] = *second;
        if (operands->bias && hx_builder_ok(b)) changed[2] = learned_bias(b, node, changed, operands->bias);
        in = changed;
    }
    hx_node_spec spec = hx_spec_of(node, in);
    if (spec.quant) spec.quant = learned_quant(b, w->learning->ranges[node->out[0]->id], node->out[0]);
    hx_emit_node(b, &spec, out);
    return true;
}

/* A constant that is joined to activations takes their new encoding. */
static hx_value *write_constant(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    const hx_learned *range = ((const writer *)user)->learning->ranges[old->id];
    float *reals = range ? hx_builder_scratch(b, (size_t)hx_count(old), sizeof *reals) : NULL;
    if (!reals) return copy;
    hx_dequantize_data(&old->type, old->data, reals);
    return hx_quantized_constant(b, reals, old->type.shape, learned_quant(b, range, old));
}

hx_status hx_build_learned_graph(const hx_learning *learning, hx_graph **out_graph, hx_error *error) {
    writer w = {learning, (hx_value **)hx_alloc_zeroed(learning->arena.host, learning->all.count, sizeof(hx_value *))};
    if (!w.constants) return hx_fail_memory(error);
    hx_status status =
        hx_rewrite(learning->graph, &(hx_rewriter){write_node, write_constant, .user = &w}, out_graph, error);
    hx_free(learning->arena.host, (void *)w.constants);
    return status;
}
