/* The choice of a kernel set. Under QEMU, CMake runs this as several processors and names the set that each must get.
 */
#include <stdlib.h>

#include "cpu/cpu.h"
#include "support/cpu_check.h"
#include "support/quantized.h"

static void the_chosen_sets_run_on_this_processor(void **state) {
    (void)state;
    const char *expected = getenv("TEST_BEST_KERNELS");
    if (expected) assert_string_equal(hx_cpu_best_isa(), expected);

    test_context t;
    test_begin(&t, 1);
    hx_builder *b = test_build(&t);
    hx_shape shape = HX_SHAPE(40, 40);
    hx_value *x = hx_linear(b, test_input(&t, HX_F32, HX_SHAPE(7, 40)), test_random_constant(&t, shape), NULL);
    hx_value *weight = test_encoded_constant(&t, test_weight_encoding(&t, shape, 8, 0), shape, NULL);
    x = hx_encode(b, x, test_random_encoding(&t, HX_U8, 6));
    x = test_emit_encoded(&t, HX_OP_LINEAR, test_random_encoding(&t, HX_U8, 20), NULL, x, weight, NULL);
    test_check_cpu(&t, test_finish(&t, x), NULL, 50);
    test_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_chosen_sets_run_on_this_processor)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
