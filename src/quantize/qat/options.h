/* What training is asked to do, and how its result is scored. */
#ifndef HX_QUANTIZE_QAT_OPTIONS_H
#define HX_QUANTIZE_QAT_OPTIONS_H

#include "data/sample_set.h"

typedef struct hx_qat_options {
    hx_sample_set training, held_out; /* with a loss, reading a call fills one more buffer, with the target */
    hx_loss loss;                     /* of the first output against the target; 0: match the float graph */
    int64_t steps;                    /* 0: chosen from the sizes of the graph and the data */
    const bool *is_logits;            /* by output: it is matched by KL divergence */
    bool keeps_weights;               /* other methods share the layers' weights, so those must not change */
} hx_qat_options;

/* A graph's score on the held-out calls. What does not apply is NAN. */
typedef struct hx_qat_score {
    double sqnr_db, kl_divergence; /* of the worst output */
    double loss, accuracy;
} hx_qat_score;

#endif
