/* Runs the legalizer on each method, with what the compile knows of its data and of the nodes kept on the CPU. */
#include "compiler/stages.h"
#include "npu/legalize/legalize.h"
#include "npu/partition/target.h"

static bool is_skipped(const void *compilation, const hx_node *node) { return hx_npu_is_skipped(compilation, node); }

hx_status hx_stage_legalize(hx_compilation *c, hx_error *error) {
    hx_precision precision = c->options.precision;
    for (size_t i = 0; i < c->module.methods.count; i++) {
        hx_method *method = &c->module.methods.items[i];
        const hx_method_work *work = &c->work[i];
        hx_legalize_options options = {
            .samples = work->samples.calibration.count ? &work->samples.calibration : &work->samples.check,
            .threads = c->options.threads,
            .for_half = precision == HX_PRECISION_FP16 || precision == HX_PRECISION_AUTO || c->options.pins.count,
            .stays_on_cpu = is_skipped,
            .user = c,
            .extremes = &work->tone,
        };
        method->guards = HX_NEW(&c->module.ir.arena, hx_guard, hx_guarded_count(method->graph));
        if (!method->guards) return hx_fail_memory(error);
        HX_TRY(hx_legalize(&method->graph, &options, method->guards, error));
    }
    return HX_OK;
}
