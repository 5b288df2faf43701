/* The CPU's argmax against the interpreter's, on numbers that tie and some that are NaN. */
#include <string.h>

#include "base/sqnr.h"
#include "support/cpu_check.h"

static void every_axis_and_direction_matches(void **state) {
    (void)state;
    test_context t;
    test_begin(&t, 1);
    for (int trial = 0; trial < 12; trial++) {
        hx_builder *b = test_build(&t);
        hx_value *x = test_input(&t, HX_F32, HX_SHAPE(2, test_random_int(&t, 2, 9), test_random_int(&t, 30, 70)));
        x = hx_unary(b, HX_OP_SQRT, hx_unary(b, HX_OP_ROUND, hx_add_number(b, hx_mul_number(b, x, 3), 2.2)));
        hx_attr attr = {.select = {.axis = trial % 3, .smallest = trial % 2, .narrow = trial < 6}};
        hx_graph *graph = test_finish(&t, hx_emit(b, HX_OP_ARGMAX, &x, 1, &attr));
        assert_non_null(strstr(test_check_cpu(&t, graph, NULL, HX_EXACT_DB).text, "argmax"));
    }
    test_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_axis_and_direction_matches)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
