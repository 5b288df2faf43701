/* Quantizes small graphs, each built around one trap, and compares them with their float forms on unseen data. */
#include <float.h>
#include <stdlib.h>

#include "base/sqnr.h"
#include "quantize/quantizer.h"
#include "runtime/evaluator.h"
#include "support/support.h"

#define CALIBRATION_CALLS 32
#define TEST_CALLS 8

/* Turns a number from -1 to 1 into element `index` of an input. */
typedef float shape_fn(size_t input, int64_t index, float noise);

typedef struct fixture {
    test_context t;
    hx_builder *b;
    shape_fn *shape;
    hx_quantize_options options;
    size_t calls;
    hx_graph *graph, *quantized;
} fixture;

static int set_up(void **state) {
    fixture *f = test_calloc(1, sizeof *f);
    test_begin(&f->t, 1);
    f->b = test_build(&f->t);
    f->options = (hx_quantize_options){.precision = HX_PRECISION_W8A8, .weight_block = 32, .threads = 1};
    f->calls = CALIBRATION_CALLS;
    *state = f;
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    hx_graph_replace(&f->graph, NULL);
    hx_graph_replace(&f->quantized, NULL);
    test_end(&f->t);
    test_free(f);
    return 0;
}

static hx_status read_sample(void *user, size_t index, void *const *inputs, hx_sample_info *out_info, hx_error *error) {
    (void)error;
    const fixture *f = user;
    for (size_t i = 0; i < f->graph->input_count; i++) {
        const hx_value *input = f->graph->inputs[i];
        for (int64_t k = 0; k < hx_count(input); k++) {
            uint64_t key[] = {index, i, (uint64_t)k};
            float noise = (float)(hx_hash(key, sizeof key, 0) >> 40) / (1 << 23) - 1;
            hx_store_real(input->type.dtype, inputs[i], (size_t)k, f->shape ? f->shape(i, k, noise) : noise);
        }
    }
    out_info->starts_sequence = index % TEST_CALLS == 0;
    return HX_OK;
}

static void quantize(fixture *f) {
    hx_weight_store store = {0};
    hx_sample_set samples = hx_sample_set_of((hx_samples){sizeof(hx_samples), f, f->calls, read_sample});
    hx_quantizer q;
    bool pin_used[4];
    EXPECT_OK(&f->t, hx_quantizer_init(&q, f->graph, &f->options, &samples, &store, pin_used, &f->t.error));
    EXPECT_OK(&f->t, hx_observe_channels(&q, &f->t.error));
    EXPECT_OK(&f->t, hx_quantizer_calibrate(&q, &f->t.error));
    hx_share_state_ranges(&q, 1);
    EXPECT_OK(&f->t, hx_round_weights(&q, &f->t.error));
    hx_graph_replace(&f->quantized, NULL);
    EXPECT_OK(&f->t, hx_encode_graph(&q, q.plan, (hx_value_list){0}, &f->quantized, &f->t.error));
    hx_quantizer_free(&q);
    hx_weight_store_free(&store);
}

static void finish(fixture *f, hx_value *output) {
    f->graph = test_finish(&f->t, output);
    quantize(f);
}

/* Over one unseen sequence, for `count` elements of the first output from `first` on; a count of 0 means all. */
static double sqnr_of_part(fixture *f, size_t first, size_t count) {
    hx_evaluator runs[2];
    hx_sqnr sqnr = {0};
    for (int i = 0; i < 2; i++)
        EXPECT_OK(&f->t, hx_evaluator_init(&runs[i], i ? f->quantized : f->graph, NULL, 1, &f->t.error));
    for (size_t call = 0; call < TEST_CALLS; call++) {
        for (int i = 0; i < 2; i++) {
            read_sample(f, 1000 + call, runs[i].inputs, &(hx_sample_info){0}, NULL);
            EXPECT_OK(&f->t, hx_evaluator_run(&runs[i], NULL, NULL, &f->t.error));
        }
        hx_sqnr_add(&sqnr, HX_F32, (float *)runs[0].outputs[0] + first, (float *)runs[1].outputs[0] + first,
                    count ? count : (size_t)hx_count(f->graph->outputs[0]));
    }
    for (int i = 0; i < 2; i++) hx_evaluator_free(&runs[i]);
    return hx_sqnr_db(&sqnr);
}

static double sqnr_of(fixture *f) { return sqnr_of_part(f, 0, 0); }

#define EXPECT_ABOVE(actual, least)                                                          \
    do {                                                                                     \
        double value_ = (actual), least_ = (least);                                          \
        if (!(value_ > least_)) fail_msg("%s is %g, not above %g", #actual, value_, least_); \
    } while (0)

static const hx_node *first_node(const hx_graph *graph, hx_op op) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == op) return graph->nodes[i];
    fail_msg("no %s", hx_op_name(op));
    return graph->nodes[0];
}

static hx_value *input(fixture *f, hx_shape shape) { return test_input(&f->t, HX_F32, shape); }

/* 1 for the first of `count` channels, falling evenly in the logarithm to `last`. */
static hx_value *falling(fixture *f, hx_shape shape, float last) {
    float *data = NULL;
    hx_value *constant = hx_new_constant(f->b, (hx_type){HX_F32, shape}, (void **)&data);
    int64_t count = hx_shape_count(&shape);
    for (int64_t i = 0; i < count; i++) data[i] = powf(last, (float)i / (float)(count - 1));
    return constant;
}

static hx_value *weight(fixture *f, hx_shape shape) { return test_random_constant(&f->t, shape); }

static hx_value *dense(fixture *f, hx_value *x, int64_t outputs) {
    return hx_linear(f->b, x, weight(f, HX_SHAPE(outputs, hx_dim(x, -1))), weight(f, HX_SHAPE(outputs)));
}

static hx_value *convolve(fixture *f, hx_op op, hx_value *x, hx_value *kernel, int64_t groups) {
    hx_attr attr = {.window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = groups}};
    return hx_emit(f->b, op, (hx_value *[]){x, kernel}, 2, &attr);
}

static hx_value *relu(fixture *f, hx_value *x) { return hx_clamp(f->b, x, 0, INFINITY); }

static void each_precision_is_as_accurate_as_its_widths_allow(void **state) {
    fixture *f = *state;
    finish(f, dense(f, relu(f, dense(f, input(f, HX_SHAPE(8, 64)), 64)), 16));
    EXPECT_ABOVE(sqnr_of(f), 35);
    assert_int_equal(test_count_op(f->quantized, HX_OP_CLAMP), 0);
    assert_int_equal(test_count_op(f->quantized, HX_OP_CAST), 2);
    const hx_node *layer = first_node(f->quantized, HX_OP_LINEAR);
    assert_int_equal(layer->out[0]->type.dtype, HX_U8);
    assert_int_equal(layer->out[0]->type.quant->zero_point, 0);
    for (int c = 0; c < 64; c++)
        assert_true(layer->in[2]->type.quant->scales[c] ==
                    layer->in[0]->type.quant->scales[0] * layer->in[1]->type.quant->scales[c]);

    f->options.precision = HX_PRECISION_W8A16;
    quantize(f);
    EXPECT_ABOVE(sqnr_of(f), 44);
    f->options.precision = HX_PRECISION_W4A16;
    quantize(f);
    EXPECT_ABOVE(sqnr_of(f), 20);
}

static void a_half_precision_model_is_quantized_throughout(void **state) {
    fixture *f = *state;
    hx_value *half = hx_cast(f->b, dense(f, input(f, HX_SHAPE(8, 16)), 16), HX_F16);
    finish(f, dense(f, hx_cast(f->b, hx_transpose(f->b, half, 0, 1), HX_F32), 8));
    assert_int_equal(test_count_op(f->quantized, HX_OP_CAST), 2);
    EXPECT_ABOVE(sqnr_of(f), 33);
}

static void htp_gets_fixed_and_symmetric_encodings(void **state) {
    fixture *f = *state;
    f->options.precision = HX_PRECISION_W8A16;
    hx_value *x = input(f, HX_SHAPE(8, 8));
    finish(f, hx_matmul(f->b, hx_unary(f->b, HX_OP_TANH, x), hx_unary(f->b, HX_OP_SIGMOID, x), false, false));
    const hx_quant *sigmoid = first_node(f->quantized, HX_OP_SIGMOID)->out[0]->type.quant;
    const hx_quant *tangent = first_node(f->quantized, HX_OP_TANH)->out[0]->type.quant;
    assert_true(sigmoid->scales[0] == 1.0f / 65536 && sigmoid->zero_point == 0);
    assert_true(tangent->scales[0] == 1.0f / 32768 && tangent->zero_point == 32768);
    assert_int_equal(first_node(f->quantized, HX_OP_MATMUL)->in[1]->type.quant->zero_point, 32768);
    EXPECT_ABOVE(sqnr_of(f), 70);
}

static float scores_and_mask(size_t input_index, int64_t index, float noise) {
    if (input_index == 0) return 3 * noise;
    return index % 16 == 0 || noise > 0 ? 1 : 0;
}

static void masks_do_not_take_over_a_range(void **state) {
    fixture *f = *state;
    f->shape = scores_and_mask;
    const float sentinels[] = {-INFINITY, -FLT_MAX, -1e9f, -10000, -100};
    for (size_t i = 0; i < 3 * HX_COUNT(sentinels); i++) {
        float sentinel = sentinels[i / 3];
        bool multiplies = i % 3 == 2 && isfinite(sentinel);
        hx_graph_replace(&f->graph, NULL);
        if (i > 0) f->b = test_build(&f->t);
        hx_value *scores = input(f, HX_SHAPE(16, 16)), *keep = input(f, HX_SHAPE(1, 16));
        hx_value *hidden = hx_not(f->b, keep), *value = hx_f32(f->b, sentinel);
        hx_value *mask = multiplies ? hx_mul(f->b, hx_sub(f->b, hx_f32(f->b, 1), keep), value)
                                    : hx_where(f->b, hidden, value, hx_f32(f->b, 0));
        scores = i % 3 ? hx_add(f->b, scores, mask) : hx_where(f->b, hidden, value, scores);
        finish(f, hx_along(f->b, HX_OP_SOFTMAX, scores, -1));
        assert_int_equal(first_node(f->quantized, HX_OP_SOFTMAX)->in[0]->type.dtype, HX_U8);
        EXPECT_ABOVE(sqnr_of(f), 30);
    }
}

static void a_mask_that_reaches_the_output_stays_infinite(void **state) {
    fixture *f = *state;
    f->shape = scores_and_mask;
    hx_value *logits = dense(f, input(f, HX_SHAPE(4, 16)), 16);
    finish(f, hx_where(f->b, hx_not(f->b, input(f, HX_SHAPE(1, 16))), hx_f32(f->b, -INFINITY), logits));
    EXPECT_ABOVE(sqnr_of(f), 35);
}

static void causal_attention_with_grouped_heads(void **state) {
    fixture *f = *state;
    hx_value *in[] = {input(f, HX_SHAPE(1, 4, 12, 8)), input(f, HX_SHAPE(1, 2, 12, 8)),
                      input(f, HX_SHAPE(1, 2, 12, 8))};
    finish(f, hx_emit(f->b, HX_OP_ATTENTION, in, 3, &(hx_attr){.attention = {0.7f, 1}}));
    assert_int_equal(first_node(f->quantized, HX_OP_SOFTMAX)->in[0]->type.dtype, HX_U8);
    EXPECT_ABOVE(sqnr_of(f), 30);
}

static hx_value *boxes_and_scores(fixture *f) {
    hx_value *features = input(f, HX_SHAPE(1, 16));
    hx_value *boxes = hx_mul(f->b, hx_unary(f->b, HX_OP_SIGMOID, dense(f, features, 4)), hx_f32(f->b, 640));
    return hx_concat(f->b, (hx_value *[]){boxes, hx_unary(f->b, HX_OP_SIGMOID, dense(f, features, 12))}, 2, 1);
}

static void scores_survive_beside_boxes(void **state) {
    fixture *f = *state;
    finish(f, boxes_and_scores(f));
    EXPECT_ABOVE(sqnr_of_part(f, 0, 4), 30);
    EXPECT_ABOVE(sqnr_of_part(f, 4, 12), 30);
}

static void scores_survive_being_joined_and_split(void **state) {
    fixture *f = *state;
    finish(f, dense(f, hx_slice(f->b, boxes_and_scores(f), 1, 5, 10, 1), 8));
    EXPECT_ABOVE(sqnr_of(f), 30);
}

static void a_layer_reads_a_concatenation_of_unlike_ranges(void **state) {
    fixture *f = *state;
    hx_value *units = hx_concat(
        f->b, (hx_value *[]){hx_full(f->b, HX_F32, HX_SHAPE(4), 1.0 / 640), hx_full(f->b, HX_F32, HX_SHAPE(12), 1)}, 2,
        0);
    finish(f, hx_linear(f->b, boxes_and_scores(f), hx_mul(f->b, weight(f, HX_SHAPE(8, 16)), units), NULL));
    assert_int_equal(first_node(f->quantized, HX_OP_CONCAT)->out[0]->type.dtype, HX_U8);
    EXPECT_ABOVE(sqnr_of(f), 27);
}

static float wide_last_channels(size_t input_index, int64_t index, float noise) {
    (void)input_index;
    return noise * (index / 16 < 4 ? 1 : 30);
}

static void a_batch_norm_with_nothing_to_fold_into(void **state) {
    fixture *f = *state;
    f->options.precision = HX_PRECISION_W8A16;
    f->shape = wide_last_channels;
    hx_value *scaled = hx_mul(f->b, input(f, HX_SHAPE(1, 8, 4, 4)), falling(f, HX_SHAPE(8, 1, 1), 1e-3f));
    finish(f, hx_add(f->b, scaled, hx_mul(f->b, weight(f, HX_SHAPE(8, 1, 1)), hx_f32(f->b, 0.01))));
    assert_int_equal(test_count_op(f->quantized, HX_OP_MUL), 0);
    assert_int_equal(first_node(f->quantized, HX_OP_CONV)->in[1]->type.quant->scale_count, 8);
    EXPECT_ABOVE(sqnr_of_part(f, (size_t)7 * 16, 16), 50);
}

static void a_transposed_convolution_has_a_scale_for_each_output(void **state) {
    fixture *f = *state;
    f->options.precision = HX_PRECISION_W8A16;
    hx_value *kernel = hx_mul(f->b, weight(f, HX_SHAPE(6, 2, 2, 3)), falling(f, HX_SHAPE(6, 1, 1, 1), 0.01f));
    hx_value *y = convolve(f, HX_OP_CONV_TRANSPOSE, input(f, HX_SHAPE(1, 4, 4, 6)), kernel, 2);
    finish(f, hx_move_axis(f->b, y, 3, 1));
    EXPECT_ABOVE(sqnr_of_part(f, (size_t)5 * 25, 25), 42);
}

static void block_weights_keep_their_bias(void **state) {
    fixture *f = *state;
    f->options.precision = HX_PRECISION_W4A16;
    hx_value *weights = hx_mul(f->b, weight(f, HX_SHAPE(8, 128)), falling(f, HX_SHAPE(128), 0.05f));
    finish(f, hx_linear(f->b, input(f, HX_SHAPE(16, 128)), weights,
                        hx_mul(f->b, weight(f, HX_SHAPE(8)), hx_f32(f->b, 100))));
    EXPECT_ABOVE(sqnr_of(f), 45);
    const hx_node *layer = first_node(f->quantized, HX_OP_LINEAR);
    const hx_quant *quant = layer->in[1]->type.quant;
    assert_true(quant->bits == 4 && quant->block == 32);
    for (size_t row = 0; row < 8; row++) {
        float unit = hx_range_of(quant->scales + 4 * row, 4).highest / 16;
        for (size_t i = 4 * row; i < 4 * row + 4; i++)
            assert_true(quant->scales[i] == unit * roundf(quant->scales[i] / unit));
        assert_true(quant->scales[4 * row + 3] < 4 * unit);
        assert_true(layer->in[2]->type.quant->scales[row] == layer->in[0]->type.quant->scales[0] * unit);
    }
}

/* With inputs that span 16 of 208 dimensions, nearly all the error can be moved where no input goes. Rounding each
 * weight to its nearest of 16 levels would give 24 dB. */
static void four_bit_rounding_compensates_its_errors(void **state) {
    fixture *f = *state;
    f->options.precision = HX_PRECISION_W4A16;
    hx_value *x = hx_matmul(f->b, input(f, HX_SHAPE(1, 32, 16)), weight(f, HX_SHAPE(1, 16, 208)), false, false);
    finish(f, dense(f, x, 24));
    assert_int_equal(first_node(f->quantized, HX_OP_LINEAR)->in[1]->type.quant->bits, 4);
    EXPECT_ABOVE(sqnr_of(f), 32);
}

static float far_from_zero(size_t input_index, int64_t index, float noise) {
    (void)input_index;
    (void)index;
    return 10 + noise;
}

/* Uncorrected, the weights' errors times a mean of 10 would leave 23 dB. */
static void the_bias_cancels_the_mean_error(void **state) {
    fixture *f = *state;
    f->options.precision = HX_PRECISION_W4A16;
    f->shape = far_from_zero;
    finish(f, convolve(f, HX_OP_CONV, input(f, HX_SHAPE(1, 6, 6, 8)), weight(f, HX_SHAPE(16, 3, 3, 4)), 2));
    EXPECT_ABOVE(sqnr_of(f), 40);
}

static void channels_of_zero_range(void **state) {
    fixture *f = *state;
    hx_value *alive = hx_cast(f->b, hx_binary_number(f->b, HX_OP_LT, hx_iota(f->b, HX_I32, 8), 4), HX_F32);
    hx_value *tiny = hx_unsqueeze(f->b, falling(f, HX_SHAPE(8), 1e-30f), 1);
    hx_value *weights = hx_mul(f->b, hx_mul(f->b, weight(f, HX_SHAPE(8, 8)), tiny), hx_unsqueeze(f->b, alive, 1));
    hx_value *x = input(f, HX_SHAPE(4, 8)), *zeros = relu(f, hx_sub(f->b, x, hx_f32(f->b, 5)));
    hx_value *y = hx_linear(f->b, x, weights, weight(f, HX_SHAPE(8)));
    finish(f, hx_add(f->b, dense(f, y, 8), dense(f, zeros, 8)));
    EXPECT_ABOVE(sqnr_of(f), 33);
}

static hx_value *add_state(fixture *f, hx_shape shape) {
    return hx_add_variable(f->b, HX_STATE, "state", (hx_type){HX_F32, shape}, NULL, NULL);
}

static void a_cache_survives_and_its_old_rows_do_not_drift(void **state) {
    fixture *f = *state;
    hx_value *cache = add_state(f, HX_SHAPE(6, 8));
    hx_value *parts[] = {hx_slice(f->b, cache, 0, 1, 5, 1), dense(f, input(f, HX_SHAPE(1, 8)), 8)};
    hx_value *next = hx_concat(f->b, parts, 2, 0);
    hx_set_update(f->b, cache, next);
    finish(f, next);
    assert_int_equal(f->quantized->variables[0].value->role, HX_STATE);
    const hx_node *join = first_node(f->quantized, HX_OP_CONCAT);
    assert_non_null(hx_made_by(join->in[0], HX_OP_SLICE));
    EXPECT_ABOVE(sqnr_of_part(f, 0, 8), 35);
}

static void a_running_sum_keeps_its_small_steps(void **state) {
    fixture *f = *state;
    hx_value *sum = hx_add_variable(f->b, HX_STATE, "sum", (hx_type){HX_F32, HX_SHAPE(2)}, (float[]){1000, 0}, NULL);
    hx_value *next = hx_add(f->b, sum, dense(f, input(f, HX_SHAPE(8)), 2));
    hx_set_update(f->b, sum, next);
    finish(f, next);
    EXPECT_ABOVE(sqnr_of_part(f, 1, 1), 30);
}

static void two_pieces_of_state_may_swap(void **state) {
    fixture *f = *state;
    hx_type type = {HX_F32, HX_SHAPE(2)};
    hx_value *front = hx_add_variable(f->b, HX_STATE, "front", type, (float[]){1, 2}, NULL);
    hx_value *back = hx_add_variable(f->b, HX_STATE, "back", type, (float[]){-3, 4}, NULL);
    hx_set_update(f->b, front, back);
    hx_set_update(f->b, back, front);
    finish(f, hx_add(f->b, front, input(f, type.shape)));
    EXPECT_ABOVE(sqnr_of(f), 35);
}

static float positions(size_t input_index, int64_t index, float noise) {
    (void)input_index;
    (void)index;
    return 1000 + 1000 * noise;
}

static void angles_from_positions_stay_exact(void **state) {
    fixture *f = *state;
    f->shape = positions;
    hx_value *position = hx_cast(f->b, test_input(&f->t, HX_I64, HX_SHAPE(4, 1)), HX_F32);
    finish(f, dense(f, hx_unary(f->b, HX_OP_SIN, hx_mul(f->b, position, falling(f, HX_SHAPE(8), 0.01f))), 8));
    EXPECT_ABOVE(sqnr_of(f), 35);
}

static void equalizing_saves_narrow_channels_and_keeps_origins(void **state) {
    fixture *f = *state;
    static const hx_source source = {"relu", "", "", ""};
    hx_value *sizes = falling(f, HX_SHAPE(8, 1, 1, 1), 0.005f);
    hx_value *y = convolve(f, HX_OP_CONV, input(f, HX_SHAPE(1, 6, 6, 4)),
                           hx_mul(f->b, weight(f, HX_SHAPE(8, 1, 1, 4)), sizes), 1);
    y = hx_clamp(f->b, y, 0, 6);
    hx_add_origin(f->b, y, &source, 0);
    finish(f, convolve(f, HX_OP_CONV, y, hx_div(f->b, weight(f, HX_SHAPE(8, 3, 3, 1)), sizes), 8));
    EXPECT_ABOVE(sqnr_of(f), 30);

    const hx_node *before = first_node(f->graph, HX_OP_CONV), *after = first_node(f->quantized, HX_OP_CONV);
    const hx_origin_step *step = after->out[0]->origins->steps;
    assert_true(step->kind == HX_STEP_SCALE && step->axes[0] == 3);
    float restored[8 * 4];
    hx_dequantize_data(&after->in[1]->type, after->in[1]->data, restored);
    for (int i = 0; i < 8 * 4; i++) restored[i] *= step->factors[i / 4];
    EXPECT_ABOVE(test_sqnr_db(&(hx_type){HX_F32, HX_SHAPE(4)}, (const float *)before->in[1]->data + 28, restored + 28),
                 40);
}

static hx_value *layer_norm(fixture *f, hx_value *x, hx_value *scale) {
    hx_value *in[] = {x, scale, hx_mul(f->b, weight(f, scale->type.shape), scale)};
    return hx_emit(f->b, HX_OP_LAYER_NORM, in, 3, &(hx_attr){.norm.epsilon = 1e-5f});
}

static void a_norms_outlier_channels_are_smoothed(void **state) {
    fixture *f = *state;
    hx_value *outliers = hx_pad(f->b, hx_full(f->b, HX_F32, HX_SHAPE(2), 50), 0, 0, 30, 1);
    hx_value *y = layer_norm(f, input(f, HX_SHAPE(8, 32)), outliers);
    finish(f, hx_linear(f->b, y, hx_div(f->b, weight(f, HX_SHAPE(16, 32)), outliers), NULL));
    EXPECT_ABOVE(sqnr_of(f), 27);
}

static void a_residual_stream_is_stored_equalized(void **state) {
    fixture *f = *state;
    hx_value *x = input(f, HX_SHAPE(8, 32)), *ones = hx_full(f->b, HX_F32, HX_SHAPE(32), 1);
    hx_value *stream =
        hx_add(f->b, dense(f, x, 32), hx_pad(f->b, hx_full(f->b, HX_F32, HX_SHAPE(1), 300), 0, 31, 0, 0));
    for (int i = 0; i < 12; i++) stream = hx_add(f->b, stream, hx_mul(f->b, dense(f, x, 32), ones));
    finish(f, layer_norm(f, stream, ones));
    EXPECT_ABOVE(sqnr_of(f), 20);
}

static void pins_name_modules_and_nodes(void **state) {
    fixture *f = *state;
    static const hx_source sources[] = {{"linear", "", "body.0.fc", ""},
                                        {"linear_1", "", "body.1.fc", ""},
                                        {"linear_2", "", "bodyguard", ""},
                                        {"linear_3", "", "head", ""}};
    hx_value *x = input(f, HX_SHAPE(8, 32));
    for (size_t i = 0; i < HX_COUNT(sources); i++) {
        hx_set_source(f->b, &sources[i]);
        x = relu(
            f, hx_linear(f->b, x, hx_mul(f->b, weight(f, HX_SHAPE(32, 32)), falling(f, HX_SHAPE(32, 1), 0.1f)), NULL));
    }
    hx_strings pins = {(const char *[]){"body=w8a16", "linear_1=fp32", "h*d=w8a16"}, 3};
    EXPECT_OK(&f->t, hx_parse_pins(&f->t.ir.arena, pins, &f->options.pins, &f->t.error));
    finish(f, x);
    const hx_dtype expected[] = {HX_U16, HX_F32, HX_U8, HX_U16};
    size_t layers = 0;
    for (size_t i = 0; i < f->quantized->node_count; i++) {
        const hx_node *node = f->quantized->nodes[i];
        if (node->op == HX_OP_LINEAR) assert_int_equal(node->in[0]->type.dtype, expected[layers++ % 4]);
    }
    assert_int_equal(layers, 4);
    EXPECT_ABOVE(sqnr_of(f), 30);

    const char *slips[] = {"head", "=w8a8", "head=int8", "head=auto"};
    for (size_t i = 0; i < HX_COUNT(slips); i++)
        assert_int_equal(hx_parse_pins(&f->t.ir.arena, (hx_strings){&slips[i], 1}, &f->options.pins, NULL),
                         HX_BAD_ARGUMENT);
}

static void range_methods_treat_a_rare_outlier_differently(void **state) {
    fixture *f = *state;
    finish(f, input(f, HX_SHAPE(1)));
    hx_histogram histogram = {{-1, 100}, 1};
    for (int i = 0; i < 2000; i++) hx_histogram_add(&histogram, &(float){test_random_real(&f->t, -1, 1)}, 1, 500);
    hx_histogram_add(&histogram, &(float){100}, 1, 1);
    assert_true(hx_histogram_choose(&histogram, HX_RANGE_MINMAX).highest == 100);
    assert_float_equal(hx_histogram_choose(&histogram, HX_RANGE_PERCENTILE).highest, 1, 0.06);
    /* Where the derivative of 1e6 * ((h + 1) / 255)^2 / 12 + (100 - h)^2 is zero. */
    assert_float_equal(hx_histogram_choose(&histogram, HX_RANGE_MSE).highest, 43.3, 0.2);
}

typedef struct heap {
    size_t requested;
} heap;

static void *counting_allocate(void *user, size_t bytes, size_t alignment) {
    ((heap *)user)->requested += bytes;
    return aligned_alloc(alignment, hx_round_up(bytes, alignment));
}

static void counting_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

static void memory_does_not_grow_with_the_samples(void **state) {
    fixture *f = *state;
    finish(f, dense(f, relu(f, dense(f, input(f, HX_SHAPE(8, 32)), 32)), 8));
    heap counted[2] = {0};
    for (int i = 0; i < 2; i++) {
        hx_host host = {sizeof host, &counted[i], counting_allocate, counting_release};
        hx_ir ir = {.arena.host = &host}, *own = f->graph->ir;
        f->graph->ir = &ir;
        f->calls = i ? 400 : 4;
        quantize(f);
        hx_graph_replace(&f->quantized, NULL);
        f->graph->ir = own;
        hx_ir_free(&ir);
    }
    assert_true(counted[0].requested > 0);
    assert_int_equal(counted[0].requested, counted[1].requested);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(each_precision_is_as_accurate_as_its_widths_allow),
        CASE(a_half_precision_model_is_quantized_throughout),
        CASE(htp_gets_fixed_and_symmetric_encodings),
        CASE(masks_do_not_take_over_a_range),
        CASE(a_mask_that_reaches_the_output_stays_infinite),
        CASE(causal_attention_with_grouped_heads),
        CASE(scores_survive_beside_boxes),
        CASE(scores_survive_being_joined_and_split),
        CASE(a_layer_reads_a_concatenation_of_unlike_ranges),
        CASE(a_batch_norm_with_nothing_to_fold_into),
        CASE(a_transposed_convolution_has_a_scale_for_each_output),
        CASE(block_weights_keep_their_bias),
        CASE(four_bit_rounding_compensates_its_errors),
        CASE(the_bias_cancels_the_mean_error),
        CASE(channels_of_zero_range),
        CASE(a_cache_survives_and_its_old_rows_do_not_drift),
        CASE(a_running_sum_keeps_its_small_steps),
        CASE(two_pieces_of_state_may_swap),
        CASE(angles_from_positions_stay_exact),
        CASE(equalizing_saves_narrow_channels_and_keeps_origins),
        CASE(a_norms_outlier_channels_are_smoothed),
        CASE(a_residual_stream_is_stored_equalized),
        CASE(pins_name_modules_and_nodes),
        CASE(range_methods_treat_a_rare_outlier_differently),
        CASE(memory_does_not_grow_with_the_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
