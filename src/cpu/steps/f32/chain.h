/* Chains of pointwise nodes, each the only user of the one before. A chain runs block by block, in place in its
 * result, while the block is in cache: as the epilogue of the step that feeds it. */
#ifndef HX_CPU_STEPS_F32_CHAIN_H
#define HX_CPU_STEPS_F32_CHAIN_H

#include "cpu/steps/f32/families.h"

#define HX_MAX_LINKS 8

typedef struct hx_cpu_link {
    const hx_node *node;
    hx_cpu_view other; /* the operand of a binary node that is not the chain, broadcast to the chain's shape */
    bool other_is_first;
} hx_cpu_link;

/* What follows a step's own result, seen as a matrix. The kernel itself applies the addend, then the bounds. */
typedef struct hx_cpu_epilogue {
    const hx_float_kernels *kernels;
    const hx_value *source, *result;
    hx_shape shape;     /* of the matrix */
    hx_cpu_view addend; /* its base may be NULL */
    hx_bounds bounds;
    int link_count;
    hx_cpu_link links[HX_MAX_LINKS];
    hx_cpu_slot out;
    int64_t out_stride;
} hx_cpu_epilogue;

/* What the step's kernel can do by itself. */
typedef enum hx_cpu_kernel_ending {
    HX_ENDS_PLAIN,
    HX_ENDS_WITH_BOUNDS,
    HX_ENDS_WITH_ADDEND_AND_BOUNDS
} hx_cpu_kernel_ending;

/* Changes nothing in the planner. The matrix's rows are the runs of the source's last axis. */
void hx_cpu_find_epilogue(const hx_cpu_planner *planner, const hx_value *source, hx_cpu_kernel_ending ending,
                          hx_cpu_epilogue *epilogue);
/* The same, with links alone, and over the source's own shape. The caller writes the result. */
void hx_cpu_find_chain(const hx_cpu_planner *planner, const hx_value *source, hx_cpu_epilogue *chain);
/* Absorbs its nodes and declares what they read. Without `is_written` the result stays inside the step. */
void hx_cpu_take_epilogue(hx_cpu_planner *planner, hx_cpu_epilogue *epilogue, bool is_written);

/* The part of the result that starts at this row and column. */
hx_block hx_cpu_result_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, int64_t row, int64_t column,
                             int64_t rows, int64_t columns);
/* The addend from this row and column on; its data is NULL if there is none. */
hx_source_block hx_cpu_addend_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, int64_t row,
                                    int64_t column);
/* Runs the links on a block that holds this row and column first. */
void hx_cpu_finish_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, const hx_block *block,
                         int64_t row, int64_t column);

/* A view of `value` broadcast to `shape`, which steps by 0 or 1 along the innermost axis that is longer than 1. */
hx_cpu_view hx_cpu_broadcast_view(const hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape);
/* The block of such a view whose first element has this row-major index. */
hx_source_block hx_cpu_block_of(const hx_cpu_view *view, const hx_cpu_worker *worker, const hx_shape *shape,
                                int64_t index);

#endif
