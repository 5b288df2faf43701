/* Measures value ranges on the samples, and on silence and a loud tone, which real audio has and samples may lack. */
#include <math.h>
#include <string.h>

#include "ir/rewrite.h"
#include "passes/signal_ranges.h"
#include "runtime/evaluator.h"

/* The tone's radians per sample: about 1 kHz at 16 kHz. It lies between FFT bins, so that no bin is exactly zero. */
#define TONE_STEP 0.39

enum {
    MOST_SAMPLES = 8,
    TONE_CALLS = 8 /* a model with state gets the tone this many times, as one call may not fill an FFT frame */
};

typedef struct tone_input {
    hx_type type;
    double amplitude;
} tone_input;

/* Generates samples whose audio inputs hold the tone. Other inputs keep their values from the first sample. */
typedef struct tone {
    hx_sample_set data;
    tone_input *inputs;
    size_t input_count;
} tone;

typedef struct measuring {
    const hx_graph *graph;
    hx_signal *signals;
    hx_evaluator evaluator;
    tone *tone;
} measuring;

static size_t audio_count(const hx_type *type) {
    return hx_dtype_is_float(type->dtype) || type->dtype == HX_I16 ? (size_t)hx_shape_count(&type->shape) : 0;
}

static hx_status read_at_level(const tone *t, double level, size_t index, void *const *inputs, hx_sample_info *info,
                               hx_error *error) {
    for (size_t i = 0; i < t->input_count; i++) memset(inputs[i], 0, hx_type_bytes(&t->inputs[i].type));
    if (t->data.count) HX_TRY(hx_read_sample(&t->data, 0, inputs, info, error));
    for (size_t i = 0; i < t->input_count; i++) {
        const tone_input *input = &t->inputs[i];
        for (size_t k = 0, count = audio_count(&input->type); k < count; k++)
            hx_store_real(input->type.dtype, inputs[i], k,
                          level * input->amplitude * cos(TONE_STEP * (double)(index * count + k)));
    }
    *info = (hx_sample_info){.starts_sequence = index == 0};
    return HX_OK;
}

static hx_status read_tone(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    return read_at_level(user, 1, index, inputs, info, error);
}

static hx_status read_silence(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    return read_at_level(user, 0, index, inputs, info, error);
}

/* Makes the tone, with an amplitude of 1, or of the data's peak if that is larger. NULL when out of memory. */
static tone *new_tone(const hx_graph *graph, const hx_sample_set *data) {
    tone *t = HX_NEW(&graph->ir->arena, tone, 1);
    tone_input *inputs = HX_NEW(&graph->ir->arena, tone_input, graph->input_count);
    if (!t || !inputs) return NULL;
    for (size_t i = 0; i < graph->input_count; i++)
        inputs[i] = (tone_input){graph->inputs[i]->type, graph->inputs[i]->type.dtype == HX_I16 ? INT16_MAX : 1};
    *t = (tone){*data, inputs, graph->input_count};
    return t;
}

static void raise_tone_to_data(measuring *m) {
    for (size_t i = 0; i < m->tone->input_count; i++) {
        tone_input *input = &m->tone->inputs[i];
        size_t count = hx_dtype_is_float(input->type.dtype) ? audio_count(&input->type) : 0;
        for (size_t k = 0; k < count; k++) {
            double magnitude = fabs(hx_load_real(input->type.dtype, m->evaluator.inputs[i], k));
            if (isfinite(magnitude)) input->amplitude = fmax(input->amplitude, magnitude);
        }
    }
}

/* Makes the watched values the graph's only outputs, so that the network itself usually need not run. */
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

static void note_magnitudes(const measuring *m) {
    for (size_t i = 0, output = 0; i < m->graph->value_count; i++) {
        hx_signal *signal = &m->signals[i];
        const float *data = signal->is_watched ? m->evaluator.outputs[output++] : NULL;
        for (int64_t k = 0, count = data ? hx_count(m->graph->values[i]) : 0; k < count; k++) {
            signal->least = fminf(signal->least, fabsf(data[k]));
            signal->largest = fmaxf(signal->largest, fabsf(data[k]));
        }
    }
}

static hx_status run_samples(measuring *m, const hx_sample_set *samples, hx_error *error) {
    for (size_t index = 0; index < HX_MIN(samples->count, MOST_SAMPLES); index++) {
        HX_TRY(hx_load_sample(samples, index, &m->evaluator, error));
        raise_tone_to_data(m);
        /* Skip a sample that fails as bad input, such as noise used as an index. Verification will report it. */
        hx_status status = hx_evaluator_run(&m->evaluator, NULL, NULL, error);
        if (status != HX_OK && status != HX_BAD_INPUT) return status;
        if (status == HX_OK) note_magnitudes(m);
    }
    return HX_OK;
}

hx_status hx_measure_signals(const hx_graph *graph, const hx_sample_set *samples, int threads, hx_signal *signals,
                             hx_sample_set *out_tone, hx_error *error) {
    bool watches = false, has_spectrum = false;
    for (size_t i = 0; i < graph->value_count; i++) {
        signals[i].least = INFINITY;
        watches |= signals[i].is_watched;
        has_spectrum |= signals[i].is_spectrum;
    }
    if (!watches && !has_spectrum) return HX_OK;
    measuring m = {graph, signals, .tone = new_tone(graph, samples)};
    if (!m.tone) return hx_fail_memory(error);
    hx_sample_set loud =
        hx_sample_set_of((hx_samples){.user = m.tone, graph->variable_count ? TONE_CALLS : 1, read_tone});
    hx_sample_set silence = hx_sample_set_of((hx_samples){.user = m.tone, 1, read_silence});
    if (has_spectrum) *out_tone = loud;

    hx_graph *part;
    HX_TRY(hx_rewrite(graph, &(hx_rewriter){.finish = give_watched_values, .user = &m}, &part, error));
    hx_status status = hx_evaluator_init(&m.evaluator, part, NULL, threads, error);
    if (status == HX_OK) status = run_samples(&m, samples, error);
    if (status == HX_OK) status = run_samples(&m, &silence, error);
    if (status == HX_OK) status = run_samples(&m, &loud, error);
    hx_evaluator_free(&m.evaluator);
    hx_graph_destroy(part);
    return status;
}
