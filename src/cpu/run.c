/* Runs a plan. */
#include "cpu/plan.h"
#include "cpu/pool.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

typedef struct step_job {
    const hx_cpu_step *step;
    void *const *addresses;
    char *scratch;
    atomic_bool *failed;
} step_job;

static void *address_of(const hx_cpu_place *place, const hx_cpu_call *call) {
    const void *base = NULL;
    switch (place->home) {
    case HX_HOME_ARENA: base = call->arena; break;
    case HX_HOME_FIXED: base = place->data; break;
    case HX_HOME_INPUT: base = call->inputs[place->index]; break;
    case HX_HOME_OUTPUT: base = call->outputs[place->index]; break;
    case HX_HOME_VARIABLE: base = call->variables[place->index]; break;
    }
    return base ? (char *)base + place->offset : NULL;
}

static void run_units(const void *context, int thread, int64_t first, int64_t end) {
    const step_job *job = context;
    hx_cpu_worker worker = {job->addresses, job->scratch + (size_t)thread * job->step->scratch_bytes, job->failed};
    job->step->run(job->step->state, &worker, first, end);
}

static hx_status run_whole_node(const hx_node *node, const hx_cpu_call *call, char *scratch, hx_error *error) {
    void *const *addresses = call->arena;
    void **in = (void **)scratch, **out = in + node->input_count;
    for (int i = 0; i < node->input_count; i++) in[i] = addresses[hx_cpu_slot_of(node->in[i])];
    for (int i = 0; i < node->output_count; i++) out[i] = addresses[hx_cpu_slot_of(node->out[i])];
    if (!node->opaque || node->opaque->custom) {
        void *rest = scratch + hx_cpu_operand_table_bytes(node);
        hx_status status = hx_reference_node(node, (const void *const *)in, out, rest, error);
        if (status != HX_OK) hx_error_at_node(error, node);
        return status;
    }
    if (!call->run_opaque) return hx_fail(error, HX_INTERNAL, "nothing was given to run an opaque node");
    return call->run_opaque(call->opaque_user, node, (const void *const *)in, out, error);
}

static hx_status run_entry(const hx_cpu_plan *plan, const hx_cpu_entry *entry, const hx_cpu_call *call,
                           hx_error *error) {
    atomic_bool failed = false;
    step_job job = {&entry->step, call->arena, (char *)call->arena + entry->scratch_offset, &failed};
    if (entry->action == HX_SHOW_VALUE) {
        const void *data = job.addresses[hx_cpu_slot_of(entry->shown)];
        const hx_value *const *originals = plan->lowering.originals;
        const hx_value *value = originals ? originals[entry->shown->id] : entry->shown;
        return call->observe ? call->observe(call->user, value, data, error) : HX_OK;
    }
    if (entry->action == HX_RUN_NODE) return run_whole_node(entry->node, call, job.scratch, error);
    if (call->pool && hx_cpu_is_shared(entry))
        hx_cpu_pool_run(call->pool, run_units, &job, entry->step.units, entry->step.grain);
    else
        run_units(&job, 0, 0, entry->step.units);
    if (!atomic_load_explicit(&failed, memory_order_relaxed)) return HX_OK;
    hx_status status = entry->step.explain(entry->step.state, &(hx_cpu_worker){job.addresses, job.scratch}, error);
    hx_error_at_node(error, plan->graph->nodes[entry->position - 1]);
    return status;
}

/* AddressSanitizer sees the arena as one block. Poisoning all but the entry's declared buffers lets it catch
 * overruns. */
static void expose_only(const hx_cpu_plan *plan, const hx_cpu_call *call, const hx_cpu_entry *entry) {
#if defined(__SANITIZE_ADDRESS__)
    int threads = call->pool ? hx_cpu_pool_threads(call->pool) : 1;
    char *arena = call->arena;
    size_t bytes = hx_cpu_arena_bytes(plan, threads);
    if (!entry) {
        ASAN_UNPOISON_MEMORY_REGION(arena, bytes);
        return;
    }
    ASAN_POISON_MEMORY_REGION(arena + plan->address_bytes, bytes - plan->address_bytes);
    ASAN_UNPOISON_MEMORY_REGION(arena + entry->scratch_offset,
                                entry->step.scratch_bytes * (hx_cpu_is_shared(entry) ? threads : 1));
    for (size_t i = 0; i < entry->buffer_count; i++) {
        const hx_cpu_place *place = &plan->places.items[entry->buffers[i]];
        ASAN_UNPOISON_MEMORY_REGION(arena + place->offset, place->bytes);
    }
#else
    (void)plan, (void)call, (void)entry;
#endif
}

/* Prefetches a step's state. In decoding, the weights that stream past evict it from the cache between runs. */
static void prefetch_state(const hx_cpu_step *step) {
    for (size_t at = 0; at < step->state_size; at += HX_ALIGNMENT) __builtin_prefetch((const char *)step->state + at);
}

hx_status hx_cpu_run(const hx_cpu_plan *plan, const hx_cpu_call *call, hx_error *error) {
    void **addresses = call->arena;
    for (size_t slot = 0; slot < plan->places.count; slot++)
        addresses[slot] = address_of(&plan->places.items[slot], call);

    hx_status status = HX_OK;
    for (size_t i = 0; i < plan->entries.count && status == HX_OK; i++) {
        if (call->is_cancelled && *call->is_cancelled) {
            status = hx_fail(error, HX_CANCELLED, "cancelled");
            break;
        }
        const hx_cpu_entry *entry = &plan->entries.items[i];
        bool is_timed = call->profile && entry->node && entry->action != HX_SHOW_VALUE;
        double start_ms = is_timed ? hx_now_ms() : 0;
        if (i + 1 < plan->entries.count) prefetch_state(&entry[1].step);
        expose_only(plan, call, entry);
        status = run_entry(plan, entry, call, error);
        if (is_timed) call->profile(call->user, entry->node, entry->step.kernel, start_ms, hx_now_ms());
    }
    expose_only(plan, call, NULL);
    return status;
}
