/* A saved sample is often noise, and calibration data may hold no pause. Real audio has both extremes, so they are
 * tried whatever the data. */
#include <math.h>
#include <string.h>

#include "compiler/signals.h"
#include "ir/rewrite.h"
#include "runtime/evaluator.h"

enum {
    MOST_SAMPLES = 8,
    TONE_PERIOD = 16, /* 1 kHz, at 16 kHz */
    TONE_CALLS = 8    /* with state, which may hold most of a frame */
};

typedef struct measuring {
    const hx_graph *graph;
    hx_signal *signals;
    hx_evaluator evaluator;
    double *peaks; /* by input: the largest magnitude in the samples */
} measuring;

/* Leaves only what the watched values need, which is seldom the network. */
static void give_watched_values(hx_builder *b, void *user) {
    const measuring *m = user;
    b->outputs.count = 0;
    for (size_t i = 0; i < m->graph->value_count; i++)
        if (m->signals[i].is_watched) hx_add_output(b, hx_mapped(b, m->graph->values[i]));
    for (size_t i = 0; i < m->graph->variable_count; i++) {
        const hx_value *update = m->graph->variables[i].update;
        if (update && !m->signals[update->id].scales) b->variables.items[i].update = NULL;
    }
}

static hx_status run(measuring *m, hx_error *error) {
    hx_status status = hx_evaluator_run(&m->evaluator, NULL, NULL, error);
    if (status != HX_OK) return status == HX_BAD_INPUT ? HX_OK : status; /* noise as an index is no failure here */
    for (size_t i = 0, output = 0; i < m->graph->value_count; i++) {
        hx_signal *signal = &m->signals[i];
        const float *data = signal->is_watched ? m->evaluator.outputs[output++] : NULL;
        for (int64_t k = 0, count = data ? hx_count(m->graph->values[i]) : 0; k < count; k++) {
            signal->least = fminf(signal->least, fabsf(data[k]));
            signal->largest = fmaxf(signal->largest, fabsf(data[k]));
        }
    }
    return HX_OK;
}

static bool may_be_audio(const hx_value *input) {
    return hx_dtype_is_float(input->type.dtype) || input->type.dtype == HX_I16;
}

static hx_status run_samples(measuring *m, const hx_samples *samples, hx_error *error) {
    for (size_t index = 0; index < HX_MIN(samples->count, MOST_SAMPLES); index++) {
        hx_sample_info info = {0};
        HX_TRY(samples->read(samples->user, index, m->evaluator.inputs, &info, error));
        if (info.starts_sequence) hx_evaluator_reset(&m->evaluator);
        for (size_t i = 0; i < m->graph->input_count; i++) {
            const hx_value *input = m->graph->inputs[i];
            for (size_t k = 0, count = may_be_audio(input) ? (size_t)hx_count(input) : 0; k < count; k++)
                m->peaks[i] = fmax(m->peaks[i], fabs(hx_load_real(input->type.dtype, m->evaluator.inputs[i], k)));
        }
        HX_TRY(run(m, error));
    }
    return HX_OK;
}

/* `level` is 0 or 1. Full scale is 1 for floats, unless the samples go higher. Other inputs keep the last sample. */
static hx_status run_tone(measuring *m, double level, int calls, hx_error *error) {
    hx_evaluator_reset(&m->evaluator);
    for (size_t i = 0; i < m->graph->input_count; i++) {
        const hx_value *input = m->graph->inputs[i];
        double amplitude = level == 0 ? 0 : input->type.dtype == HX_I16 ? INT16_MAX : fmax(m->peaks[i], level);
        for (size_t k = 0, count = may_be_audio(input) ? (size_t)hx_count(input) : 0; k < count; k++)
            hx_store_real(input->type.dtype, m->evaluator.inputs[i], k,
                          amplitude * cos(2 * M_PI * (double)(k % TONE_PERIOD) / TONE_PERIOD));
    }
    for (int call = 0; call < calls; call++) HX_TRY(run(m, error));
    return HX_OK;
}

static hx_status run_all(measuring *m, const hx_samples *samples, hx_error *error) {
    for (size_t i = 0; i < m->graph->input_count; i++) memset(m->evaluator.inputs[i], 0, hx_bytes(m->graph->inputs[i]));
    HX_TRY(run_samples(m, samples, error));
    HX_TRY(run_tone(m, 0, 1, error));
    return run_tone(m, 1, m->graph->variable_count ? TONE_CALLS : 1, error);
}

hx_status hx_measure_signals(const hx_graph *graph, const hx_samples *samples, int threads, hx_signal *signals,
                             hx_error *error) {
    bool watches = false;
    for (size_t i = 0; i < graph->value_count; i++) {
        signals[i].least = INFINITY;
        watches |= signals[i].is_watched;
    }
    if (!watches) return HX_OK;
    measuring m = {graph, signals};
    hx_graph *part;
    HX_TRY(hx_rewrite(graph, &(hx_rewriter){.finish = give_watched_values, .user = &m}, &part, error));
    hx_status status = hx_evaluator_init(&m.evaluator, part, NULL, threads, error);
    if (status == HX_OK) m.peaks = HX_NEW(&m.evaluator.buffers, double, graph->input_count);
    if (status == HX_OK) status = m.peaks ? run_all(&m, samples, error) : hx_fail_memory(error);
    hx_evaluator_free(&m.evaluator);
    hx_graph_destroy(part);
    return status;
}
