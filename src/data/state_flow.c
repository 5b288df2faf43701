#include "data/state_flow.h"

#include <string.h>

#include "data/prelude.h"
#include "ir/cache.h"
#include "ir/rewrite.h"

#define MOST_OPENINGS 4
#define NO_METHOD SIZE_MAX

typedef struct flow {
    hx_ir *ir;
    const hx_method *methods;
    const hx_method_samples *unlinked; /* the samples as they were given */
    size_t count;
    int threads;
    const hx_graph **copies; /* by method: its graph without outputs, made when first needed */
    bool *is_listed;         /* by method: it is already in the prelude that is being made */
} flow;

typedef enum purpose { CALIBRATING, CHECKING, CHECKING_SAVED_SAMPLE } purpose;

/* A method's samples, with opening calls in front. An opening call repeats the first call of a sequence, at position 0
 * of an empty cache. Calibration needs these, since a language model's activations are many times larger at position 0,
 * and a short prompt goes straight to `decode`. */
typedef struct linked_source {
    hx_samples own;
    const hx_prelude *prelude;
    const hx_graph *graph;
    bool *is_position;      /* by value id: the cache's positions are computed from it */
    int64_t first_position; /* if not 0, the calls are shifted to start here, after the prefill */
} linked_source;

static const hx_variable *find_variable(const hx_graph *graph, const char *name) {
    for (size_t i = 0; i < graph->variable_count; i++)
        if (strcmp(graph->variables[i].value->name, name) == 0) return &graph->variables[i];
    return NULL;
}

static int64_t rows_written(const hx_node *write) { return write ? hx_dim(write->in[2], write->attr.index.axis) : 0; }

/* Whether `method` writes more cache rows in a call than `other`. If either writes none, their MACs are compared. */
static bool does_more(const flow *f, size_t method, size_t other) {
    int64_t rows = rows_written(hx_first_cache_write(f->methods[method].graph));
    int64_t other_rows = rows_written(hx_first_cache_write(f->methods[other].graph));
    return rows && other_rows ? rows > other_rows
                              : hx_graph_macs(f->methods[method].graph) > hx_graph_macs(f->methods[other].graph);
}

/* The method that should write a variable before `reader` runs. An encoder writes state that the reader only reads, or
 * overwrites it whole. A prefill reads and updates the state, as the reader does. */
static size_t find_writer(const flow *f, size_t reader, const hx_variable *read, bool wants_prefill) {
    size_t best = NO_METHOD;
    for (size_t m = 0; m < f->count && read->value->use_count > 0; m++) {
        const hx_variable *written = m == reader ? NULL : find_variable(f->methods[m].graph, read->value->name);
        if (!written || !written->update || hx_is_constant(written->update) || !f->unlinked[m].check.count) continue;
        bool is_prefill = read->update && written->value->use_count > 0;
        if (is_prefill != wants_prefill || (is_prefill && !does_more(f, m, reader))) continue;
        if (best == NO_METHOD || does_more(f, m, best)) best = m;
    }
    return best;
}

static size_t find_prefill(const flow *f, size_t reader) {
    const hx_graph *graph = f->methods[reader].graph;
    size_t found = NO_METHOD;
    for (size_t i = 0; i < graph->variable_count && found == NO_METHOD; i++)
        found = find_writer(f, reader, &graph->variables[i], true);
    return found;
}

/* A call that cannot affect the next is a sequence by itself. */
static hx_status list_sequences(const flow *f, size_t method, hx_samples samples, hx_sequence_starts *starts,
                                hx_error *error) {
    const hx_graph *graph = f->methods[method].graph;
    hx_arena scratch = {.host = f->ir->arena.host};
    void **inputs = hx_buffers_for(&scratch, graph->inputs, graph->input_count);
    hx_status status = inputs ? HX_OK : hx_fail_memory(error);
    for (size_t i = 0; i <= samples.count && status == HX_OK; i++) {
        hx_sample_info info = {.starts_sequence = i == 0 || i == samples.count || !hx_carries_state(graph)};
        if (!info.starts_sequence) status = samples.read(samples.user, i, inputs, &info, error);
        if (status == HX_OK && info.starts_sequence && !HX_PUSH(&f->ir->arena, starts, i))
            status = hx_fail_memory(error);
    }
    hx_arena_free(&scratch);
    return status;
}

static int64_t longest_sequence(const hx_sequence_starts *starts) {
    size_t longest = 0;
    for (size_t i = 1; i < starts->count; i++) longest = HX_MAX(longest, starts->items[i] - starts->items[i - 1]);
    return (int64_t)longest;
}

/* Copies a method's graph for the prelude to keep, since each stage of the compile replaces the method's own. */
static hx_status copy_graph(const flow *f, size_t method, const hx_graph **out_copy, hx_error *error) {
    if (!f->copies[method]) {
        hx_graph bare = *f->methods[method].graph, *copy;
        bare.output_count = 0;
        HX_TRY(hx_rewrite(&bare, &(hx_rewriter){.verbatim = true}, &copy, error));
        if (!hx_ir_adopt(f->ir, copy)) return hx_fail_memory(error);
        f->copies[method] = copy;
    }
    *out_copy = f->copies[method];
    return HX_OK;
}

/* The samples that a writer runs on: its --input data if the reader is on --input too, else its calibration data. */
static hx_samples samples_of_writer(const flow *f, size_t writer, bool follows_inputs) {
    const hx_method_samples *samples = &f->unlinked[writer];
    bool checks = (follows_inputs && samples->check_is_given) || !samples->calibration.count;
    return hx_sample_set_calls(checks ? &samples->check : &samples->calibration);
}

static hx_status describe_writer(const flow *f, size_t method, bool follows_inputs, hx_state_writer *out,
                                 hx_error *error) {
    *out = (hx_state_writer){method, .samples = samples_of_writer(f, method, follows_inputs)};
    HX_TRY(copy_graph(f, method, &out->graph, error));
    return list_sequences(f, method, out->samples, &out->starts, error);
}

/* Lists the encoders that `reader` depends on, each after the encoders that it depends on in turn. */
static hx_status add_encoders(const flow *f, size_t reader, bool follows_inputs, hx_prelude *prelude, hx_error *error) {
    const hx_graph *graph = f->methods[reader].graph;
    f->is_listed[reader] = true;
    for (size_t i = 0; i < graph->variable_count; i++) {
        size_t method = find_writer(f, reader, &graph->variables[i], false);
        if (method == NO_METHOD || f->is_listed[method]) continue;
        HX_TRY(add_encoders(f, method, follows_inputs, prelude, error));
        hx_state_writer writer;
        HX_TRY(describe_writer(f, method, follows_inputs, &writer, error));
        if (!HX_PUSH(prelude->arena, &prelude->writers, writer)) return hx_fail_memory(error);
    }
    return HX_OK;
}

/* Flags each value that a cache write's positions are computed from. Returns whether any of those is state. */
static bool trace_positions(const hx_graph *graph, const hx_node *write, bool *is_position) {
    bool from_state = false;
    is_position[write->in[1]->id] = true;
    for (size_t id = write->in[1]->id + 1; id-- > 0;) {
        const hx_value *value = graph->values[id];
        from_state |= is_position[id] && value->role == HX_STATE;
        for (int k = 0; is_position[id] && value->producer && k < value->producer->input_count; k++)
            is_position[value->producer->in[k]->id] = true;
    }
    return from_state;
}

static hx_status add_prefill(const flow *f, size_t method, purpose use, bool follows_inputs, linked_source *source,
                             hx_prelude *prelude, hx_error *error) {
    hx_state_writer writer;
    HX_TRY(describe_writer(f, method, follows_inputs, &writer, error));
    writer.is_prefill = true;
    const hx_node *write = hx_first_cache_write(source->graph);
    if (write) {
        int64_t length = hx_dim(write->in[0], write->attr.index.axis), rows = rows_written(write);
        int64_t filled = longest_sequence(&writer.starts) * rows_written(hx_first_cache_write(writer.graph));
        bool counts_in_state = trace_positions(source->graph, write, source->is_position);
        /* If the position is kept in state, skip the prefill when it and this method would overflow the cache. */
        if (counts_in_state && filled + longest_sequence(&prelude->starts) * rows > length) return HX_OK;
        if (use == CHECKING_SAVED_SAMPLE) source->first_position = HX_MIN(filled, length - rows);
    }
    if (use != CHECKING) prelude->opening_count = HX_MIN(prelude->starts.count - 1, MOST_OPENINGS);
    HX_TRY(add_encoders(f, method, follows_inputs, prelude, error));
    return HX_PUSH(prelude->arena, &prelude->writers, writer) ? HX_OK : hx_fail_memory(error);
}

static bool is_run_of_positions(const hx_value *input, const void *data) {
    bool is_run = input->type.dtype == HX_I32 || input->type.dtype == HX_I64;
    for (size_t i = 1; is_run && i < (size_t)hx_count(input); i++)
        is_run = hx_load_real(input->type.dtype, data, i) == hx_load_real(input->type.dtype, data, 0) + (double)i;
    return is_run;
}

static void move_positions(const linked_source *source, void *const *inputs, int64_t first) {
    for (size_t i = 0; i < source->graph->input_count; i++) {
        const hx_value *input = source->graph->inputs[i];
        if (!source->is_position[input->id] || !is_run_of_positions(input, inputs[i])) continue;
        for (int64_t k = 0; k < hx_count(input); k++) hx_store_int(input->type.dtype, inputs[i], (size_t)k, first + k);
    }
}

static hx_status read_linked(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    const linked_source *source = user;
    const hx_prelude *prelude = source->prelude;
    bool is_opening = index < prelude->opening_count;
    size_t call = is_opening ? prelude->starts.items[index] : index - prelude->opening_count;
    HX_TRY(source->own.read(source->own.user, call, inputs, info, error));
    bool each_call_starts = prelude->starts.count > source->own.count;
    info->starts_sequence |= index <= prelude->opening_count || each_call_starts;
    if (is_opening || source->first_position) move_positions(source, inputs, is_opening ? 0 : source->first_position);
    return HX_OK;
}

static bool has_writer(const flow *f, size_t method) {
    const hx_graph *graph = f->methods[method].graph;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (find_writer(f, method, &graph->variables[i], false) != NO_METHOD) return true;
    return find_prefill(f, method) != NO_METHOD;
}

static hx_status link_set(const flow *f, size_t method, const hx_sample_set *own, purpose use, hx_sample_set *out,
                          hx_error *error) {
    if (!own->count) return HX_OK;
    hx_arena *arena = &f->ir->arena;
    hx_prelude *prelude = HX_NEW(arena, hx_prelude, 1);
    linked_source *source = HX_NEW(arena, linked_source, 1);
    if (!prelude || !source) return hx_fail_memory(error);
    *prelude = (hx_prelude){arena, .threads = f->threads, .known_states.arena = arena};
    *source = (linked_source){hx_sample_set_calls(own), prelude};
    HX_TRY(copy_graph(f, method, &source->graph, error));
    source->is_position = HX_NEW(arena, bool, source->graph->value_count);
    if (!source->is_position) return hx_fail_memory(error);
    HX_TRY(list_sequences(f, method, source->own, &prelude->starts, error));

    bool follows_inputs = use == CHECKING && f->unlinked[method].check_is_given;
    size_t prefill = find_prefill(f, method);
    memset(f->is_listed, 0, f->count);
    HX_TRY(add_encoders(f, method, follows_inputs, prelude, error));
    if (prefill != NO_METHOD && !f->is_listed[prefill])
        HX_TRY(add_prefill(f, prefill, use, follows_inputs, source, prelude, error));
    *out = hx_sample_set_of((hx_samples){sizeof(hx_samples), source, prelude->opening_count + own->count, read_linked});
    out->prelude = prelude;
    return HX_OK;
}

hx_status hx_link_methods(hx_module *module, hx_method_samples *samples, int threads, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    size_t count = module->methods.count;
    const hx_method_samples *unlinked = hx_arena_copy(arena, samples, count, sizeof *samples);
    flow f = {&module->ir,
              module->methods.items,
              unlinked,
              count,
              threads,
              HX_NEW(arena, const hx_graph *, count),
              HX_NEW(arena, bool, count)};
    if (!unlinked || !f.copies || !f.is_listed) return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++) {
        if (!has_writer(&f, m)) continue;
        purpose check = hx_has_only_saved_sample(&unlinked[m]) ? CHECKING_SAVED_SAMPLE : CHECKING;
        HX_TRY(link_set(&f, m, &unlinked[m].calibration, CALIBRATING, &samples[m].calibration, error));
        HX_TRY(link_set(&f, m, &unlinked[m].check, check, &samples[m].check, error));
    }
    return HX_OK;
}
