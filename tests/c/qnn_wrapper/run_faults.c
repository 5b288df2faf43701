/* Faults that show only when a graph runs. A run may be in another process, so a faulty context binary is marked by a
 * file beside the log, which is named for the binary's hash. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "wrapper.h"

enum { MISCOMPUTE, CRASH, HANG, SPIN, FAULT_COUNT, MOST_GRAPHS = 256 };

static const char *const settings[] = {"WRAPPER_MISCOMPUTE", "WRAPPER_RUN_CRASH", "WRAPPER_RUN_HANG",
                                       "WRAPPER_RUN_SPIN"};
static unsigned missing[FAULT_COUNT]; /* of the graph being built, a bit for each culprit */
static qnn_interface inner;

static struct {
    qnn_handle handle; /* a context, or one of its graphs */
    int fault;
} marks[MOST_GRAPHS];
static size_t mark_count;

static void mark(qnn_handle handle, int fault) {
    marks[mark_count % MOST_GRAPHS].handle = handle;
    marks[mark_count++ % MOST_GRAPHS].fault = fault;
}

static int mark_of(qnn_handle handle) {
    for (size_t i = mark_count; i-- > 0 && mark_count - i <= MOST_GRAPHS;)
        if (marks[i % MOST_GRAPHS].handle == handle) return marks[i % MOST_GRAPHS].fault;
    return 0;
}

static qnn_result graph_create(qnn_handle context, const char *name, const qnn_config **config, qnn_handle *out_graph) {
    for (int fault = 0; fault < FAULT_COUNT; fault++) missing[fault] = culprits_matching(settings[fault], NULL);
    return inner.graph_create(context, name, config, out_graph);
}

static qnn_result graph_add(qnn_handle graph, qnn_op op) {
    for (int fault = 0; fault < FAULT_COUNT; fault++) missing[fault] &= ~culprits_matching(settings[fault], &op);
    if (!missing[MISCOMPUTE] && culprits_matching(settings[MISCOMPUTE], &op)) op.type = "ElementWiseNeg";
    return inner.graph_add(graph, op);
}

static FILE *open_mark(const unsigned char *binary, uint64_t bytes, const char *mode) {
    unsigned long long hash = 0;
    for (uint64_t i = 0; i < bytes; i++) hash = (hash ^ binary[i]) * 1099511628211U;
    char path[4096];
    snprintf(path, sizeof path, "%s.%llx", getenv("WRAPPER_LOG"), hash);
    return fopen(path, mode);
}

static qnn_result context_binary(qnn_handle context, void *buffer, uint64_t capacity, uint64_t *out_bytes) {
    qnn_result result = inner.context_binary(context, buffer, capacity, out_bytes);
    for (int fault = CRASH; fault < FAULT_COUNT && !result; fault++) {
        FILE *file = getenv(settings[fault]) && !missing[fault] ? open_mark(buffer, *out_bytes, "w") : NULL;
        if (!file) continue;
        fputc(fault, file);
        fclose(file);
    }
    return result;
}

static qnn_result context_restore(qnn_handle backend, qnn_handle device, const qnn_config **config, const void *binary,
                                  uint64_t bytes, qnn_handle *out_context, qnn_handle profile) {
    FILE *file = open_mark(binary, bytes, "r");
    int fault = file ? fgetc(file) : 0;
    if (file) fclose(file);
    qnn_result result = inner.context_restore(backend, device, config, binary, bytes, out_context, profile);
    if (!result) mark(*out_context, fault);
    return result;
}

static qnn_result graph_retrieve(qnn_handle context, const char *name, qnn_handle *out_graph) {
    int fault = mark_of(context);
    qnn_result result = inner.graph_retrieve(context, name, out_graph);
    if (!result) mark(*out_graph, fault);
    return result;
}

static qnn_result graph_execute(qnn_handle graph, const qnn_tensor *inputs, uint32_t input_count, qnn_tensor *outputs,
                                uint32_t output_count, qnn_handle profile, qnn_handle signal) {
    if (mark_of(graph) == CRASH) abort();
    while (mark_of(graph) == HANG) pause();
    while (mark_of(graph) == SPIN) getppid();
    return inner.graph_execute(graph, inputs, input_count, outputs, output_count, profile, signal);
}

void plant_run_faults(qnn_interface *table) {
    inner = *table;
    table->graph_create = graph_create;
    table->graph_add = graph_add;
    if (!getenv(settings[CRASH]) && !getenv(settings[HANG]) && !getenv(settings[SPIN])) return;
    table->context_binary = context_binary;
    table->context_restore = context_restore;
    table->graph_retrieve = graph_retrieve;
    table->graph_execute = graph_execute;
}
