/* What the C tests share: cmocka, seeded random graphs and data, and comparison with the reference interpreter.
 * Any failure inside these functions fails the test. */
#ifndef HX_TESTS_SUPPORT_H
#define HX_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ir/formulas.h"
#include "reference/reference.h"

/* Start with test_begin, and end with test_end, which frees everything that these functions returned but graphs. */
typedef struct test_context {
    hx_ir ir;
    hx_builder builder;
    hx_error error;
    uint64_t random_state;
} test_context;

#define EXPECT_OK(t, call)                                       \
    do {                                                         \
        if ((call) != HX_OK) fail_msg("%s", (t)->error.message); \
    } while (0)

/* A cmocka test whose body has a seeded context `t`, and a builder `b` for its first graph. */
#define GRAPH_TEST(name)                                     \
    static void name##_body(test_context *t, hx_builder *b); \
    static void name(void **state) {                         \
        (void)state;                                         \
        test_context t;                                      \
        test_begin(&t, hx_hash_text(#name));                 \
        name##_body(&t, test_build(&t));                     \
        test_end(&t);                                        \
    }                                                        \
    static void name##_body(test_context *t, hx_builder *b)

void test_begin(test_context *t, uint64_t seed);
void test_end(test_context *t);

/* Both ends are included. */
int64_t test_random_int(test_context *t, int64_t lowest, int64_t highest);
float test_random_real(test_context *t, float lowest, float highest);
/* Floats lie in -1..1, plain integers in 0..3, and a quantized type's cover its whole range. */
void *test_random_data(test_context *t, const hx_type *type);

/* Starts a graph in t->builder. */
hx_builder *test_build(test_context *t);
hx_value *test_input(test_context *t, hx_dtype dtype, hx_shape shape);
hx_value *test_random_constant(test_context *t, hx_shape shape);
/* Adds `output`, unless it is NULL, and ends the graph, which the caller destroys. */
hx_graph *test_finish(test_context *t, hx_value *output);

/* One buffer for each of the graph's inputs, or outputs. */
void **test_random_inputs(test_context *t, const hx_graph *graph);
void **test_output_buffers(test_context *t, const hx_graph *graph);
void **test_run_reference(test_context *t, const hx_graph *graph, void *const *inputs);

/* In real terms. 999 for an exact match, and -999 if non-finite values differ. */
double test_sqnr_db(const hx_type *type, const void *expected, const void *actual);
void test_expect_outputs(const hx_graph *graph, void *const *expected, void *const *actual, double min_db);
/* Runs both on the same random inputs. */
void test_expect_same_results(test_context *t, const hx_graph *expected, const hx_graph *actual, double min_db);
size_t test_count_op(const hx_graph *graph, hx_op op);

#endif
