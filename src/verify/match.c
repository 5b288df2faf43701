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

static const hx_origin_step *steps_of(const hx_match *match) {
    return match && match->origin ? match->origin->steps : NULL;
}

const hx_shape *hx_pytorch_shape(const hx_match *match) {
    const hx_shape *shape = &match->value->type.shape;
    for (const hx_origin_step *step = steps_of(match); step; step = step->next) shape = &step->shape;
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

static hx_value *along_axis(hx_builder *b, const hx_origin_step *step) {
    hx_shape shape = {step->shape.rank};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == step->axes[0] ? step->shape.dims[i] : 1;
    return hx_add_constant(b, NULL, (hx_type){HX_F32, shape}, step->factors, NULL);
}

static hx_value *take_steps(hx_builder *b, hx_value *x, const hx_origin_step *step) {
    for (; step && hx_builder_ok(b); step = step->next) {
        int64_t kept = hx_shape_count(&step->shape);
        if (kept < hx_count(x)) x = hx_slice(b, hx_reshape(b, x, HX_SHAPE(hx_count(x))), 0, 0, kept, 1);
        x = step->kind == HX_STEP_RESHAPE   ? hx_reshape(b, x, step->shape)
            : step->kind == HX_STEP_PERMUTE ? hx_permute(b, x, step->axes)
                                            : hx_mul(b, x, along_axis(b, step));
    }
    return x;
}

/* The inverse of take_steps, for steps that start from a tensor of this shape. */
static hx_value *undo_steps(hx_builder *b, hx_value *x, const hx_origin_step *step, hx_shape shape) {
    if (!step) return x;
    x = undo_steps(b, x, step->next, step->shape);
    if (step->kind == HX_STEP_RESHAPE) return hx_reshape(b, x, shape);
    if (step->kind == HX_STEP_SCALE) return hx_div(b, x, along_axis(b, step));
    int inverse[HX_MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++) inverse[step->axes[i]] = i;
    return hx_permute(b, x, inverse);
}

hx_value *hx_build_conversion(hx_builder *b, hx_value *x, const hx_match *from, const hx_match *to) {
    x = take_steps(b, x, steps_of(from));
    return to ? undo_steps(b, x, steps_of(to), to->value->type.shape) : x;
}

float *hx_convert_reals(hx_arena *arena, float *reals, const hx_match *from, const hx_match *to) {
    if (!reals || (!steps_of(from) && !steps_of(to))) return reals;
    hx_ir ir = {.arena.host = arena->host};
    hx_error ignored;
    hx_builder b;
    hx_builder_init(&b, &ir, &ignored);
    hx_value *x = hx_add_input(&b, "reals", (hx_type){HX_F32, from->value->type.shape});
    hx_add_output(&b, hx_build_conversion(&b, x, from, to));
    hx_graph *graph = NULL;
    void *converted = hx_builder_finish(&b, &graph) == HX_OK ? HX_NEW(arena, float, hx_count(graph->outputs[0])) : NULL;
    hx_reference_call call = {(const void *[]){reals}, &converted};
    if (converted && hx_reference_run(graph, &call, &ignored) != HX_OK) converted = NULL;
    hx_graph_destroy(graph);
    hx_ir_free(&ir);
    return converted;
}
