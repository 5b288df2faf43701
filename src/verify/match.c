#include "verify/match.h"

#include <string.h>

#include "reference/reference.h"

static uint64_t key_of(const char *node_name, int output) { return hx_hash(node_name, strlen(node_name), output); }

static hx_status index_value(const hx_value *value, hx_table *index, hx_error *error) {
    for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
        uint64_t key = key_of(origin->source->name, origin->output);
        if (hx_table_get(index, key)) continue;
        hx_match *match = hx_arena_copy(index->arena, &(hx_match){value, origin}, 1, sizeof *match);
        if (!match || !hx_table_put(index, key, match)) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_status hx_index_origins(const hx_graph *graph, hx_table *index, hx_error *error) {
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        if (value->producer && hx_partition_body(value->producer) && value->result == 0)
            HX_TRY(hx_index_origins(value->producer->opaque->body, index, error));
        HX_TRY(index_value(value, index, error));
    }
    return HX_OK;
}

const hx_match *hx_find_origin(const hx_table *index, const char *node_name, int output) {
    return hx_table_get(index, key_of(node_name, output));
}

const hx_shape *hx_pytorch_shape(const hx_match *match) {
    const hx_shape *shape = &match->value->type.shape;
    for (const hx_origin_step *step = match->origin ? match->origin->steps : NULL; step; step = step->next)
        shape = &step->shape;
    return shape;
}

float *hx_reals_of(hx_arena *arena, const hx_type *type, const void *data) {
    size_t count = (size_t)hx_shape_count(&type->shape);
    float *reals = HX_NEW(arena, float, count);
    if (reals && type->quant)
        hx_dequantize_data(type, data, reals);
    else if (reals)
        hx_convert(HX_F32, reals, type->dtype, data, count);
    return reals;
}

float *hx_permute_reals(hx_arena *arena, const float *reals, const hx_shape *shape, const int *axes) {
    hx_value operand = {.type = {HX_F32, *shape}}, result = operand;
    for (int i = 0; i < shape->rank; i++) result.type.shape.dims[i] = shape->dims[axes[i]];
    hx_node node = {.op = HX_OP_PERMUTE,
                    .input_count = 1,
                    .output_count = 1,
                    .in = (hx_value *[]){&operand},
                    .out = (hx_value *[]){&result}};
    memcpy(node.attr.permute.axes, axes, sizeof node.attr.permute.axes);
    void *permuted = HX_NEW(arena, float, hx_shape_count(shape));
    return permuted && hx_reference_node(&node, (const void *[]){reals}, &permuted, NULL, NULL) == HX_OK ? permuted
                                                                                                         : NULL;
}

static void scale(float *reals, const hx_origin_step *step, bool divides) {
    int axis = step->axes[0];
    int64_t count = hx_shape_count(&step->shape), run = hx_shape_span(&step->shape, axis + 1, step->shape.rank);
    for (int64_t i = 0; i < count; i++) {
        float factor = step->factors[i / run % step->shape.dims[axis]];
        reals[i] = divides ? reals[i] / factor : reals[i] * factor;
    }
}

float *hx_to_pytorch(hx_arena *arena, const hx_match *match, float *reals) {
    const hx_shape *shape = &match->value->type.shape;
    for (const hx_origin_step *step = match->origin ? match->origin->steps : NULL; step && reals; step = step->next) {
        if (step->kind == HX_STEP_PERMUTE) reals = hx_permute_reals(arena, reals, shape, step->axes);
        if (step->kind == HX_STEP_SCALE) scale(reals, step, false);
        shape = &step->shape;
    }
    return reals;
}

static float *undo_steps(hx_arena *arena, const hx_origin_step *step, float *reals) {
    if (!step || !(reals = undo_steps(arena, step->next, reals))) return reals;
    if (step->kind == HX_STEP_SCALE) scale(reals, step, true);
    if (step->kind != HX_STEP_PERMUTE) return reals;
    int inverse[HX_MAX_RANK] = {0};
    for (int i = 0; i < step->shape.rank; i++) inverse[step->axes[i]] = i;
    return hx_permute_reals(arena, reals, &step->shape, inverse);
}

float *hx_from_pytorch(hx_arena *arena, const hx_match *match, float *reals) {
    return reals ? undo_steps(arena, match->origin ? match->origin->steps : NULL, reals) : NULL;
}
