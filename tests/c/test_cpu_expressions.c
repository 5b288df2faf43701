/* Pointwise ops, casts, reductions, searches and scans in every dtype, against the interpreter. */
#include <math.h>
#include <string.h>

#include "base/sqnr.h"
#include "cpu/isa.h"
#include "support/cpu_check.h"
#include "support/pick.h"

#define CLOSE_DB 110

static const hx_dtype NUMBERS[] = {HX_F32, HX_F64, HX_I8, HX_U8, HX_I16, HX_U16, HX_I32, HX_I64};

#define ONE_OF(t, array) (array)[pick(t, 0, HX_COUNT(array) - 1)]

/* The first half is small numbers, which take the fast paths. The rest has every magnitude, and the special values. */
static void fill_with_all_kinds(test_context *t, const hx_value *value, void *data, bool allows_zero) {
    const double reals[] = {0,       -0.0,   1,     -1,    2,        -3,        0.5, 0x1p31,
                            -0x1p31, 0x1p63, 65520, 1e-40, INFINITY, -INFINITY, NAN};
    const int64_t integers[] = {0, 1, -1, 2, INT8_MIN, INT16_MIN, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX};
    const hx_dtype dtype = value->type.dtype;
    for (size_t i = 0, count = (size_t)hx_count(value); i < count; i++) {
        const int exponent = (int)pick(t, 0, i < count / 2 ? 9 : 62);
        const bool is_special = i >= count / 2 && coin(t);
        if (hx_dtype_is_float(dtype)) {
            const double number = ldexp(test_random_real(t, -1, 1), coin(t) ? exponent : -exponent);
            hx_store_real(dtype, data, i, is_special ? ONE_OF(t, reals) : number);
            continue;
        }
        const int64_t number = pick(t, 0, (INT64_C(1) << exponent) - 1) * (coin(t) ? 1 : -1);
        hx_store_int(dtype == HX_BOOL ? HX_U8 : dtype, data, i, is_special ? ONE_OF(t, integers) : number);
        if (!allows_zero && hx_load_int(dtype, data, i) == 0) hx_store_int(dtype, data, i, 7);
    }
}

/* Every element must be the interpreter's, or within `relative` of it. */
static void expect_elements(test_context *t, hx_graph *graph, void *const *inputs, double relative) {
    const hx_dtype dtype = graph->outputs[0]->type.dtype;
    const void *expected = test_run_reference(t, graph, inputs)[0];
    const hx_op op = graph->outputs[0]->producer ? graph->outputs[0]->producer->op : HX_OP_RESHAPE;
    /* The larger or the smaller of 0 and -0 may be either. */
    const bool is_extreme = op == HX_OP_MIN || op == HX_OP_MAX || op == HX_OP_AMIN || op == HX_OP_AMAX;
    for (size_t set = 0; hx_cpu_isa_at(set); set++) {
        hx_cpu_plan *plan;
        test_kernel_names used = {""};
        EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){.isa = hx_cpu_isa_at(set)->name}, &plan, &t->error));
        const void *actual = test_run_plan(t, graph, plan, 1, inputs, NULL, &used)[0];
        hx_cpu_plan_destroy(plan);
        assert_null(strstr(used.text, "reference"));
        for (size_t i = 0; i < (size_t)hx_count(graph->outputs[0]); i++) {
            const double x = hx_load_real(dtype, expected, i), y = hx_load_real(dtype, actual, i);
            const bool is_close = x == y ? is_extreme || !signbit(x) == !signbit(y)
                                         : isfinite(x) && fabs(x - y) <= relative * (fabs(x) + 0x1p-126);
            if (hx_dtype_is_float(dtype) ? (isnan(x) && isnan(y)) || is_close
                                         : hx_load_int(dtype, expected, i) == hx_load_int(dtype, actual, i))
                continue;
            fail_msg("with %s, element %zu of %s from %s to %s is %.17g, not %.17g", hx_cpu_isa_at(set)->name, i,
                     hx_op_name(op), hx_dtype_name(graph->inputs[0]->type.dtype), hx_dtype_name(dtype), y, x);
        }
    }
    hx_graph_destroy(graph);
}

static void expect_on_all_kinds(test_context *t, hx_value *result, bool allows_zero, double relative) {
    hx_graph *graph = test_finish(t, result);
    void **inputs = test_random_inputs(t, graph);
    for (size_t i = 0; i < graph->input_count; i++)
        fill_with_all_kinds(t, graph->inputs[i], inputs[i], allows_zero || i == 0);
    expect_elements(t, graph, inputs, relative);
}

GRAPH_TEST(every_cast_is_the_interpreters) {
    for (hx_dtype from = 0; from < HX_DTYPE_COUNT; from++) {
        for (hx_dtype to = 0; to < HX_DTYPE_COUNT; to++) {
            if (to == from) continue;
            expect_on_all_kinds(t, hx_cast(b, test_input(t, from, HX_SHAPE(pick(t, 500, 700))), to), true, 0);
            b = test_build(t);
        }
    }
    hx_graph_destroy(test_finish(t, NULL));
}

static void check_binary(test_context *t, hx_op op, hx_dtype dtype) {
    const bool is_approximate = dtype == HX_F32 && (op == HX_OP_POW || op == HX_OP_ATAN2);
    for (int scalar = -1; scalar < 2; scalar++) {
        hx_builder *b = test_build(t);
        const int64_t count = scalar < 0 ? 4133 : pick(t, 2, 150);
        hx_value *x = test_input(t, dtype, HX_SHAPE(scalar == 0 ? 1 : count));
        hx_value *y = test_input(t, dtype, HX_SHAPE(scalar == 1 ? 1 : count));
        expect_on_all_kinds(t, hx_binary(b, op, x, y), op != HX_OP_DIV && op != HX_OP_REM, is_approximate ? 4e-7 : 0);
    }
}

GRAPH_TEST(every_op_in_every_dtype_is_the_interpreters) {
    hx_value *wide = hx_clamp(b, test_input(t, HX_F64, HX_SHAPE(301)), -2, 50);
    expect_on_all_kinds(t, hx_unary(b, HX_OP_LOG, hx_unary(b, HX_OP_SQRT, wide)), true, 0);
    for (hx_op op = HX_OP_ADD; op <= HX_OP_LE; op++) {
        const bool is_bitwise = op >= HX_OP_BIT_AND && op <= HX_OP_BIT_XOR;
        const bool is_for_floats = op == HX_OP_ATAN2 || op == HX_OP_PRELU;
        if (op >= HX_OP_MIN && !is_for_floats) check_binary(t, op, HX_BOOL);
        for (size_t i = 0; i < HX_COUNT(NUMBERS); i++) {
            if (hx_dtype_is_float(NUMBERS[i]) ? is_bitwise : is_for_floats) continue;
            check_binary(t, op, NUMBERS[i]);
        }
    }
    for (size_t i = 0; i < HX_COUNT(NUMBERS); i++) {
        b = test_build(t);
        hx_value *x = test_input(t, NUMBERS[i], HX_SHAPE(333)), *y = test_input(t, NUMBERS[i], HX_SHAPE(333));
        hx_value *flags = test_input(t, HX_BOOL, HX_SHAPE(333));
        expect_on_all_kinds(t, hx_where(b, flags, hx_unary(b, HX_OP_ABS, x), y), true, 0);
    }
}

GRAPH_TEST(whole_powers_of_whole_numbers_are_exact) {
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(51, 1)), *y = test_input(t, HX_F32, HX_SHAPE(6));
    hx_graph *graph = test_finish(t, hx_binary(b, HX_OP_POW, x, y));
    float bases[51], exponents[] = {0, 1, 2, 3, 4, 5};
    for (int i = 0; i < 51; i++) bases[i] = (float)(i - 25);
    expect_elements(t, graph, (void *[]){bases, exponents}, 0);
}

GRAPH_TEST(division_by_powers_of_two_rounds_toward_zero) {
    for (int shift = 0; shift < 62; shift += 5, b = test_build(t)) {
        const hx_dtype dtype = shift % 10 == 0 && shift <= 30 ? HX_I32 : HX_I64;
        hx_value *x = test_input(t, dtype, HX_SHAPE(300));
        expect_on_all_kinds(t, hx_div(b, x, hx_scalar(b, dtype, ldexp(1, shift))), true, 0);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

GRAPH_TEST(division_by_zero_fails) {
    hx_value *x = test_input(t, HX_I32, HX_SHAPE(9000)), *y = test_input(t, HX_I32, HX_SHAPE(9000));
    hx_graph *graph = test_finish(t, hx_add(b, hx_binary(b, HX_OP_REM, x, hx_add(b, y, y)), x));
    void **inputs = test_random_inputs(t, graph);
    for (int i = 0; i < 9000; i++) ((int32_t *)inputs[1])[i] = i == 8999 ? INT32_MIN : i + 1;
    hx_cpu_plan *plan;
    EXPECT_OK(t, hx_cpu_plan_create(graph, NULL, &plan, &t->error));
    hx_cpu_call call = {.inputs = (const void *const *)inputs,
                        .outputs = test_output_buffers(t, graph),
                        .arena = hx_alloc(NULL, hx_cpu_arena_bytes(plan, 1), 1)};
    assert_int_equal(hx_cpu_run(plan, &call, &t->error), HX_BAD_INPUT);
    assert_non_null(strstr(t->error.message, "divided by zero"));
    hx_free(NULL, call.arena);
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
}

/* Mixes short axes with long ones, so that blocks start and end anywhere. */
static hx_shape random_shape(test_context *t, int64_t most) {
    const int64_t lengths[] = {1, 2, 3, 4, 9, 17, 49, 128, 600, 2100, 9000};
    hx_shape shape = {(int)pick(t, 1, 4)};
    do {
        for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = ONE_OF(t, lengths);
    } while (hx_shape_count(&shape) > most);
    return shape;
}

/* An input of this shape, which is often a permuted, strided or reversed view. */
static hx_value *random_view(test_context *t, hx_dtype dtype, hx_shape shape) {
    const int first = (int)pick(t, 0, shape.rank - 1), second = (int)pick(t, 0, shape.rank - 1);
    const int64_t length = shape.dims[first];
    switch (pick(t, 0, 4)) {
    case 0:
        shape.dims[first] = shape.dims[second];
        shape.dims[second] = length;
        return hx_transpose(&t->builder, test_input(t, dtype, shape), first, second);
    case 1: {
        const int64_t steps[] = {1, 2, -1}, step = ONE_OF(t, steps);
        shape.dims[first] = 2 * length + 1;
        return hx_slice(&t->builder, test_input(t, dtype, shape), first, step < 0 ? length : 1, length, step);
    }
    default: return test_input(t, dtype, shape);
    }
}

static hx_value *random_operand(test_context *t, hx_dtype dtype, hx_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = pick(t, 0, 2) ? shape.dims[axis] : 1;
    return random_view(t, dtype, shape);
}

static const char *check(test_context *t, hx_value *result, double min_db) {
    static test_kernel_names used;
    used = test_check_cpu(t, test_finish(t, result), NULL, min_db);
    assert_null(strstr(used.text, "reference"));
    return used.text;
}

/* Values are used several times, change dtype, and are sometimes outputs too. */
GRAPH_TEST(random_graphs_on_views_are_exact) {
    const hx_op ops[] = {HX_OP_ADD, HX_OP_SUB, HX_OP_MAX, HX_OP_MIN};
    for (int trial = 0; trial < 80; trial++, b = test_build(t)) {
        const hx_shape shape = random_shape(t, 10000);
        hx_value *values[30] = {random_view(t, ONE_OF(t, NUMBERS), shape)};
        const int count = (int)pick(t, 2, trial % 10 ? 8 : HX_COUNT(values));
        for (int i = 1; i < count; i++) {
            const hx_dtype dtype = coin(t) ? values[i - 1]->type.dtype : ONE_OF(t, NUMBERS);
            hx_value *x = hx_cast(b, values[i - 1], dtype), *y = random_operand(t, dtype, shape);
            hx_value *earlier = hx_cast(b, values[pick(t, 0, i - 1)], dtype);
            values[i] = pick(t, 0, 3) ? hx_binary(b, ONE_OF(t, ops), coin(t) ? y : earlier, x)
                                      : hx_where(b, hx_binary(b, HX_OP_LT, x, y), earlier, y);
            if (pick(t, 0, 9) == 0) hx_add_output(b, values[i]);
        }
        check(t, values[count - 1], HX_EXACT_DB);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

GRAPH_TEST(common_formulas_take_one_pass) {
    hx_value *x = hx_move_axis(b, test_input(t, HX_U8, HX_SHAPE(40, 50, 3)), 2, 0);
    x = hx_sub(b, hx_div(b, hx_cast(b, x, HX_F32), hx_f32(b, 255)), test_random_constant(t, HX_SHAPE(3, 1, 1)));
    x = hx_cast(b, hx_unary(b, HX_OP_ROUND, hx_clamp(b, hx_mul_number(b, x, 255), 0, 255)), HX_U8);
    assert_string_equal(check(t, x, HX_EXACT_DB), "pointwise");

    b = test_build(t);
    x = test_input(t, HX_F32, HX_SHAPE(30, 40));
    hx_value *y = hx_add(b, hx_mul(b, x, x), hx_mul(b, test_input(t, HX_F32, x->type.shape), x));
    y = hx_where(b, hx_binary(b, HX_OP_LT, y, x), y, x);
    assert_string_equal(check(t, hx_reduce(b, HX_OP_SUM, y, 2), CLOSE_DB), "reduce");
}

GRAPH_TEST(reductions_over_any_axes) {
    const hx_op ops[] = {HX_OP_SUM, HX_OP_PROD, HX_OP_AMAX, HX_OP_AMIN, HX_OP_MEAN};
    for (int trial = 0; trial < 240; trial++, b = test_build(t)) {
        const hx_dtype dtype = trial % 2 ? HX_F32 : trial % 12 ? ONE_OF(t, NUMBERS) : HX_BOOL;
        const hx_op op = ops[dtype == HX_BOOL ? pick(t, 2, 3) : pick(t, 0, hx_dtype_is_float(dtype) ? 4 : 3)];
        const hx_shape shape = random_shape(t, trial % 5 ? 10000 : 90000);
        hx_value *x = random_view(t, dtype, shape);
        if (coin(t)) x = hx_binary(b, HX_OP_MAX, x, random_operand(t, dtype, shape));
        x = hx_reduce(b, op, x, (int)pick(t, 1, (1 << shape.rank) - 1));
        const bool is_exact = !hx_dtype_is_float(dtype) || op == HX_OP_AMAX || op == HX_OP_AMIN;
        if (is_exact && coin(t))
            expect_on_all_kinds(t, x, true, 0);
        else
            check(t, x, is_exact ? HX_EXACT_DB : 100);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

GRAPH_TEST(a_sum_of_millions_of_terms_is_accurate) {
    hx_value *x = hx_add(b, hx_unary(b, HX_OP_ABS, test_input(t, HX_F32, HX_SHAPE(1500, 1))),
                         test_input(t, HX_F32, HX_SHAPE(1500)));
    check(t, hx_reduce(b, HX_OP_MEAN, x, 3), 130);
}

GRAPH_TEST(argmax_in_every_dtype) {
    for (int trial = 0; trial < 120; trial++, b = test_build(t)) {
        const hx_shape shape = random_shape(t, 20000);
        hx_value *x = random_view(t, trial % 3 == 0 ? HX_F32 : trial % 10 ? ONE_OF(t, NUMBERS) : HX_BOOL, shape);
        hx_attr attr = {.select = {.axis = (int)pick(t, 0, shape.rank - 1), .smallest = coin(t), .narrow = coin(t)}};
        x = hx_emit(b, HX_OP_ARGMAX, &x, 1, &attr);
        if (coin(t))
            expect_on_all_kinds(t, x, true, 0);
        else
            check(t, x, HX_EXACT_DB);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

GRAPH_TEST(cumulative_sums) {
    const hx_dtype dtypes[] = {HX_F32, HX_F64, HX_I32, HX_I64};
    for (int trial = 0; trial < 80; trial++, b = test_build(t)) {
        const hx_shape shape = random_shape(t, 20000);
        hx_value *x = random_view(t, dtypes[trial % 4], shape);
        if (coin(t)) x = hx_add(b, x, random_operand(t, x->type.dtype, shape));
        check(t, hx_along(b, HX_OP_CUMSUM, x, (int)pick(t, 0, shape.rank - 1)), HX_EXACT_DB);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

/* With a `growth` of 2 this is a scan. If `out_partial` is given, it gets the result of the first round. */
static hx_value *doubled(hx_builder *b, hx_op op, hx_value *x, int axis, int growth, hx_value **out_partial) {
    const int64_t length = hx_dim(x, axis);
    for (int64_t done = 1; done < length; done *= growth) {
        hx_value *head = hx_slice(b, x, axis, 0, done, 1), *earlier = hx_slice(b, x, axis, 0, length - done, 1);
        hx_value *rest = hx_binary(b, op, earlier, hx_slice(b, x, axis, done, length - done, 1));
        x = hx_concat(b, (hx_value *[]){head, rest}, 2, axis);
        if (done == 1 && out_partial) *out_partial = x;
    }
    return x;
}

GRAPH_TEST(scans_by_doubling_take_one_pass) {
    const hx_op ops[] = {HX_OP_MAX, HX_OP_MIN, HX_OP_MUL};
    const hx_shape shapes[] = {HX_SHAPE(3, 3, 1), HX_SHAPE(2, 37, 5), HX_SHAPE(3, 16, 70), HX_SHAPE(2, 5000, 1)};
    for (int trial = 0; trial < 12; trial++, b = test_build(t)) {
        const hx_op op = ops[trial % 3];
        hx_value *x = test_input(t, HX_F32, shapes[trial / 3]);
        if (op == HX_OP_MUL) x = hx_unary(b, HX_OP_EXP, hx_mul_number(b, x, 0.1));
        assert_non_null(
            strstr(check(t, doubled(b, op, x, 1, 2, NULL), op == HX_OP_MUL ? CLOSE_DB : HX_EXACT_DB), "scan"));
        if (op == HX_OP_MUL) continue;
        b = test_build(t);
        expect_on_all_kinds(t, doubled(b, op, test_input(t, HX_F32, shapes[trial / 3]), 1, 2, NULL), true, 0);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

GRAPH_TEST(what_only_resembles_a_scan_keeps_its_nodes) {
    hx_value *partial, *x = test_input(t, HX_F32, HX_SHAPE(4, 30));
    assert_null(strstr(check(t, doubled(b, HX_OP_MAX, x, 1, 3, NULL), HX_EXACT_DB), "scan"));
    b = test_build(t);
    x = doubled(b, HX_OP_MAX, test_input(t, HX_F32, HX_SHAPE(4, 30)), 1, 2, &partial);
    assert_null(strstr(check(t, hx_add(b, x, partial), HX_EXACT_DB), "scan"));
}

GRAPH_TEST(softmax_along_any_axis) {
    for (int64_t length = 127; length <= 128; length++, b = test_build(t))
        check(t, hx_along(b, HX_OP_SOFTMAX, test_input(t, HX_F32, HX_SHAPE(200, length, 2)), 1), CLOSE_DB);
    for (int trial = 0; trial < 60; trial++, b = test_build(t)) {
        const hx_shape shape = random_shape(t, 20000);
        hx_value *x = hx_mul_number(b, random_view(t, HX_F32, shape), 9);
        if (trial % 3 == 0) x = hx_unary(b, HX_OP_LOG, hx_clamp(b, x, 0, 9)); /* half of it is -inf */
        check(t, hx_along(b, trial % 2 ? HX_OP_SOFTMAX : HX_OP_LOG_SOFTMAX, x, (int)pick(t, 0, shape.rank - 1)),
              CLOSE_DB);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

GRAPH_TEST(group_norm_in_either_layout) {
    for (int trial = 0; trial < 24; trial++, b = test_build(t)) {
        const bool is_planar = trial % 2;
        const int64_t groups = pick(t, 1, 4), channels = groups * (trial % 3 ? pick(t, 2, 5) : 50);
        const int64_t height = pick(t, 2, 24), width = trial == 1 ? 2100 : pick(t, 2, 24);
        hx_value *x = is_planar ? hx_move_axis(b, test_input(t, HX_F32, HX_SHAPE(2, channels, height, width)), 1, 3)
                                : hx_add_number(b, test_input(t, HX_F32, HX_SHAPE(2, height, width, channels)), 3);
        const hx_shape each = HX_SHAPE(channels);
        hx_value *in[] = {x, test_random_constant(t, each), test_random_constant(t, each)};
        x = hx_emit(b, HX_OP_GROUP_NORM, in, 3, &(hx_attr){.norm = {1e-5F, groups}});
        x = hx_binary(b, HX_OP_PRELU, x, test_random_constant(t, each));
        if (is_planar)
            assert_string_equal(check(t, hx_move_axis(b, x, 3, 1), CLOSE_DB), "group_norm");
        else
            check(t, coin(t) ? x : hx_concat(b, (hx_value *[]){x, in[0]}, 2, 3), CLOSE_DB);
    }
    hx_graph_destroy(test_finish(t, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cast_is_the_interpreters),
        cmocka_unit_test(every_op_in_every_dtype_is_the_interpreters),
        cmocka_unit_test(whole_powers_of_whole_numbers_are_exact),
        cmocka_unit_test(division_by_powers_of_two_rounds_toward_zero),
        cmocka_unit_test(division_by_zero_fails),
        cmocka_unit_test(random_graphs_on_views_are_exact),
        cmocka_unit_test(common_formulas_take_one_pass),
        cmocka_unit_test(reductions_over_any_axes),
        cmocka_unit_test(a_sum_of_millions_of_terms_is_accurate),
        cmocka_unit_test(argmax_in_every_dtype),
        cmocka_unit_test(cumulative_sums),
        cmocka_unit_test(scans_by_doubling_take_one_pass),
        cmocka_unit_test(what_only_resembles_a_scan_keeps_its_nodes),
        cmocka_unit_test(softmax_along_any_axis),
        cmocka_unit_test(group_norm_in_either_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
