/* What QNN's profiler says of each op that it ran. */
#ifndef HX_QNN_OP_COST_H
#define HX_QNN_OP_COST_H

#include <stdint.h>

#define HX_LONGEST_OP_LABEL 63

typedef struct hx_op_cost {
    char label[HX_LONGEST_OP_LABEL + 1]; /* the PyTorch node's name, "boundary", or a QNN name such as "Input" */
    uint64_t cycles;
} hx_op_cost;

typedef struct hx_op_observer {
    void (*see)(void *user, const hx_op_cost *cost);
    void *user;
} hx_op_observer;

#endif
