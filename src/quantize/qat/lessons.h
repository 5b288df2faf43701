/* Reads a call, and says what each goal expects of it: the data's target, or the float graph's results. */
#ifndef HX_QUANTIZE_QAT_LESSONS_H
#define HX_QUANTIZE_QAT_LESSONS_H

#include "quantize/qat/objective.h"
#include "quantize/quantizer.h"

typedef struct hx_lessons {
    hx_arena arena;
    hx_objective *objective;
    const hx_qat_options *options;
    void **buffers; /* the call's inputs, and then its target if there is a loss */
    hx_graph *float_graph;
    hx_evaluator teacher;
    float **known;      /* by call, the held-out ones first: the float graph's results, or NULL */
    float *spare;       /* for the results that there is no room to keep */
    size_t float_count; /* in the results of one call */
    size_t known_bytes;
} hx_lessons;

/* Free the lessons even if this fails. */
hx_status hx_lessons_init(hx_lessons *lessons, const hx_quantizer *q, hx_objective *objective,
                          const hx_qat_options *options, hx_error *error);
void hx_lessons_free(hx_lessons *lessons);
/* Fills `buffers`, and sets each goal's `expected`. */
hx_status hx_load_lesson(hx_lessons *lessons, bool is_held_out, size_t call, hx_error *error);

#endif
