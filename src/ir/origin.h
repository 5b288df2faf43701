/* How nodes and values lead back to PyTorch's graph. All of these are immutable lists in the hx_ir's arena, so that
 * passes copy them by pointer. The builder and hx_rewrite keep them up to date. */
#ifndef HX_IR_ORIGIN_H
#define HX_IR_ORIGIN_H

#include "ir/type.h"

/* A node of the exported graph. Unknown parts are empty strings. */
typedef struct hx_source {
    const char *name;     /* "conv2d_3" */
    const char *op;       /* "aten.conv2d.default" */
    const char *module;   /* "layer1.0.conv1" */
    const char *location; /* "resnet.py:92: out = self.conv1(x)" */
} hx_source;

/* The PyTorch nodes that an IR node computes: first the node that it came from, then any that were fused into it. */
typedef struct hx_sources {
    const hx_source *source;
    const struct hx_sources *next;
} hx_sources;

/* Files store these numbers. */
typedef enum hx_step_kind { HX_STEP_RESHAPE = 0, HX_STEP_PERMUTE = 1, HX_STEP_SCALE = 2 } hx_step_kind;

/* One step in converting an IR value back to PyTorch's tensor. A RESHAPE to fewer elements keeps the first ones, which
 * drops padding. */
typedef struct hx_origin_step {
    hx_step_kind kind;
    hx_shape shape;        /* after the step */
    int axes[HX_MAX_RANK]; /* PERMUTE: the permutation. SCALE: axes[0] is the axis to scale */
    const float *factors;  /* SCALE: multiply each index of that axis by its factor */
    const struct hx_origin_step *next;
} hx_origin_step;

/* Says that a value, after the steps, equals a PyTorch tensor. The result of a RESHAPE or PERMUTE never has an origin:
 * its operand gets the origin instead, with one more step. So an origin survives when two permutes cancel. */
typedef struct hx_origin {
    const hx_source *source;
    int output; /* which of that node's results */
    const hx_origin_step *steps;
    const struct hx_origin *next;
} hx_origin;

#endif
