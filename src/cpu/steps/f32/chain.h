/* A chain is a series of pointwise nodes, each the only user of the previous one. It runs as the epilogue of the step
 * that feeds it: in place, on one block of the result at a time, while that block is in cache. */
#ifndef HX_CPU_STEPS_F32_CHAIN_H
#define HX_CPU_STEPS_F32_CHAIN_H

#include "cpu/steps/f32/common.h"

#define HX_MAX_LINKS 8

typedef struct hx_cpu_link {
    const hx_node *node;
    hx_cpu_view other; /* a binary node's second operand, broadcast to the chain's shape */
    bool other_is_first;
} hx_cpu_link;

/* The pointwise nodes fused after a step. The kernel adds `addend` and clamps to `bounds`; then `links` run in turn. */
typedef struct hx_cpu_epilogue {
    const hx_float_kernels *kernels;
    const hx_value *source, *result;
    hx_shape shape;     /* the result, seen as a matrix */
    hx_cpu_view addend; /* a tensor to add, such as a residual; addend.base is NULL if there is none */
    hx_bounds bounds;
    int link_count;
    hx_cpu_link links[HX_MAX_LINKS];
    hx_cpu_slot out;
    int64_t out_stride;
} hx_cpu_epilogue;

/* Which parts of an epilogue the step's kernel can apply in registers. */
typedef enum hx_cpu_kernel_ending {
    HX_ENDS_PLAIN,
    HX_ENDS_WITH_BOUNDS,
    HX_ENDS_WITH_ADDEND_AND_BOUNDS
} hx_cpu_kernel_ending;

/* Finds the nodes to fuse after `source`, without absorbing them. The matrix's columns are the source's last axis. */
void hx_cpu_find_epilogue(const hx_cpu_planner *planner, const hx_value *source, hx_cpu_kernel_ending ending,
                          hx_cpu_epilogue *epilogue);
/* Absorbs the epilogue's nodes and declares their reads. With `is_written`, it also declares the result's write. */
void hx_cpu_take_epilogue(hx_cpu_planner *planner, hx_cpu_epilogue *epilogue, bool is_written);

/* The part of the result that starts at this row and column. */
hx_block hx_cpu_result_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, int64_t row, int64_t column,
                             int64_t rows, int64_t columns);
/* The addend from this row and column on; its data is NULL if there is none. */
hx_source_block hx_cpu_addend_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, int64_t row,
                                    int64_t column);
/* Applies the links to `block`, whose first element is at this row and column of the result. */
void hx_cpu_finish_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, const hx_block *block,
                         int64_t row, int64_t column);

/* The block of a broadcast view that starts at the element with this row-major index. */
hx_source_block hx_cpu_block_of(const hx_cpu_view *view, const hx_cpu_worker *worker, const hx_shape *shape,
                                int64_t index);

#endif
