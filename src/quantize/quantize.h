/* Quantizes a module's methods. */
#ifndef HX_QUANTIZE_QUANTIZE_H
#define HX_QUANTIZE_QUANTIZE_H

#include "base/warnings.h"
#include "data/state_flow.h"
#include "quantize/options.h"
#include "quantize/rules.h"

typedef struct hx_kept_float {
    const hx_source *source;
    const char *reason;
} hx_kept_float;

/* What quantizing did, for the report. All zero if nothing was calibrated. The lists are in the module's arena. */
typedef struct hx_quantize_findings {
    size_t calibration_calls;
    int64_t node_counts[HX_PRECISION_COUNT]; /* by precision; HX_PRECISION_FP32 counts all that stay in float */
    HX_LIST(hx_kept_float) kept_float;
    double relative_cost;
} hx_quantize_findings;

/* Whether any method has a quantized node. */
bool hx_module_is_quantized(const hx_module *module);

/* Calibrates and quantizes, if the options ask for any quantized node. A model that came quantized keeps its own
 * encodings. `samples` has an entry for each method; held-out samples are moved from calibration to verification. */
hx_status hx_quantize(hx_module *module, hx_method_samples *samples, const hx_quantize_options *options,
                      hx_warnings *warnings, hx_quantize_findings *out, hx_error *error);
/* For a trainable program: rounds the weights that are not trained, if the precision has integer weights. */
hx_status hx_quantize_frozen(hx_module *module, const hx_quantize_options *options, hx_error *error);

#endif
