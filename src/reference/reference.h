/* The plain interpreter. It defines what each op means, folds constants, and is the oracle for everything else.
 * The CPU back end also calls it for the nodes that it has no kernel for. */
#ifndef HX_REFERENCE_REFERENCE_H
#define HX_REFERENCE_REFERENCE_H

#include "ir/graph.h"

/* Up to this many terms may be added one by one in float32, and the error stays below about 1e-4. */
#define HX_MOST_FLOAT_TERMS 8192

/* Bytes of working memory that hx_reference_node needs for this node. */
size_t hx_reference_scratch_bytes(const hx_node *node);

/* Computes any node except an NPU partition. It allocates only to run a custom op's body. Results must not overlap
 * other buffers, except that a scatter may write over its first operand. Quantized operands are dequantized, and the
 * result is quantized from float32. Fails only on bad data, such as an index out of range. */
hx_status hx_reference_node(const hx_node *node, const void *const *in, void *const *out, void *scratch,
                            hx_error *error);

hx_fold_fn hx_reference_fold;

/* Errors for bad data, which the CPU back end's steps give too. */
hx_status hx_fail_index(const hx_node *node, int64_t index, hx_error *error); /* `node` is a gather or a scatter */
/* These return HX_OK for good data: the number of items that NONZERO or NMS found, the count of boxes that NMS or
 * ROI_ALIGN is given, and the image that box `index` of a ROI_ALIGN names. */
hx_status hx_check_found(const hx_node *node, int64_t found, hx_error *error);
hx_status hx_check_box_count(const hx_node *node, int64_t count, hx_error *error);
hx_status hx_check_box_image(const hx_node *node, const float *boxes, int64_t index, hx_error *error);

/* A box of a ROI_ALIGN, along one axis of the image. */
typedef struct hx_box_side {
    float start, bin_size, samples; /* `samples` is the count in each bin */
    int64_t pixels;
    float *weights; /* one for each pixel; the current bin's are from pixel `first` up to `end` */
    int64_t first, end;
} hx_box_side;

hx_box_side hx_box_side_of(const hx_node *node, const float *box, int axis, float *weights);
/* Bilinear sampling on a grid is separable, so a bin needs only one weight for each row and one for each column. */
void hx_weigh_bin(const hx_node *node, hx_box_side *side, int64_t bin);

/* The positions along one axis that an interpolated result reads, and their weights. A position of -1 reads zero. */
typedef struct hx_taps {
    int count;
    int64_t position[4];
    float weight[4];
} hx_taps;

/* The taps for one result position along one spatial axis of a RESIZE node. All positions lie inside the operand. */
hx_taps hx_resize_taps(const hx_node *node, int axis, int64_t result_position);

/* Receives a value's contents, in the value's own type. `data` is valid only during the call. A failure ends the
 * run. */
typedef hx_status hx_observe_fn(void *user, const hx_value *value, const void *data, hx_error *error);

/* May change the results of a node that has just been computed. */
typedef hx_status hx_adjust_fn(void *user, const hx_node *node, const void *const *in, void *const *out,
                               hx_error *error);

typedef struct hx_reference_call {
    const void *const *inputs;
    void *const *outputs;   /* may be NULL, as may any entry */
    void *const *variables; /* read, then updated; NULL: use the initial contents and drop the updates */
    bool round_to_fp16;     /* round every float32 operand and result to float16, as an NPU would */
    hx_observe_fn *observe; /* optional: called for each input and variable, then for each result of each node */
    hx_adjust_fn *adjust;   /* optional: called for each node, before its results are observed */
    void *user;
} hx_reference_call;

/* Runs a whole graph. An NPU partition runs as its body. */
hx_status hx_reference_run(const hx_graph *graph, const hx_reference_call *call, hx_error *error);

#endif
