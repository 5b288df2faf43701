/* Quantizes one graph. The float graph is rewritten once, to prepare it. Every later step only adds notes to its values
 * and nodes. hx_encode_graph then builds a quantized graph from the notes and a plan, which is an array with each
 * node's precision. So many plans can be tried on one calibration. */
#ifndef HX_QUANTIZE_QUANTIZER_H
#define HX_QUANTIZE_QUANTIZER_H

#include "data/sample_set.h"
#include "hexcast/compiler.h"
#include "ir/rewrite.h"
#include "quantize/options.h"
#include "quantize/range.h"
#include "quantize/rules.h"
#include "runtime/evaluator.h"

/* A 16-bit range is this much wider than calibration saw, since real data will be larger and 16 bits have room. */
#define HX_HEADROOM_AT_16_BITS 1.5f

/* What calibration saw in each channel of a tensor. A channel is an index of the last axis. */
typedef struct hx_channel_statistics {
    int64_t count;
    float *lowest, *highest;
    double *sum, *square_sum;
    double rows;
} hx_channel_statistics;

/* The sum, in dB, of the mean squares of a tensor's rows, and the number of rows. All-zero rows are left out. */
typedef struct hx_row_statistics {
    double db_sum, count;
    float *largest; /* a copy of the row with the most energy; NULL if rows are not measured */
    float most_energy;
} hx_row_statistics;

/* The two scalings of a tensor. HX_PLAIN has the real values. HX_EQUALIZED has each channel divided by a factor, so
 * that all channels have similar ranges: see equalize.c. */
typedef enum hx_scaling { HX_PLAIN, HX_EQUALIZED, HX_SCALING_COUNT } hx_scaling;

typedef struct hx_value_notes {
    const hx_node *only_user;       /* the node that reads the value, if that is the value's only use; else NULL */
    bool is_result;                 /* the value is a graph output, or the new contents of state */
    hx_channel_statistics channels; /* `count` is 0 if calibration does not observe the value */
    hx_row_statistics rows;         /* measured only if a norm reads the value */
    hx_range seen;                  /* the range that calibration saw, infinities included */
    float lowest_peak;    /* if a softmax reads the value: the smallest maximum of any row that is not fully masked */
    hx_range limits;      /* clipping the value to this range changes no reader's result */
    const float *factors; /* the divisor of each channel, or NULL if the value is not equalized */
    float extra_room;     /* the share by which the equalized 16-bit range is widened: see equalize.c */
    hx_range ranges[HX_SCALING_COUNT]; /* the range that an 8-bit encoding should cover, in each scaling */
    const hx_value *encoded_as;        /* set only for state: the computed value whose encoding the state shares */
} hx_value_notes;

/* A layer's weight after rounding, with the layer's bias corrected for the rounding error. */
typedef struct hx_rounded_weight {
    hx_blob *values; /* the rounded weights, one int8 each */
    const hx_quant *quant;
    float *channel_scales; /* by output channel; with block scales, a sixteenth of the channel's largest block scale */
    float *bias;
} hx_rounded_weight;

/* The weight store's entry for one distinct weight. */
typedef struct hx_stored_weight {
    size_t uses, methods; /* how many nodes use the weight, and how many methods */
    size_t last_method;
    bool is_wide;     /* it keeps 8 bits in a 4-bit program: see sensitive_layers.c */
    bool has_factors; /* a method has been equalized, and chose the factors below; NULL stands for all 1 */
    const float *input_factors, *output_factors;
    uint64_t hash;
    const hx_rounded_weight *rounded[2]; /* rounded to 8 bits, and to 4 bits */
} hx_stored_weight;

typedef struct hx_node_notes {
    bool is_pinned;
    const char *float_reason;  /* why the node stays in float at any precision, or NULL */
    bool needs_16_bits;        /* it computes angles or coordinates, for which 8 bits are too few */
    hx_stored_weight *stored;  /* NULL unless the node is a layer with a constant, non-empty weight */
    hx_rounded_weight *weight; /* set if the node is a layer that the plan quantizes */
} hx_node_notes;

/* The distinct weights of all the methods of a program. Layers with equal weights share one rounded copy. */
typedef struct hx_weight_store {
    hx_arena arena;
    hx_table by_contents;
    size_t methods, weights, pairs; /* `pairs` counts each weight once for each method that has it */
    HX_LIST(hx_blob *) blobs;
    bool compensates_8_bits; /* use error-compensated rounding for 8-bit weights too; 4-bit ones always get it */
    bool has_wide_layers;    /* a method has chosen the layers that keep 8 bits, for all methods */
} hx_weight_store;

typedef struct hx_value_list {
    hx_value *const *items;
    size_t count;
} hx_value_list;

typedef struct hx_quantizer {
    hx_quantize_options options;
    hx_sample_set samples;
    hx_weight_store *store;
    hx_arena arena;
    hx_graph *graph;
    hx_value_notes *values; /* indexed by value id, as `nodes` is by node id */
    hx_node_notes *nodes;
    hx_precision *plan; /* by node id: the precision that --precision and --pin ask for */
} hx_quantizer;

/* Prepares a copy of `graph` for quantizing, with each node's precision as the --pin options say. `pin_used` has a flag
 * for each of those, which is set if it matches a node. Free the quantizer even if this fails. */
hx_status hx_quantizer_init(hx_quantizer *q, const hx_graph *graph, const hx_quantize_options *options,
                            const hx_sample_set *samples, hx_weight_store *store, bool *pin_used, hx_error *error);
void hx_quantizer_free(hx_quantizer *q);
/* Runs the steps that follow hx_observe_channels, which are declared below in order, from hx_find_limits to
 * hx_choose_ranges. */
hx_status hx_quantizer_calibrate(hx_quantizer *q, hx_error *error);

/* Copies the graph, replacing nodes that would quantize badly with equivalent nodes that quantize well. */
hx_status hx_prepare_for_quantizing(const hx_graph *graph, const hx_quantize_options *options, hx_graph **out_graph,
                                    hx_error *error);
hx_status hx_follow_pins(hx_quantizer *q, bool *pin_used, hx_error *error);
/* Enters each layer's weight in the weight store, and counts the layers and methods that use it. */
hx_status hx_register_weights(hx_quantizer *q, hx_error *error);
/* At w4a16, sets `is_wide` on the weights of a language model's most sensitive layers. */
hx_status hx_choose_wide_weights(hx_quantizer *q, hx_error *error);
/* Raises to w8a16 the layers whose weights any method has chosen, unless they are pinned. */
void hx_plan_wide_weights(hx_quantizer *q);
/* Calls hx_observe_channels for each method, and pools the statistics of a decoder's methods. */
hx_status hx_observe_methods(hx_quantizer *methods, size_t count, size_t busiest, hx_error *error);
/* Runs the samples, and records each value's `channels`, `rows`, `seen` and `lowest_peak`. */
hx_status hx_observe_channels(hx_quantizer *q, hx_error *error);
/* Sets each value's `limits`: the range to which it can be clipped without changing any result. */
void hx_find_limits(hx_quantizer *q);
/* Sets `float_reason` on the nodes that must stay in float at any precision. */
hx_status hx_find_float_nodes(hx_quantizer *q, hx_error *error);
/* Sets `factors` on the values that gain from equalizing, and records the factors in the weight store. */
hx_status hx_equalize(hx_quantizer *q, hx_error *error);
/* Sets `float_reason` on the norms whose operand has outliers too large even for 16 bits. */
void hx_find_float_norms(hx_quantizer *q);
/* Sets each value's 8-bit `ranges`, and `encoded_as` for state. */
hx_status hx_choose_ranges(hx_quantizer *q, hx_error *error);
/* Widens the range of each state tensor to cover what calibration saw of it in all the methods. */
void hx_share_state_ranges(hx_quantizer *methods, size_t count);
/* Rounds the weight of each layer that the plan quantizes, and sets the node's `weight`. */
hx_status hx_round_weights(hx_quantizer *q, hx_error *error);
/* Drops the store's rounded 8-bit weights, so that hx_round_weights rounds them again. */
void hx_forget_8_bit_weights(hx_quantizer *q);
/* Builds the quantized graph. Weights are rounded already, so `plan` may differ from the quantizer's own only in the
 * width of activations, and in leaving nodes in float. The `extra` values become the first outputs. */
hx_status hx_encode_graph(const hx_quantizer *q, const hx_precision *plan, hx_value_list extra, hx_graph **out_graph,
                          hx_error *error);

void hx_weight_store_free(hx_weight_store *store);
/* Whether the node is a layer whose weight may absorb equalization factors, because no other node uses that weight.
 * Other methods may use it if all the methods have the same weights, as one model at several shapes does. */
bool hx_has_own_weight(const hx_quantizer *q, const hx_node *node);

hx_status hx_run_sample(hx_evaluator *evaluator, const hx_sample_set *samples, size_t index, hx_observe_fn *observe,
                        void *user, hx_error *error);
/* Runs the float graph on every sample, and calls `observe` for each value that `observed` marks, by value id. */
hx_status hx_replay(const hx_quantizer *q, const char *step, const bool *observed, hx_observe_fn *observe, void *user,
                    hx_error *error);

/* The mean squared error that comes from rounding to `bits` bits over a range of length `span`. */
static inline double hx_rounding_noise(double span, int bits) {
    double step = span / ((1 << bits) - 1);
    return step * step / 12;
}
static inline double hx_calibration_macs(const hx_quantizer *q) {
    return hx_graph_macs(q->graph) * (double)q->samples.count;
}
/* The sum of the squares of the numbers. */
float hx_energy_of(const float *numbers, size_t count);
static inline hx_value_notes *hx_notes(const hx_quantizer *q, const hx_value *value) { return &q->values[value->id]; }
/* The CLAMP that reads `value`, if the producer's encoding can do the clamping by saturating; else NULL. */
const hx_node *hx_absorbed_clamp(const hx_quantizer *q, const hx_value *value);
/* The node's result or, if the node absorbs a clamp (see hx_absorbed_clamp), that clamp's result. */
const hx_value *hx_clamped_result(const hx_quantizer *q, const hx_node *node);
/* Whether a quantized node reads this operand plain or equalized. */
hx_scaling hx_operand_scaling(const hx_quantizer *q, const hx_node *node, int operand);
/* The factors by which a layer's input channels arrive divided, or NULL if the layer reads its input plain. */
const float *hx_input_factors(const hx_quantizer *q, const hx_node *layer);
/* The whole range that calibration saw in a value, in the given scaling, clipped to the value's `limits`. */
hx_range hx_full_range(const hx_quantizer *q, const hx_value *value, hx_scaling scaling);

#endif
