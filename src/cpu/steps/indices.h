/* What gathers and scatters share. Each sees its operand as [outer][length][run], and picks whole runs: a gather of
 * single elements has runs of 1. The indices are checked and converted to int32, either by a step of their own, or a
 * block at a time by the step that uses them. */
#ifndef HX_CPU_STEPS_INDICES_H
#define HX_CPU_STEPS_INDICES_H

#include "cpu/kernels/f32/indexing.h"
#include "cpu/steps/f32/common.h"

static inline const hx_index_kernels *hx_cpu_indexing(const hx_cpu_planner *planner) {
    return hx_cpu_floats(planner)->indexing;
}

#define HX_PICKS_AT_A_TIME 1024

/* A node's indices as they come. */
typedef struct hx_cpu_given_indices {
    const hx_index_kernels *kernels;
    const hx_node *node;
    hx_cpu_slot slot;
    int64_t offset, count;
    int64_t inner; /* above 1 if each index picks one element from a row of this many */
    int32_t lowest, length;
    bool is_wide;
} hx_cpu_given_indices;

/* Fails the run, and returns false, if an index is out of range. */
bool hx_cpu_convert_indices(const hx_cpu_given_indices *given, const hx_cpu_worker *worker, int64_t first,
                            int64_t count, int32_t *to);
/* The `explain` of a step whose state starts with an hx_cpu_indices. */
hx_status hx_cpu_explain_indices(const void *state, const hx_cpu_worker *worker, hx_error *error);

/* For each `outer`, there are `picks` int32 indices from 0 up to `length`. */
typedef struct hx_cpu_indices {
    hx_cpu_given_indices given;
    int64_t outer, length, run, picks;
    int64_t outer_stride; /* 0 if all outers have the same indices */
    hx_cpu_slot slot;     /* 0 if the step that uses them converts them */
} hx_cpu_indices;

/* Whether the indices of a gather or scatter fit int32, even when they count single elements. */
bool hx_cpu_has_small_indices(const hx_node *node);
/* Whether the node is a gather from a plain float32 table, with such indices. */
bool hx_cpu_is_float_gather(const hx_node *node);
/* The sizes alone, with no slot. */
hx_cpu_indices hx_cpu_indices_of(const hx_cpu_planner *planner, const hx_node *node);
/* Declares the next step's read of a node's indices. A step that checks them is added first, unless the next step
 * `may_fail` and uses each index once. */
hx_cpu_indices hx_cpu_read_indices(hx_cpu_planner *planner, const hx_node *node, bool may_fail);

static inline hx_cpu_indices hx_cpu_check_indices(hx_cpu_planner *planner, const hx_node *node) {
    return hx_cpu_read_indices(planner, node, false);
}

/* For indices that have a slot. */
static inline const int32_t *hx_cpu_indices_at(const hx_cpu_indices *indices, const hx_cpu_worker *worker,
                                               int64_t outer) {
    return (const int32_t *)hx_cpu_address(worker, indices->slot) + outer * indices->outer_stride;
}

/* Up to HX_PICKS_AT_A_TIME indices, which may be put in `buffer`. NULL if the run has failed. */
static inline const int32_t *hx_cpu_some_indices(const hx_cpu_indices *indices, const hx_cpu_worker *worker,
                                                 int64_t outer, int64_t pick, int64_t count, int32_t *buffer) {
    if (indices->slot) return hx_cpu_indices_at(indices, worker, outer) + pick;
    return hx_cpu_convert_indices(&indices->given, worker, outer * indices->picks + pick, count, buffer) ? buffer
                                                                                                         : NULL;
}

static inline int64_t hx_cpu_index_at(const hx_cpu_indices *indices, const hx_cpu_worker *worker, int64_t pick) {
    return hx_cpu_indices_at(indices, worker, 0)[pick];
}

/* A view of `value` as [outer][places][run], in which each run is contiguous. Its read is declared. */
hx_cpu_view hx_cpu_read_runs(hx_cpu_planner *planner, const hx_value *value, int64_t outer, int64_t run);

/* What is done to the rows that a float32 gather picks, up to a node that can take them straight from the table. */
typedef struct hx_cpu_picked_rows {
    const hx_value *value; /* the rows, after any reshapes and scaling */
    const hx_node *user;   /* the only user of `value`, or NULL */
    hx_cpu_view scales;    /* broadcast to `scaled`; its base is NULL if the rows are not scaled */
    const hx_value *scaled;
} hx_cpu_picked_rows;

hx_cpu_picked_rows hx_cpu_follow_rows(const hx_cpu_planner *planner, const hx_node *gather);

#endif
