/* The inside of a plan, and of the planner that makes it. Families of steps see only planner.h. */
#ifndef HX_CPU_PLAN_H
#define HX_CPU_PLAN_H

#include "base/hash.h"
#include "cpu/cpu.h"
#include "cpu/planner.h"
#include "cpu/steps/int/quantized.h"

typedef enum hx_cpu_home {
    HX_HOME_ARENA,
    HX_HOME_FIXED, /* a constant, packed or not */
    HX_HOME_INPUT,
    HX_HOME_OUTPUT,
    HX_HOME_VARIABLE
} hx_cpu_home;

/* Where a slot's memory is. Value i has slot i + 1; temporaries and packed weights follow. */
typedef struct hx_cpu_place {
    hx_cpu_home home;
    size_t index;     /* of an input, output or variable */
    const void *data; /* if fixed */
    size_t offset, bytes;
} hx_cpu_place;

typedef enum hx_cpu_action { HX_RUN_KERNEL, HX_RUN_NODE, HX_SHOW_VALUE } hx_cpu_action;

typedef struct hx_cpu_entry {
    hx_cpu_action action;
    hx_cpu_step step;
    const hx_node *node;        /* NULL for the copies that end a run */
    const hx_value *shown;      /* for HX_SHOW_VALUE */
    size_t position;            /* in the graph's order: 0 before the first node, then a node's id + 1 */
    size_t serial;              /* in the order of planning */
    size_t scratch_offset;      /* in the arena, above all that is alive */
    const hx_cpu_slot *buffers; /* those in the arena that it touches */
    size_t buffer_count;
} hx_cpu_entry;

typedef struct hx_cpu_weight {
    hx_cpu_packing packing;
    hx_cpu_slot slot;
    const void *packed;
} hx_cpu_weight;

struct hx_cpu_plan {
    hx_arena arena;
    const hx_graph *graph; /* the lowering's, if it has one */
    hx_cpu_lowering lowering;
    HX_LIST(hx_cpu_place) places;
    HX_LIST(hx_cpu_entry) entries;
    size_t address_bytes; /* the arena starts with the address of each slot */
    size_t tensor_bytes;  /* and its tensors end here */
    hx_table weights;     /* those that this plan packed, by a hash of their packing */
    void *weight_memory;
};

/* What the planner knows of a slot. */
typedef struct hx_cpu_usage {
    hx_cpu_slot parent; /* it lies inside this slot, at its place's offset */
    bool is_read;
    const hx_node *user; /* of a value: the last node that takes it */
    bool fits_concat;    /* that node is a concatenation, which may have it in place */
    int64_t start;       /* there, along the axis */
} hx_cpu_usage;

typedef struct hx_cpu_touch {
    hx_cpu_slot slot;
    size_t serial;
    hx_cpu_slot may_become; /* see hx_cpu_allow_in_place */
} hx_cpu_touch;

struct hx_cpu_planner {
    hx_cpu_plan *plan;
    const hx_cpu_isa *isa;
    hx_cpu_options options;
    hx_arena scratch;
    bool out_of_memory;

    bool *is_planned;             /* by node */
    const hx_node *node;          /* on offer */
    size_t position;              /* of the steps being added */
    HX_LIST(hx_cpu_usage) usages; /* by slot */
    HX_LIST(hx_cpu_touch) touches;
    HX_LIST(hx_cpu_slot) temporaries; /* of the node on offer */
    HX_LIST(hx_cpu_weight *) weights; /* still to be packed */
};

static inline hx_cpu_slot hx_cpu_slot_of(const hx_value *value) { return value->id + 1; }
static inline bool hx_cpu_is_observed(const hx_cpu_planner *planner, const hx_value *value) {
    return planner->options.observed && planner->options.observed[value->id];
}

/* Whether the pool runs it. Handing work to other threads costs about a microsecond, and their caches are cold. */
static inline bool hx_cpu_is_shared(const hx_cpu_entry *entry) {
    return entry->step.units > 1 && entry->step.cycles > 12000;
}

/* A node that runs whole, outside the kernels, has the addresses of its operands and results at the start of scratch.
 */
static inline size_t hx_cpu_operand_table_bytes(const hx_node *node) {
    return hx_round_up((size_t)(node->input_count + node->output_count) * sizeof(void *), HX_ALIGNMENT);
}

/* planner.c */
hx_cpu_slot hx_cpu_add_slot(hx_cpu_planner *planner, hx_cpu_place place);
void hx_cpu_add_entry(hx_cpu_planner *planner, hx_cpu_entry entry);
/* Makes `slot` a part of `parent`. */
void hx_cpu_nest(hx_cpu_planner *planner, hx_cpu_slot slot, hx_cpu_slot parent, size_t offset);
/* The slot that holds this one and lies in no other. */
hx_cpu_slot hx_cpu_root(const hx_cpu_planner *planner, hx_cpu_slot slot);

/* view.c */
bool hx_cpu_is_view_node(const hx_node *node);

/* layout.c: orders the entries, and gives every slot its final place. */
void hx_cpu_lay_out(hx_cpu_planner *planner);

/* weights.c: makes the packings that were asked for. It may move constants, so it comes before the layout. */
void hx_cpu_pack_weights(hx_cpu_planner *planner);

#endif
