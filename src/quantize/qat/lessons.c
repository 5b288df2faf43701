#include "quantize/qat/lessons.h"

#include <string.h>

#include "data/target.h"

/* The most memory for the float graph's results. Those of further calls are computed again each time. */
#define MOST_KNOWN_BYTES ((size_t)1 << 30)

hx_status hx_lessons_init(hx_lessons *lessons, const hx_quantizer *q, hx_objective *objective,
                          const hx_qat_options *options, hx_error *error) {
    *lessons = (hx_lessons){{.host = q->arena.host}, objective, options};
    hx_arena *arena = &lessons->arena;
    size_t count = q->graph->input_count;
    void **inputs = hx_buffers_for(arena, q->graph->inputs, count);
    lessons->buffers = HX_NEW(arena, void *, count + 1);
    if (!inputs || !lessons->buffers) return hx_fail_memory(error);
    memcpy((void *)lessons->buffers, (const void *)inputs, count * sizeof *inputs);
    if (options->loss) {
        hx_type target = hx_target_type(options->loss, &q->graph->outputs[0]->type.shape);
        objective->goals.items->expected = lessons->buffers[count] = hx_arena_alloc(arena, 1, hx_type_bytes(&target));
        return lessons->buffers[count] ? HX_OK : hx_fail_memory(error);
    }
    for (size_t i = 0; i < objective->goals.count; i++)
        lessons->float_count += (size_t)hx_shape_count(&objective->goals.items[i].type.shape);
    hx_precision *in_float = HX_NEW(arena, hx_precision, q->graph->node_count);
    lessons->known = HX_NEW(arena, float *, options->held_out.count + options->training.count);
    lessons->spare = HX_NEW(arena, float, lessons->float_count);
    if (!in_float || !lessons->known || !lessons->spare) return hx_fail_memory(error);
    hx_value_list extra = {objective->extra.items, objective->extra.count};
    HX_TRY(hx_encode_graph(q, in_float, extra, &lessons->float_graph, error));
    HX_TRY(hx_evaluator_init(&lessons->teacher, lessons->float_graph, NULL, q->options.threads, error));
    lessons->teacher.inputs = lessons->buffers;
    return HX_OK;
}

void hx_lessons_free(hx_lessons *lessons) {
    hx_evaluator_free(&lessons->teacher);
    hx_graph_destroy(lessons->float_graph);
    hx_arena_free(&lessons->arena);
}

hx_status hx_load_lesson(hx_lessons *lessons, bool is_held_out, size_t call, hx_error *error) {
    const hx_qat_options *options = lessons->options;
    HX_TRY(hx_read_sample(is_held_out ? &options->held_out : &options->training, call, lessons->buffers, NULL, error));
    if (options->loss) return HX_OK;
    float **known = &lessons->known[is_held_out ? call : options->held_out.count + call];
    bool is_new = !*known;
    if (is_new) HX_TRY(hx_evaluator_run(&lessons->teacher, NULL, NULL, error));
    if (is_new && lessons->known_bytes < MOST_KNOWN_BYTES) {
        lessons->known_bytes += lessons->float_count * sizeof(float);
        if (!(*known = HX_NEW(&lessons->arena, float, lessons->float_count))) return hx_fail_memory(error);
    }
    float *results = *known ? *known : lessons->spare;
    for (size_t i = 0; i < lessons->objective->goals.count; i++) {
        hx_goal *goal = &lessons->objective->goals.items[i];
        size_t count = (size_t)hx_shape_count(&goal->type.shape);
        if (is_new) hx_convert(HX_F32, results, goal->type.dtype, lessons->teacher.outputs[goal->output], count);
        goal->expected = results;
        results += count;
    }
    return HX_OK;
}
