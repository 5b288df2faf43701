/* Unrolls loops, by lowering the body once for each step:
 *
 *     for (hx_loop loop = hx_loop_begin(call, count); hx_loop_next(&loop, condition);)
 *         hx_run_subgraph(call, body, inputs, fewest, loop.is_running);
 *
 * A loop whose condition depends on the data is unrolled until that is provably false. Its steps are all computed, like
 * the branches of a conditional, and each counts only if the loop is still running. */
#ifndef HX_IMPORT_UNROLL_H
#define HX_IMPORT_UNROLL_H

#include "import/subgraphs.h"

#define HX_UNCOUNTED (-1)
/* The most nodes that unrolling one loop may walk and make, added together. */
#define HX_MAX_LOOP_NODES 200000

typedef struct hx_loop {
    hx_call *call;
    int64_t count;        /* the most steps, or HX_UNCOUNTED */
    int64_t step;         /* the current step, from 0. After the loop, how many there were */
    hx_value *is_running; /* a bool scalar for the current step, or NULL if the step is sure to run */

    size_t first_node, first_refusal;
} hx_loop;

hx_loop hx_loop_begin(hx_call *call, int64_t count);
/* Starts the next step, unless the count is reached or `condition`, a bool of one element or NULL, is provably false.
 * Refuses the node if its body was refused, or if it is too long. */
bool hx_loop_next(hx_loop *loop, hx_value *condition);

/* What each step passes to the next. */
typedef struct hx_carries {
    hx_operands current; /* for the next step. They are right only while the loop runs, so a counter stays a constant */
    hx_operands results; /* for after the loop */
} hx_carries;

hx_carries hx_start_carries(hx_call *call, hx_operands initial);
/* Takes the carries from the first of a step's outputs. */
void hx_carry_on(const hx_loop *loop, hx_carries *carries, hx_operands outputs);
void hx_yield_carries(hx_call *call, const hx_carries *carries);

/* One output of every step. */
typedef struct hx_rows {
    HX_LIST(hx_value *) values;
    hx_dtype dtype;
} hx_rows;

void hx_add_row(hx_call *call, hx_rows *rows, hx_operand row);
/* Stacks the rows along a new axis, which may count from the end. */
hx_tensor *hx_stack_rows(hx_call *call, const hx_rows *rows, int64_t axis);
/* A view of one entry along an axis. */
hx_operand hx_row_of(hx_builder *b, hx_tensor *tensor, int axis, int64_t index);

/* The length of the operands' first axis. Refuses the node unless they are all tensors with that one fixed length. */
int64_t hx_common_length(hx_call *call, hx_operands operands);
/* Runs `body` on (carries..., a row of each of `scanned`, captured...), for each row along the first axis. It gives the
 * next carries and then `row_count` rows, which are returned. NULL on failure. */
hx_rows *hx_scan_rows(hx_call *call, const hx_argument *body, hx_carries *carries, hx_operands scanned,
                      hx_operands captured, int row_count);

#endif
