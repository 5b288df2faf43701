#include "compare/recompile.h"

#include <string.h>

#include "compiler/recipe_notes.h"
#include "hxp/program_file.h"
#include "hxp/training.h"
#include "qnn/chip.h"

/* With no calibration data, trials cross-validate on the compared samples. Fewer than this serve for both uses. */
#define FEWEST_TO_DIVIDE 6

static hx_status read_strings(hx_arena *arena, const hx_json *object, const char *key, hx_strings *out,
                              hx_error *error) {
    const hx_json *array = hx_json_member(object, key);
    size_t count = hx_json_length(array);
    const char **texts = HX_NEW(arena, const char *, count);
    if (!texts) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) texts[i] = hx_json_text(hx_json_item(array, i));
    *out = (hx_strings){texts, count};
    return HX_OK;
}

/* Drops the pins that a blanket pin overrules. That pin stays, since it is not quite the same as --precision: at w4a16,
 * it also gives 4 bits to a language model's head. */
static void find_blanket_pin(hx_precision_request *request) {
    hx_strings *pins = &request->options.pins;
    for (size_t i = pins->count; i-- > 0 && !request->has_blanket_pin;) {
        request->has_blanket_pin = strncmp(pins->items[i], "*=", 2) == 0 &&
                                   strcmp(pins->items[i] + 2, hx_precision_text(request->options.precision)) == 0;
        if (request->has_blanket_pin) *pins = (hx_strings){pins->items + i, pins->count - i};
    }
}

static hx_status read_options(hx_recompile *r, hx_arena *arena, const hx_module *program, hx_error *error) {
    const char *note = hx_module_note(program, HX_REPORT_NOTE);
    const hx_json *report = NULL;
    if (note) HX_TRY(hx_json_parse(arena, note, strlen(note), &report, error));
    const hx_json *stored = hx_json_member(report, "options"), *block = hx_json_member(stored, "weight-block");
    hx_compile_options *options = &r->request.options;
    for (hx_precision precision = HX_PRECISION_FP32; precision < HX_PRECISION_COUNT; precision++)
        if (hx_json_member_is(stored, "precision", hx_precision_text(precision))) options->precision = precision;
    if (!options->precision)
        return hx_fail(error, HX_UNSUPPORTED, "the program does not record its options: compile it again");
    if (hx_json_length(hx_json_member(report, "qat")))
        return hx_fail(error, HX_UNSUPPORTED, "the program was trained with --qat, which a trial does not repeat");
    for (hx_range_method method = HX_RANGE_MSE; method <= HX_RANGE_PERCENTILE; method++)
        if (hx_json_member_is(stored, "range-method", hx_range_method_text(method))) options->range_method = method;
    if (block) options->weight_block = block->kind == HX_JSON_TEXT ? -1 : (int)hx_json_int(block);
    HX_TRY(read_strings(arena, stored, "pin", &options->pins, error));
    HX_TRY(read_strings(arena, stored, "skip-node", &options->skip_nodes, error));
    HX_TRY(read_strings(arena, stored, "skip-op", &options->skip_ops, error));
    find_blanket_pin(&r->request);
    return read_strings(arena, hx_json_member(report, "config"), "lowering", &options->lowering, error);
}

/* A search has no default threshold, so it is given the one that the comparison used. */
static hx_status set_thresholds(hx_recompile *r, const hx_comparison *comparison, hx_error *error) {
    const char *floor = hx_arena_printf(comparison->arena, "%d", (int)HX_QUANTIZED_FLOOR_DB);
    if (!floor) return hx_fail_memory(error);
    return hx_join_strings(comparison->arena, (hx_strings){&floor, 1}, comparison->options->min_sqnr,
                           &r->request.options.min_sqnr, error);
}

hx_status hx_recompile_init(hx_recompile *r, const hx_comparison *comparison, const hx_recipe *recipe,
                            const hx_method_recipe *method, const hx_sample_set *calibration, hx_error *error) {
    const hx_compare_options *given = comparison->options;
    const hx_module *program = comparison->module;
    *r = (hx_recompile){.has_calibration = calibration->count > 0, .recipe = *recipe, .method = *method};
    if (hx_module_note(program, HX_LOSS_NOTE)) return hx_fail(error, HX_UNSUPPORTED, "the program is trainable");
    if (hx_was_given_encodings(program))
        return hx_fail(error, HX_UNSUPPORTED, "the program has its scales and precisions from --encodings");
    if (comparison->samples->prelude)
        return hx_fail(error, HX_UNSUPPORTED, "the method starts from state that the program's other methods leave");

    r->inputs = hx_sample_set_calls(comparison->samples);
    r->calibration = r->has_calibration ? hx_sample_set_calls(calibration) : r->inputs;
    r->method.model.calibration = &r->calibration;
    r->method.model.inputs = r->has_calibration || r->inputs.count < FEWEST_TO_DIVIDE ? &r->inputs : NULL;
    r->method.model.size = sizeof(hx_model);
    r->model = &r->method.model;
    r->recipe.methods.items = &r->method;
    r->recipe.methods.count = 1;
    r->request.recipe = &r->recipe;
    hx_compile_options *options = &r->request.options;
    *options = (hx_compile_options){.size = sizeof *options,
                                    .host = given->host,
                                    .models = &r->model,
                                    .model_count = 1,
                                    .output_path = "trial.hxp",
                                    .threads = given->threads,
                                    .qnn_dir = given->qnn_dir,
                                    .cache_dir = given->cache_dir,
                                    .no_cache = given->no_cache,
                                    .no_verify = true,
                                    .custom_ops = given->custom_ops};
    if (program->contexts.count) {
        hx_soc soc = hx_soc_of_context(program->contexts.items);
        options->soc = soc.name;
        options->soc_id = soc.id;
        options->htp_version = soc.htp_version;
        options->vtcm_mb = soc.vtcm_mb;
    }
    HX_TRY(set_thresholds(r, comparison, error));
    return read_options(r, comparison->arena, program, error);
}

json_object *hx_recompile_config(const hx_recompile *r, hx_arena *arena, const hx_compile_options *options) {
    hx_compile_options whole = *options;
    const char *blanket = hx_arena_printf(arena, "*=%s", hx_precision_text(options->precision));
    if (!blanket) return NULL;
    bool needs_blanket = options->precision != r->request.options.precision;
    if (needs_blanket && hx_join_strings(arena, (hx_strings){&blanket, 1}, options->pins, &whole.pins, NULL) != HX_OK)
        return NULL;
    json_object *config = hx_json_options(&whole);
    hx_json_put_strings(config, "lowering", options->lowering);
    return config;
}
