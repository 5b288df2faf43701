#include "device/trial_models.h"

#include <math.h>

#include "ir/formulas.h"
#include "reference/random.h"

enum { LAYERS = 4 };

/* Inputs have a variance of 1, and each layer's weights keep it there. So this encoding suits every activation. */
static const float activation_scale = 1.0f / 32;
static const hx_quant activations = {
    .storage = HX_U8, .bits = 8, .axis = -1, .zero_point = 128, .scale_count = 1, .scales = &activation_scale};

/* Uniform between -limit and limit. */
static void fill_random(float *out, size_t count, float limit, uint64_t seed) {
    hx_fill_uniform(out, count, (hx_random_state){.seed = seed}, 0);
    for (size_t i = 0; i < count; i++) out[i] = limit * (2 * out[i] - 1);
}

void hx_make_trial_input(float *input, size_t count) { fill_random(input, count, sqrtf(3), 0); }

/* A weight whose first axis is the output channel. It is 8-bit if `x` is. */
static hx_value *add_weight(hx_builder *b, const hx_value *x, hx_shape shape, uint64_t seed) {
    size_t count = (size_t)hx_shape_count(&shape);
    float limit = sqrtf(3.0f * (float)shape.dims[0] / (float)count), scale = limit / INT8_MAX;
    hx_type type = {HX_F32, shape};
    if (x->type.quant) {
        hx_quant quant = {HX_I8, 8, -1, .scale_count = 1,
                          .scales = hx_arena_copy(&b->ir->arena, &scale, 1, sizeof scale)};
        type = (hx_type){HX_I8, shape, hx_arena_copy(&b->ir->arena, &quant, 1, sizeof quant)};
        if (!quant.scales || !type.quant) return hx_builder_fail_memory(b);
    }
    void *data;
    hx_value *weight = hx_new_constant(b, type, &data);
    float *reals = type.quant ? hx_builder_scratch(b, count, sizeof *reals) : data;
    if (!data || !reals) return weight;
    fill_random(reals, count, type.quant ? INT8_MAX : limit, seed);
    for (size_t i = 0; type.quant && i < count; i++) ((int8_t *)data)[i] = (int8_t)lrintf(reals[i]);
    return weight;
}

/* The result has the encoding of `x`. */
static hx_value *combine(hx_builder *b, hx_op op, hx_value *x, hx_value *y, hx_attr attr) {
    hx_value *results[HX_MAX_RESULTS] = {x};
    hx_emit_node(b, &(hx_node_spec){op, (hx_value *[]){x, y}, 2, .attr = &attr, .quant = x->type.quant}, results);
    return results[0];
}

static int64_t channels_of(const hx_value *x) {
    return x->type.shape.rank ? x->type.shape.dims[x->type.shape.rank - 1] : 1;
}

static hx_value *convolve(hx_builder *b, hx_value *x, int64_t size, int64_t groups, int64_t channels, uint64_t seed) {
    hx_value *weight = add_weight(b, x, HX_SHAPE(channels, size, size, channels_of(x) / groups), seed);
    int64_t pad = size / 2;
    hx_window window = {
        .stride = {1, 1}, .dilation = {1, 1}, .pad_before = {pad, pad}, .pad_after = {pad, pad}, .groups = groups};
    return combine(b, HX_OP_CONV, x, weight, (hx_attr){.window = window});
}

static hx_value *build_doubling(hx_builder *b, hx_value *x) { return combine(b, HX_OP_ADD, x, x, (hx_attr){0}); }

/* As in a transformer. */
static hx_value *build_linear_layers(hx_builder *b, hx_value *x) {
    for (uint64_t seed = 1; seed <= LAYERS; seed++)
        x = combine(b, HX_OP_LINEAR, x, add_weight(b, x, HX_SHAPE(channels_of(x), channels_of(x)), seed), (hx_attr){0});
    return x;
}

/* As in ResNet. */
static hx_value *build_convolutions(hx_builder *b, hx_value *x) {
    for (uint64_t seed = 1; seed <= LAYERS; seed++) x = convolve(b, x, 3, 1, channels_of(x), seed);
    return x;
}

/* As in MobileNet. */
static hx_value *build_separable_convolutions(hx_builder *b, hx_value *x) {
    int64_t channels = channels_of(x);
    for (uint64_t seed = 1; seed <= LAYERS; seed++)
        x = convolve(b, convolve(b, x, 3, channels, channels, seed), 1, 1, channels, LAYERS + seed);
    return x;
}

const hx_trial_model hx_doubling_model = {"doubling", build_doubling, {{2, {1, 64}}}};
const hx_trial_model hx_two_method_model = {"two methods", build_linear_layers, {{3, {1, 8, 128}}, {3, {1, 1, 128}}}};
const hx_trial_model hx_timed_models[] = {
    {"linear w8a8", build_linear_layers, {{3, {1, 128, 512}}}},
    {"conv 3x3 w8a8", build_convolutions, {{4, {1, 28, 28, 128}}}},
    {"separable w8a8", build_separable_convolutions, {{4, {1, 56, 56, 64}}}},
    {"linear fp16", build_linear_layers, {{3, {1, 32, 512}}}, .is_float = true},
};

hx_status hx_build_trial_model(const hx_trial_model *model, hx_module *module, hx_error *error) {
    static const char *const names[HX_COUNT(model->inputs)] = {"first", "second"};
    hx_arena *arena = &module->ir.arena;
    for (size_t i = 0; i < HX_COUNT(model->inputs) && model->inputs[i].rank; i++) {
        hx_method method = {.name = names[i], .input_tree = "", .output_tree = ""};
        method.outputs = hx_arena_copy(arena, &(hx_port){.name = "output_0"}, 1, sizeof(hx_port));
        if (!method.outputs || !HX_PUSH(arena, &module->methods, method)) return hx_fail_memory(error);

        hx_builder b;
        hx_builder_init(&b, &module->ir, error);
        hx_value *x = hx_add_input(&b, "x", (hx_type){HX_F32, model->inputs[i]});
        hx_value *y = model->build(&b, model->is_float ? x : hx_encode(&b, x, &activations));
        hx_add_output(&b, hx_cast(&b, y, HX_F32));
        HX_TRY(hx_builder_finish(&b, &module->methods.items[i].graph));
    }
    return HX_OK;
}
