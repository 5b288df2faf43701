/* The CPU back end's planner and pool: memory, state, observation, failure and threads. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cpu/pool.h"
#include "support/cpu_check.h"

#define ROWS 24
#define COLUMNS 40
#define TENSOR_BYTES (sizeof(float) * ROWS * COLUMNS)
#define CLOSE_DB 100

/* Counts allocations, and refuses those after the first `allowed`. */
typedef struct heap {
    size_t allocations, live, bytes, allowed;
} heap;

typedef struct fixture {
    test_context t;
    heap heap;
    hx_host host;
} fixture;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    heap *counts = user;
    if (counts->allocations >= counts->allowed) return NULL;
    counts->allocations++;
    counts->live++;
    counts->bytes += bytes;
    return aligned_alloc(alignment, hx_round_up(bytes, alignment));
}

static void release(void *user, void *memory) {
    ((heap *)user)->live--;
    free(memory);
}

static int set_up(void **state) {
    static fixture f;
    test_begin(&f.t, 11);
    f.heap = (heap){.allowed = SIZE_MAX};
    f.host = (hx_host){.size = sizeof f.host, .user = &f.heap, .allocate = allocate, .release = release};
    f.t.ir.arena.host = &f.host;
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    test_end(&f->t);
    return f->heap.live != 0;
}

static hx_cpu_plan *plan_of(test_context *t, const hx_graph *graph, const hx_cpu_options *options) {
    hx_cpu_plan *plan;
    EXPECT_OK(t, hx_cpu_plan_create(graph, options, &plan, &t->error));
    return plan;
}

static hx_value *matrix_input(test_context *t) { return test_input(t, HX_F32, HX_SHAPE(ROWS, COLUMNS)); }

static hx_value *layer(test_context *t, hx_value *x) {
    hx_value *weight =
        hx_mul(&t->builder, test_random_constant(t, HX_SHAPE(COLUMNS, hx_dim(x, -1))), hx_f32(&t->builder, 0.25));
    return hx_linear(&t->builder, x, weight, NULL);
}

/* Of the same shape as its operands, which it may fuse with, alias, or overwrite. */
static hx_value *random_node(test_context *t, hx_value *x, hx_value *y) {
    hx_builder *b = &t->builder;
    int axis = (int)test_random_int(t, 0, 1);
    hx_value *joined = hx_concat(b, (hx_value *[]){x, y}, 2, axis);
    switch (test_random_int(t, 0, 9)) {
    case 0: return hx_add(b, layer(t, x), y);
    case 1: return hx_sub(b, x, hx_mul(b, y, hx_f32(b, -0.5)));
    case 2: return hx_unary(b, HX_OP_TANH, x);
    case 3: return hx_slice(b, joined, axis, test_random_int(t, 0, ROWS), hx_dim(x, axis), 1);
    case 4: return layer(t, hx_concat(b, (hx_value *[]){layer(t, x), y}, 2, 1));
    case 5: return hx_reshape(b, hx_transpose(b, x, 0, 1), x->type.shape);
    case 6: return hx_mul(b, x, hx_slice(b, y, axis, 1, 1, 1));
    case 7: return hx_unary(b, HX_OP_ATAN, x); /* has no kernel */
    case 8: return hx_add(b, hx_along(b, HX_OP_SOFTMAX, x, axis), hx_along(b, HX_OP_MEAN, y, axis));
    default: return layer(t, x);
    }
}

static hx_graph *random_graph(test_context *t) {
    hx_builder *b = test_build(t);
    hx_value *values[16];
    for (int i = 0; i < 2; i++) values[i] = matrix_input(t);
    for (int64_t i = 2; i < (int64_t)HX_COUNT(values); i++) {
        values[i] =
            random_node(t, values[test_random_int(t, HX_MAX(i - 2, 0), i - 1)], values[test_random_int(t, 0, i - 1)]);
    }
    for (int i = 0; i < 2; i++) hx_add_output(b, values[test_random_int(t, 0, HX_COUNT(values) - 1)]);
    return test_finish(t, values[HX_COUNT(values) - 1]);
}

static void test_random_graphs(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 200; trial++) test_check_cpu(t, random_graph(t), NULL, CLOSE_DB);
}

static void test_outputs_of_every_kind(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *x = matrix_input(t), *y = hx_unary(b, HX_OP_EXP, x), *empty = test_input(t, HX_F32, HX_SHAPE(0, COLUMNS));
    hx_value *outputs[] = {
        hx_slice(b, y, 0, 3, 2, 1),
        y,
        y,
        hx_reshape(b, y, HX_SHAPE(ROWS * COLUMNS)),
        x,
        hx_f32(b, 2),
        empty,
        hx_concat(b, (hx_value *[]){empty, layer(t, x)}, 2, 0),
        hx_reduce(b, HX_OP_SUM, empty, 1),
    };
    for (size_t i = 0; i < HX_COUNT(outputs); i++) hx_add_output(b, outputs[i]);
    test_check_cpu(t, test_finish(t, NULL), NULL, CLOSE_DB);
}

static void test_views_and_concatenations_copy_nothing(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *x = hx_transpose(b, matrix_input(t), 0, 1);
    hx_value *joined = hx_concat(b, (hx_value *[]){layer(t, x), layer(t, x)}, 2, 1);
    hx_value *result = hx_reshape(b, layer(t, hx_slice(b, joined, 1, 7, 50, 1)), HX_SHAPE(COLUMNS * COLUMNS));
    assert_string_equal(test_check_cpu(t, test_finish(t, result), NULL, CLOSE_DB).text, "gemm gemm gemm");
}

static void test_nested_concatenations_keep_their_places(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(1, 4)), *joined = x;
    for (int i = 0; i < 20; i++)
        joined = hx_concat(b, (hx_value *[]){hx_add_number(b, x, i + 1), joined, hx_mul_number(b, x, i + 2)}, 3, 0);
    test_check_cpu(t, test_finish(t, joined), NULL, CLOSE_DB);
}

static void test_residual_blocks_need_two_tensors(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *x = layer(t, matrix_input(t));
    for (int i = 0; i < 4; i++) x = hx_add(b, x, layer(t, hx_along(b, HX_OP_SOFTMAX, layer(t, x), 1)));
    hx_graph *graph = test_finish(t, layer(t, x));
    hx_cpu_plan *plan = plan_of(t, graph, NULL);
    assert_in_range(hx_cpu_arena_bytes(plan, 4), 2 * TENSOR_BYTES, 2 * TENSOR_BYTES * 115 / 100);
    hx_cpu_plan_destroy(plan);
    test_check_cpu(t, graph, NULL, CLOSE_DB);
}

static hx_value *random_state(test_context *t, const char *name) {
    hx_type type = {HX_F32, HX_SHAPE(ROWS, COLUMNS)};
    return hx_add_variable(&t->builder, HX_STATE, name, type, test_random_data(t, &type), NULL);
}

/* Over a few runs, outputs and state must match the reference's. Destroys the graph, and returns its arena's size. */
static size_t check_state(test_context *t, hx_graph *graph) {
    void **expected = HX_NEW(&t->ir.arena, void *, graph->variable_count);
    void **actual = HX_NEW(&t->ir.arena, void *, graph->variable_count);
    for (size_t i = 0; i < graph->variable_count; i++) {
        expected[i] = hx_arena_copy(&t->ir.arena, graph->variables[i].value->data, 1, TENSOR_BYTES);
        actual[i] = hx_arena_copy(&t->ir.arena, expected[i], 1, TENSOR_BYTES);
    }
    hx_cpu_plan *plan = plan_of(t, graph, NULL);
    for (int run = 0; run < 2; run++) {
        void **inputs = test_random_inputs(t, graph), **outputs = test_output_buffers(t, graph);
        hx_reference_call call = {.inputs = (const void *const *)inputs, .outputs = outputs, .variables = expected};
        EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
        test_expect_outputs(graph, outputs, test_run_plan(t, graph, plan, 1, inputs, actual, NULL), CLOSE_DB);
        for (size_t i = 0; i < graph->variable_count; i++) {
            assert_true(test_sqnr_db(&graph->variables[i].value->type, expected[i], actual[i]) >= CLOSE_DB);
        }
    }
    size_t arena_bytes = hx_cpu_arena_bytes(plan, 1);
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
    return arena_bytes;
}

static void test_every_read_sees_the_old_state(void **state) {
    test_context *t = *state;
    const char *names[] = {"first", "second", "third"};
    for (int trial = 0; trial < 300; trial++) {
        hx_builder *b = test_build(t);
        hx_value *values[7];
        const int64_t states = HX_COUNT(names), count = HX_COUNT(values);
        for (int64_t i = 0; i < count; i++) {
            values[i] =
                i < states ? random_state(t, names[i])
                           : random_node(t, values[test_random_int(t, 0, i - 1)], values[test_random_int(t, 0, i - 1)]);
        }
        for (int64_t i = 0; i < states; i++) hx_set_update(b, values[i], values[test_random_int(t, 0, count - 1)]);
        check_state(t, test_finish(t, values[test_random_int(t, 0, count - 1)]));
    }
}

static void test_cache_is_written_in_place(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *cache = random_state(t, "cache"), *position = test_input(t, HX_I64, HX_SHAPE(1));
    hx_value *row = test_input(t, HX_F32, HX_SHAPE(1, COLUMNS));
    hx_value *updated = hx_emit(b, HX_OP_SCATTER, (hx_value *[]){cache, position, row}, 3, NULL);
    hx_set_update(b, cache, updated);
    assert_true(check_state(t, test_finish(t, hx_along(b, HX_OP_SUM, updated, 0))) < TENSOR_BYTES / 4);
}

typedef struct observations {
    test_context *t;
    void **seen; /* by value */
    size_t shown, next_id;
} observations;

static hx_status remember(void *user, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    observations *o = user;
    o->seen[value->id] = hx_arena_copy(&o->t->ir.arena, data, 1, hx_bytes(value));
    return HX_OK;
}

static hx_status compare_with_remembered(void *user, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    observations *o = user;
    assert_true(value->id >= o->next_id);
    assert_true(test_sqnr_db(&value->type, o->seen[value->id], data) >= CLOSE_DB);
    o->next_id = value->id + 1;
    o->shown++;
    return HX_OK;
}

/* With random inputs, and no pool. */
static hx_cpu_call call_for(test_context *t, const hx_graph *graph, const hx_cpu_plan *plan) {
    char *memory = hx_arena_alloc(&t->ir.arena, 1, hx_cpu_arena_bytes(plan, 2) + HX_ALIGNMENT);
    return (hx_cpu_call){
        .arena = memory + (hx_round_up((uintptr_t)memory, HX_ALIGNMENT) - (uintptr_t)memory),
        .inputs = (const void *const *)test_random_inputs(t, graph),
        .outputs = test_output_buffers(t, graph),
    };
}

static void test_observed_values_are_shown_whole_and_in_order(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 30; trial++) {
        hx_graph *graph = random_graph(t);
        bool *observed = HX_NEW(&t->ir.arena, bool, graph->value_count);
        size_t wanted = 0;
        for (size_t i = 0; i < graph->value_count; i++) {
            observed[i] = !hx_is_constant(graph->values[i]) && test_random_int(t, 0, 2) == 0;
            wanted += observed[i];
        }
        hx_cpu_plan *plan = plan_of(t, graph, &(hx_cpu_options){.observed = observed});
        observations o = {t, HX_NEW(&t->ir.arena, void *, graph->value_count)};
        hx_cpu_call call = call_for(t, graph, plan);
        EXPECT_OK(t,
                  hx_reference_run(graph, &(hx_reference_call){.inputs = call.inputs, .observe = remember, .user = &o},
                                   &t->error));
        call.observe = compare_with_remembered;
        call.user = &o;
        EXPECT_OK(t, hx_cpu_run(plan, &call, &t->error));
        assert_int_equal(o.shown, wanted);
        hx_cpu_plan_destroy(plan);
        hx_graph_destroy(graph);
    }
}

static void test_siblings_share_packed_weights(void **state) {
    fixture *f = *state;
    test_context *t = &f->t;
    hx_builder *b = test_build(t);
    hx_value *weight = test_random_constant(t, HX_SHAPE(8192, COLUMNS));
    hx_graph *graph = test_finish(t, hx_linear(b, matrix_input(t), weight, NULL));
    hx_cpu_plan *first = plan_of(t, graph, NULL);
    size_t bytes_before = f->heap.bytes;
    hx_cpu_plan *second =
        plan_of(t, graph, &(hx_cpu_options){.siblings = (const hx_cpu_plan *[]){first}, .sibling_count = 1});
    assert_true(f->heap.bytes - bytes_before < hx_bytes(weight) / 4);
    void **inputs = test_random_inputs(t, graph);
    test_expect_outputs(graph, test_run_reference(t, graph, inputs),
                        test_run_plan(t, graph, second, 1, inputs, NULL, NULL), CLOSE_DB);
    hx_cpu_plan_destroy(second);
    hx_cpu_plan_destroy(first);
    hx_graph_destroy(graph);
}

static void test_planning_survives_exhaustion_and_running_allocates_nothing(void **state) {
    fixture *f = *state;
    test_context *t = &f->t;
    hx_builder *b = test_build(t);
    hx_value *x = matrix_input(t);
    for (int i = 0; i < 300; i++) x = hx_unary(b, HX_OP_TANH, random_node(t, x, x));
    hx_graph *graph = test_finish(t, x);
    hx_cpu_plan *plan = NULL;
    for (size_t live = f->heap.live, allowed = 0; !plan; allowed++) {
        f->heap.allowed = f->heap.allocations + allowed;
        hx_status status = hx_cpu_plan_create(graph, NULL, &plan, &t->error);
        assert_int_equal(status, plan ? HX_OK : HX_NO_MEMORY);
        assert_true(plan || f->heap.live == live);
    }
    f->heap.allowed = SIZE_MAX;
    hx_cpu_call call = call_for(t, graph, plan);
    EXPECT_OK(t, hx_cpu_pool_create(&f->host, 2, &call.pool, &t->error));
    size_t allocations = f->heap.allocations;
    EXPECT_OK(t, hx_cpu_run(plan, &call, &t->error));
    assert_int_equal(f->heap.allocations, allocations);
    hx_cpu_pool_destroy(call.pool);
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
}

static void test_bad_requests_are_explained(void **state) {
    test_context *t = *state;
    hx_cpu_pool *pool;
    assert_int_equal(hx_cpu_pool_create(NULL, -1, &pool, &t->error), HX_BAD_ARGUMENT);

    hx_builder *b = test_build(t);
    hx_value *table = matrix_input(t);
    hx_graph *graph = test_finish(t, hx_gather(b, table, test_input(t, HX_I64, HX_SHAPE(1)), 0));
    hx_cpu_plan *plan;
    assert_int_equal(hx_cpu_plan_create(graph, &(hx_cpu_options){.isa = "mmx"}, &plan, &t->error), HX_UNSUPPORTED);
    assert_non_null(strstr(t->error.message, hx_cpu_best_isa()));

    plan = plan_of(t, graph, NULL);
    hx_cpu_call call = call_for(t, graph, plan);
    call.inputs = (const void *[]){call.inputs[0], &(int64_t){ROWS}};
    assert_int_equal(hx_cpu_run(plan, &call, &t->error), HX_BAD_INPUT);
    assert_non_null(strstr(t->error.message, "out of range"));
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
}

/* The counts are plain, so that ThreadSanitizer sees any hand-over that the pool fails to order. */
static void count_units(const void *context, int thread, int64_t first, int64_t end) {
    int *counts = *(int *const *)context;
    for (int64_t unit = first; unit < end; unit++) counts[unit]++;
    if (thread > 0 && first == 1)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); /* the caller must sleep too */
}

static void test_pool_runs_each_unit_once(void **state) {
    test_context *t = *state;
    for (int threads = 1; threads <= 9; threads += 4) {
        hx_cpu_pool *pool;
        EXPECT_OK(t, hx_cpu_pool_create(NULL, threads, &pool, &t->error));
        for (int job = 0; job < 1000; job++) {
            int counts[101] = {0}, *context = counts;
            int64_t units = test_random_int(t, 1, HX_COUNT(counts) - 1);
            hx_cpu_pool_run(pool, count_units, &context, units, test_random_int(t, 0, 5));
            for (int64_t unit = 0; unit <= units; unit++) assert_int_equal(counts[unit], unit < units);
        }
        hx_cpu_pool_destroy(pool);
    }
}

static void meet(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread, (void)first, (void)end;
    pthread_barrier_wait(*(pthread_barrier_t *const *)context);
}

static double process_cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void test_idle_pool_sleeps_and_all_of_it_wakes(void **state) {
    test_context *t = *state;
    const int threads = 4;
    hx_cpu_pool *pool;
    EXPECT_OK(t, hx_cpu_pool_create(NULL, threads, &pool, &t->error));
    pthread_barrier_t barrier, *context = &barrier;
    pthread_barrier_init(&barrier, NULL, threads);
    for (int round = 0; round < 2; round++) {
        hx_cpu_pool_run(pool, meet, &context, threads, 1);
        double start_ms = process_cpu_ms();
        nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
        assert_true(process_cpu_ms() - start_ms < 20);
    }
    pthread_barrier_destroy(&barrier);
    hx_cpu_pool_destroy(pool);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_random_graphs),
        TEST(test_outputs_of_every_kind),
        TEST(test_views_and_concatenations_copy_nothing),
        TEST(test_nested_concatenations_keep_their_places),
        TEST(test_residual_blocks_need_two_tensors),
        TEST(test_every_read_sees_the_old_state),
        TEST(test_cache_is_written_in_place),
        TEST(test_observed_values_are_shown_whole_and_in_order),
        TEST(test_siblings_share_packed_weights),
        TEST(test_planning_survives_exhaustion_and_running_allocates_nothing),
        TEST(test_bad_requests_are_explained),
        TEST(test_pool_runs_each_unit_once),
        TEST(test_idle_pool_sleeps_and_all_of_it_wakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
