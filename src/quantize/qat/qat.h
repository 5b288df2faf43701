/* Quantization-aware training: improves a quantized graph by gradient descent, and keeps its structure. */
#ifndef HX_QUANTIZE_QAT_QAT_H
#define HX_QUANTIZE_QAT_QAT_H

#include "quantize/qat/options.h"
#include "quantize/quantizer.h"

typedef struct hx_qat_findings {
    size_t training_calls, held_out_calls;
    int64_t steps, best_step; /* `steps` is 0 if there is nothing to learn, and `best_step` if nothing was gained */
    hx_qat_score before, after;
} hx_qat_findings;

/* `*graph` is the quantizer's own plan, encoded. It is replaced only by a graph that scores better. */
hx_status hx_train_quantized(const hx_quantizer *q, const hx_qat_options *options, hx_graph **graph,
                             hx_qat_findings *out, hx_error *error);

#endif
