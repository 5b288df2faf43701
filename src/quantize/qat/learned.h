/* What training may change in a quantized graph, and the float numbers that stand for it meanwhile. */
#ifndef HX_QUANTIZE_QAT_LEARNED_H
#define HX_QUANTIZE_QAT_LEARNED_H

#include "quantize/quantizer.h"
#include "train/optimizer.h"

typedef enum hx_learned_kind {
    /* The range of some activations. Its two values are the logarithms of how far its ends have stretched. The graph
     * reads a multiplier for the scale, and the zero point. */
    HX_LEARNED_RANGE,
    HX_LEARNED_WEIGHT, /* a layer's weight, as levels before rounding. The graph reads the rounded weight, as floats */
    HX_LEARNED_VECTOR, /* the same for a multiplier of channels, such as a norm's scale */
    HX_LEARNED_GAIN,   /* a multiplier for the scale of each row of a layer's weight */
    HX_LEARNED_BIAS,
    HX_LEARNED_KIND_COUNT
} hx_learned_kind;

typedef struct hx_learned {
    hx_learned_kind kind;
    size_t index;           /* in the list of all */
    const hx_value *source; /* the constant, or one of the activations */
    hx_parameter parameter;
    float *saved;      /* the values to go back to */
    float unit;        /* multiplies the learning rate */
    bool only_shrinks; /* of a range: it does the work of a clamp */
} hx_learned;

/* For one node. NULL for what the node lacks, or must keep. */
typedef struct hx_learned_operands {
    hx_learned *levels; /* of operand 1 */
    hx_learned *gain, *bias;
} hx_learned_operands;

typedef struct hx_learning {
    hx_arena arena;
    const hx_graph *graph;
    HX_LIST(hx_learned *) all;
    hx_learned_operands *operands; /* by node id */
    hx_learned **ranges;           /* by value id; NULL if the encoding stays */
    bool *varies;                  /* by value id: the value depends on something learned */
    size_t weight_count;           /* of the layers' weights that are learned */
} hx_learning;

typedef struct hx_learning_options {
    bool keeps_weights, has_labels;
    size_t first_kept_output; /* the outputs from this one on keep their encodings */
} hx_learning_options;

/* Adds one entry, with `count` values that are zero. NULL when out of memory. */
static inline hx_learned *hx_add_learned(hx_learning *learning, hx_learned_kind kind, const hx_value *source,
                                         size_t count) {
    hx_learned *learned = HX_NEW(&learning->arena, hx_learned, 1);
    float *values = HX_NEW(&learning->arena, float, count);
    if (!learned || !values) return NULL;
    *learned = (hx_learned){kind, learning->all.count, source, {count, values}, .unit = 1};
    return HX_PUSH(&learning->arena, &learning->all, learned) ? learned : NULL;
}

/* find.c */

/* `graph` is an encoding of the quantizer's graph, and must outlive the result. Free its arena even on failure. */
hx_status hx_find_learned(const hx_quantizer *q, const hx_graph *graph, hx_learning_options options, hx_learning *out,
                          hx_error *error);

/* ranges.c */

/* Sets `ranges`. It needs `varies`. */
hx_status hx_find_learned_ranges(hx_learning *learning, const hx_graph *float_graph, size_t first_kept_output,
                                 hx_error *error);
/* The multiplier of the scale, and the zero point. */
hx_affine hx_learned_affine(const hx_learned *range);
/* Turns the gradient of the scale's logarithm and of the zero point into that of the range's values, in place. */
void hx_chain_range_gradient(const hx_learned *range, float *gradient);

/* write_back.c */

/* Brings the values from `first` to before `end` back within their bounds, and writes what the graph reads of them. */
void hx_settle_learned(const hx_learned *learned, size_t first, size_t end, float *read);
/* The quantized graph with all that has been learned so far. */
hx_status hx_build_learned_graph(const hx_learning *learning, hx_graph **out_graph, hx_error *error);

#endif
