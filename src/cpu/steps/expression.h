/* An expression is a group of pointwise nodes, in any dtypes, that is computed a block of elements at a time. Its
 * intermediate values exist only as blocks in scratch memory. A pointwise step stores its result; a reduction or a
 * search consumes it, in whatever order of axes suits that step.
 *
 * A family drafts an expression, finishes it, and keeps it in its step. The step's units then evaluate it. */
#ifndef HX_CPU_STEPS_EXPRESSION_H
#define HX_CPU_STEPS_EXPRESSION_H

#include "cpu/kernels/f32/typed.h"
#include "cpu/steps/cold.h"
#include "cpu/steps/f32/common.h"

#define HX_MAX_FUSED_NODES 20
#define HX_MAX_LEAVES (2 * HX_MAX_FUSED_NODES + 1)
/* A node may need two casts of each operand and of its result, and the expression's user may add a few more. */
#define HX_MAX_TERMS (HX_MAX_LEAVES + 7 * HX_MAX_FUSED_NODES + 4)

/* A tensor that an expression reads. */
typedef struct hx_cpu_leaf {
    hx_cpu_view view;
    hx_shape shape; /* the expression's, with as many axes merged as the view allows */
    int64_t size;   /* of an element */
    int64_t period; /* the elements repeat after this many */
    enum { HX_LEAF_DENSE, HX_LEAF_SCALAR, HX_LEAF_STRIDED } layout;
} hx_cpu_leaf;

/* A leaf, or an op on earlier terms. */
typedef struct hx_cpu_term {
    hx_cpu_leaf *leaf;
    hx_op op;
    hx_dtype dtype;
    const hx_attr *attr;
    int operand_count;
    uint8_t in[HX_MAX_OPERANDS];
    size_t buffer; /* where its block goes, in scratch memory */
} hx_cpu_term;

typedef struct hx_cpu_expression {
    const hx_float_kernels *kernels;
    const hx_cpu_term *terms; /* the last is the result */
    int term_count;
    hx_dtype dtype;
    int64_t block; /* the most elements to evaluate at once */
    /* Blocks are cheapest if they hold a whole number of runs of this many elements, or else lie inside one run. */
    int64_t run;
    size_t scratch_bytes; /* it uses the start of the step's scratch memory, and leaves the rest aligned */
    double cycles;
} hx_cpu_expression;

/* Planning */

typedef struct hx_cpu_draft {
    hx_cpu_planner *planner;
    hx_shape shape;
    int term_count, leaf_count;
    hx_cpu_term terms[HX_MAX_TERMS];
    const hx_value *values[HX_MAX_TERMS]; /* the value that each term holds, or NULL */
    hx_cpu_leaf leaves[HX_MAX_LEAVES];
} hx_cpu_draft;

/* Starts a draft that computes these nodes, which are in graph order. The last gives the shape and the result. */
void hx_cpu_draft_nodes(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_node *const *nodes, int count);
/* These start a draft whose result is just a value, or the dense contents of a temporary. */
void hx_cpu_draft_value(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_value *value);
void hx_cpu_draft_temporary(hx_cpu_draft *draft, hx_cpu_planner *planner, hx_cpu_slot slot, const hx_type *type);
/* Casts the draft's result. */
void hx_cpu_draft_cast(hx_cpu_draft *draft, hx_dtype dtype);
/* The strides of the leaf that broadcasts least, which tell the cheapest order of axes. */
const int64_t *hx_cpu_draft_strides(const hx_cpu_draft *draft);
/* Declares the reads. The expression's axis i is the draft's axis order[i]; a NULL order changes nothing. */
hx_cpu_expression hx_cpu_finish_draft(hx_cpu_draft *draft, const int *order);

/* Running */

typedef struct hx_cpu_evaluator {
    const hx_cpu_expression *expression;
    const hx_cpu_worker *worker;
    struct {
        int64_t index, count;
    } held[HX_MAX_TERMS]; /* the elements in a strided leaf's buffer, which a later block may use again */
} hx_cpu_evaluator;

void hx_cpu_start_evaluator(hx_cpu_evaluator *evaluator, const hx_cpu_expression *expression,
                            const hx_cpu_worker *worker);
/* Returns `count` elements of the result, from the row-major `index` on. They are in `out`, unless the result is a leaf
 * that holds them contiguously. */
const void *hx_cpu_evaluate(hx_cpu_evaluator *evaluator, int64_t index, int64_t count, void *out);
/* Like hx_cpu_evaluate, but they are always in `out`. */
void hx_cpu_evaluate_into(hx_cpu_evaluator *evaluator, int64_t index, int64_t count, void *out);

/* Applies a binary op to contiguous elements. A comparison gives bools. */
void hx_cpu_combine(const hx_float_kernels *kernels, hx_op op, hx_dtype dtype, void *out, const void *x, hx_operand y,
                    int64_t count);
/* Copies contiguous elements, or casts them if the dtypes differ. hx_next_cast must allow it in one go. */
void hx_cpu_convert(const hx_float_kernels *kernels, hx_dtype to, void *out, hx_dtype from, const void *in,
                    int64_t count);

#endif
