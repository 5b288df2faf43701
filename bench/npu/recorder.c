/* A libQnnHtp.so that hands out the real one, RECORDER_REAL, and prints what a compiler asks of it to RECORDER_FILE:
 * each graph's options, ports, ops and simulated cycles. So every contender is measured alike. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "qnn/abi.h"

__attribute__((visibility("default"))) qnn_providers_fn QnnInterface_getProviders;

static qnn_interface real;
static FILE *record;
static qnn_handle backend;

static void print_type(const qnn_tensor *tensor) {
    static const char *const classes[] = {"i", "u", "f", "qi", "qu", "bool"};
    uint32_t class = tensor->dtype >> 8;
    fprintf(record, "%s%u[", class < 6 ? classes[class] : "?", QNN_DTYPE_BITS(tensor->dtype));
    for (uint32_t i = 0; i < tensor->rank; i++) fprintf(record, i ? ",%u" : "%u", tensor->dims[i]);
    fputc(']', record);
}

static void print_tensors(const qnn_tensor *tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        fprintf(record, " %s:", tensors[i].role == QNN_STATIC ? "const" : tensors[i].name);
        print_type(&tensors[i]);
    }
}

static qnn_result backend_create(qnn_handle log, const qnn_config **config, qnn_handle *out_backend) {
    qnn_result result = real.backend_create(log, config, out_backend);
    backend = *out_backend;
    return result;
}

/* ExecuTorch's wheel was built for QAIRT 2.37, and puts the SoC's id where 2.51 no longer looks. */
static qnn_result device_create(qnn_handle log, const qnn_config **config, qnn_handle *out_device) {
    for (size_t i = 0; config && config[i]; i++) {
        qnn_htp_soc_option *soc = config[i]->option ? NULL : (qnn_htp_soc_option *)config[i]->htp_option;
        if (soc && !soc->option && !soc->aligned_soc_id) soc->aligned_soc_id = soc->soc_id;
    }
    return real.device_create(log, config, out_device);
}

static qnn_result graph_create(qnn_handle context, const char *name, const qnn_config **config, qnn_handle *out_graph) {
    fputs("graph", record);
    for (size_t i = 0; config && config[i]; i++) {
        if (config[i]->option) continue;
        const qnn_htp_graph_option *option = config[i]->htp_option;
        fprintf(record, " %u:%u", option->option, option->value & 0xff);
        if (option->option == QNN_GRAPH_OPTIMIZATION) fprintf(record, "=%g", (double)option->setting);
    }
    fputc('\n', record);
    return real.graph_create(context, name, config, out_graph);
}

static qnn_result tensor_create(qnn_handle graph, qnn_tensor *tensor) {
    if (tensor->role == QNN_GRAPH_INPUT || tensor->role == QNN_GRAPH_OUTPUT) {
        fputs(tensor->role == QNN_GRAPH_INPUT ? "input " : "output ", record);
        print_type(tensor);
        fputc('\n', record);
    }
    return real.tensor_create(graph, tensor);
}

static qnn_result graph_add(qnn_handle graph, qnn_op op) {
    fprintf(record, "op %s", op.type);
    print_tensors(op.inputs, op.input_count);
    fputs(" ->", record);
    print_tensors(op.outputs, op.output_count);
    fputc('\n', record);
    return real.graph_add(graph, op);
}

static void print_cycles(const uint64_t *events, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        qnn_event event = {0};
        const uint64_t *children = NULL;
        uint32_t child_count = 0;
        if (real.event_read(events[i], &event) == 0 && event.kind == QNN_EVENT_SIMULATED_CYCLES)
            fprintf(record, "cycles %llu\n", (unsigned long long)event.value);
        if (real.event_children(events[i], &children, &child_count) == 0) print_cycles(children, child_count);
    }
}

/* The simulator answers only into a profile, and the peers pass none. */
static qnn_result graph_finalize(qnn_handle graph, qnn_handle given, qnn_handle signal) {
    qnn_handle profile = given;
    if (!given) real.profile_create(backend, QNN_PROFILE_BASIC, &profile);
    qnn_result result = real.graph_finalize(graph, profile, signal);
    const uint64_t *events = NULL;
    uint32_t count = 0;
    if (result == 0 && real.profile_events(profile, &events, &count) == 0) print_cycles(events, count);
    if (!given) real.profile_free(profile);
    fflush(record);
    return result;
}

/* In place, because the table is longer than the part of it that abi.h declares. */
static void intercept(qnn_interface *table) {
    real = *table;
    table->backend_create = backend_create;
    table->device_create = device_create;
    table->graph_create = graph_create;
    table->tensor_create = tensor_create;
    table->graph_add = graph_add;
    table->graph_finalize = graph_finalize;
}

qnn_result QnnInterface_getProviders(const qnn_interface ***out_providers, uint32_t *out_count) {
    static const qnn_interface **providers;
    static uint32_t count;
    if (!record) {
        const char *real_path = getenv("RECORDER_REAL"), *record_path = getenv("RECORDER_FILE");
        void *library = real_path && record_path ? dlopen(real_path, RTLD_NOW | RTLD_LOCAL) : NULL;
        qnn_providers_fn *get_providers = NULL;
        if (library) *(void **)&get_providers = dlsym(library, "QnnInterface_getProviders");
        if (!get_providers || get_providers(&providers, &count) || !count) return 1;
        record = fopen(record_path, "ae");
        if (!record) return 1;
        intercept((qnn_interface *)providers[0]);
    }
    *out_providers = providers;
    *out_count = count;
    return 0;
}
