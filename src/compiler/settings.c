#include "compiler/settings.h"

#include <string.h>
#include <strings.h>

#include "hxp/image_recipe.h"
#include "qnn/connection.h"
#include "qnn/soc.h"
#include "quantize/rules.h"

static bool asks_for_qat(const hx_compile_options *options) {
    return options->qat || options->qat_paths.count || options->qat_steps;
}

static hx_status check_qat(const hx_compile_options *options, hx_error *error) {
    if (options->trainable.count)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--qat trains while compiling, and --train makes a program that trains later: give only one");
    if (!hx_precision_quantizes(options->precision) && !options->pins.count)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--qat trains a quantized program: add --precision w8a8, w8a16 or w4a16, and --calib DATA");
    if (options->loss == HX_LOSS_MODEL)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--qat takes --loss mse or cross-entropy, or none to match the float model");
    return options->qat_steps < 0 ? hx_fail(error, HX_BAD_ARGUMENT, "qat_steps is negative") : HX_OK;
}

static hx_status check_values(const hx_compile_options *options, hx_error *error) {
    if (!options->output_path) return hx_fail(error, HX_BAD_ARGUMENT, "no output path was given: add -o PROGRAM.hxp");
    if ((unsigned)options->precision >= HX_PRECISION_COUNT)
        return hx_fail(error, HX_BAD_ARGUMENT, "there is no precision %d", options->precision);
    if ((unsigned)options->range_method > HX_RANGE_PERCENTILE || (unsigned)options->weight_sharing > HX_SHARING_NEVER)
        return hx_fail(error, HX_BAD_ARGUMENT, "range_method or weight_sharing is no member of its enum");
    if ((unsigned)options->loss > HX_LOSS_MODEL ||
        (!asks_for_qat(options) && !options->loss != !options->trainable.count))
        return hx_fail(error, HX_BAD_ARGUMENT, "--train GLOB and --loss mse, cross-entropy or model go together");
    if (options->precision == HX_PRECISION_AUTO && !options->min_sqnr.count && !options->trainable.count)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--precision auto needs the accuracy to reach: add --min-sqnr, such as --min-sqnr 25");
    if (options->weight_block > 0 && options->weight_block % 16 != 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "a weight block of %d is not a multiple of 16", options->weight_block);
    return HX_OK;
}

static hx_status check_pte(const hx_compile_settings *s, hx_error *error) {
    if (!s->targets_npu)
        return hx_fail(error, HX_BAD_ARGUMENT, "a .pte is for the NPU: add --soc, or write a .hxp for the CPU");
    if (s->options.trainable.count || s->options.cpu_twin)
        return hx_fail(error, HX_BAD_ARGUMENT, "%s needs hexcast's runtime: write a .hxp",
                       s->options.cpu_twin ? "--cpu-twin" : "--train");
    if (s->options.qnn_ops.count)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "hexcast does not record op packages in a .pte: write a .hxp, or leave out --qnn-op");
    return HX_OK;
}

static hx_status check_target(const hx_compile_settings *s, const hx_module *module, hx_error *error) {
    const hx_compile_options *options = &s->options;
    if (!s->targets_npu && options->precision == HX_PRECISION_FP16)
        return hx_fail(error, HX_BAD_ARGUMENT, "fp16 is for the NPU: add --soc, or use fp32 for the CPU");
    if (s->targets_npu && options->precision == HX_PRECISION_FP32)
        return hx_fail(
            error, HX_BAD_ARGUMENT,
            "the NPU has no fp32 arithmetic. Use --precision fp16, or leave out --soc to compile for the CPU");
    const char *needs_soc = options->require_npu                       ? "--require-npu"
                            : options->htp_version || options->vtcm_mb ? "an HTP version or VTCM size"
                            : options->qnn_ops.count                   ? "--qnn-op"
                            : options->tune_s > 0                      ? "--tune"
                            : options->lowering.count                  ? "--lowering"
                                                                       : NULL;
    if (options->tune_s > 0 && options->no_estimate)
        return hx_fail(error, HX_BAD_ARGUMENT, "--tune compares estimated cycles, so leave out --no-estimate");
    if (!s->targets_npu && needs_soc)
        return hx_fail(error, HX_BAD_ARGUMENT, "%s needs an SoC: add --soc, such as --soc SM8650", needs_soc);
    if (options->qnn_ops.count && !hx_has_op_package(module->op_packages, false))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--qnn-op needs the package as built for this machine: add --op-package LIBRARY.so:PROVIDER");
    return HX_OK;
}

static hx_status add_soc(hx_arena *arena, hx_compile_settings *s, const char *name, hx_error *error) {
    hx_soc soc, wanted = {name, s->options.soc_id, s->options.htp_version, s->options.vtcm_mb};
    HX_TRY(hx_soc_resolve(&wanted, &soc, error));
    size_t t = 0;
    while (t < s->targets.count && s->targets.items[t].items[0].id != soc.id) t++;
    if (t == s->targets.count && !HX_PUSH(arena, &s->targets, (hx_target){0})) return hx_fail_memory(error);
    hx_target *target = &s->targets.items[t];
    for (size_t i = 0; i < target->count; i++)
        if (strcmp(target->items[i].name, soc.name) == 0) return HX_OK;
    return HX_PUSH(arena, target, soc) ? HX_OK : hx_fail_memory(error);
}

static hx_status parse_targets(hx_arena *arena, hx_compile_settings *s, hx_error *error) {
    const hx_compile_options *options = &s->options;
    if ((options->soc_id || options->htp_version) && options->socs.count + (options->soc != NULL) > 1)
        return hx_fail(error, HX_BAD_ARGUMENT, "--soc-id and --htp-version describe one chip, so give only one --soc");
    if (options->soc || (options->soc_id && !options->socs.count)) HX_TRY(add_soc(arena, s, options->soc, error));
    for (size_t i = 0; i < options->socs.count; i++) HX_TRY(add_soc(arena, s, options->socs.items[i], error));
    if (s->targets.count > 1 && s->writes_pte)
        return hx_fail(error, HX_BAD_ARGUMENT, "a .pte is for one chip: give one --soc, or write a .hxp");
    if (s->targets.count > 1 && options->tune_s > 0)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--tune searches for one chip. Tune with one --soc, and give the config that it saves to the "
                       "compile for all of them");
    return HX_OK;
}

static hx_status parse_recipe(hx_arena *arena, hx_compile_settings *s, hx_error *error) {
    const hx_compile_options *options = &s->options;
    hx_recipe *recipe = &s->recipe;
    /* A context from ExecuTorch has no graph, so nothing can calibrate, differentiate or check a model that has one. */
    bool needs_graph = options->precision != HX_PRECISION_FP32 || options->pins.count || options->trainable.count ||
                       options->min_sqnr.count || options->max_kl > 0 || options->cpu_twin;
    *recipe = (hx_recipe){.frame_inputs = options->frame_inputs,
                          .trainable = options->trainable,
                          .op_bodies = options->op_bodies,
                          .weights_path = options->weights_path,
                          .encodings_path = options->encodings_path,
                          .adoption = needs_graph ? HX_REFUSE_TO_RECOMPILE : HX_ADOPT,
                          .keeps_float16_caches = s->targets_npu,
                          .reduced_precision = options->precision != HX_PRECISION_FP32 || options->pins.count};
    if (options->pads.count && s->writes_pte)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--pad does not go with a .pte, since ExecuTorch's runtime does not pad");
    for (size_t i = 0; i < options->qnn_ops.count; i++)
        HX_TRY(hx_parse_qnn_op(arena, options->qnn_ops.items[i], recipe, error));
    for (size_t i = 0; i < options->capacities.count; i++)
        HX_TRY(hx_parse_capacity(arena, options->capacities.items[i], recipe, error));
    for (size_t i = 0; i < options->states.count; i++)
        HX_TRY(hx_parse_state(arena, options->states.items[i], false, recipe, error));
    for (size_t i = 0; i < options->ports.count; i++) {
        HX_TRY(hx_parse_port(arena, options->ports.items[i], &recipe->ports, error));
        if (options->trainable.count || (s->writes_pte && recipe->ports.items[i].form == HX_PORT_QUANTIZED))
            return hx_fail(error, HX_BAD_ARGUMENT, "--port %s does not go with %s", options->ports.items[i],
                           s->writes_pte ? "a .pte, which has no place for the encoding" : "--train");
    }
    HX_TRY(hx_image_recipe(NULL, options->images, HX_F32, &recipe->images, error));
    return hx_plan_methods(arena, options->models, options->model_count, options->shapes, options->trainable.count > 0,
                           recipe, error);
}

/* In a quantized program, a pin for every node acts as --precision does, since more stages than the quantizer depend on
 * that. So a config can raise the precision even beside a --precision flag, which overrules its own. */
static void follow_blanket_pins(hx_compile_settings *s) {
    for (size_t i = 0; i < s->pins.count && hx_activation_bits(s->options.precision); i++) {
        const hx_pin *pin = &s->pins.items[i];
        bool is_all_half = pin->precision == HX_PRECISION_FP16 && s->targets_npu && i + 1 == s->pins.count;
        if (strcmp(pin->pattern, "*") == 0 && (hx_activation_bits(pin->precision) || is_all_half))
            s->options.precision = pin->precision;
    }
}

hx_status hx_parse_settings(const hx_compile_options *options, hx_module *module, hx_compile_settings *out,
                            hx_error *error) {
    HX_TRY(check_values(options, error));
    const char *suffix = strrchr(options->output_path, '.');
    *out = (hx_compile_settings){*options, options->soc || options->soc_id || options->socs.count,
                                 suffix && strcasecmp(suffix, ".pte") == 0};
    if (!options->precision) out->options.precision = out->targets_npu ? HX_PRECISION_FP16 : HX_PRECISION_FP32;
    out->options.qat = asks_for_qat(options);
    if (out->options.qat) HX_TRY(check_qat(options, error));
    hx_arena *arena = &module->ir.arena;
    if (out->writes_pte) HX_TRY(check_pte(out, error));
    HX_TRY(parse_recipe(arena, out, error));
    HX_TRY(check_target(out, module, error));
    HX_TRY(parse_targets(arena, out, error));
    HX_TRY(hx_parse_pins(arena, options->pins, &out->pins, error));
    follow_blanket_pins(out);
    HX_TRY(hx_parse_selection(options->lowering, &out->lowering, error));
    out->logits = (hx_logits){options->logits, options->max_kl};
    return hx_parse_thresholds(arena, options->min_sqnr, &out->thresholds, error);
}
