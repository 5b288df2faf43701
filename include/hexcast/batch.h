/* Which axis of a method's tensors is the batch axis. The compiler proves this from the graph, and does not guess. */
#ifndef HEXCAST_BATCH_H
#define HEXCAST_BATCH_H

#include "hexcast/base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hx_batch_kind {
    HX_BATCH_NONE = 0, /* no axis is proven to be a batch, so only whole calls make sense */
    /* All rows are treated alike, but some op combines them, as a batch norm or a model's own loss does. Rows may be
     * shuffled, but padding a short batch would change the result. */
    HX_BATCH_POOLED = 1,
    HX_BATCH_INDEPENDENT = 2 /* no row affects another, so a short batch may be padded */
} hx_batch_kind;

/* Where the batch lies in a tensor, whose memory is laid out as [outer][rows][inner]. The batch may share an axis with
 * other dimensions, as in [time * batch, classes]. That axis's length is then a multiple of the batch size. */
typedef struct hx_batch_axis {
    int axis; /* -1 if the tensor has none */
    int64_t outer;
} hx_batch_axis;

/* Owned by the library: later releases may add members. */
typedef struct hx_batch {
    hx_batch_kind kind;
    int64_t rows;                    /* the batch size of one call; 0 with HX_BATCH_NONE */
    hx_batch_axis *inputs, *outputs; /* one entry for each input, and for each output */
    bool carries_state;              /* results depend on earlier calls, so the order of the calls matters */
    const char *reason;              /* why the rows are not independent, as part of a sentence; else "" */
} hx_batch;

#ifdef __cplusplus
}
#endif
#endif
