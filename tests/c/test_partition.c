/* Grouping nodes into partitions and putting the graph together again, with no QNN involved. */
#include "support/support.h"

#include <string.h>

#include "npu/partition/capacity.h"

enum { WIDTH = 4 };

static hx_value *heavy(test_context *t, hx_value *x) {
    return hx_linear(&t->builder, x, test_random_constant(t, HX_SHAPE(WIDTH, WIDTH)), NULL);
}

static hx_value *light(test_context *t, hx_value *x) { return hx_unary(&t->builder, HX_OP_TANH, x); }
/* In these tests, sines and cosines are what the NPU cannot run. */
static hx_value *refused(test_context *t, hx_value *x) { return hx_unary(&t->builder, HX_OP_SIN, x); }

static hx_value *begin(test_context *t, uint64_t seed) {
    test_begin(t, seed);
    test_build(t);
    return test_input(t, HX_F32, HX_SHAPE(WIDTH, WIDTH));
}

/* Places the graph, and checks that the result computes the same. The caller destroys it. */
static hx_graph *place(test_context *t, hx_graph *graph, hx_placement *p) {
    EXPECT_OK(t, hx_placement_init(p, "forward", graph, &t->error));
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == HX_OP_SIN || graph->nodes[i]->op == HX_OP_COS)
            p->nodes[i].cpu_cause = HX_CPU_UNSUPPORTED;
    EXPECT_OK(t, hx_placement_group(p, &t->error));
    hx_graph *placed;
    EXPECT_OK(t, hx_placement_assemble(p, &placed, &t->error));
    EXPECT_OK(t, hx_graph_verify(placed, &t->error));
    assert_int_equal(test_count_op(placed, HX_OP_OPAQUE), p->partitions.count);
    test_expect_same_results(t, graph, placed, 999);
    return placed;
}

static void end(test_context *t, hx_placement *p, hx_graph *placed) {
    hx_graph_destroy(placed);
    hx_placement_free(p);
    test_end(t);
}

static void expect_split(test_context *t, hx_value *output, size_t partitions, size_t cpu_nodes) {
    hx_placement p;
    hx_graph *placed = place(t, test_finish(t, output), &p);
    assert_int_equal(p.partitions.count, partitions);
    assert_int_equal(placed->node_count - partitions, cpu_nodes);
    end(t, &p, placed);
}

static void a_residual_around_a_cpu_node_makes_no_cycle(void **state) {
    (void)state;
    test_context t;
    hx_value *x = heavy(&t, begin(&t, 1));
    expect_split(&t, hx_add(&t.builder, x, heavy(&t, refused(&t, x))), 2, 1);
}

static void parallel_branches_share_their_partitions(void **state) {
    (void)state;
    test_context t;
    hx_value *x = begin(&t, 2), *sum = x;
    for (int i = 0; i < 5; i++) sum = hx_add(&t.builder, sum, heavy(&t, refused(&t, heavy(&t, x))));
    expect_split(&t, sum, 2, 5);
}

static void partitions_are_cut_by_size_between_residual_blocks(void **state) {
    (void)state;
    enum { LAYER_BYTES = WIDTH * WIDTH * 2 };
    static const struct {
        size_t most_layers, partitions, widest;
    } cases[] = {{12, 1, 1}, {5, 3, 1}, {3, 6, 1}, {1, 12, 2}};
    for (size_t c = 0; c < HX_COUNT(cases); c++) {
        test_context t;
        hx_value *x = begin(&t, 20);
        for (int i = 0; i < 6; i++) x = hx_add(&t.builder, x, heavy(&t, light(&t, heavy(&t, light(&t, x)))));
        hx_placement p;
        EXPECT_OK(&t, hx_placement_init(&p, "forward", test_finish(&t, x), &t.error));
        p.most_weight_bytes = cases[c].most_layers * LAYER_BYTES;
        EXPECT_OK(&t, hx_placement_group(&p, &t.error));
        hx_graph *placed;
        EXPECT_OK(&t, hx_placement_assemble(&p, &placed, &t.error));
        assert_int_equal(placed->node_count, cases[c].partitions);
        for (size_t i = 0; i < placed->node_count; i++)
            assert_true((size_t)placed->nodes[i]->input_count <= cases[c].widest);
        test_expect_same_results(&t, p.graph, placed, 999);
        end(&t, &p, placed);
    }
}

static void weights_that_the_dsp_cannot_map_are_refused(void **state) {
    (void)state;
    enum { SIDE = 1 << 16 }; /* 4.3 billion weights, which have no contents */
    test_context t;
    test_begin(&t, 21);
    hx_builder *b = test_build(&t);
    hx_value *weight = hx_add_absent_constant(b, NULL, (hx_type){HX_F32, HX_SHAPE(SIDE, SIDE)}, 1);
    hx_graph *graph = test_finish(&t, hx_linear(b, test_input(&t, HX_F32, HX_SHAPE(1, SIDE)), weight, NULL));
    hx_module module = {.methods = {(hx_method[]){{"prefill", graph}, {"decode", graph}}, 2}};
    hx_partitioner p = {&module, .soc.htp_version = HX_FIRST_HTP_TO_SHARE_WEIGHTS};
    EXPECT_OK(&t, hx_check_weights_fit(&p, 4, &t.error));
    assert_int_equal(hx_check_weights_fit(&p, 8, &t.error), HX_UNSUPPORTED);
    assert_non_null(strstr(t.error.message, "at least 4.3 GB"));
    p.options.weight_sharing = HX_SHARING_NEVER;
    assert_int_equal(hx_check_weights_fit(&p, 4, &t.error), HX_UNSUPPORTED);
    hx_graph_destroy(graph);
    test_end(&t);
}

static void a_trivial_island_stays_on_the_cpu(void **state) {
    (void)state;
    test_context t;
    hx_value *x = heavy(&t, begin(&t, 3));
    expect_split(&t, heavy(&t, refused(&t, light(&t, refused(&t, x)))), 2, 3);
    x = heavy(&t, begin(&t, 4));
    expect_split(&t, heavy(&t, refused(&t, heavy(&t, refused(&t, x)))), 3, 2);
}

static void what_an_island_need_not_do_joins_the_next_partition(void **state) {
    (void)state;
    test_context t;
    hx_value *x = refused(&t, begin(&t, 5));
    hx_value *aside = hx_unary(&t.builder, HX_OP_EXP, x);
    expect_split(&t, hx_add(&t.builder, aside, heavy(&t, refused(&t, light(&t, x)))), 1, 3);
}

static void movement_alone_is_on_the_npu_only_if_everything_is(void **state) {
    (void)state;
    test_context t;
    hx_value *x = begin(&t, 6);
    expect_split(&t, hx_transpose(&t.builder, x, 0, 1), 1, 0);
    x = begin(&t, 7);
    expect_split(&t, refused(&t, hx_transpose(&t.builder, x, 0, 1)), 0, 2);
}

static void odd_inputs_outputs_and_state_stay_outside_the_body(void **state) {
    (void)state;
    test_context t;
    hx_value *x = begin(&t, 8);
    hx_builder *b = &t.builder;
    test_input(&t, HX_F32, HX_SHAPE(3));
    hx_value *total = hx_add_variable(b, HX_STATE, "total", x->type, test_random_data(&t, &x->type), NULL);
    hx_value *sum = hx_add(b, total, x), *y = heavy(&t, sum);
    hx_set_update(b, total, sum);
    hx_value *outputs[] = {y, x, y, hx_f32(b, 3), total};
    for (size_t i = 0; i < HX_COUNT(outputs); i++) hx_add_output(b, outputs[i]);

    hx_placement p;
    hx_graph *placed = place(&t, test_finish(&t, NULL), &p);
    assert_int_equal(placed->node_count, 1);
    const hx_node *node = placed->nodes[0];
    assert_int_equal(node->input_count, 2);
    assert_int_equal(node->output_count, 2);
    assert_ptr_equal(placed->variables[0].update, node->out[0]);
    assert_ptr_equal(placed->outputs[0], placed->outputs[2]);
    end(&t, &p, placed);
}

/* No partition can hold both ends of a path that passes through the CPU, so this many are needed. */
static size_t fewest_partitions(test_context *t, const hx_placement *p) {
    size_t *visits = HX_NEW(&t->ir.arena, size_t, p->graph->node_count), most = 0;
    for (size_t i = 0; i < p->graph->node_count; i++) {
        const hx_node *node = p->graph->nodes[i];
        for (int k = 0; k < node->input_count; k++) {
            const hx_node *from = node->in[k]->producer;
            bool enters = !p->nodes[i].cpu_cause && (!from || p->nodes[from->id].cpu_cause);
            visits[i] = HX_MAX(visits[i], (from ? visits[from->id] : 0) + enters);
        }
        most = HX_MAX(most, visits[i]);
    }
    return most;
}

static void random_graphs_keep_their_meaning_in_the_fewest_partitions(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        test_context t;
        hx_value *values[40] = {begin(&t, seed)};
        for (int i = 1; i < (int)HX_COUNT(values); i++) {
            hx_value *x = values[test_random_int(&t, HX_MAX(i - 3, 0), i - 1)];
            switch (test_random_int(&t, 0, 4)) {
            case 0: values[i] = heavy(&t, x); break;
            case 1: values[i] = light(&t, x); break;
            case 2: values[i] = hx_unary(&t.builder, i % 2 ? HX_OP_SIN : HX_OP_COS, x); break;
            default: values[i] = hx_add(&t.builder, x, values[test_random_int(&t, 0, i - 1)]);
            }
            if (i % 13 == 0) hx_add_output(&t.builder, values[i]);
        }
        hx_placement p;
        hx_graph *placed = place(&t, test_finish(&t, NULL), &p);
        assert_int_equal(p.partitions.count, fewest_partitions(&t, &p));
        end(&t, &p, placed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_residual_around_a_cpu_node_makes_no_cycle),
        cmocka_unit_test(parallel_branches_share_their_partitions),
        cmocka_unit_test(partitions_are_cut_by_size_between_residual_blocks),
        cmocka_unit_test(weights_that_the_dsp_cannot_map_are_refused),
        cmocka_unit_test(a_trivial_island_stays_on_the_cpu),
        cmocka_unit_test(what_an_island_need_not_do_joins_the_next_partition),
        cmocka_unit_test(movement_alone_is_on_the_npu_only_if_everything_is),
        cmocka_unit_test(odd_inputs_outputs_and_state_stay_outside_the_body),
        cmocka_unit_test(random_graphs_keep_their_meaning_in_the_fewest_partitions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
