/* Which axis of a method's tensors is a batch, as far as its graph proves it. */
#ifndef HEXCAST_BATCH_H
#define HEXCAST_BATCH_H

#include "hexcast/base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hx_batch_kind {
    HX_BATCH_NONE = 0, /* no axis is proven to be a batch, so only whole calls make sense */
    /* All rows are treated alike, but something combines them, as a batch norm or a model's own loss does. Rows may be
     * shuffled, but a short batch cannot be filled up. */
    HX_BATCH_POOLED = 1,
    HX_BATCH_INDEPENDENT = 2 /* no row affects another, so rows that only fill up a batch do no harm */
} hx_batch_kind;

/* Where a tensor holds the batch: its memory is an array of [outer][rows][the rest]. The axis may be merged with
 * others, as in [time * batch, classes], and is then a multiple of the rows long. */
typedef struct hx_batch_axis {
    int axis; /* -1 if the tensor has none */
    int64_t outer;
} hx_batch_axis;

/* Owned by the library: later releases may add members. */
typedef struct hx_batch {
    hx_batch_kind kind;
    int64_t rows;                    /* in one call; 0 with HX_BATCH_NONE */
    hx_batch_axis *inputs, *outputs; /* one for each */
    bool carries_state;              /* results depend on earlier calls, so the order of the calls matters */
    const char *reason;              /* why the rows are not independent, as part of a sentence; else "" */
} hx_batch;

#ifdef __cplusplus
}
#endif
#endif
