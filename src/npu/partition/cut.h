/* Cuts the NPU's nodes into partitions by the size of their weights. The time and memory that Qualcomm's compiler takes
 * then depend on that size, and not on the whole model's. */
#ifndef HX_NPU_PARTITION_CUT_H
#define HX_NPU_PARTITION_CUT_H

#include "npu/partition/placement.h"

/* This leaves a model of 200 million weights in one graph, even in fp16. */
#define HX_DEFAULT_PARTITION_MB 384

/* The constant that the node multiplies by, or looks rows up in, or else NULL. Other constants, such as masks, are not
 * counted as weights. They differ between a model's methods, which must all be cut at the same weights. */
const hx_value *hx_weight_of(const hx_node *node);

/* Adds `run` to the placement's partitions, in parts that each have at most the placement's `most_weight_bytes`. */
hx_status hx_add_partitions(hx_placement *placement, hx_node_run run, hx_error *error);

#endif
