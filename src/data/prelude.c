#include "data/prelude.h"

#include "data/state_types.h"

/* The most memory used to cache the state that preludes leave. Beyond it, the state is computed again when needed. */
#define MOST_KNOWN_BYTES ((size_t)512 << 20)

static size_t sequence_count(const hx_sequence_starts *starts) { return starts->count - 1; }

static size_t sequence_of(const hx_sequence_starts *starts, size_t call) {
    size_t first = 0, end = sequence_count(starts);
    while (first + 1 < end) {
        size_t middle = (first + end) / 2;
        *(starts->items[middle] <= call ? &first : &end) = middle;
    }
    return first;
}

/* A variable's contents. The graph that reads them may be from a later stage, and hold the variable in another type. */
typedef struct saved_variable {
    hx_type type;
    const void *data;
} saved_variable;

/* `state` maps the name of each variable to its saved_variable. */
static void read_state(const hx_table *state, const hx_graph *graph, void *const *variables) {
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *value = graph->variables[i].value;
        const saved_variable *saved = hx_table_get_text(state, value->name);
        if (saved) hx_convert_state(&value->type, variables[i], &saved->type, saved->data);
    }
}

static hx_status write_state(hx_table *state, const hx_graph *graph, void *const *variables, hx_error *error) {
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *value = graph->variables[i].value;
        if (!graph->variables[i].update) continue;
        saved_variable saved = {value->type, hx_arena_copy(state->arena, variables[i], hx_bytes(value), 1)};
        saved_variable *kept = saved.data ? hx_arena_copy(state->arena, &saved, 1, sizeof saved) : NULL;
        if (!kept || !hx_table_put_text(state, value->name, kept)) return hx_fail_memory(error);
    }
    return HX_OK;
}

static hx_status run_sequence(const hx_state_writer *writer, size_t sequence, hx_evaluator *evaluator,
                              hx_error *error) {
    const size_t *bounds = writer->starts.items + sequence % sequence_count(&writer->starts);
    for (size_t call = bounds[0]; call < bounds[1]; call++) {
        HX_TRY(writer->samples.read(writer->samples.user, call, evaluator->inputs, &(hx_sample_info){0}, error));
        HX_TRY(hx_evaluator_run(evaluator, NULL, NULL, error));
    }
    return HX_OK;
}

static hx_status run_writer(const hx_prelude *prelude, const hx_state_writer *writer, size_t sequence, hx_table *state,
                            hx_error *error) {
    hx_evaluator evaluator;
    hx_status status =
        hx_evaluator_init(&evaluator, writer->graph, &(hx_cpu_options){.maps_weights = true}, prelude->threads, error);
    if (status == HX_OK) {
        evaluator.run_partition = prelude->run_partition;
        evaluator.partition_user = prelude->user;
        read_state(state, writer->graph, evaluator.variables);
        status = run_sequence(writer, sequence, &evaluator, error);
    }
    if (status == HX_OK) status = write_state(state, writer->graph, evaluator.variables, error);
    hx_evaluator_free(&evaluator);
    if (status != HX_OK) hx_error_prefix(error, "filling the state first");
    return status;
}

static size_t state_bytes(const hx_prelude *prelude) {
    size_t bytes = 0;
    for (size_t i = 0; i < prelude->writers.count; i++) {
        const hx_graph *graph = prelude->writers.items[i].graph;
        for (size_t k = 0; k < graph->variable_count; k++)
            bytes += graph->variables[k].update ? hx_bytes(graph->variables[k].value) : 0;
    }
    return bytes;
}

static hx_status compute_state(const hx_prelude *prelude, size_t sequence, bool is_opening, hx_table *state,
                               hx_error *error) {
    for (size_t i = 0; i < prelude->writers.count; i++) {
        const hx_state_writer *writer = &prelude->writers.items[i];
        if (!is_opening || !writer->is_prefill) HX_TRY(run_writer(prelude, writer, sequence, state, error));
    }
    return HX_OK;
}

/* A key for `known_states`. Sequences get the same key if the same calls of other methods run before them. */
static uint64_t state_key(const hx_prelude *prelude, size_t sequence, bool is_opening) {
    uint64_t key = is_opening;
    for (size_t i = 0; i < prelude->writers.count; i++)
        key = hx_hash(&(size_t){sequence % sequence_count(&prelude->writers.items[i].starts)}, sizeof(size_t), key);
    return key;
}

hx_status hx_prelude_run(hx_prelude *prelude, size_t call, const hx_graph *graph, void *const *variables,
                         hx_error *error) {
    bool is_opening = call < prelude->opening_count;
    size_t sequence = is_opening ? call : sequence_of(&prelude->starts, call - prelude->opening_count);
    uint64_t key = state_key(prelude, sequence, is_opening);
    hx_table *state = hx_table_get(&prelude->known_states, key);
    if (state) {
        read_state(state, graph, variables);
        return HX_OK;
    }

    hx_arena scratch = {.host = prelude->arena->host};
    prelude->known_bytes += state_bytes(prelude);
    bool keeps = prelude->known_bytes <= MOST_KNOWN_BYTES;
    hx_table empty = {.arena = keeps ? prelude->arena : &scratch};
    state = hx_arena_copy(empty.arena, &empty, 1, sizeof empty);
    hx_status status = state ? compute_state(prelude, sequence, is_opening, state, error) : hx_fail_memory(error);
    if (status == HX_OK && keeps && !hx_table_put(&prelude->known_states, key, state)) status = hx_fail_memory(error);
    if (status == HX_OK) read_state(state, graph, variables);
    hx_arena_free(&scratch);
    return status;
}

hx_prelude *hx_prelude_copy(hx_arena *arena, const hx_prelude *prelude) {
    hx_prelude *copy = hx_arena_copy(arena, prelude, 1, sizeof *prelude);
    if (!copy) return NULL;
    copy->arena = arena;
    copy->known_states = (hx_table){.arena = arena};
    copy->known_bytes = 0;
    copy->writers.items = hx_arena_copy(arena, prelude->writers.items, prelude->writers.count, sizeof(hx_state_writer));
    copy->writers.capacity = copy->writers.count;
    return copy->writers.items ? copy : NULL;
}
