/* Each round tries every other value of every choice that the model comes to, one change at a time. The changes that
 * gain are then tried together, and the best result starts the next round. */
#include "npu/cycles/tune.h"

#include <math.h>
#include <stdatomic.h>

#include "base/host.h"
#include "base/number.h"
#include "cpu/pool.h"

/* Each worker holds a whole compile in memory. */
enum { MOST_WORKERS = 8, MOST_CANDIDATES = HX_CHOICE_COUNT * HX_MOST_CHOICE_VALUES };
/* A change must save this share of the cycles. Less than that is more likely the simulator's quirk than a gain. */
#define LEAST_GAIN 0.002

typedef struct candidate {
    hx_choices choices;
    hx_choice changed;
    double cycles; /* infinite if it failed, or was not tried */
} candidate;

typedef struct tuner {
    const hx_tune_options *options;
    double start_ms, deadline_ms;
    atomic_bool is_cancelled, is_late;
    atomic_size_t next, tried;
    candidate best, candidates[MOST_CANDIDATES];
    size_t count;
} tuner;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    const hx_host *host = ((const tuner *)user)->options->host;
    return host->allocate(host->user, bytes, alignment);
}

static void release(void *user, void *memory) {
    const hx_host *host = ((const tuner *)user)->options->host;
    host->release(host->user, memory);
}

static bool has_time(void *user, const char *step, uint64_t done, uint64_t total) {
    (void)step, (void)done, (void)total;
    tuner *t = user;
    if (hx_now_ms() > t->deadline_ms) t->is_late = true;
    return !t->is_late && !t->is_cancelled;
}

/* Only the caller's own thread reports to the application. */
static bool report_and_check_time(void *user, const char *step, uint64_t done, uint64_t total) {
    tuner *t = user;
    uint64_t allowed_s = (uint64_t)ceil(t->options->seconds), spent_s = (uint64_t)((hx_now_ms() - t->start_ms) / 1000);
    if (hx_progress(t->options->host, "tuning", HX_MIN(spent_s, allowed_s), allowed_s, NULL) != HX_OK)
        t->is_cancelled = true;
    return has_time(user, step, done, total);
}

static hx_status try_candidate(tuner *t, int thread, candidate *c, hx_error *error) {
    hx_host host = {sizeof host, t, .progress = thread ? has_time : report_and_check_time};
    if (t->options->host && t->options->host->allocate) host.allocate = allocate, host.release = release;
    double cycles = 0;
    c->cycles = INFINITY;
    HX_TRY(hx_progress(&host, "", 0, 0, error));
    HX_TRY(t->options->try_selection(t->options->user, &host, &c->choices, &cycles, error));
    if (cycles > 0) c->cycles = cycles;
    t->tried++;
    return HX_OK;
}

/* A candidate that fails to compile is simply not the best. */
static void try_candidates(const void *context, int thread, int64_t first, int64_t end) {
    (void)first, (void)end;
    tuner *t = (tuner *)context;
    for (size_t i; (i = t->next++) < t->count;) {
        hx_error ignored;
        try_candidate(t, thread, &t->candidates[i], &ignored);
    }
}

static void list_candidates(tuner *t) {
    const hx_choices *best = &t->best.choices;
    t->next = t->count = 0;
    for (hx_choice choice = 0; choice < HX_CHOICE_COUNT; choice++) {
        const hx_choice_info *info = hx_choice_info_of(choice);
        if (!best->ruled[choice] || info->costs_accuracy || t->options->given.is_set[choice]) continue;
        unsigned in_use = best->selected.is_set[choice] ? 1u << best->selected.values[choice] : best->ruled[choice];
        for (int value = 0; info->values[value]; value++) {
            if (in_use == 1u << value) continue;
            t->candidates[t->count] = (candidate){{best->selected}, choice};
            hx_select(&t->candidates[t->count++].choices.selected, choice, value);
        }
    }
}

/* Moves t->best to the round's best candidate, or to all the gains together. Returns false if nothing gained. */
static bool take_gains(tuner *t) {
    double to_beat = t->best.cycles * (1 - LEAST_GAIN), least[HX_CHOICE_COUNT] = {0};
    candidate together = {{t->best.choices.selected}};
    size_t gains = 0;
    for (const candidate *c = t->candidates; c < t->candidates + t->count; c++) {
        if (c->cycles >= (least[c->changed] > 0 ? least[c->changed] : to_beat)) continue;
        gains += least[c->changed] == 0;
        least[c->changed] = c->cycles;
        hx_select(&together.choices.selected, c->changed, c->choices.selected.values[c->changed]);
        if (c->cycles < t->best.cycles) t->best = *c;
    }
    hx_error ignored;
    if (gains > 1 && try_candidate(t, 0, &together, &ignored) == HX_OK && together.cycles < t->best.cycles)
        t->best = together;
    return gains > 0;
}

static hx_status search(tuner *t, hx_cpu_pool *pool, hx_tune_findings *out, hx_error *error) {
    t->best = (candidate){{t->options->given}};
    HX_TRY(try_candidate(t, 0, &t->best, error));
    if (isinf(t->best.cycles))
        return hx_fail(error, HX_UNSUPPORTED, "--tune needs simulated cycles, and these QNN libraries give none");
    out->default_cycles = t->best.cycles;
    t->deadline_ms = t->start_ms + 1000 * t->options->seconds;
    do {
        list_candidates(t);
        hx_cpu_pool_run(pool, try_candidates, t, MOST_WORKERS, 1);
    } while (take_gains(t) && !t->is_late && !t->is_cancelled);
    *out = (hx_tune_findings){t->best.choices.selected, out->default_cycles, t->best.cycles, t->tried, !t->is_late};
    return t->is_cancelled ? hx_fail(error, HX_CANCELLED, "cancelled") : HX_OK;
}

hx_status hx_tune(const hx_tune_options *options, hx_tune_findings *out, hx_error *error) {
    tuner *t = hx_alloc_zeroed(options->host, 1, sizeof *t);
    if (!t) return hx_fail_memory(error);
    t->options = options;
    t->start_ms = hx_now_ms();
    t->deadline_ms = INFINITY; /* the default is always measured */
    hx_cpu_pool *pool = NULL;
    hx_status status = hx_cpu_pool_create(options->host, HX_MIN(options->workers, (int)MOST_WORKERS), &pool, error);
    if (status == HX_OK) status = search(t, pool, out, error);
    hx_cpu_pool_destroy(pool);
    hx_free(options->host, t);
    return status;
}
