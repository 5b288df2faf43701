/* The interpreter's Fourier transform against its definition, and the CPU's against the interpreter. */
#include <math.h>

#include "support/cpu_check.h"

static const enum hx_fft_kind KINDS[] = {HX_FFT_COMPLEX, HX_FFT_FROM_REAL, HX_FFT_TO_REAL};

static hx_graph *build_transform(test_context *t, enum hx_fft_kind kind, int64_t rows, int64_t length) {
    hx_builder *b = test_build(t);
    hx_shape shape = HX_SHAPE(2, rows, kind == HX_FFT_TO_REAL ? length / 2 + 1 : length);
    if (kind == HX_FFT_FROM_REAL) shape = HX_SHAPE(rows, length);
    return test_finish(t, hx_fft(b, test_input(t, HX_F32, shape), kind, length));
}

static void the_interpreter_follows_the_definition(void **state) {
    test_context *t = *state;
    for (int64_t length = 1; length <= 36; length++) {
        hx_graph *graph = build_transform(t, HX_FFT_COMPLEX, 1, length);
        void **inputs = test_random_inputs(t, graph);
        const float *x = inputs[0], *y = test_run_reference(t, graph, inputs)[0];
        for (int64_t k = 0; k < length; k++) {
            double real = 0, imag = 0;
            for (int64_t i = 0; i < length; i++) {
                double angle = -2 * M_PI * (double)(i * k) / (double)length;
                real += x[i] * cos(angle) - x[length + i] * sin(angle);
                imag += x[i] * sin(angle) + x[length + i] * cos(angle);
            }
            assert_true(hypot(y[k] - real, y[length + k] - imag) < 2e-6);
        }
        hx_graph_destroy(graph);
    }
}

static void check_length(test_context *t, int64_t length, int64_t rows) {
    for (size_t i = 0; i < HX_COUNT(KINDS); i++)
        assert_string_equal(test_check_cpu(t, build_transform(t, KINDS[i], rows, length), NULL, 120).text, "fft");
}

/* These hold every radix, and the first primes that are padded. */
static void every_short_length_matches(void **state) {
    for (int64_t length = 1; length <= 82; length++) check_length(*state, length, test_random_int(*state, 1, 19));
}

static void long_lengths_match(void **state) {
    static const int64_t CASES[][2] = {{400, 1}, {400, 37}, {512, 1},  {512, 33}, {960, 3},
                                       {441, 5}, {1018, 2}, {1009, 1}, {20480, 4}};
    for (size_t i = 0; i < HX_COUNT(CASES); i++) check_length(*state, CASES[i][0], CASES[i][1]);
}

static int begin(void **state) {
    static test_context t;
    test_begin(&t, 1);
    *state = &t;
    return 0;
}

static int end(void **state) {
    test_end(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_interpreter_follows_the_definition),
        cmocka_unit_test(every_short_length_matches),
        cmocka_unit_test(long_lengths_match),
    };
    return cmocka_run_group_tests(tests, begin, end);
}
