#include "compiler/compilation.h"

#include "compiler/paths.h"
#include "npu/cycles/meter.h"

hx_status hx_compilation_start(hx_compilation *c, const hx_compile_options *options, hx_error *error) {
    c->options = &c->settings.options;
    c->module = &c->models.module;
    HX_TRY(hx_models_init(&c->models, options->host, options->custom_ops, error));
    HX_TRY(hx_parse_settings(options, c->module, &c->settings, error));
    hx_arena *arena = &c->module->ir.arena;
    c->weight_files = hx_weight_files(arena, &c->settings.recipe);
    c->tones = HX_NEW(arena, hx_sample_set, c->settings.recipe.methods.count);
    c->report = hx_start_compile_report(c->options);
    c->partitioner = c->partitioners = HX_NEW(arena, hx_partitioner, HX_MAX(c->settings.targets.count, 1));
    return c->partitioners && c->weight_files.items && c->tones && c->report ? HX_OK : hx_fail_memory(error);
}

void hx_compilation_free(hx_compilation *c) {
    json_object_put(c->report);
    hx_graph_destroy(c->trained_reference);
    for (size_t t = 0; c->partitioners && t < c->settings.targets.count; t++) hx_partitioner_close(&c->partitioners[t]);
    hx_part_files_free(&c->parts);
    hx_models_free(&c->models);
}

hx_status hx_start_trial(hx_compilation *c, const hx_compile_options *options, const hx_recipe *recipe,
                         hx_error *error) {
    c->is_trial = true;
    HX_TRY(hx_compilation_start(c, options, error));
    if (recipe) {
        hx_recipe parsed = c->settings.recipe;
        c->settings.recipe = *recipe;
        c->settings.recipe.keeps_float16_caches = parsed.keeps_float16_caches;
        c->settings.recipe.reduced_precision = parsed.reduced_precision;
    }
    return hx_run_phase(c, HX_PHASE_SHARED, error);
}

hx_status hx_count_cycles(const hx_compilation *c, double *out_cycles, hx_error *error) {
    double sum = 0, cycles = 1;
    for (size_t m = 0; m < c->module->methods.count && cycles > 0; m++) {
        const hx_method *method = &c->module->methods.items[m];
        HX_TRY(hx_measure_cycles(c->partitioner, method->name, method->graph, &cycles, error));
        sum += cycles;
    }
    *out_cycles = cycles > 0 ? sum : 0;
    return HX_OK;
}
