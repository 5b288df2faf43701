#include "support/cpu_check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/isa.h"
#include "ir/text.h"

#define MISALIGNMENT 8

static void note_kernel(void *user, const hx_node *node, const char *kernel, double start_ms, double end_ms) {
    test_kernel_names *names = user;
    size_t length = strlen(names->text);
    assert_non_null(node);
    assert_true(start_ms <= end_ms);
    snprintf(names->text + length, sizeof names->text - length, "%s%s", length ? " " : "", kernel);
}

static void **tight_buffers(test_context *t, hx_value *const *values, size_t count, void *const *contents) {
    void **buffers = HX_NEW(&t->ir.arena, void *, count);
    assert_non_null(buffers);
    for (size_t i = 0; i < count; i++) {
        char *memory = malloc(MISALIGNMENT + hx_bytes(values[i]));
        assert_non_null(memory);
        buffers[i] = memset(memory + MISALIGNMENT, 0xff, hx_bytes(values[i]));
        if (contents) memcpy(buffers[i], contents[i], hx_bytes(values[i]));
    }
    return buffers;
}

void **test_run_plan(test_context *t, const hx_graph *graph, const hx_cpu_plan *plan, int threads, void *const *inputs,
                     void *const *variables, test_kernel_names *out_kernels) {
    void **in = tight_buffers(t, graph->inputs, graph->input_count, inputs);
    void **out = tight_buffers(t, graph->outputs, graph->output_count, NULL);
    hx_cpu_call call = {.inputs = (const void *const *)in, .outputs = out, .variables = variables};
    if (out_kernels) {
        call.profile = note_kernel;
        call.user = out_kernels;
    }
    EXPECT_OK(t, hx_cpu_pool_create(NULL, threads, &call.pool, &t->error));
    call.arena = hx_alloc(NULL, hx_cpu_arena_bytes(plan, threads), 1);
    assert_non_null(call.arena);
    memset(call.arena, 0xff, hx_cpu_arena_bytes(plan, threads));
    EXPECT_OK(t, hx_cpu_run(plan, &call, &t->error));
    hx_free(NULL, call.arena);
    hx_cpu_pool_destroy(call.pool);

    for (size_t i = 0; i < graph->input_count; i++) {
        assert_true(memcmp(in[i], inputs[i], hx_bytes(graph->inputs[i])) == 0);
        free((char *)in[i] - MISALIGNMENT);
    }
    void **outputs = test_output_buffers(t, graph);
    for (size_t i = 0; i < graph->output_count; i++) {
        memcpy(outputs[i], out[i], hx_bytes(graph->outputs[i]));
        free((char *)out[i] - MISALIGNMENT);
    }
    return outputs;
}

static void print_graph(const hx_graph *graph) {
    hx_buffer text = {0};
    hx_graph_print(graph, &text);
    print_error("%s", hx_buffer_text(&text));
    hx_buffer_free(&text);
}

test_kernel_names test_check_cpu(test_context *t, hx_graph *graph, void *const *inputs, double min_db) {
    if (!inputs) inputs = test_random_inputs(t, graph);
    void **expected = test_run_reference(t, graph, inputs);
    test_kernel_names kernels = {""};
    bool is_quantized = false;
    for (size_t i = 0; i < graph->node_count; i++) is_quantized |= hx_node_is_quantized(graph->nodes[i]);
    for (size_t set = 0; hx_cpu_isa_at(set); set++) {
        const char *isa = hx_cpu_isa_at(set)->name;
        if (set > 0 && !is_quantized && hx_cpu_isa_at(set)->floats == hx_cpu_isa_at(set - 1)->floats) continue;
        hx_cpu_plan *plan;
        EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){.isa = isa}, &plan, &t->error));
        void **alone = test_run_plan(t, graph, plan, 1, inputs, NULL, set == 0 ? &kernels : NULL);
        void **shared = test_run_plan(t, graph, plan, 3, inputs, NULL, NULL);
        hx_cpu_plan_destroy(plan);
        for (size_t i = 0; i < graph->output_count; i++) {
            double db = test_sqnr_db(&graph->outputs[i]->type, expected[i], alone[i]);
            bool is_repeatable = memcmp(alone[i], shared[i], hx_bytes(graph->outputs[i])) == 0;
            if (db >= min_db && is_repeatable) continue;
            print_graph(graph);
            fail_msg("with %s, output %zu has %.1f dB, needs %.1f, and is %s on three threads", isa, i, db, min_db,
                     is_repeatable ? "the same" : "different");
        }
    }
    hx_graph_destroy(graph);
    return kernels;
}
