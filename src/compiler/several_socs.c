#include "compiler/several_socs.h"

#include <string.h>

#include "ir/rewrite.h"

/* All that a later phase changes in a compilation, so that the phase can run again for another target. */
typedef struct snapshot {
    hx_method *methods; /* NULL if the snapshot is not taken */
    hx_method_samples *samples;
    size_t note_count, rounding_count;
    hx_strings warnings;
    hx_choices choices;
    bool fuses_activations;
    json_object *report;
} snapshot;

static hx_status copy_method(hx_arena *arena, const hx_method *from, hx_method *to, hx_error *error) {
    const hx_graph *graph = from->graph;
    hx_graph_destroy(to->graph);
    *to = *from;
    to->graph = NULL;
    to->outputs = hx_arena_copy(arena, from->outputs, graph->output_count, sizeof *to->outputs);
    if (from->guards) to->guards = hx_arena_copy(arena, from->guards, hx_guarded_count(graph), sizeof *to->guards);
    if (!to->outputs || (from->guards && !to->guards)) return hx_fail_memory(error);
    return hx_rewrite(graph, &(hx_rewriter){.verbatim = true}, &to->graph, error);
}

static hx_status take_snapshot(hx_compilation *c, snapshot *out, hx_error *error) {
    hx_module *module = c->module;
    hx_arena *arena = &module->ir.arena;
    size_t count = module->methods.count;
    *out = (snapshot){HX_NEW(arena, hx_method, count),
                      hx_arena_copy(arena, c->models.samples, count, sizeof *out->samples),
                      module->notes.count,
                      module->ir.roundings.count,
                      {c->models.warnings.texts.items, c->models.warnings.texts.count},
                      c->choices,
                      module->ir.fuses_activations,
                      hx_json_clone(arena, c->report)};
    if (!out->methods || !out->samples || !out->report || c->models.warnings.out_of_memory)
        return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++) HX_TRY(copy_method(arena, &module->methods.items[m], &out->methods[m], error));
    return HX_OK;
}

static hx_status restore_snapshot(hx_compilation *c, const snapshot *from, hx_error *error) {
    hx_module *module = c->module;
    hx_arena *arena = &module->ir.arena;
    memcpy(c->models.samples, from->samples, module->methods.count * sizeof *from->samples);
    module->notes.count = from->note_count;
    module->ir.roundings.count = from->rounding_count;
    module->ir.fuses_activations = from->fuses_activations;
    c->choices = from->choices;
    c->models.warnings = (hx_warnings){.seen.arena = arena};
    for (size_t i = 0; i < from->warnings.count; i++) hx_warn(&c->models.warnings, "%s", from->warnings.items[i]);
    json_object_put(c->report);
    c->report = hx_json_clone(arena, from->report);
    if (!c->report) return hx_fail_memory(error);
    for (size_t m = 0; m < module->methods.count; m++)
        HX_TRY(copy_method(arena, &from->methods[m], &module->methods.items[m], error));
    return HX_OK;
}

static void free_snapshot(const hx_compilation *c, snapshot *s) {
    for (size_t m = 0; s->methods && m < c->module->methods.count; m++) hx_graph_destroy(s->methods[m].graph);
    json_object_put(s->report);
    *s = (snapshot){0};
}

typedef struct progress {
    snapshot shared, quantized; /* after those phases */
    json_object **reports;      /* by target; NULL until its part is done */
    size_t *part_numbers;       /* by target: its place in c->parts */
} progress;

static hx_status finish_target(hx_compilation *c, progress *p, size_t target, hx_error *error) {
    c->partitioner = &c->partitioners[target];
    hx_status status = hx_run_phase(c, HX_PHASE_FINISH, error);
    if (status != HX_OK) hx_error_prefix(error, "for %s", c->partitioner->soc.name);
    HX_TRY(status);
    hx_partitioner_close(c->partitioner);
    p->part_numbers[target] = c->parts.sources.count;
    p->reports[target] = json_object_get(c->report);
    return hx_add_part_file(&c->parts, c->module, hx_wants_debug_file(c), error);
}

/* Makes the parts of the chips that have fp16, or of those that lack it. `first` is the first such target. */
static hx_status compile_alike(hx_compilation *c, progress *p, size_t first, hx_error *error) {
    c->partitioner = &c->partitioners[first];
    bool has_fp16 = c->partitioner->has_fp16;
    HX_TRY(hx_run_phase(c, HX_PHASE_QUANTIZE, error));
    HX_TRY(take_snapshot(c, &p->quantized, error));
    HX_TRY(finish_target(c, p, first, error));
    for (size_t t = first + 1; t < c->settings.targets.count; t++) {
        if (p->reports[t] || c->partitioners[t].has_fp16 != has_fp16) continue;
        HX_TRY(restore_snapshot(c, &p->quantized, error));
        HX_TRY(finish_target(c, p, t, error));
    }
    free_snapshot(c, &p->quantized);
    return HX_OK;
}

static hx_status compile_parts(hx_compilation *c, progress *p, hx_error *error) {
    size_t count = c->settings.targets.count, unlike = 1;
    HX_TRY(hx_run_phase(c, HX_PHASE_SHARED, error));
    while (unlike < count && c->partitioners[unlike].has_fp16 == c->partitioners[0].has_fp16) unlike++;
    if (unlike < count) HX_TRY(take_snapshot(c, &p->shared, error));
    HX_TRY(compile_alike(c, p, 0, error));
    if (unlike < count) {
        HX_TRY(restore_snapshot(c, &p->shared, error));
        HX_TRY(compile_alike(c, p, unlike, error));
    }

    hx_arena *arena = &c->module->ir.arena;
    hx_part_source *sources = c->parts.sources.items, *as_made = hx_arena_copy(arena, sources, count, sizeof *sources);
    if (!as_made) return hx_fail_memory(error);
    for (size_t t = 0; t < count; t++) sources[t] = as_made[p->part_numbers[t]];
    json_object_put(c->report);
    c->report = hx_join_reports(arena, p->reports, count);
    return c->report ? HX_OK : hx_fail_memory(error);
}

hx_status hx_compile_for_several_socs(hx_compilation *c, hx_error *error) {
    hx_arena *arena = &c->module->ir.arena;
    size_t count = c->settings.targets.count;
    progress p = {.reports = HX_NEW(arena, json_object *, count), .part_numbers = HX_NEW(arena, size_t, count)};
    if (!p.reports || !p.part_numbers) return hx_fail_memory(error);
    hx_status status = compile_parts(c, &p, error);
    free_snapshot(c, &p.shared);
    free_snapshot(c, &p.quantized);
    for (size_t t = 0; t < count; t++) json_object_put(p.reports[t]);
    return status;
}
