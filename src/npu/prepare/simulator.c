#include "npu/prepare/simulator.h"

#include <string.h>

#include "qnn/emulator.h"

enum { LAST_HTP_LIKE_SA8255 = 73 };

static const hx_soc *soc_named(const char *name) {
    size_t index = 0;
    while (strcmp(hx_soc_at(index)->name, name) != 0) index++;
    return hx_soc_at(index);
}

const hx_soc *hx_stand_in(const hx_soc *target) {
    static const char *const simulated[] = {"SA8255", "QCS9100", "SA8797", "SAR2230P"};
    for (size_t i = 0; i < HX_COUNT(simulated); i++)
        if (soc_named(simulated[i])->id == target->id) return soc_named(simulated[i]);
    return soc_named(target->htp_version <= LAST_HTP_LIKE_SA8255 ? "SA8255" : "SA8797");
}

/* A straight line through a chip's published latencies, as bench/npu/latency.py fits it. */
typedef struct latency_line {
    double ms_per_call, ms_per_million_cycles;
} latency_line;

static latency_line line_of(const hx_soc *target) {
    static const latency_line qcs9075 = {0.124, 0.668}, qcs8550 = {0.149, 0.495}, sm8650 = {0.055, 0.778},
                              sm8750 = {0.031, 0.587}, sm8850 = {0.027, 0.494};
    if (target->htp_version <= LAST_HTP_LIKE_SA8255) return hx_stand_in(target)->id == target->id ? qcs9075 : qcs8550;
    return target->htp_version <= 75 ? sm8650 : target->htp_version <= 79 ? sm8750 : sm8850;
}

double hx_estimate_ms(const hx_soc *target, uint64_t cycles, size_t partitions) {
    latency_line line = line_of(target);
    return line.ms_per_call * (double)partitions + line.ms_per_million_cycles * 1e-6 * (double)cycles;
}

static hx_status ensure_running(hx_simulator *s, hx_error *error) {
    if (s->worker.pid) return HX_OK;
    HX_TRY(hx_worker_start(&s->worker, s->host, s->folder, s->chip->id, error));
    return hx_worker_register(&s->worker, s->op_packages, error);
}

static void give_up(hx_simulator *s, const hx_error *failure) {
    hx_log(s->host, HX_LOG_INFO, "there is no estimate of cycles, since simulating %s failed: %s", s->chip->name,
           failure->message);
    hx_worker_stop(&s->worker);
}

void hx_simulator_start(hx_simulator *s, const hx_request_body *request) {
    hx_prepared cached = {0};
    s->key = s->cache->folder ? hx_request_hash(request, s->identity) : 0;
    s->is_running = false;
    bool is_cached = hx_cache_get(s->cache, s->key, &cached);
    hx_blob_release(cached.binary);
    s->cycles = cached.cycles;
    s->traffic = cached.traffic;
    if (is_cached) return;

    hx_error failure;
    s->is_running = ensure_running(s, &failure) == HX_OK;
    if (s->is_running)
        hx_request_send(request, &s->worker, HX_REQUEST_SIMULATE, s->timeout_s, "simulating the NPU");
    else
        give_up(s, &failure);
}

hx_status hx_simulator_finish(hx_simulator *s, uint64_t *out_cycles, hx_error *error) {
    *out_cycles = s->cycles;
    if (!s->is_running) return HX_OK;
    s->is_running = false;
    hx_error failure;
    hx_wire_prepared facts;
    hx_status status = hx_worker_await(&s->worker, NULL, &failure);
    if (status == HX_OK) status = hx_worker_read(&s->worker, &facts, sizeof facts, &failure);
    if (status != HX_OK) {
        give_up(s, &failure);
        return status == HX_CANCELLED ? hx_fail(error, status, "%s", failure.message) : HX_OK;
    }
    *out_cycles = facts.cycles;
    s->traffic = s->worker.output.traffic;
    hx_cache_put(s->cache, s->key, &(hx_prepared){.traffic = s->traffic, .cycles = facts.cycles});
    return HX_OK;
}
