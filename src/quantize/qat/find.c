/* Finds the constants that training may change. Tables, masks and scalars are left alone: the data covers too little of
 * a table, and a mask must stay exact. */
#include "quantize/qat/learned.h"

#include "ir/constant.h"
#include "quantize/constants.h"
#include "quantize/weights.h"

/* Each learned weight takes 28 bytes. A larger model learns only its ranges, gains and biases. */
#define MOST_LEARNED_WEIGHTS 250e6
/* In steps from its level. Any nearer to the next level, the first steps would flip many weights at random. */
#define FARTHEST_START 0.4f
/* Learning rates are for rows of this many weights. */
#define USUAL_ROW_WEIGHTS 64
/* A layer has about this many times further to go if it must make up for 4-bit weights, or learn from labels. */
#define LONG_WAY 8

/* All the constants that hold one rounded weight. */
typedef struct weight_uses {
    const hx_node *float_layer;
    bool is_table_too;
    hx_learned *levels, *gain;
} weight_uses;

typedef struct finder {
    const hx_quantizer *q;
    hx_learning *learning;
    hx_table weights; /* of weight_uses, by the address of the levels */
    hx_learning_options options;
    double weight_count;
} finder;

static weight_uses *uses_of(const finder *f, const void *levels) {
    return hx_table_get(&f->weights, hx_hash((const void *)&levels, sizeof levels, 0));
}

static bool goes_far(const finder *f, const hx_node *node) {
    return f->options.has_labels || (node->in[1]->type.quant && node->in[1]->type.quant->bits == 4);
}

/* At w8a8 the activations cause most of the error. Without labels, the time is better spent on their ranges. */
static bool learns_levels(const finder *f, const hx_node *layer) {
    return f->weight_count <= MOST_LEARNED_WEIGHTS && (goes_far(f, layer) || layer->out[0]->type.quant->bits > 8);
}

static bool index_weights(finder *f) {
    const hx_graph *graph = f->learning->graph;
    for (size_t i = 0; i < f->q->graph->node_count; i++) {
        const hx_rounded_weight *weight = f->q->nodes[i].weight;
        const void *levels = weight ? weight->values->data : NULL;
        if (!weight || uses_of(f, levels)) continue;
        weight_uses *uses = hx_arena_copy(f->weights.arena, &(weight_uses){f->q->graph->nodes[i]}, 1, sizeof *uses);
        if (!uses || !hx_table_put(&f->weights, hx_hash((const void *)&levels, sizeof levels, 0), uses)) return false;
        f->weight_count += (double)weight->values->size;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        weight_uses *uses = graph->nodes[i]->op == HX_OP_GATHER ? uses_of(f, graph->nodes[i]->in[0]->data) : NULL;
        if (uses) uses->is_table_too = true;
    }
    return true;
}

/* Each weight starts on the side of its level where the float weight lies, so it moves that way first. */
static hx_learned *add_weight(const finder *f, const hx_node *float_layer, const hx_value *rounded) {
    size_t count = (size_t)hx_count(rounded);
    hx_learned *learned = hx_add_learned(f->learning, HX_LEARNED_WEIGHT, rounded, count);
    if (!learned) return NULL;
    float *values = learned->parameter.values;
    hx_weight_matrix w = hx_weight_matrix_of(float_layer);
    hx_read_reals(float_layer->in[1], 0, count, values);
    w.data = values;
    hx_equalize_weight(&w, hx_input_factors(f->q, float_layer), hx_notes(f->q, float_layer->out[0])->factors, values);
    const hx_quant *quant = rounded->type.quant;
    const int8_t *levels = rounded->data;
    for (size_t run = 0, length = count / quant->scale_count; run < quant->scale_count; run++)
        for (size_t i = run * length; i < (run + 1) * length; i++)
            values[i] = (float)levels[i] + hx_clip(values[i] / quant->scales[run] - (float)levels[i],
                                                   (hx_range){-FARTHEST_START, FARTHEST_START});
    /* A step moves all the weights of a row in concert, whereas their rounding errors add up at random. */
    learned->unit = fminf(sqrtf(USUAL_ROW_WEIGHTS / (float)w.columns), 1) * (quant->bits == 4        ? 0.5f
                                                                             : f->options.has_labels ? LONG_WAY
                                                                                                     : 1);
    f->learning->weight_count += count;
    return learned;
}

static bool learn_weight(const finder *f, const hx_node *layer, hx_learned_operands *operands) {
    weight_uses *uses = uses_of(f, layer->in[1]->data);
    if (!uses || uses->is_table_too || f->options.keeps_weights) return true;
    if (!uses->gain) {
        uses->gain = hx_add_learned(f->learning, HX_LEARNED_GAIN, layer->in[1], (size_t)hx_dim(layer->in[1], 0));
        if (!uses->gain) return false;
        uses->gain->unit = goes_far(f, layer) ? LONG_WAY : 1;
        for (size_t i = 0; i < uses->gain->parameter.count; i++) uses->gain->parameter.values[i] = 1;
        if (learns_levels(f, layer) && !(uses->levels = add_weight(f, uses->float_layer, layer->in[1]))) return false;
    }
    operands->gain = uses->gain;
    operands->levels = uses->levels;
    return true;
}

static bool learn_vector(const finder *f, const hx_value *vector, hx_learned_operands *operands) {
    hx_learned *learned = hx_add_learned(f->learning, HX_LEARNED_VECTOR, vector, (size_t)hx_count(vector));
    if (!learned) return false;
    for (size_t i = 0; i < learned->parameter.count; i++)
        learned->parameter.values[i] =
            (float)(hx_load_real(vector->type.dtype, vector->data, i) - vector->type.quant->zero_point);
    learned->unit = ldexpf(1, vector->type.quant->bits - 8);
    operands->levels = learned;
    return true;
}

static bool learn_bias(const finder *f, const hx_node *node, hx_learned_operands *operands) {
    hx_learned *learned = hx_add_learned(f->learning, HX_LEARNED_BIAS, node->in[2], (size_t)hx_count(node->in[2]));
    if (!learned) return false;
    hx_dequantize_data(&node->in[2]->type, node->in[2]->data, learned->parameter.values);
    learned->unit = ldexpf(hx_scale_of(node->out[0]), node->out[0]->type.quant->bits - 8);
    if (goes_far(f, node)) learned->unit *= LONG_WAY;
    operands->bias = learned;
    return true;
}

static bool is_quantized_constant(const hx_node *node, int operand) {
    return operand < node->input_count && hx_is_constant(node->in[operand]) && node->in[operand]->type.quant;
}

static bool learn_operands(const finder *f, const hx_node *node, hx_learned_operands *operands) {
    bool is_norm = hx_op_is_norm(node->op);
    if (!node->out[0]->type.quant || hx_count(node->out[0]) == 0) return true;
    if ((hx_is_layer(node) || is_norm) && is_quantized_constant(node, 2) && !learn_bias(f, node, operands))
        return false;
    if (!is_quantized_constant(node, 1)) return true;
    if (hx_is_layer(node)) return !operands->bias || learn_weight(f, node, operands);
    int64_t count = hx_count(node->in[1]);
    bool scales_channels = node->op == HX_OP_MUL && f->learning->varies[node->in[0]->id] && count > 1 &&
                           count == hx_channel_count(node->in[1]);
    return is_norm || scales_channels ? learn_vector(f, node->in[1], operands) : true;
}

hx_status hx_find_learned(const hx_quantizer *q, const hx_graph *graph, hx_learning_options options, hx_learning *out,
                          hx_error *error) {
    *out = (hx_learning){.arena.host = hx_graph_host(graph), .graph = graph};
    out->operands = HX_NEW(&out->arena, hx_learned_operands, graph->node_count);
    out->varies = HX_NEW(&out->arena, bool, graph->value_count);
    finder f = {q, out, {.arena = &out->arena}, options};
    if (!out->operands || !out->varies || !index_weights(&f)) return hx_fail_memory(error);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        hx_learned_operands *operands = &out->operands[n];
        if (!learn_operands(&f, node, operands)) return hx_fail_memory(error);
        bool varies = operands->levels || operands->bias;
        for (int i = 0; i < node->input_count; i++) varies |= out->varies[node->in[i]->id];
        for (int i = 0; i < node->output_count; i++)
            out->varies[node->out[i]->id] = varies && hx_is_float_or_quantized(node->out[i]);
    }
    return hx_find_learned_ranges(out, q->graph, options.first_kept_output, error);
}
