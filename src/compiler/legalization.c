/* Runs the legalizer on each method, with what the compile knows of its data and of the nodes kept on the CPU. */
#include <math.h>

#include "backends/qnn/legalize/legalize.h"
#include "compiler/stages.h"
#include "partition/target.h"

static bool is_skipped(const void *compilation, const hx_node *node) { return hx_npu_is_skipped(compilation, node); }

static void warn_of_overflow(hx_compilation *c, const char *method, const hx_overflow *overflow) {
    const char *at = *overflow->location ? " at " : "";
    if (isfinite(overflow->magnitude))
        hx_warn(c, "%s: %s%s%s reaches %.3g, beyond float16's 65504; keep it on the CPU with --skip-node, or use w8a16",
                method, overflow->name, at, overflow->location, (double)overflow->magnitude);
    else
        hx_warn(c, "%s: %s%s%s is the first tensor that is not finite, and HTP does not carry infinity and NaN through",
                method, overflow->name, at, overflow->location);
}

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
        hx_overflow overflow;
        HX_TRY(hx_legalize(&method->graph, &options, &overflow, error));
        if (overflow.magnitude != 0) warn_of_overflow(c, method->name, &overflow);
    }
    return HX_OK;
}
