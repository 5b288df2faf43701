/* Attention over a cache, on the CPU. */
#include <math.h>
#include <string.h>

#include "cpu/isa.h"
#include "support/cpu_check.h"

typedef struct layer {
    int64_t batch, groups, heads, queries, length, key_size, value_size;
    bool positions_first; /* the cache is [B, S, G, D] */
} layer;

static hx_value *write_cache(test_context *t, layer l, const char *name, int64_t size, hx_value *positions) {
    hx_builder *b = &t->builder;
    int axis = l.positions_first ? 1 : 2;
    hx_type type = {HX_F32, HX_SHAPE(l.batch, l.groups, l.groups, size)};
    type.shape.dims[axis] = l.length;
    hx_value *cache = hx_add_variable(b, HX_STATE, name, type, test_random_data(t, &type), NULL);
    type.shape.dims[axis] = l.queries;
    hx_value *in[] = {cache, positions, test_input(t, HX_F32, type.shape)};
    hx_value *written = hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){.index.axis = axis});
    hx_set_update(b, cache, written);
    return hx_transpose(b, written, axis, 2);
}

/* Its first input is the first position. */
static hx_graph *build_layer(test_context *t, layer l, float hiding) {
    hx_builder *b = test_build(t);
    hx_value *positions = hx_add(b, test_input(t, HX_I64, HX_SHAPE(1)), hx_iota(b, HX_I64, l.queries));
    hx_value *shown = hx_binary(b, HX_OP_LE, hx_iota(b, HX_I64, l.length), hx_unsqueeze(b, positions, 1));
    hx_value *in[4] = {test_input(t, HX_F32, HX_SHAPE(l.batch, l.heads, l.queries, l.key_size))};
    in[1] = write_cache(t, l, "keys", l.key_size, positions);
    in[2] = write_cache(t, l, "values", l.value_size, positions);
    in[3] = hx_where(b, shown, test_input(t, HX_F32, HX_SHAPE(l.heads % 2 ? 1 : l.heads, 1, 1)), hx_f32(b, hiding));
    return test_finish(t, hx_emit(b, HX_OP_ATTENTION, in, 4, &(hx_attr){.attention.scale = 0.4F}));
}

static void **caches_with_nan_from(test_context *t, const hx_graph *graph, layer l, int64_t end) {
    void **caches = hx_variable_buffers(&t->ir.arena, graph);
    assert_non_null(caches);
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *cache = graph->variables[i].value;
        int64_t stride = hx_shape_span(&cache->type.shape, l.positions_first ? 2 : 3, 4);
        for (int64_t k = 0; k < hx_count(cache); k++)
            if (k / stride % l.length >= end) ((float *)caches[i])[k] = NAN;
    }
    return caches;
}

GRAPH_TEST(the_hidden_end_of_a_cache_is_not_read) {
    hx_builder_discard(b);
    for (int trial = 0; trial < 60; trial++) {
        int64_t groups = test_random_int(t, 1, 3), queries = trial % 3 ? test_random_int(t, 1, 4) : 30;
        layer l = {test_random_int(t, 1, 2), groups, groups * test_random_int(t, 1, 5), queries};
        l.length = queries + test_random_int(t, 0, 150);
        l.key_size = test_random_int(t, 1, 70);
        l.value_size = test_random_int(t, 1, 140);
        l.positions_first = trial % 2;
        hx_graph *graph = build_layer(t, l, trial % 5 ? -INFINITY : -3e38F);
        void **inputs = test_random_inputs(t, graph), **expected = test_output_buffers(t, graph);
        int64_t first = *(int64_t *)inputs[0] = test_random_int(t, 0, l.length - queries);
        hx_reference_call call = {(const void *const *)inputs, expected, caches_with_nan_from(t, graph, l, l.length)};
        EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));

        for (size_t set = 0; hx_cpu_isa_at(set); set++) {
            hx_cpu_plan *plan;
            EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){hx_cpu_isa_at(set)->name}, &plan, &t->error));
            void **alone = test_run_plan(t, graph, plan, 1, inputs, caches_with_nan_from(t, graph, l, first), NULL);
            void **shared = test_run_plan(t, graph, plan, 3, inputs, caches_with_nan_from(t, graph, l, first), NULL);
            test_expect_outputs(graph, expected, alone, 110);
            assert_memory_equal(alone[0], shared[0], hx_bytes(graph->outputs[0]));
            hx_cpu_plan_destroy(plan);
        }
        hx_graph_destroy(graph);
    }
}

/* Masks of zeros take a quicker path. A window also hides whole blocks of keys at the start, and a query may see no key
 * at all. */
GRAPH_TEST(a_mask_may_hide_any_keys) {
    hx_builder_discard(b);
    enum { LENGTH = 330 };
    for (int trial = 0; trial < 8; trial++) {
        layer l = {1, 1, 3, trial % 3 ? 35 : 2, LENGTH, 12, 9};
        test_build(t);
        hx_value *in[4] = {[3] = test_input(t, HX_F32, HX_SHAPE(l.queries, LENGTH))};
        in[0] = test_input(t, HX_F32, HX_SHAPE(1, l.heads, l.queries, l.key_size));
        in[1] = write_cache(t, l, "keys", l.key_size, hx_iota(b, HX_I64, l.queries));
        in[2] = write_cache(t, l, "values", l.value_size, hx_iota(b, HX_I64, l.queries));
        hx_graph *graph = test_finish(t, hx_emit(b, HX_OP_ATTENTION, in, 4, &(hx_attr){.attention.scale = 9}));
        void **inputs = test_random_inputs(t, graph), **expected = test_output_buffers(t, graph);
        float *mask = inputs[0];
        for (int64_t i = 0; i < l.queries * LENGTH; i++) {
            int64_t query = i / LENGTH, behind = 250 + query - i % LENGTH;
            bool is_hidden = behind < 0 || (trial & 1 && behind > 40) || (trial & 2 && query == 1);
            mask[i] = !is_hidden ? 0 : trial & 4 ? -3e38F : -INFINITY;
        }
        hx_reference_call call = {(const void *const *)inputs, expected, caches_with_nan_from(t, graph, l, LENGTH)};
        EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
        for (size_t set = 0; hx_cpu_isa_at(set); set++) {
            hx_cpu_plan *plan;
            EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){hx_cpu_isa_at(set)->name}, &plan, &t->error));
            void **caches = caches_with_nan_from(t, graph, l, LENGTH);
            test_expect_outputs(graph, expected, test_run_plan(t, graph, plan, 2, inputs, caches, NULL), 110);
            hx_cpu_plan_destroy(plan);
        }
        hx_graph_destroy(graph);
    }
}

static size_t arena_bytes(test_context *t, layer l) {
    hx_graph *graph = build_layer(t, l, -INFINITY);
    hx_cpu_plan *plan;
    EXPECT_OK(t, hx_cpu_plan_create(graph, NULL, &plan, &t->error));
    size_t bytes = hx_cpu_arena_bytes(plan, 1);
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
    return bytes;
}

/* Any copy of even one head would have to lie in the arena. What does lie there is the mask, and three rows of scores.
 */
GRAPH_TEST(a_step_has_no_room_to_copy_a_cache) {
    hx_builder_discard(b);
    for (int positions_first = 0; positions_first < 2; positions_first++) {
        size_t small = arena_bytes(t, (layer){1, 3, 9, 1, 1024, 64, 64, positions_first});
        size_t large = arena_bytes(t, (layer){1, 3, 9, 1, 2048, 64, 64, positions_first});
        assert_in_range(large - small, 0, 1024 * sizeof(float[5]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hidden_end_of_a_cache_is_not_read),
        cmocka_unit_test(a_mask_may_hide_any_keys),
        cmocka_unit_test(a_step_has_no_room_to_copy_a_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
