#include "npu/prepare/preparer.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "npu/prepare/cache.h"
#include "npu/prepare/request.h"
#include "npu/prepare/simulator.h"
#include "qnn/emulator.h"
#include "qnn/emulator_time.h"
#include "qnn/search.h"

enum { DEFAULT_PREPARE_LIMIT_S = 900, SELF_TEST_LIMIT_S = 60, TINY_COUNT = 8 };
#define CACHE_CAPACITY_BYTES ((uint64_t)4 << 30)

struct hx_preparer {
    hx_preparer_options options;
    hx_qnn_location location;
    hx_worker worker;
    hx_qnn_versions versions;
    hx_htp_traits traits;
    uint64_t identity; /* a hash of the SoC and the QNN library, which seeds the cache keys */
    hx_arena arena;
    hx_cache cache;
    hx_simulator simulator;
    hx_table verdicts; /* the validator's message for each op seen so far; empty if it accepted the op */
    hx_preparer_tally tally;
    bool has_prepared;
};

static hx_status ensure_running(hx_preparer *p, hx_error *error) {
    if (p->worker.pid) return HX_OK;
    HX_TRY(hx_worker_start(&p->worker, p->options.host, p->location.folder, p->options.soc.id, error));
    hx_status status = hx_worker_register(&p->worker, p->options.op_packages, error);
    if (status != HX_OK) hx_worker_stop(&p->worker);
    return status;
}

static hx_status ask_validator(hx_preparer *p, const hx_request_body *request, hx_error *error) {
    uint64_t key = hx_request_hash(request, 0);
    char *verdict = hx_table_get(&p->verdicts, key);
    if (!verdict) {
        HX_TRY(ensure_running(p, error));
        hx_error refusal = {.message = ""};
        hx_request_send(request, &p->worker, HX_REQUEST_VALIDATE, p->options.timeout_s, NULL);
        hx_status status = hx_worker_await(&p->worker, NULL, &refusal);
        if (status != HX_OK && status != HX_QNN_ERROR) return hx_fail(error, status, "%s", refusal.message);
        verdict = hx_arena_printf(&p->arena, "%s", refusal.message);
        if (!verdict || !hx_table_put(&p->verdicts, key, verdict)) return hx_fail_memory(error);
    }
    return *verdict ? hx_fail(error, HX_QNN_ERROR, "%s", verdict) : HX_OK;
}

hx_status hx_preparer_validate(hx_preparer *p, const hx_netlist *net, hx_error *error) {
    for (size_t i = 0; i < net->ops.count; i++) {
        hx_request_body request = {.arena.host = p->options.host, .error = error};
        hx_request_add_op(&request, &net->ops.items[i]);
        hx_status status = request.status == HX_OK ? ask_validator(p, &request, error) : request.status;
        hx_arena_free(&request.arena);
        HX_TRY(status);
    }
    return HX_OK;
}

/* Builds the smallest useful graph: output = input + input. */
static void build_tiny(hx_netlist *net, hx_dtype dtype, const hx_quant *quant) {
    hx_type type = {dtype, HX_SHAPE(1, TINY_COUNT), quant};
    hx_net_tensor *x = hx_net_input(net, 0, type);
    hx_net_mark_output(net, 0, hx_net_emit(net, "ElementWiseAdd", (hx_net_tensor *[]){x, x}, 2, type));
}

/* Whether there is fp16 depends on the SoC, so this asks the validator. V68 is not asked: the validator accepts fp16 on
 * some V68 chips that Qualcomm documents as having none, and the emulator cannot settle the matter. */
static hx_status probe_fp16(hx_preparer *p, hx_error *error) {
    if (p->traits.version < HX_FIRST_HTP_WITH_FP16) return HX_OK;
    hx_netlist net;
    hx_net_init(&net, p->options.host, error);
    build_tiny(&net, HX_F16, NULL);
    hx_status status = hx_net_ok(&net) ? hx_preparer_validate(p, &net, error) : net.status;
    hx_net_free(&net);
    p->traits.has_fp16 = status == HX_OK;
    return status == HX_QNN_ERROR ? HX_OK : status;
}

/* Hashes what a prepared graph depends on. The library's file size tells apart two builds with the same version. */
static uint64_t identify(const hx_preparer *p) {
    char path[HX_MAX_PATH + sizeof HX_QNN_LIBRARY];
    struct stat library = {0};
    snprintf(path, sizeof path, "%s/" HX_QNN_LIBRARY, p->location.folder);
    stat(path, &library);
    int64_t facts[] = {HX_WORKER_PROTOCOL, p->options.soc.id, p->options.soc.htp_version, library.st_size};
    return hx_hash(facts, sizeof facts, hx_hash_text(p->versions.qairt));
}

/* Adds each op package's file to the cache key, since its code decides what its ops compile to. If a package cannot be
 * read here, because only the dynamic loader knows where it is, the cache is turned off. */
static void identify_packages(hx_preparer *p) {
    for (size_t i = 0; i < p->options.op_packages.count; i++) {
        const hx_op_package *package = &p->options.op_packages.items[i];
        hx_blob *file;
        if (package->is_for_dsp) continue;
        if (hx_blob_map_file(p->options.host, package->library, &file, NULL) != HX_OK) {
            p->cache.folder = NULL;
            return;
        }
        p->identity = hx_hash(file->data, file->size, p->identity ^ hx_hash_text(package->provider));
        hx_blob_release(file);
    }
}

static hx_status start(hx_preparer *p, hx_error *error) {
    if (p->options.cache_dir) {
        p->cache =
            (hx_cache){p->options.host, hx_arena_printf(&p->arena, "%s", p->options.cache_dir), CACHE_CAPACITY_BYTES};
        if (!p->cache.folder) return hx_fail_memory(error);
    }
    HX_TRY(hx_qnn_find_libraries(p->options.qnn_dir, &p->location, error));
    HX_TRY(ensure_running(p, error));
    p->versions = p->worker.versions;
    p->identity = identify(p);
    identify_packages(p);
    const hx_preparer_options *options = &p->options;
    p->simulator =
        (hx_simulator){options->host, p->location.folder,       hx_stand_in(&options->soc),     options->op_packages,
                       &p->cache,     .identity = ~p->identity, .timeout_s = options->timeout_s};
    return probe_fp16(p, error);
}

hx_status hx_preparer_open(const hx_preparer_options *options, hx_preparer **out_preparer, hx_error *error) {
    hx_preparer *p = hx_alloc_zeroed(options->host, 1, sizeof *p);
    if (!p) return hx_fail_memory(error);
    p->options = *options;
    if (!(options->timeout_s > 0)) p->options.timeout_s = DEFAULT_PREPARE_LIMIT_S;
    p->arena.host = options->host;
    p->verdicts.arena = &p->arena;
    p->traits.version = options->soc.htp_version;
    p->traits.choices = options->choices;
    hx_status status = start(p, error);
    if (status == HX_OK)
        *out_preparer = p;
    else
        hx_preparer_close(p);
    return status;
}

void hx_preparer_close(hx_preparer *p) {
    if (!p) return;
    hx_worker_stop(&p->worker);
    hx_worker_stop(&p->simulator.worker);
    hx_arena_free(&p->arena);
    hx_free(p->options.host, p);
}

const hx_htp_traits *hx_preparer_traits(const hx_preparer *p) { return &p->traits; }
const hx_qnn_versions *hx_preparer_versions(const hx_preparer *p) { return &p->versions; }
const hx_preparer_tally *hx_preparer_get_tally(const hx_preparer *p) { return &p->tally; }

hx_status hx_preparer_lower(const hx_preparer *p, const hx_graph *body, hx_netlist *net, hx_error *error) {
    hx_net_init(net, p->options.host, error);
    HX_TRY(hx_qnn_lower(body, &p->traits, net));
    for (size_t i = 0; i < net->ops.count; i++) {
        hx_net_op *op = &net->ops.items[i];
        op->label = op->node == HX_NET_BOUNDARY ? "boundary" : hx_node_source(body->nodes[op->node])->name;
    }
    return HX_OK;
}

static hx_status receive_binary(hx_preparer *p, hx_prepared *out, hx_error *error) {
    const hx_soc *soc = &p->options.soc;
    hx_wire_prepared facts;
    HX_TRY(hx_worker_await(&p->worker, NULL, error));
    HX_TRY(hx_worker_read(&p->worker, &facts, sizeof facts, error));
    hx_blob *binary = hx_blob_create(p->options.host, facts.binary_bytes);
    hx_status status = binary ? hx_worker_read(&p->worker, binary->data, binary->size, error) : hx_fail_memory(error);
    if (status == HX_OK && facts.htp_version && facts.htp_version != (uint64_t)soc->htp_version)
        status = hx_fail(error, HX_BAD_ARGUMENT,
                         "to QAIRT %s, the SoC with id %d has HTP V%d, not V%d: correct --htp-version",
                         p->versions.qairt, soc->id, (int)facts.htp_version, soc->htp_version);
    if (status == HX_OK)
        *out = (hx_prepared){binary, p->worker.output.traffic, facts.cycles};
    else
        hx_blob_release(binary);
    return status;
}

static hx_status ask_compiler(hx_preparer *p, const hx_request_body *request, hx_prepared *out, hx_error *error) {
    HX_TRY(ensure_running(p, error));
    double start_ms = hx_now_ms();
    hx_request_send(request, &p->worker, HX_REQUEST_PREPARE, p->options.timeout_s, "preparing for the NPU");
    hx_status status = receive_binary(p, out, error);
    p->has_prepared |= status == HX_OK;
    p->tally.prepares++;
    p->tally.prepare_ms += hx_now_ms() - start_ms;
    p->tally.ran_out = p->worker.state == HX_WORKER_LATE || p->worker.state == HX_WORKER_KILLED;
    /* After a failure QNN may be in any state, so the next graph gets a new worker. */
    if (status != HX_OK) hx_worker_stop(&p->worker);
    return status;
}

typedef hx_status ask_fn(hx_preparer *p, const hx_request_body *request, hx_prepared *out, hx_error *error);

/* Writes the request that prepares the graphs, and passes it to `ask`. */
static hx_status prepare_by(ask_fn *ask, hx_preparer *p, const hx_named_netlist *graphs, size_t count, hx_prepared *out,
                            hx_error *error) {
    hx_wire_prepare settings = {(uint32_t)count, (uint32_t)p->options.soc.vtcm_mb, p->traits.has_fp16};
    for (size_t i = 0; i < count; i++) settings.exact_activations |= graphs[i].net->exact_activations;
    hx_request_body request = {.arena.host = p->options.host, .error = error};
    hx_request_add_copy(&request, &settings, sizeof settings);
    for (size_t i = 0; i < count; i++) hx_request_add_graph(&request, graphs[i].name, graphs[i].net);
    hx_status status = request.status == HX_OK ? ask(p, &request, out, error) : request.status;
    hx_arena_free(&request.arena);
    return status;
}

/* Prepares a netlist without using the cache, and runs it on the emulator. If `in` is NULL, it only prepares. */
static hx_status prepare_and_run(hx_preparer *p, const hx_netlist *net, const hx_qnn_signature *signature,
                                 const void *const *in, void *const *out, double limit_s, hx_error *error) {
    hx_prepared prepared = {0};
    HX_TRY(prepare_by(ask_compiler, p, &(hx_named_netlist){signature->graph, net}, 1, &prepared, error));
    hx_status status = HX_OK;
    if (in) status = hx_emulator_load(&p->worker, 0, prepared.binary->data, prepared.binary->size, error);
    hx_blob_release(prepared.binary);
    if (in && status == HX_OK) status = hx_emulator_execute(&p->worker, 0, signature, in, out, NULL, limit_s, error);
    p->tally.failed_runs += status == HX_QNN_ERROR;
    return status;
}

static hx_status double_bytes(hx_preparer *p, const void *const *in, void *const *out, hx_error *error) {
    static const float scale = 1;
    static const hx_quant bytes = {.storage = HX_U8, .bits = 8, .axis = -1, .scale_count = 1, .scales = &scale};
    hx_qnn_signature signature = {"self_test", 1, 1, (uint64_t[]){TINY_COUNT, TINY_COUNT}};
    hx_netlist net;
    hx_net_init(&net, p->options.host, error);
    build_tiny(&net, HX_U8, &bytes);
    hx_status status =
        hx_net_ok(&net) ? prepare_and_run(p, &net, &signature, in, out, SELF_TEST_LIMIT_S, error) : net.status;
    hx_net_free(&net);
    return status;
}

hx_status hx_preparer_self_test(hx_preparer *p, hx_error *error) {
    const uint8_t input[TINY_COUNT] = {0, 1, 2, 3, 5, 8, 13, 21};
    uint8_t output[TINY_COUNT] = {0};
    HX_TRY(double_bytes(p, (const void *[]){input}, (void *[]){output}, error));
    for (int i = 0; i < TINY_COUNT; i++)
        if (output[i] != 2 * input[i])
            return hx_fail(error, HX_QNN_ERROR, "QNN computed %d + %d as %d", input[i], input[i], output[i]);
    return HX_OK;
}

/* After a failed prepare, checks that QNN can prepare a trivial graph. With a broken installation, recovery would
 * otherwise blame every node in turn. */
static hx_status check_library_works(hx_preparer *p, hx_error *error) {
    if (p->has_prepared) return HX_OK;
    bool ran_out = p->tally.ran_out;
    hx_error failure;
    hx_status status = double_bytes(p, NULL, NULL, &failure);
    p->tally.ran_out = ran_out;
    if (status == HX_OK) return HX_OK;
    return hx_fail(error, status == HX_QNN_ERROR ? HX_QNN_MISSING : status,
                   "the libraries in '%s' cannot prepare even one addition for %s: %s", p->location.folder,
                   p->options.soc.name, failure.message);
}

/* Only successes are cached. A failure may be the machine's fault: QNN reports a lack of memory with the same error
 * code, or the same crash, as a graph that it cannot compile. */
static hx_status ask_cache_or_compiler(hx_preparer *p, const hx_request_body *request, hx_prepared *out,
                                       hx_error *error) {
    uint64_t key = p->cache.folder ? hx_request_hash(request, p->identity) : 0;
    if (hx_cache_get(&p->cache, key, out)) {
        p->tally.cache_hits++;
        p->tally.ran_out = false;
        return HX_OK;
    }
    hx_error failure;
    hx_status status = ask_compiler(p, request, out, &failure);
    if (status == HX_OK) hx_cache_put(&p->cache, key, out);
    if (status == HX_QNN_ERROR) HX_TRY(check_library_works(p, error));
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", failure.message);
}

hx_status hx_preparer_prepare(hx_preparer *p, const hx_named_netlist *graphs, size_t count, hx_prepared *out,
                              hx_error *error) {
    return prepare_by(ask_cache_or_compiler, p, graphs, count, out, error);
}

static hx_status ask_compiler_and_simulator(hx_preparer *p, const hx_request_body *request, hx_prepared *out,
                                            hx_error *error) {
    if (p->options.skips_estimates || p->simulator.chip->id == p->options.soc.id)
        return ask_cache_or_compiler(p, request, out, error);
    hx_simulator_start(&p->simulator, request);
    hx_status status = ask_cache_or_compiler(p, request, out, error);
    if (status == HX_OK) return hx_simulator_finish(&p->simulator, &out->cycles, error);
    hx_worker_stop(&p->simulator.worker);
    return status;
}

hx_status hx_preparer_prepare_and_estimate(hx_preparer *p, hx_named_netlist graph, hx_prepared *out, hx_error *error) {
    return prepare_by(ask_compiler_and_simulator, p, &graph, 1, out, error);
}

static hx_status ask_simulator(hx_preparer *p, const hx_request_body *request, hx_prepared *out, hx_error *error) {
    hx_simulator_start(&p->simulator, request);
    HX_TRY(hx_simulator_finish(&p->simulator, &out->cycles, error));
    out->traffic = p->simulator.traffic;
    return HX_OK;
}

hx_status hx_preparer_simulate(hx_preparer *p, hx_named_netlist graph, hx_prepared *out, hx_error *error) {
    return prepare_by(ask_simulator, p, &graph, 1, out, error);
}

hx_status hx_preparer_emulate(hx_preparer *p, const hx_graph *body, const void *const *in, void *const *out,
                              hx_error *error) {
    hx_netlist net;
    hx_qnn_signature signature;
    hx_status status = hx_preparer_lower(p, body, &net, error);
    if (status == HX_OK) status = hx_preparer_validate(p, &net, error);
    if (status == HX_OK && !hx_qnn_signature_of(&net.arena, "body", body->inputs, body->input_count, body->outputs,
                                                body->output_count, &signature))
        status = hx_fail_memory(error);
    if (status == HX_OK) status = prepare_and_run(p, &net, &signature, in, out, hx_emulator_limit_s(body), error);
    hx_net_free(&net);
    return status;
}
