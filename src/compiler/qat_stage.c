#include "compiler/qat_stage.h"

#include "data/holdout.h"
#include "quantize/qat/float_graphs.h"

/* One call in this many is held out, within the two bounds. At least half of the calls are always left to train on. */
#define HELD_OUT_SHARE 8
#define FEWEST_HELD_OUT 4
#define MOST_HELD_OUT 256

typedef struct training {
    const hx_qat_stage *stage;
    hx_qat_options *options; /* by method, as are the findings */
    hx_qat_findings *findings;
    bool has_run, has_trained;
} training;

/* Takes the held-out calls out of calibration. The check then uses them, unless --input gave it data. */
static hx_status hold_out_of_calibration(const hx_qat_stage *stage, size_t method, size_t count, hx_error *error) {
    hx_method_samples *samples = &stage->models->samples[method], before = *samples;
    HX_TRY(hx_hold_out(samples, stage->models->module.methods.items[method].graph, count, error));
    if (before.check_is_given)
        samples->check = before.check;
    else if (!stage->settings->options.holdout)
        samples->check.count = HX_MIN(count, before.check.count);
    return HX_OK;
}

static hx_status choose_calls(const hx_qat_stage *stage, size_t method, hx_qat_options *out, hx_error *error) {
    hx_method_samples *samples = &stage->models->samples[method];
    bool is_calibration = !samples->training.count || samples->training_is_calibration;
    hx_method_samples split = {.calibration = samples->training.count ? samples->training : samples->calibration};
    size_t count = split.calibration.count, held = (size_t)HX_MAX(stage->settings->options.holdout, 0);
    if (!samples->calibration.count) return HX_OK; /* hx_quantize asks for --calib */
    if (!held) held = HX_MIN(HX_MIN(HX_MAX(count / HELD_OUT_SHARE, FEWEST_HELD_OUT), MOST_HELD_OUT), count / 2);
    if (!held || held >= count)
        return hx_fail(
            error, HX_BAD_INPUT,
            "--qat needs calls to train on, and others to judge the result by, but the data has only %zu. Give more%s",
            count, held ? ", or a smaller --holdout" : "");
    HX_TRY(hx_hold_out(&split, stage->models->module.methods.items[method].graph, held, error));
    out->training = split.calibration;
    out->held_out = split.check;
    return is_calibration ? hold_out_of_calibration(stage, method, held, error) : HX_OK;
}

static hx_status plan_method(const hx_qat_stage *stage, size_t index, hx_qat_options *out, hx_error *error) {
    const hx_method *method = &stage->models->module.methods.items[index];
    if (method->graph->variable_count)
        return hx_fail(error, HX_UNSUPPORTED,
                       "--qat cannot train a model that draws random numbers or has state, such as a KV cache");
    bool *is_logits = HX_NEW(&stage->models->module.ir.arena, bool, method->graph->output_count);
    if (!is_logits) return hx_fail_memory(error);
    for (size_t i = 0; i < method->graph->output_count; i++)
        is_logits[i] = hx_is_logits(&stage->settings->logits, method, i);
    *out = (hx_qat_options){.loss = stage->settings->options.loss,
                            .steps = stage->settings->options.qat_steps,
                            .is_logits = is_logits,
                            .keeps_weights = stage->models->module.methods.count > 1};
    return choose_calls(stage, index, out, error);
}

static hx_status train_method(void *user, size_t method, const hx_quantizer *q, hx_graph **graph, hx_error *error) {
    training *t = user;
    const hx_qat_stage *stage = t->stage;
    const char *name = stage->models->module.methods.items[method].name;
    t->has_run = true;
    hx_status status = hx_train_quantized(q, &t->options[method], graph, &t->findings[method], error);
    if (status == HX_UNSUPPORTED) hx_error_prefix(error, "--qat cannot train this model");
    HX_TRY(status);
    if (!t->findings[method].steps) {
        hx_warn(&stage->models->warnings, "--qat leaves %s untrained, since it has no quantized layer or norm", name);
        return HX_OK;
    }
    t->has_trained = true;
    if (!t->findings[method].best_step) {
        hx_warn(&stage->models->warnings,
                "training did not improve %s on the held-out calls, so it is left untrained. More data may help", name);
        return HX_OK;
    }
    if (!stage->settings->options.loss) return HX_OK;
    if ((*graph)->output_count > 1)
        hx_warn(&stage->models->warnings,
                "--loss trains only the first output. The others change too, and nothing has judged that change");
    return hx_unrounded_graph(*graph, stage->reference, error);
}

hx_status hx_quantize_with_training(const hx_qat_stage *stage, hx_quantize_options options, hx_quantize_findings *out,
                                    hx_error *error) {
    size_t count = stage->models->module.methods.count;
    hx_arena *arena = &stage->models->module.ir.arena;
    training t = {stage, HX_NEW(arena, hx_qat_options, count), HX_NEW(arena, hx_qat_findings, count)};
    if (!t.options || !t.findings) return hx_fail_memory(error);
    hx_graph_replace(stage->reference, NULL);
    for (size_t m = 0; m < count; m++) HX_TRY(plan_method(stage, m, &t.options[m], error));
    options.holdout = 0;
    options.trainer = (hx_graph_trainer){train_method, &t};
    HX_TRY(hx_quantize(&stage->models->module, stage->models->samples, &options, &stage->models->warnings, out, error));
    if (!t.has_run)
        return hx_fail(error, HX_UNSUPPORTED,
                       "--qat trains only what hexcast quantizes, and this model came quantized or stays in float");
    if (!t.has_trained && !stage->is_automatic)
        return hx_fail(error, HX_UNSUPPORTED, "--qat cannot train this model: it has no quantized layer or norm");
    hx_json_array(stage->report, "qat");
    for (size_t m = 0; m < count; m++)
        if (t.findings[m].steps)
            hx_report_qat(&t.findings[m], stage->models->module.methods.items[m].name, stage->report);
    if (*stage->reference) hx_json_put_text(stage->report, "reference", "trained");
    return HX_OK;
}
