/* The stages of a compile. Each gets the graphs and its own typed options, and what it finds goes into the report. */
#include "compiler/stages.h"

#include "compiler/attachments.h"
#include "compiler/lowering_notes.h"
#include "compiler/padding.h"
#include "compiler/paths.h"
#include "compiler/qat_stage.h"
#include "compiler/recipe_notes.h"
#include "compiler/recoverable.h"
#include "compiler/samples.h"
#include "compiler/training.h"
#include "guard/guard.h"
#include "hxp/training.h"
#include "npu/cycles/meter.h"
#include "npu/legalize/legalize.h"
#include "npu/optimize/activation_fusion.h"
#include "npu/partition/cache_types.h"
#include "npu/partition/capacity.h"
#include "npu/partition/repair_rounds.h"
#include "passes/noise.h"
#include "passes/passes.h"
#include "passes/postprocessing.h"
#include "passes/products.h"
#include "passes/quantized_ports.h"
#include "passes/rounded_layers.h"
#include "passes/signals.h"
#include "quantize/adopt.h"
#include "quantize/rules.h"

#define DEFAULT_EMULATOR_BUDGET_S 90.0

/* Properties of a compile that decide which stages run. */
enum trait { NPU = 1, TRAINS = 2, INFERS = 4, PTE = 8, HXP = 16, BELOW_FLOAT32 = 32, PORTS = 64, FINAL = 128 };

/* A stage has one of the two functions, and runs if the compile has all the traits that it needs. */
typedef struct stage {
    unsigned needs;
    hx_status (*run)(hx_compilation *c, hx_error *error);
    hx_status (*run_on_method)(hx_compilation *c, size_t index, hx_method *method, hx_error *error);
} stage;

static hx_status open_npu(hx_compilation *c, const hx_target *target, hx_partitioner *partitioner, hx_error *error) {
    const hx_compile_options *options = c->options;
    char room[HX_MAX_PATH];
    hx_partitioner_options wanted = {.soc = target->items[0],
                                     .qnn_dir = options->qnn_dir,
                                     .cache_dir = hx_cache_choose_folder(options->cache_dir, options->no_cache, room),
                                     .prepare_timeout_s = options->prepare_timeout_s,
                                     .skips = {options->skip_ops, options->skip_nodes},
                                     .requires_npu = options->require_npu,
                                     .choices = &c->choices,
                                     .is_for_pte = c->settings.writes_pte,
                                     .weight_sharing = options->weight_sharing,
                                     .skips_estimates = options->no_estimate,
                                     .partition_mb = options->partition_mb,
                                     .attention_lengths = options->attention_lengths,
                                     .is_unchecked = options->no_verify};
    return hx_partitioner_open(partitioner, c->module, &wanted, &c->models.warnings, error);
}

static hx_status open_npus(hx_compilation *c, hx_error *error) {
    c->choices.selected = c->settings.lowering;
    c->module->cpu_twin = c->options->cpu_twin;
    for (size_t t = 0; t < c->settings.targets.count; t++)
        HX_TRY(open_npu(c, &c->settings.targets.items[t], &c->partitioners[t], error));
    return HX_OK;
}

static hx_status import(hx_compilation *c, hx_error *error) {
    c->module->ir.prefers_narrow = !c->settings.recipe.reduced_precision;
    HX_TRY(hx_import_models(&c->models, &c->settings.recipe, c->options->qnn_dir, error));
    HX_TRY(hx_add_external_files(&c->models, (hx_strings){&c->options->output_path, 1}, &c->weight_files, error));
    HX_TRY(hx_check_recipe_applied(&c->models, &c->settings.recipe, error));
    return hx_store_recipe(&c->models, &c->settings.recipe, error);
}

/* A model that came with quantized activations needs no --precision. */
static hx_status check_fp16(hx_compilation *c, hx_error *error) {
    bool needs_fp16 = c->options->precision == HX_PRECISION_FP16 && !hx_module_is_quantized(c->module);
    for (size_t t = 0; needs_fp16 && t < c->settings.targets.count; t++)
        if (!c->partitioners[t].has_fp16)
            return hx_fail(
                error, HX_UNSUPPORTED,
                "the NPU of %s has no fp16. Quantize the model: --precision w8a8 or w8a16, with --calib DATA",
                c->partitioners[t].soc.name);
    return HX_OK;
}

static hx_status attach(hx_compilation *c, hx_error *error) {
    if (c->settings.writes_pte && (c->options->attachments.count || c->options->classes_path))
        return hx_fail(error, HX_BAD_ARGUMENT, "a .pte cannot hold a tokenizer or any other attachment: write a .hxp");
    return hx_attach_files(c->module, c->options->attachments, error);
}

static hx_status name_classes(hx_compilation *c, hx_error *error) {
    hx_class_sources classes = {c->options->classes_path, c->models.weights.metadata.classes};
    bool is_trained = c->options->trainable.count || c->options->weights_path;
    return c->settings.writes_pte ? HX_OK : hx_attach_class_names(c->module, classes, is_trained, error);
}

static hx_status open_samples(hx_compilation *c, hx_error *error) {
    const hx_compile_options *options = c->options;
    hx_data_options data = {options->calibration_paths,
                            options->input_paths,
                            options->images,
                            options->frame_inputs,
                            options->qat_paths,
                            options->qat ? options->loss : 0,
                            options->threads};
    hx_padding_options padding = {options->pads, &c->settings.recipe, options->custom_ops, options->threads};
    HX_TRY(hx_prove_padding(&c->models, &padding, error));
    HX_TRY(hx_open_samples(&c->models, &data, error));
    return hx_add_padded_samples(&c->models, error);
}

static hx_status differentiate(hx_compilation *c, hx_error *error) {
    c->module->ir.keeps_weights = c->options->precision == HX_PRECISION_FP32 || !c->settings.targets_npu;
    return hx_add_training(&c->models, c->options->loss, c->settings.targets_npu, error);
}

static hx_status link_state(hx_compilation *c, hx_error *error) {
    return hx_link_methods(c->module, c->models.samples, c->options->threads, error);
}

static hx_status describe_methods(hx_compilation *c, hx_error *error) {
    HX_TRY(hx_check_thresholds(&c->settings.thresholds, c->module, error));
    HX_TRY(hx_check_logits(&c->settings.logits, c->module, error));
    return hx_report_methods(c->module, false, c->report, error);
}

static hx_status check_pte_state(hx_compilation *c, hx_error *error) { return hx_check_pte_state(c->module, error); }

static hx_status restate_rounding(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)index;
    return hx_restate_rounded_layers(&method->graph, c->settings.recipe.reduced_precision, error);
}

static hx_status simplify(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    HX_TRY(hx_progress(&c->models.host, "simplifying", index, c->module->methods.count, error));
    /* Only the check needs the imported graph, and dropping it frees the weights that simplifying replaces. */
    if (c->options->no_verify && !c->settings.targets_npu && !c->options->trainable.count)
        hx_graph_replace(&c->models.imported[index].method.graph, NULL);
    return hx_simplify(&method->graph, error);
}

static hx_status shrink_products(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)index;
    return c->settings.recipe.reduced_precision ? HX_OK : hx_shrink_products(&method->graph, error);
}

static hx_optimize_options optimize_options(hx_compilation *c) {
    return (hx_optimize_options){&c->choices, c->options->precision, hx_is_kept_off_npu,
                                 &c->partitioner->options.skips};
}

static hx_status check_weights_fit(hx_compilation *c, hx_error *error) {
    int bits = hx_precision_quantizes(c->options->precision) ? hx_weight_bits(c->options->precision) : 16;
    for (size_t i = 0; i < c->settings.pins.count; i++)
        bits = HX_MIN(bits, hx_weight_bits(c->settings.pins.items[i].precision));
    return hx_check_weights_fit(c->partitioner, bits, error);
}

static hx_status note_recoverable(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)index;
    hx_optimize_options options = optimize_options(c);
    return hx_note_recoverable(c->module, method->graph, &options, error);
}

static hx_status keep_signals(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    hx_signal_options options = {hx_measured_samples(&c->models.samples[index]), c->options->threads,
                                 hx_precision_quantizes(c->options->precision) || c->settings.pins.count};
    return hx_keep_signals(&method->graph, &options, &c->tones[index], error);
}

static hx_status keep_postprocessing(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)c, (void)index;
    return hx_keep_postprocessing(&method->graph, error);
}

static hx_status keep_noise_on_host(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)c, (void)index;
    return hx_keep_noise_on_host(&method->graph, error);
}

static hx_status optimize(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)index;
    hx_optimize_options options = optimize_options(c);
    return hx_optimize(&method->graph, &options, error);
}

/* Rescaling a node for fp16 would part it from the encodings that it came with, so that is done only where needed. */
static bool runs_in_fp16(const hx_compilation *c, const hx_graph *graph) {
    bool has_fp16 = false;
    for (size_t t = 0; t < c->settings.targets.count; t++) has_fp16 |= c->partitioners[t].has_fp16;
    return c->options->precision == HX_PRECISION_FP16 && has_fp16 && !hx_encodes_every_result(graph);
}

static hx_status legalize(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    hx_legalize_options options = {
        .samples = hx_measured_samples(&c->models.samples[index]),
        .threads = c->options->threads,
        .for_half = runs_in_fp16(c, method->graph) || c->may_raise_to_float || c->settings.pins.count,
        .stays_on_cpu = hx_is_kept_off_npu,
        .user = &c->partitioner->options.skips,
        .extremes = &c->tones[index],
        .choices = &c->choices,
    };
    method->guards = HX_NEW(&c->module->ir.arena, hx_guard, hx_guarded_count(method->graph));
    return method->guards ? hx_legalize(&method->graph, &options, method->guards, error) : hx_fail_memory(error);
}

static hx_status measure_plan(const void *partitioner, const hx_graph *graph, double *out_cycles, hx_error *error) {
    return hx_measure_cycles(partitioner, "plan", graph, out_cycles, error);
}

hx_quantize_options hx_quantize_options_of(hx_compilation *c) {
    return (hx_quantize_options){
        .precision = c->options->precision,
        .pins = c->settings.pins,
        .weight_block = hx_weight_block(c->options),
        .range_method = c->options->range_method,
        .threads = c->options->threads,
        .targets_cpu = !c->settings.targets_npu,
        .lacks_float = c->settings.targets_npu && !c->partitioner->has_fp16,
        .choices = c->settings.targets_npu ? &c->choices : NULL,
        .lacks_cpu = c->settings.writes_pte,
        .holdout = (size_t)HX_MAX(c->options->holdout, 0),
        .thresholds = &c->settings.thresholds,
        .meter = {c->settings.targets_npu ? measure_plan : NULL, c->partitioner},
    };
}

static hx_status quantize(hx_compilation *c, hx_error *error) {
    hx_quantize_options options = hx_quantize_options_of(c);
    if (c->options->trainable.count) return hx_quantize_frozen(c->module, &options, error);
    hx_quantize_findings found;
    hx_qat_stage training = {&c->models, &c->settings, c->report, &c->trained_reference, c->is_automatic};
    HX_TRY(c->options->qat && !c->is_trial
               ? hx_quantize_with_training(&training, options, &found, error)
               : hx_quantize(c->module, c->models.samples, &options, &c->models.warnings, &found, error));
    hx_page_out_models(&c->models);
    hx_report_quantization(&found, c->options, c->report);
    return HX_OK;
}

static hx_status choose_fusion(hx_compilation *c, hx_error *error) {
    hx_fusion_options options = {&c->choices, c->options->trainable.count ? NULL : c->models.samples,
                                 &c->settings.thresholds, c->options->threads};
    return hx_choose_fusion(c->module, &options, error);
}

static hx_status hold_port_casts(hx_compilation *c, hx_error *error) {
    const hx_port_options *ports = &c->settings.recipe.ports;
    for (size_t m = 0; m < c->module->methods.count; m++) hx_hold_port_casts(&c->module->methods.items[m], ports);
    return hx_check_ports_used(ports, error);
}

static hx_status remove_port_casts(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    HX_TRY(hx_remove_port_casts(method, &c->settings.recipe.ports, error));
    hx_report_port_encodings(method, index, c->report);
    return HX_OK;
}

static hx_status narrow_caches(hx_compilation *c, hx_error *error) {
    hx_cache_options options = {&c->choices, c->settings.writes_pte, c->is_automatic};
    HX_TRY(hx_narrow_caches(c->module, &options, error));
    hx_report_state_types(c->module, c->report);
    return HX_OK;
}

static hx_status separate_updates(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    (void)c, (void)index;
    return hx_separate_updates(&method->graph, error);
}

static hx_status partition(hx_compilation *c, hx_error *error) { return hx_partition_methods(c->partitioner, error); }

static bool has_adopted_contexts(const hx_compilation *c) {
    return !c->settings.targets_npu && c->module->contexts.count;
}

static hx_status verify(hx_compilation *c, hx_error *error) {
    hx_verify_findings found = {0};
    hx_imported trained = c->models.imported[0];
    trained.method.graph = c->trained_reference;
    hx_verify_options options = {.module = c->module,
                                 .imported = c->trained_reference ? &trained : c->models.imported,
                                 .samples = c->models.samples,
                                 .thresholds = &c->settings.thresholds,
                                 .logits = c->settings.logits,
                                 .threads = c->options->threads,
                                 .budget_s = c->options->emulator_budget_s > 0 ? c->options->emulator_budget_s
                                                                               : DEFAULT_EMULATOR_BUDGET_S};
    if (c->options->no_verify && (c->settings.thresholds.count || c->options->max_kl > 0))
        hx_warn(&c->models.warnings, "under --no-verify, the program is not checked against %s",
                c->settings.thresholds.count ? "--min-sqnr" : "--max-kl");
    if (!c->options->no_verify && !has_adopted_contexts(c))
        HX_TRY(c->settings.targets_npu ? hx_verify_and_repair(c->partitioner, &options, &found, error)
                                       : hx_verify(&options, &found, error));
    hx_report_accuracy(&options, &found, c->options->precision, &c->models.warnings, c->report);
    return HX_OK;
}

static hx_status guard(hx_compilation *c, size_t index, hx_method *method, hx_error *error) {
    const hx_method_samples *samples = &c->models.samples[index];
    hx_guard_options options = {.samples = hx_measured_samples(samples),
                                .are_calibration = samples->calibration.count > 0,
                                .only_finite = strcmp(method->name, HX_TRAIN_METHOD) == 0,
                                .threads = c->options->threads};
    return hx_find_guards(method, &options, error);
}

static hx_status share_weights(hx_compilation *c, hx_error *error) { return hx_share_weights(c->partitioner, error); }

static hx_status describe_lowering(hx_compilation *c, hx_error *error) {
    hx_optimize_options options = optimize_options(c);
    hx_report_choices(&c->module->ir.arena, &c->choices, c->report);
    return hx_store_lowering(c->module, &options, error);
}

static hx_status check_program_fits(hx_compilation *c, hx_error *error) {
    return hx_check_program_fits(c->module, error);
}

static hx_status describe_placement(hx_compilation *c, hx_error *error) {
    if (c->settings.targets_npu) c->module->socs = c->settings.targets.items[c->partitioner - c->partitioners];
    hx_report_socs(c->module, c->report);
    hx_report_precision(c->module, has_adopted_contexts(c), c->report);
    return c->settings.targets_npu ? hx_report_partitions(c->partitioner, c->report, error)
                                   : hx_report_unpartitioned(c->module, c->report, error);
}

/* The program stores the report, but not the times and cache hits of this one compile. So the same input gives the same
 * file, byte for byte. */
static hx_status store_report(hx_compilation *c, hx_error *error) {
    HX_TRY(hx_report_warnings(&c->models.warnings, c->report, error));
    HX_TRY(hx_store_report(c->module, c->report, error));
    if (c->settings.targets_npu) hx_report_prepare_times(c->partitioner->preparer, c->report);
    return HX_OK;
}

/* Each NPU is opened first, so that a mistake in an SoC or the libraries shows before a long import. */
static const stage SHARED[] = {
    {NPU, open_npus},
    {0, attach},
    {0, import},
    {NPU, check_fp16},
    {0, name_classes},
    {0, open_samples},
    {TRAINS, differentiate},
    {INFERS, link_state},
    {0, describe_methods},
    {PTE, check_pte_state},
    {INFERS, .run_on_method = restate_rounding},
    {0, .run_on_method = simplify},
    {INFERS, .run_on_method = shrink_products},
    {NPU, check_weights_fit},
    {NPU | INFERS | FINAL, .run_on_method = note_recoverable},
    {BELOW_FLOAT32, .run_on_method = keep_signals},
    {0, .run_on_method = keep_postprocessing},
    {0, .run_on_method = keep_noise_on_host},
    {NPU | INFERS, .run_on_method = optimize},
    {NPU, .run_on_method = legalize},
};

static const stage QUANTIZE[] = {
    {0, quantize},
    {NPU | INFERS, narrow_caches},
    {NPU, choose_fusion},
    {PORTS, hold_port_casts},
    {PTE, .run_on_method = separate_updates},
};

static const stage FINISH[] = {
    {NPU, partition},
    {0, verify},
    {HXP, .run_on_method = guard},
    {NPU, share_weights},
    {NPU, describe_lowering},
    {NPU, check_program_fits},
    {0, describe_placement},
    {PORTS, .run_on_method = remove_port_casts},
    {0, store_report},
};

static hx_status run_stages(hx_compilation *c, const stage *stages, size_t count, hx_error *error) {
    const hx_compile_settings *s = &c->settings;
    unsigned traits = (s->targets_npu ? NPU : 0) | (s->options.trainable.count ? TRAINS : INFERS) |
                      (s->writes_pte ? PTE : HXP) | (s->recipe.reduced_precision ? BELOW_FLOAT32 : 0) |
                      (s->recipe.ports.count ? PORTS : 0) | (c->is_trial ? 0 : FINAL);
    for (const stage *next = stages; next < stages + count; next++) {
        if (next->needs & ~traits) continue;
        if (next->run) HX_TRY(next->run(c, error));
        for (size_t m = 0; next->run_on_method && m < c->module->methods.count; m++)
            HX_TRY(next->run_on_method(c, m, &c->module->methods.items[m], error));
    }
    return HX_OK;
}

hx_status hx_run_phase(hx_compilation *c, hx_phase phase, hx_error *error) {
    switch (phase) {
    case HX_PHASE_SHARED: return run_stages(c, SHARED, HX_COUNT(SHARED), error);
    case HX_PHASE_QUANTIZE: return run_stages(c, QUANTIZE, HX_COUNT(QUANTIZE), error);
    default: return run_stages(c, FINISH, HX_COUNT(FINISH), error);
    }
}

hx_status hx_run_stages(hx_compilation *c, hx_error *error) {
    HX_TRY(hx_run_phase(c, HX_PHASE_SHARED, error));
    HX_TRY(hx_run_phase(c, HX_PHASE_QUANTIZE, error));
    return c->is_trial ? HX_OK : hx_run_phase(c, HX_PHASE_FINISH, error);
}
