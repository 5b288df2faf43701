#include "compilation/sequences.h"

#include <string.h>

#include "ir/cache.h"
#include "ir/rewrite.h"
#include "runtime/program.h"

#define MOST_OPENINGS 4

typedef struct sequences {
    hx_samples samples;
    HX_LIST(size_t) starts; /* and then the number of samples */
    size_t longest;
} sequences;

/* One of a method's sets of samples. Its sequences follow the lead's in turn, going round if there are more.
 *
 * Before them come the openings: the first calls of some, moved to position 0 of an empty cache. A language model's
 * first position has activations many times those of any other, and a short prompt goes to decode from its start. */
typedef struct led_samples {
    sequences own, lead;
    size_t openings, lead_method;
    const hx_graph *graph, *lead_graph; /* without outputs */
    bool *places_rows;                  /* by id in `graph` */
    int64_t moved_to; /* the position of a saved sample, which is not made to follow anything; else 0 */
    int threads;
} led_samples;

static bool is_run_of_positions(const hx_value *input, const void *data) {
    bool is_run = input->type.dtype == HX_I32 || input->type.dtype == HX_I64;
    for (size_t i = 1; is_run && i < (size_t)hx_count(input); i++)
        is_run = hx_load_real(input->type.dtype, data, i) == hx_load_real(input->type.dtype, data, 0) + (double)i;
    return is_run;
}

static void move_positions(const led_samples *led, void *const *inputs, int64_t first) {
    for (size_t i = 0; i < led->graph->input_count; i++) {
        const hx_value *input = led->graph->inputs[i];
        if (!led->places_rows[input->id] || !is_run_of_positions(input, inputs[i])) continue;
        for (int64_t k = 0; k < hx_count(input); k++) hx_store_int(input->type.dtype, inputs[i], (size_t)k, first + k);
    }
}

static hx_status read_led(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    const led_samples *led = user;
    const hx_samples *own = &led->own.samples;
    bool opens = index < led->openings;
    HX_TRY(own->read(own->user, opens ? led->own.starts.items[index] : index - led->openings, inputs, info, error));
    info->starts_sequence |= index <= led->openings;
    if (opens || led->moved_to) move_positions(led, inputs, opens ? 0 : led->moved_to);
    return HX_OK;
}

/* NULL for a sample that follows nothing. */
static const led_samples *lead_of(const hx_samples *samples, size_t index) {
    const led_samples *led = samples->read == read_led ? samples->user : NULL;
    return led && index >= led->openings ? led : NULL;
}

static const hx_variable *find_variable(const hx_graph *graph, const char *name) {
    for (size_t i = 0; i < graph->variable_count; i++)
        if (strcmp(graph->variables[i].value->name, name) == 0) return &graph->variables[i];
    return NULL;
}

static int64_t rows_written(const hx_node *write) { return write ? hx_dim(write->in[2], write->attr.index.axis) : 0; }

/* How two methods write the cache that they share. */
typedef struct pairing {
    size_t own, lead, variable;
    int64_t lead_rows; /* in one call; 0 if the method has no lead */
} pairing;

static pairing find_lead(const hx_compilation *c, size_t method) {
    pairing found = {method};
    const hx_graph *graph = c->module.methods.items[method].graph;
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_variable *own = &graph->variables[i];
        const hx_node *write = hx_cache_write(own);
        for (size_t m = 0; write && m < c->module.methods.count; m++) {
            const hx_variable *theirs = find_variable(c->module.methods.items[m].graph, own->value->name);
            const hx_node *lead_write = theirs && c->work[m].check.count ? hx_cache_write(theirs) : NULL;
            if (rows_written(lead_write) > HX_MAX(rows_written(write), found.lead_rows))
                found = (pairing){method, m, (size_t)own->value->result, rows_written(lead_write)};
        }
        if (found.lead_rows) break;
    }
    return found;
}

/* Marks all that the write's positions are computed from, and says whether any of it is state. */
static bool trace_positions(const hx_graph *graph, const hx_node *write, bool *places_rows) {
    bool from_state = false;
    places_rows[write->in[1]->id] = true;
    for (size_t id = write->in[1]->id + 1; id-- > 0;) {
        const hx_value *value = graph->values[id];
        from_state |= places_rows[id] && value->role == HX_STATE;
        for (int k = 0; places_rows[id] && value->producer && k < value->producer->input_count; k++)
            places_rows[value->producer->in[k]->id] = true;
    }
    return from_state;
}

static hx_status list_sequences(hx_arena *arena, const hx_graph *graph, sequences *s, hx_error *error) {
    hx_arena scratch = {.host = arena->host};
    void **inputs = hx_buffers_for(&scratch, graph->inputs, graph->input_count);
    hx_status status = inputs ? HX_OK : hx_fail_memory(error);
    for (size_t i = 0; i <= s->samples.count && status == HX_OK; i++) {
        hx_sample_info info = {.starts_sequence = i == s->samples.count};
        if (i < s->samples.count) status = s->samples.read(s->samples.user, i, inputs, &info, error);
        if (i > 0 && !info.starts_sequence) continue;
        if (i > 0) s->longest = HX_MAX(s->longest, i - s->starts.items[s->starts.count - 1]);
        if (status == HX_OK && !HX_PUSH(arena, &s->starts, i)) status = hx_fail_memory(error);
    }
    hx_arena_free(&scratch);
    return status;
}

/* The copy lasts as long as the compile, while the method's own graph is replaced by each stage. */
static hx_status keep_copy(const hx_graph *graph, const hx_graph **out_copy, hx_error *error) {
    hx_graph bare = *graph, *copy;
    bare.output_count = 0;
    HX_TRY(hx_rewrite(&bare, &(hx_rewriter){0}, &copy, error));
    *out_copy = copy;
    return hx_ir_adopt(graph->ir, copy) ? HX_OK : hx_fail_memory(error);
}

typedef enum purpose { CALIBRATING, CHECKING, CHECKING_SAVED_SAMPLE } purpose;

static hx_status link_samples(hx_compilation *c, pairing pair, hx_samples *samples, hx_samples lead, purpose use,
                              hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    led_samples *led = HX_NEW(arena, led_samples, 1);
    if (!led) return hx_fail_memory(error);
    *led = (led_samples){{*samples}, {lead}, .lead_method = pair.lead, .threads = c->options.threads};
    HX_TRY(keep_copy(c->module.methods.items[pair.own].graph, &led->graph, error));
    HX_TRY(keep_copy(c->module.methods.items[pair.lead].graph, &led->lead_graph, error));
    HX_TRY(list_sequences(arena, led->graph, &led->own, error));
    HX_TRY(list_sequences(arena, led->lead_graph, &led->lead, error));
    led->places_rows = HX_NEW(arena, bool, led->graph->value_count);
    if (!led->places_rows) return hx_fail_memory(error);

    const hx_node *write = hx_cache_write(&led->graph->variables[pair.variable]);
    int64_t length = hx_dim(write->in[0], write->attr.index.axis), rows = rows_written(write);
    int64_t filled = (int64_t)led->lead.longest * pair.lead_rows;
    bool counts_in_state = trace_positions(led->graph, write, led->places_rows);
    /* Data that a fresh counter has room for must not fail for coming second. */
    if (counts_in_state && filled + (int64_t)led->own.longest * rows > length) return HX_OK;
    if (use != CHECKING) led->openings = HX_MIN(led->own.starts.count - 1, MOST_OPENINGS);
    if (use == CHECKING_SAVED_SAMPLE) led->moved_to = HX_MIN(filled, length - rows);
    *samples = (hx_samples){sizeof *samples, led, led->openings + samples->count, read_led};
    return HX_OK;
}

static hx_status link_method(hx_compilation *c, pairing pair, hx_error *error) {
    hx_method_work *work = &c->work[pair.own];
    const hx_method_work *lead = &c->work[pair.lead];
    hx_samples lead_calibration = lead->calibration.count ? lead->calibration : lead->check;
    purpose check = work->check_is_given || work->calibration.count ? CHECKING : CHECKING_SAVED_SAMPLE;
    if (work->calibration.count)
        HX_TRY(link_samples(c, pair, &work->calibration, lead_calibration, CALIBRATING, error));
    if (!work->check.count) return HX_OK;
    bool follows_check = work->check_is_given && lead->check_is_given;
    return link_samples(c, pair, &work->check, follows_check ? lead->check : lead_calibration, check, error);
}

hx_status hx_stage_link_sequences(hx_compilation *c, hx_error *error) {
    for (size_t m = 0; m < c->module.methods.count && !c->options.trainable.count; m++) {
        pairing pair = find_lead(c, m);
        if (pair.lead_rows) HX_TRY(link_method(c, pair, error));
    }
    return HX_OK;
}

typedef hx_status call_fn(void *user, const led_samples *led, hx_error *error);

/* Reads each sample of the lead's sequence into `inputs`, and calls it. */
static hx_status run_lead(const led_samples *led, size_t index, void *const *inputs, call_fn *call, void *user,
                          hx_error *error) {
    size_t sequence = 0;
    while (led->own.starts.items[sequence + 1] <= index - led->openings) sequence++;
    const size_t *bounds = led->lead.starts.items + sequence % (led->lead.starts.count - 1);
    hx_status status = HX_OK;
    for (size_t i = bounds[0]; i < bounds[1] && status == HX_OK; i++) {
        status = led->lead.samples.read(led->lead.samples.user, i, inputs, &(hx_sample_info){0}, error);
        if (status == HX_OK) status = call(user, led, error);
    }
    if (status != HX_OK) hx_error_prefix(error, "filling the cache first");
    return status;
}

static hx_status call_evaluator(void *evaluator, const led_samples *led, hx_error *error) {
    (void)led;
    return hx_evaluator_run(evaluator, NULL, NULL, error);
}

hx_status hx_lead_into_variables(const hx_samples *samples, size_t index, const hx_graph *graph, void *const *variables,
                                 hx_error *error) {
    const led_samples *led = lead_of(samples, index);
    if (!led) return HX_OK;
    hx_evaluator lead;
    hx_status status =
        hx_evaluator_init(&lead, led->lead_graph, &(hx_cpu_options){.maps_weights = true}, led->threads, error);
    if (status == HX_OK) status = run_lead(led, index, lead.inputs, call_evaluator, &lead, error);
    for (size_t i = 0; i < graph->variable_count && status == HX_OK; i++) {
        const hx_variable *theirs = find_variable(led->lead_graph, graph->variables[i].value->name);
        if (theirs) memcpy(variables[i], lead.variables[theirs->value->result], hx_bytes(theirs->value));
    }
    hx_evaluator_free(&lead);
    return status;
}

hx_status hx_start_sequence(hx_evaluator *evaluator, const hx_samples *samples, size_t index, hx_error *error) {
    hx_evaluator_reset(evaluator);
    return hx_lead_into_variables(samples, index, evaluator->graph, evaluator->variables, error);
}

typedef struct session_call {
    hx_session *session;
    hx_input *inputs;
    hx_output *discarded;
    size_t output_count;
} session_call;

static hx_status call_session(void *user, const led_samples *led, hx_error *error) {
    const session_call *call = user;
    return hx_session_run(call->session, led->lead_method, call->inputs, led->lead_graph->input_count, call->discarded,
                          call->output_count, error);
}

hx_status hx_lead_into_session(const hx_samples *samples, size_t index, hx_session *session, hx_error *error) {
    const led_samples *led = lead_of(samples, index);
    if (!led) return HX_OK;
    const hx_graph *graph = led->lead_graph;
    hx_arena arena = {.host = hx_graph_host(graph)};
    size_t output_count = hx_program_method(session->program, led->lead_method)->output_count;
    session_call call = {session, HX_NEW(&arena, hx_input, graph->input_count), HX_NEW(&arena, hx_output, output_count),
                         output_count};
    void **inputs = hx_buffers_for(&arena, graph->inputs, graph->input_count);
    hx_status status = call.inputs && call.discarded && inputs ? HX_OK : hx_fail_memory(error);
    for (size_t i = 0; i < graph->input_count && status == HX_OK; i++)
        call.inputs[i] = (hx_input){inputs[i], hx_bytes(graph->inputs[i])};
    if (status == HX_OK) status = run_lead(led, index, inputs, call_session, &call, error);
    hx_arena_free(&arena);
    return status;
}
