/* Decides whether HTP may fuse float16 activations into their layers. That is faster and less accurate, so the rule
 * allows it only while every output stays HX_FUSION_MARGIN_DB above its floor.
 *
 * The CPU predicts the loss before anything is prepared, by running each method with and without the known error. So a
 * compile under --no-verify makes the same choice. The check then measures the real loss, and may overrule it. */
#ifndef HX_NPU_OPTIMIZE_ACTIVATION_FUSION_H
#define HX_NPU_OPTIMIZE_ACTIVATION_FUSION_H

#include "npu/choices/choices.h"
#include "verify/verify.h"

#define HX_FUSION_MARGIN_DB 5.0

typedef struct hx_fusion_options {
    hx_choices *choices;
    const hx_method_samples *samples; /* by method; if NULL, the rule does not fuse */
    const hx_thresholds *thresholds;
    int threads;
} hx_fusion_options;

/* Sets the module's `fuses_activations`. Its graphs must be final, but not yet partitioned. */
hx_status hx_choose_fusion(hx_module *module, const hx_fusion_options *options, hx_error *error);

/* Turns fusion off if the rule chose it, and the check found an output without the margin. Returns whether it did. */
bool hx_overrule_fusion(hx_module *module, hx_choices *choices, const hx_verify_findings *found);

#endif
