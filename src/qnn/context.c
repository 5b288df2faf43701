#include "qnn/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"

/* Finds each tensor's port number from a name such as "input_2". If any name does not fit, uses the binary's order. */
static void number_ports(const qnn_tensor *tensors, uint32_t count, const char *prefix, uint32_t *ports, bool *seen) {
    bool numbered = true;
    for (uint32_t i = 0; numbered && i < count; i++) {
        bool named = strncmp(tensors[i].name, prefix, strlen(prefix)) == 0;
        unsigned long port = named ? strtoul(tensors[i].name + strlen(prefix), NULL, 10) : count;
        numbered = port < count && !seen[port];
        if (numbered) seen[port] = true;
        ports[i] = (uint32_t)port;
    }
    for (uint32_t i = 0; !numbered && i < count; i++) ports[i] = i;
}

/* Copies the parts of QNN's tensor descriptions that execution needs. Only per-tensor encodings are kept. */
static hx_status copy_ports(hx_arena *arena, const qnn_tensor *tensors, uint32_t count, const char *prefix,
                            qnn_tensor **out_tensors, uint32_t **out_ports, hx_error *error) {
    qnn_tensor *copies = *out_tensors = HX_NEW(arena, qnn_tensor, count);
    uint32_t *ports = *out_ports = HX_NEW(arena, uint32_t, count);
    bool *seen = HX_NEW(arena, bool, count);
    if (!copies || !ports || !seen) return hx_fail_memory(error);
    number_ports(tensors, count, prefix, ports, seen);
    for (uint32_t i = 0; i < count; i++) {
        const qnn_tensor *tensor = &tensors[i];
        copies[i] = (qnn_tensor){
            .version = 1,
            .id = tensor->id,
            .name = hx_arena_text(arena, tensor->name, strlen(tensor->name)),
            .role = tensor->role,
            .format = tensor->format,
            .dtype = tensor->dtype,
            .encoding = {QNN_NOT_GIVEN, QNN_NOT_GIVEN},
            .rank = tensor->rank,
            .dims = hx_arena_copy(arena, tensor->dims, tensor->rank, sizeof *tensor->dims),
        };
        if (!copies[i].name || !copies[i].dims) return hx_fail_memory(error);
        if (tensor->encoding.kind == QNN_PER_TENSOR) copies[i].encoding = tensor->encoding;
        uint64_t bytes = QNN_DTYPE_BITS(tensor->dtype) / 8;
        for (uint32_t axis = 0; axis < tensor->rank && bytes <= UINT32_MAX; axis++) bytes *= tensor->dims[axis];
        if (bytes > UINT32_MAX) return hx_fail(error, HX_BAD_FILE, "the NPU tensor '%s' is too large", tensor->name);
        copies[i].data_bytes = (uint32_t)bytes;
    }
    return HX_OK;
}

static hx_status copy_graphs(hx_qnn_context *context, const qnn_binary_info *info, hx_error *error) {
    if (info->version < 1 || info->version > 3)
        return hx_fail(error, HX_VERSION_SKEW,
                       "QAIRT %s describes contexts in a format (%u) that is newer than hexcast",
                       context->qnn->versions.qairt, info->version);
    bool from_3 = info->version == 3;
    const qnn_graph_info *graphs = from_3 ? info->from_3.graphs : info->before_3.graphs;
    context->graph_count = from_3 ? info->from_3.graph_count : info->before_3.graph_count;
    if (from_3 && info->from_3.facts_bytes >= sizeof *info->from_3.facts)
        context->htp_version = (int)info->from_3.facts->htp_version;

    hx_arena *arena = &context->arena;
    context->graphs = HX_NEW(arena, hx_qnn_graph, context->graph_count);
    if (!context->graphs) return hx_fail_memory(error);
    for (size_t i = 0; i < context->graph_count; i++) {
        const qnn_graph_info *from = &graphs[i];
        hx_qnn_graph *to = &context->graphs[i];
        to->name = hx_arena_text(arena, from->name, strlen(from->name));
        if (!to->name) return hx_fail_memory(error);
        to->input_count = from->input_count;
        to->output_count = from->output_count;
        HX_TRY(copy_ports(arena, from->inputs, from->input_count, HX_QNN_INPUT_PREFIX, &to->inputs, &to->input_ports,
                          error));
        HX_TRY(copy_ports(arena, from->outputs, from->output_count, HX_QNN_OUTPUT_PREFIX, &to->outputs,
                          &to->output_ports, error));
        if (from->version >= 3 && from->facts_bytes >= sizeof *from->facts)
            context->spill_bytes = HX_MAX(context->spill_bytes, from->facts->spill_bytes);
    }
    return HX_OK;
}

hx_status hx_qnn_context_open(hx_qnn_context *context, const hx_host *host, const hx_qnn *qnn, const void *binary,
                              size_t bytes, hx_error *error) {
    *context = (hx_qnn_context){.qnn = qnn, .arena.host = host, .binary = binary, .binary_bytes = bytes};
    qnn_handle reader = NULL;
    HX_TRY(hx_qnn_check(qnn->system->reader_create(&reader), "start reading a context", error));
    const qnn_binary_info *info = NULL;
    uint64_t info_bytes = 0;
    hx_status status =
        hx_qnn_check(qnn->system->read_binary(reader, binary, bytes, &info, &info_bytes), "read a context", error);
    if (status == HX_OK) status = copy_graphs(context, info, error);
    qnn->system->reader_free(reader);
    return status;
}

static void unload(hx_qnn_context *context) {
    if (context->handle) context->qnn->api->context_free(context->handle, NULL);
    context->handle = NULL;
    for (size_t i = 0; context->graphs && i < context->graph_count; i++) context->graphs[i].handle = NULL;
}

void hx_qnn_context_close(hx_qnn_context *context) {
    unload(context);
    hx_arena_free(&context->arena);
}

static hx_status load(hx_qnn_context *context, const qnn_config **config, hx_error *error) {
    const hx_qnn *qnn = context->qnn;
    qnn_handle handle = NULL;
    HX_TRY(hx_qnn_check(qnn->api->context_restore(qnn->backend, qnn->device, config, context->binary,
                                                  context->binary_bytes, &handle, NULL),
                        "load a context", error));
    context->handle = handle;
    for (size_t i = 0; i < context->graph_count; i++) {
        hx_qnn_graph *graph = &context->graphs[i];
        HX_TRY(hx_qnn_check(qnn->api->graph_retrieve(handle, graph->name, &graph->handle), "find a graph", error));
    }
    return HX_OK;
}

hx_status hx_qnn_contexts_load(hx_qnn_context *contexts, size_t count, hx_error *error) {
    qnn_htp_context_option group = {.option = QNN_CONTEXT_SHARE_SPILL, .spill = {NULL, 0}};
    for (size_t i = count; i-- > 0;) {
        unload(&contexts[i]);
        group.spill.bytes = HX_MAX(group.spill.bytes, contexts[i].spill_bytes);
    }
    const qnn_config *config[] = {&(qnn_config){.htp_option = &group}, NULL};
    for (size_t i = 0; i < count; i++) {
        HX_TRY(load(&contexts[i], count > 1 && group.spill.bytes ? config : NULL, error));
        group.spill.first_context = contexts[0].handle;
    }
    return HX_OK;
}

static bool has_signature(const hx_qnn_graph *graph, const hx_qnn_signature *signature) {
    if (strcmp(graph->name, signature->graph) != 0 || graph->input_count != signature->input_count ||
        graph->output_count != signature->output_count)
        return false;
    for (uint32_t i = 0; i < graph->input_count; i++)
        if (graph->inputs[i].data_bytes != signature->bytes[graph->input_ports[i]]) return false;
    for (uint32_t i = 0; i < graph->output_count; i++)
        if (graph->outputs[i].data_bytes != signature->bytes[graph->input_count + graph->output_ports[i]]) return false;
    return true;
}

hx_status hx_qnn_find_graph(hx_qnn_context *context, const hx_qnn_signature *signature, hx_qnn_graph **out_graph,
                            hx_error *error) {
    for (size_t i = 0; i < context->graph_count; i++) {
        *out_graph = &context->graphs[i];
        if (has_signature(*out_graph, signature)) return HX_OK;
    }
    return hx_fail(error, HX_BAD_FILE, "the NPU context has no graph '%s' with the inputs and outputs expected of it",
                   signature->graph);
}

static void set_buffers(qnn_tensor *tensors, const uint32_t *ports, uint32_t count, const void *const *buffers) {
    for (uint32_t i = 0; i < count; i++) {
        tensors[i].memory_kind = 0;
        tensors[i].data = (void *)buffers[ports[i]];
    }
}

void hx_qnn_set_buffers(hx_qnn_graph *graph, const void *const *in, void *const *out) {
    set_buffers(graph->inputs, graph->input_ports, graph->input_count, in);
    set_buffers(graph->outputs, graph->output_ports, graph->output_count, (const void *const *)out);
}

typedef void event_fn(const qnn_event *event, void *user);

static void visit_events(const qnn_interface *api, const uint64_t *events, uint32_t count, event_fn *see, void *user) {
    for (uint32_t i = 0; i < count; i++) {
        qnn_event event = {0};
        const uint64_t *children = NULL;
        uint32_t child_count = 0;
        if (api->event_read(events[i], &event) != 0) continue;
        see(&event, user);
        if (event.kind != QNN_EVENT_OF_OP && api->event_children(events[i], &children, &child_count) == 0)
            visit_events(api, children, child_count, see, user);
    }
}

/* Returns NULL if profiling is unavailable, which QNN's calls take to mean that no profile is wanted. */
static qnn_handle open_profile(const hx_qnn *qnn, uint32_t level) {
    qnn_handle profile = NULL;
    return qnn->api->profile_create(qnn->backend, level, &profile) == 0 ? profile : NULL;
}

/* Frees the profile of a call that gave `result`. If the call succeeded, first passes each event to `see`. */
static qnn_result close_profile(const qnn_interface *api, qnn_handle profile, qnn_result result, event_fn *see,
                                void *user) {
    if (!profile) return result;
    const uint64_t *events = NULL;
    uint32_t count = 0;
    if (result == 0 && api->profile_events(profile, &events, &count) == 0) visit_events(api, events, count, see, user);
    api->profile_free(profile);
    return result;
}

/* Strips QNN's label "conv2d_3.17:OpId_40 (cycles)" down to "conv2d_3". QNN also reports a few ops of its own. */
static void report_op(const qnn_event *event, void *user) {
    const hx_op_observer *observer = user;
    if (event->kind != QNN_EVENT_OF_OP || event->unit != QNN_IN_CYCLES || !event->name) return;
    hx_op_cost cost = {.cycles = event->value};
    snprintf(cost.label, sizeof cost.label, "%.*s", (int)strcspn(event->name, ": "), event->name);
    char *number = strrchr(cost.label, '.');
    if (number) *number = '\0';
    observer->see(observer->user, &cost);
}

qnn_result hx_qnn_execute(const hx_qnn *qnn, hx_qnn_graph *graph, const hx_op_observer *observer) {
    qnn_handle profile = observer ? open_profile(qnn, QNN_PROFILE_EACH_OP) : NULL;
    qnn_result result = qnn->api->graph_execute(graph->handle, graph->inputs, graph->input_count, graph->outputs,
                                                graph->output_count, profile, NULL);
    return close_profile(qnn->api, profile, result, report_op, (void *)observer);
}

static void add_simulated_cycles(const qnn_event *event, void *cycles) {
    if (event->kind == QNN_EVENT_SIMULATED_CYCLES) *(uint64_t *)cycles += event->value;
}

qnn_result hx_qnn_finalize(const hx_qnn *qnn, qnn_handle graph, uint64_t *cycles) {
    qnn_handle profile = open_profile(qnn, QNN_PROFILE_BASIC);
    return close_profile(qnn->api, profile, qnn->api->graph_finalize(graph, profile, NULL), add_simulated_cycles,
                         cycles);
}
