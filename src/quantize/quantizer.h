/* Quantizes one graph. The float graph is rewritten once, to prepare it; every later step only adds notes on its
 * values and nodes. Encoding then reads the notes and a plan, which gives each node's precision, so that many plans
 * can be tried on one calibration. The steps are declared here in the order in which they run. */
#ifndef HX_QUANTIZE_QUANTIZER_H
#define HX_QUANTIZE_QUANTIZER_H

#include "data/sample_set.h"
#include "hexcast/compiler.h"
#include "ir/rewrite.h"
#include "quantize/range.h"
#include "quantize/rules.h"
#include "runtime/evaluator.h"

/* Calibration never sees the largest numbers that will occur, and 16 bits can spare the room for them. */
#define HX_HEADROOM_AT_16_BITS 1.5f

/* Statistics for each index of a tensor's last axis. */
typedef struct hx_channel_statistics {
    int64_t count;
    float *lowest, *highest;
    double *sum, *square_sum;
    double rows;
} hx_channel_statistics;

/* The mean squares of a tensor's rows, apart from those that are zero. */
typedef struct hx_row_statistics {
    bool wanted;
    double db_sum, count;
} hx_row_statistics;

/* An equalized tensor is stored with each channel divided by a factor, and restored for nodes that cannot absorb it. */
typedef enum hx_scaling { HX_PLAIN, HX_EQUALIZED, HX_SCALING_COUNT } hx_scaling;

typedef struct hx_value_notes {
    const hx_node *only_user;          /* NULL unless exactly one operand reads it, and it is no output or update */
    bool is_result;                    /* an output or an update */
    hx_channel_statistics channels;    /* count is 0 if the value is not observed */
    hx_row_statistics rows;            /* of a norm's operand */
    hx_range seen;                     /* in calibration, infinities included */
    float lowest_peak;                 /* of a softmax's operand: the least maximum of any row that is not all masked */
    hx_range limits;                   /* no reader can tell a number beyond these from the limit itself */
    const float *factors;              /* NULL unless equalized */
    hx_range ranges[HX_SCALING_COUNT]; /* what 8 bits are to cover */
    const hx_value *encoded_as;        /* of state: the value whose encoding it shares */
} hx_value_notes;

/* A weight in its stored form, with the bias that goes with it. */
typedef struct hx_rounded_weight {
    hx_blob *values; /* int8 */
    const hx_quant *quant;
    float *channel_scales; /* per block, a sixteenth of the channel's largest scale */
    float *bias;
} hx_rounded_weight;

typedef struct hx_node_notes {
    bool is_pinned;
    const char *float_reason;     /* why it stays in float at any precision, or NULL */
    struct stored_weight *stored; /* of a weighted node: its entry in the store */
    hx_rounded_weight *weight;    /* of a weighted node whose precision has one */
} hx_node_notes;

/* What the methods of one program know of each other's weights, so that equal weights stay equal. */
typedef struct hx_weight_store {
    hx_arena arena;
    hx_table by_contents;
    size_t methods, weights, pairs; /* the last counts each weight once for each method that has it */
    HX_LIST(hx_blob *) blobs;
    bool compensates_8_bits; /* as it always does for 4 */
} hx_weight_store;

/* How a weight's input and output channels are equalized. Either may be NULL. */
typedef struct hx_weight_factors {
    const float *in, *out;
} hx_weight_factors;

typedef struct hx_value_list {
    hx_value *const *items;
    size_t count;
} hx_value_list;

typedef struct hx_quantizer_options {
    hx_precision precision; /* of the nodes that no pin names */
    hx_strings pins;
    hx_range_method range_method;
    int weight_block; /* 0: one scale for each channel */
    int threads;
    bool keeps_caches_in_float; /* and attention over them: the CPU then reads them in place */
    bool lacks_float;           /* the target does, so a node in float would leave it */
} hx_quantizer_options;

typedef struct hx_quantizer {
    hx_quantizer_options options;
    hx_sample_set samples;
    hx_weight_store *store;
    hx_arena arena;
    hx_graph *graph;
    hx_value_notes *values; /* by id */
    hx_node_notes *nodes;
    hx_precision *plan; /* by node id: what the options ask for */
} hx_quantizer;

/* A node's precision comes from the last pin that matches it. `*out_pattern_length` is where the pattern ends. */
hx_status hx_parse_pin(const char *pin, size_t *out_pattern_length, hx_precision *out_precision, hx_error *error);

/* Prepares a copy of `graph`, and follows the pins. `pin_used` has an entry for each pin, set if it matches a node.
 * Free the quantizer after a failure too. */
hx_status hx_quantizer_init(hx_quantizer *q, const hx_graph *graph, const hx_quantizer_options *options,
                            const hx_sample_set *samples, hx_weight_store *store, bool *pin_used, hx_error *error);
void hx_quantizer_free(hx_quantizer *q);
/* Runs the steps from hx_observe_channels to hx_choose_ranges. */
hx_status hx_quantizer_calibrate(hx_quantizer *q, hx_error *error);

/* Rewrites what would quantize badly as it stands. */
hx_status hx_prepare_for_quantizing(const hx_graph *graph, const hx_quantizer_options *options, hx_graph **out_graph,
                                    hx_error *error);
hx_status hx_follow_pins(hx_quantizer *q, bool *pin_used, hx_error *error);
/* Counts the uses of each of the graph's weights. */
hx_status hx_register_weights(hx_quantizer *q, hx_error *error);
/* Sets `channels`, `rows`, `seen` and `lowest_peak`. */
hx_status hx_observe_channels(hx_quantizer *q, hx_error *error);
/* Sets `limits`. */
void hx_find_limits(hx_quantizer *q);
/* Sets `float_reason`. */
hx_status hx_find_float_nodes(hx_quantizer *q, hx_error *error);
/* Sets `factors`. */
hx_status hx_equalize(hx_quantizer *q, hx_error *error);
/* Sets `float_reason` of the norms that would undo them. */
void hx_find_float_norms(hx_quantizer *q);
/* Tells later methods the factors. */
hx_status hx_register_factors(hx_quantizer *q, hx_error *error);
/* Sets `ranges` and `encoded_as`. */
hx_status hx_choose_ranges(hx_quantizer *q, hx_error *error);
/* Widens the range of each piece of state to what any of the methods saw. */
void hx_share_state_ranges(hx_quantizer *methods, size_t count);
/* Sets `weight`. */
hx_status hx_round_weights(hx_quantizer *q, hx_error *error);
/* So that hx_round_weights rounds them again. */
void hx_forget_8_bit_weights(hx_quantizer *q);
/* `plan` may differ from the quantizer's own in its activations' widths, and in leaving nodes in float. The
 * `extra` values become outputs, before the graph's own. */
hx_status hx_encode_graph(const hx_quantizer *q, const hx_precision *plan, hx_value_list extra, hx_graph **out_graph,
                          hx_error *error);

void hx_weight_store_free(hx_weight_store *store);
/* Whether another node has the same weight, so that it must not be equalized. Methods that all have the same weights,
 * as one model's at several shapes do, are equalized alike instead. */
bool hx_weight_is_shared(const hx_quantizer *q, const hx_node *node);
bool hx_weight_spans_methods(const hx_quantizer *q, const hx_node *node);
/* NULL unless an earlier method has equalized the node's weight, or chosen not to. */
const hx_weight_factors *hx_earlier_factors(const hx_quantizer *q, const hx_node *node);

hx_status hx_run_sample(hx_evaluator *evaluator, const hx_sample_set *samples, size_t index, hx_observe_fn *observe,
                        void *user, hx_error *error);
/* Runs the float graph on every sample, showing the values marked in `observed`. */
hx_status hx_replay(const hx_quantizer *q, const char *step, const bool *observed, hx_observe_fn *observe, void *user,
                    hx_error *error);

/* The mean squared error of rounding a range of this length. */
static inline double hx_rounding_noise(double span, int bits) {
    double step = span / ((1 << bits) - 1);
    return step * step / 12;
}
/* The sum of their squares. */
float hx_energy_of(const float *numbers, size_t count);
static inline hx_value_notes *hx_notes(const hx_quantizer *q, const hx_value *value) { return &q->values[value->id]; }
/* The CLAMP that `value`'s encoding can stand in for, by saturating, or NULL. */
const hx_node *hx_absorbed_clamp(const hx_quantizer *q, const hx_value *value);
/* The node's result, or that of the clamp that it absorbs. */
const hx_value *hx_clamped_result(const hx_quantizer *q, const hx_node *node);
/* The form in which a quantized node takes one of its operands. */
hx_scaling hx_operand_scaling(const hx_quantizer *q, const hx_node *node, int operand);
/* The range of a value's channels in one form, within its limits. */
hx_range hx_full_range(const hx_quantizer *q, const hx_value *value, hx_scaling scaling);

#endif
