#include "qnn/npu.h"

#include <pthread.h>

#include "ir/custom_op.h"
#include "qnn/chip.h"
#include "qnn/codes.h"
#include "qnn/emulator.h"
#include "qnn/emulator_time.h"
#include "qnn/power.h"
#include "qnn/search.h"
#include "qnn/shared_memory.h"

/* A user's run gets this many times the time limit used while compiling, as it cannot recover from a false timeout. */
#define RUN_LIMIT_FACTOR 10.0
/* The time limit for a context from ExecuTorch, which comes with no IR graph to estimate the time from. */
#define UNKNOWN_LIMIT_S 600.0

/* One graph that can run a partition. */
typedef struct binding {
    const hx_opaque *partition;
    size_t context;
    int64_t length; /* of a short graph; 0 for the partition's own, which is listed last */
    hx_qnn_signature signature;
    double limit_s;      /* on the emulator */
    hx_qnn_graph *graph; /* on a device */
} binding;

struct hx_npu {
    const hx_module *module;
    hx_engine engine;
    hx_arena arena;
    hx_qnn_location location;
    HX_LIST(binding) bindings;
    const hx_op_observer *observer;
    bool is_for_check;
    pthread_mutex_t lock; /* the NPU runs one graph at a time, and the contexts share a spill buffer */
    bool is_loaded;       /* false once the DSP has restarted or the worker has died: the next run loads again */

    hx_worker worker; /* on the emulator */

    const hx_qnn *qnn; /* on a device */
    hx_qnn_context *contexts;
    hx_power power;
    hx_shared_memory memory;
};

static hx_status add_binding(hx_npu *npu, const hx_node *node, hx_short_graph graph, hx_error *error) {
    const hx_opaque *partition = node->opaque;
    binding bound = {partition, graph.context, graph.length};
    bound.limit_s = partition->body ? hx_emulator_limit_s(partition->body) : UNKNOWN_LIMIT_S;
    if (graph.context >= npu->module->contexts.count)
        return hx_fail(error, HX_BAD_FILE, "an NPU partition names a context that the program lacks");
    size_t inputs = (size_t)node->input_count - (partition->short_graph_count > 0);
    bool added = hx_qnn_signature_of(&npu->arena, graph.name, node->in, inputs, node->out, (size_t)node->output_count,
                                     &bound.signature) &&
                 HX_PUSH(&npu->arena, &npu->bindings, bound);
    return added ? HX_OK : hx_fail_memory(error);
}

static hx_status list_partitions(hx_npu *npu, hx_error *error) {
    for (size_t m = 0; m < npu->module->methods.count; m++) {
        const hx_graph *graph = npu->module->methods.items[m].graph;
        for (size_t i = 0; i < graph->node_count; i++) {
            const hx_opaque *partition = graph->nodes[i]->opaque;
            if (!partition || partition->kind != HX_OPAQUE_NPU) continue;
            for (size_t k = 0; k < partition->short_graph_count; k++)
                HX_TRY(add_binding(npu, graph->nodes[i], partition->short_graphs[k], error));
            HX_TRY(add_binding(npu, graph->nodes[i], (hx_short_graph){partition->name, 0, partition->context}, error));
        }
    }
    return HX_OK;
}

/* Names a missing op package. Without this check, QNN would refuse the context with only an error number. */
static hx_status check_packages(const hx_npu *npu, hx_error *error) {
    hx_op_packages named = npu->module->op_packages;
    bool is_device = npu->engine == HX_ENGINE_DEVICE;
    if (hx_has_op_package(named, is_device)) return HX_OK;
    for (size_t i = 0; i < npu->bindings.count; i++) {
        const hx_graph *body = npu->bindings.items[i].partition->body;
        for (size_t n = 0; body && n < body->node_count; n++) {
            if (!hx_is_package_op(body->nodes[n])) continue;
            const hx_custom_op *custom = body->nodes[n]->opaque->custom;
            return hx_fail(error, HX_UNSUPPORTED,
                           "the custom op %s needs the QNN op package %s: name its build for %s with --op-package "
                           "LIBRARY.so:PROVIDER%s, or in the options' custom_ops",
                           custom->call.op, custom->package, is_device ? "the DSP" : "this machine",
                           is_device ? ":HTP" : "");
        }
    }
    return HX_OK;
}

static hx_status load_on_emulator(hx_npu *npu, hx_error *error) {
    const hx_npu_context *contexts = npu->module->contexts.items;
    hx_worker_stop(&npu->worker);
    HX_TRY(hx_worker_start(&npu->worker, npu->arena.host, npu->location.folder, contexts->soc_id, error));
    hx_npu_platform platform = {npu->worker.versions.qairt, {.htp_version = contexts->htp_version}, true};
    HX_TRY(hx_check_npu_platform(npu->module, &platform, error));
    HX_TRY(hx_worker_register(&npu->worker, npu->module->op_packages, error));
    for (size_t i = 0; i < npu->module->contexts.count; i++) {
        HX_TRY(hx_emulator_load(&npu->worker, i, contexts[i].data, contexts[i].size, error));
        hx_blob_page_out(contexts[i].blob, contexts[i].data, contexts[i].size);
    }
    for (size_t i = 0; i < npu->bindings.count; i++) {
        const binding *bound = &npu->bindings.items[i];
        HX_TRY(hx_emulator_bind(&npu->worker, bound->context, &bound->signature, error));
    }
    return HX_OK;
}

static hx_soc chip_of(const hx_qnn *qnn) { return hx_soc_of_device(qnn->soc_id, qnn->htp_version, qnn->vtcm_mb); }

hx_status hx_npu_read_chip(const char *qnn_dir, hx_soc *out_chip, hx_error *error) {
    hx_qnn_location location;
    const hx_qnn *qnn;
    HX_TRY(hx_qnn_find_libraries(qnn_dir, &location, error));
    HX_TRY(hx_qnn_connect(&(hx_qnn_settings){location.folder}, &qnn, error));
    *out_chip = chip_of(qnn);
    hx_qnn_disconnect();
    return HX_OK;
}

static hx_status open_on_device(hx_npu *npu, hx_error *error) {
    const hx_module *module = npu->module;
    HX_TRY(hx_qnn_connect(&(hx_qnn_settings){npu->location.folder}, &npu->qnn, error));
    const hx_qnn *qnn = npu->memory.qnn = npu->power.qnn = npu->qnn;
    HX_TRY(hx_check_npu_platform(module, &(hx_npu_platform){qnn->versions.qairt, chip_of(qnn)}, error));
    HX_TRY(hx_qnn_open_device(error));
    npu->contexts = HX_NEW(&npu->arena, hx_qnn_context, module->contexts.count);
    if (!npu->contexts) return hx_fail_memory(error);
    for (size_t i = 0; i < module->contexts.count; i++) {
        const hx_npu_context *stored = &module->contexts.items[i];
        HX_TRY(hx_qnn_context_open(&npu->contexts[i], npu->arena.host, qnn, stored->data, stored->size, error));
    }
    for (size_t i = 0; i < npu->bindings.count; i++) {
        binding *bound = &npu->bindings.items[i];
        HX_TRY(hx_qnn_find_graph(&npu->contexts[bound->context], &bound->signature, &bound->graph, error));
        npu->memory.port_count += bound->graph->input_count + bound->graph->output_count;
    }
    return HX_OK;
}

static hx_status load_on_device(hx_npu *npu, hx_error *error) {
    hx_shared_forget_registrations(&npu->memory);
    hx_op_packages packages = npu->module->op_packages;
    for (size_t i = 0; i < packages.count; i++) HX_TRY(hx_qnn_register(npu->qnn, &packages.items[i], error));
    hx_power_boost(&npu->power);
    hx_status status = hx_qnn_contexts_load(npu->contexts, npu->module->contexts.count, error);
    /* A mode that can no longer be had costs only speed. */
    hx_power_set(&npu->power, npu->power.mode, NULL);
    for (size_t i = 0; i < npu->module->contexts.count; i++) {
        const hx_npu_context *stored = &npu->module->contexts.items[i];
        hx_blob_page_out(stored->blob, stored->data, stored->size);
    }
    return status;
}

static hx_status ensure_loaded(hx_npu *npu, hx_error *error) {
    if (npu->is_loaded) return HX_OK;
    HX_TRY(npu->engine == HX_ENGINE_EMULATOR ? load_on_emulator(npu, error) : load_on_device(npu, error));
    npu->is_loaded = true;
    return HX_OK;
}

static hx_status open_npu(hx_npu *npu, const char *qnn_dir, hx_error *error) {
    HX_TRY(list_partitions(npu, error));
    if (npu->bindings.count == 0) {
        npu->engine = HX_ENGINE_CPU;
        return HX_OK;
    }
    HX_TRY(check_packages(npu, error));
    HX_TRY(hx_qnn_find_libraries(qnn_dir, &npu->location, error));
    if (npu->engine == HX_ENGINE_DEVICE) HX_TRY(open_on_device(npu, error));
    return ensure_loaded(npu, error);
}

hx_status hx_npu_load_on(hx_engine engine, const hx_module *module, const char *qnn_dir, hx_npu **out_npu,
                         hx_error *error) {
    const hx_host *host = module->ir.arena.host;
    hx_npu *npu = hx_alloc_zeroed(host, 1, sizeof *npu);
    if (!npu) return hx_fail_memory(error);
    npu->module = module;
    npu->engine = engine;
    npu->arena.host = npu->memory.host = host;
    pthread_mutex_init(&npu->lock, NULL);
    npu->power.lock = &npu->lock;
    hx_status status = open_npu(npu, qnn_dir, error);
    if (status == HX_OK)
        *out_npu = npu;
    else
        hx_npu_unload(npu);
    return status;
}

hx_status hx_npu_load(const hx_module *module, const char *qnn_dir, hx_npu **out_npu, hx_error *error) {
    return hx_npu_load_on(HX_QNN_ENGINE, module, qnn_dir, out_npu, error);
}

void hx_npu_unload(hx_npu *npu) {
    if (!npu) return;
    const hx_host *host = npu->arena.host;
    hx_worker_stop(&npu->worker);
    hx_shared_free(&npu->memory);
    hx_power_close(&npu->power);
    for (size_t i = npu->contexts ? npu->module->contexts.count : 0; i-- > 0;) hx_qnn_context_close(&npu->contexts[i]);
    if (npu->qnn) hx_qnn_disconnect();
    pthread_mutex_destroy(&npu->lock);
    hx_arena_free(&npu->arena);
    hx_free(host, npu);
}

hx_engine hx_npu_engine(const hx_npu *npu) { return npu->engine; }

hx_npu_facts hx_npu_describe(const hx_npu *npu) {
    const hx_qnn *qnn = npu->qnn;
    return (hx_npu_facts){
        qnn->versions.qairt,     qnn->soc_id, qnn->htp_version, qnn->vtcm_mb, npu->power.mode, npu->memory.shared_bytes,
        npu->memory.copied_bytes};
}

void hx_npu_observe_ops(hx_npu *npu, const hx_op_observer *observer) {
    pthread_mutex_lock(&npu->lock);
    npu->observer = observer;
    pthread_mutex_unlock(&npu->lock);
}

hx_status hx_npu_set_power(hx_npu *npu, hx_power_mode mode, hx_error *error) {
    if (npu->engine != HX_ENGINE_DEVICE) return HX_OK;
    pthread_mutex_lock(&npu->lock);
    hx_status status = hx_power_set(&npu->power, mode, error);
    pthread_mutex_unlock(&npu->lock);
    return status;
}

void *hx_npu_allocate_buffer(hx_npu *npu, size_t bytes) {
    pthread_mutex_lock(&npu->lock);
    void *buffer = hx_shared_allocate(&npu->memory, bytes);
    pthread_mutex_unlock(&npu->lock);
    return buffer;
}

void hx_npu_release_buffer(hx_npu *npu, void *buffer) {
    pthread_mutex_lock(&npu->lock);
    hx_shared_release(&npu->memory, buffer);
    pthread_mutex_unlock(&npu->lock);
}

static hx_status execute(hx_npu *npu, const binding *bound, const void *const *in, void *const *out, hx_error *error) {
    HX_TRY(ensure_loaded(npu, error));
    if (npu->engine == HX_ENGINE_EMULATOR) {
        hx_status status = hx_emulator_execute(&npu->worker, bound->context, &bound->signature, in, out, npu->observer,
                                               bound->limit_s * (npu->is_for_check ? 1 : RUN_LIMIT_FACTOR), error);
        npu->is_loaded = npu->worker.pid != 0;
        return status;
    }
    hx_qnn_set_buffers(bound->graph, in, out);
    hx_shared_use_handles(&npu->memory, &npu->contexts[bound->context], bound->graph);
    hx_power_begin_run(&npu->power);
    qnn_result result = hx_qnn_execute(npu->qnn, bound->graph, npu->observer);
    hx_power_end_run(&npu->power);
    npu->is_loaded = hx_qnn_code(result) != QNN_DSP_RESTARTED;
    return hx_qnn_check(result, "run the graph", error);
}

void hx_npu_shorten_limits(hx_npu *npu) { npu->is_for_check = true; }

hx_status hx_npu_run(void *user, const hx_node *node, const void *const *in, void *const *out, hx_error *error) {
    hx_npu *npu = user;
    const binding *bound = npu->bindings.items, *end = bound + npu->bindings.count;
    while (bound < end && bound->partition != node->opaque) bound++;
    if (bound == end) return hx_fail(error, HX_INTERNAL, "an NPU partition was not bound when the program was loaded");
    while (bound->length && *(const int64_t *)in[node->input_count - 1] >= bound->length) bound++;

    pthread_mutex_lock(&npu->lock);
    bool was_loaded = npu->is_loaded;
    hx_status status = execute(npu, bound, in, out, error);
    /* A DSP restart loses only the contexts, since state lives in this process. So reload them and run again. */
    if (npu->engine == HX_ENGINE_DEVICE && was_loaded && !npu->is_loaded) {
        hx_log(npu->arena.host, HX_LOG_WARNING, "the DSP restarted: loading the NPU contexts again");
        status = execute(npu, bound, in, out, error);
    }
    pthread_mutex_unlock(&npu->lock);
    return status;
}
