#include "npu/partition/examination.h"

#include "npu/partition/lengths.h"

/* In a strict check, many nodes' small errors can add up to a failure. Only a run this short is moved to the CPU. */
#define MOST_NODES_MOVED_FOR_ACCURACY 8

hx_status hx_examination_init(hx_examination *exam, hx_warnings *warnings, hx_placement *placement, hx_node_run run,
                              const hx_prediction_options *prediction, hx_error *error) {
    *exam = (hx_examination){warnings, placement, run, *prediction, .arena.host = placement->arena.host};
    exam->contents.arena = &exam->arena;
    exam->is_reached = HX_NEW(&exam->arena, bool, run.count);
    if (!exam->is_reached) return hx_fail_memory(error);
    exam->is_reached[0] = true;
    return HX_OK;
}

void hx_examination_free(hx_examination *exam) { hx_arena_free(&exam->arena); }

hx_status hx_examination_give(hx_examination *exam, const hx_value *value, const void *data, hx_error *error) {
    return hx_table_put(&exam->contents, value->id, (void *)data) ? HX_OK : hx_fail_memory(error);
}

static const void **operands_of(const hx_examination *exam, const hx_body *body, hx_arena *arena) {
    const void **in = HX_NEW(arena, const void *, body->graph->input_count);
    for (size_t i = 0; in && i < body->graph->input_count; i++)
        in[i] = hx_table_get(&exam->contents, body->operands[i]->id);
    return in;
}

static hx_status predict_body(hx_examination *exam, const hx_body *body, hx_error *error) {
    const hx_graph *graph = body->graph;
    const void **in = operands_of(exam, body, &exam->arena);
    void **out = hx_buffers_for(&exam->arena, graph->outputs, graph->output_count);
    if (!in || !out) return hx_fail_memory(error);
    HX_TRY(hx_predict(graph, in, out, exam->prediction.threads, error));
    for (size_t i = 0; i < graph->output_count; i++) HX_TRY(hx_examination_give(exam, body->results[i], out[i], error));
    return HX_OK;
}

/* Computes on the CPU the inputs of the nodes from index `place` on, resuming from the nearest index done before. */
static hx_status reach(hx_examination *exam, size_t place, hx_error *error) {
    size_t from = place;
    while (!exam->is_reached[from]) from--;
    if (from == place) return HX_OK;
    hx_body body;
    hx_status status =
        hx_body_extract(exam->placement->graph->ir, hx_subrun(exam->run, from, place), NULL, &body, error);
    if (status == HX_OK) status = predict_body(exam, &body, error);
    hx_body_free(&body);
    exam->is_reached[place] = status == HX_OK;
    return status;
}

/* Emulates `body`, and compares it with the CPU. HX_UNSUPPORTED means untested: QNN cannot prepare the part alone. */
static hx_status emulate_and_check(hx_examination *exam, const hx_body *body, hx_arena *arena, hx_error *error) {
    const hx_graph *graph = body->graph;
    const void **in = operands_of(exam, body, arena);
    void **out = hx_buffers_for(arena, graph->outputs, graph->output_count);
    if (!in || !out) return hx_fail_memory(error);
    const hx_preparer_tally *tally = hx_preparer_get_tally(exam->prediction.preparer);
    size_t failed_runs = tally->failed_runs;
    hx_status status = hx_preparer_emulate(exam->prediction.preparer, graph, in, out, error);
    if (status == HX_OK) return hx_check_prediction(&exam->prediction, graph, in, out, error);
    if (tally->failed_runs == failed_runs) return hx_is_refusal(status) ? HX_UNSUPPORTED : status;
    hx_error_prefix(error, "it fails on the emulator");
    return status;
}

static hx_status test_stretch(void *user, hx_node_run stretch, const hx_body *body, hx_error *error) {
    hx_examination *exam = user;
    if (body->graph->input_count == 0) return hx_fail(error, HX_UNSUPPORTED, "QNN takes no graph without inputs");
    HX_TRY(hx_progress(exam->arena.host, "searching for a fault on the emulator", 0, 0, error));
    HX_TRY(reach(exam, (size_t)(stretch.nodes - exam->run.nodes), error));
    hx_arena arena = {.host = exam->arena.host};
    hx_status status = emulate_and_check(exam, body, &arena, error);
    hx_arena_free(&arena);
    return status;
}

hx_status hx_repair_run(hx_examination *exam, hx_node_run stretch, const hx_error *failure, hx_error *error) {
    hx_log(exam->arena.host, HX_LOG_INFO, "searching %zu nodes for the cause of: %s", stretch.count, failure->message);
    hx_bisection search = {exam->warnings, exam->placement, test_stretch, exam, .unsupported_passes = true};
    if (exam->prediction.is_strict) search.most_moved_nodes = MOST_NODES_MOVED_FOR_ACCURACY;
    hx_status status = hx_bisect(&search, stretch, failure, error);
    exam->changed |= search.changed;
    return status;
}

hx_status hx_examine_run(hx_examination *exam, hx_node_run stretch, bool *out_failed, hx_error *error) {
    hx_error failure;
    hx_status status = hx_test_run(exam->placement, stretch, test_stretch, exam, &failure);
    *out_failed = status == HX_QNN_ERROR;
    return *out_failed ? hx_repair_run(exam, stretch, &failure, error) : hx_unless_fatal(status, &failure, error);
}

hx_status hx_examine_length(hx_examination *exam, int64_t length, hx_error *error) {
    hx_node_run attention = hx_first_attention(exam->run);
    hx_body body;
    hx_error failure;
    hx_status status = hx_body_extract(exam->placement->graph->ir, attention, exam->placement->nodes, &body, &failure);
    if (status == HX_OK) status = hx_shorten_attention(&body.graph, length, &failure);
    if (status == HX_OK) status = test_stretch(exam, attention, &body, &failure);
    hx_body_free(&body);
    if (status != HX_QNN_ERROR) return hx_unless_fatal(status, &failure, error);
    exam->placement->keeps_whole_length = true;
    hx_warn(exam->warnings, "%s attends over its whole cache in each call, since at a length of %lld %s",
            exam->placement->method, (long long)length, failure.message);
    return HX_OK;
}
