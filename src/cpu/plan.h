/* The inside of a plan, and of the planner that makes it. Families of steps see only planner.h. */
#ifndef HX_CPU_PLAN_H
#define HX_CPU_PLAN_H

#include "base/hash.h"
#include "cpu/cpu.h"
#include "cpu/isa.h"
#include "cpu/lower.h"
#include "cpu/step.h"

typedef enum hx_cpu_home {
    HX_HOME_ARENA,
    HX_HOME_FIXED, /* a constant or a packed weight */
    HX_HOME_INPUT,
    HX_HOME_OUTPUT,
    HX_HOME_VARIABLE
} hx_cpu_home;

/* Where a slot's memory is. Value i has slot i + 1; temporaries and packed weights follow. */
typedef struct hx_cpu_place {
    hx_cpu_home home;
    size_t index;     /* of an input, output or variable */
    const void *data; /* for HX_HOME_FIXED */
    size_t offset, bytes;
} hx_cpu_place;

typedef enum hx_cpu_action { HX_RUN_KERNEL, HX_RUN_NODE, HX_SHOW_VALUE } hx_cpu_action;

typedef struct hx_cpu_entry {
    hx_cpu_action action;
    hx_cpu_step step;
    const hx_node *node;        /* NULL for the final copies of outputs and updates */
    const hx_value *shown;      /* for HX_SHOW_VALUE */
    size_t position;            /* when it runs: 0 is before the first node, and n + 1 is at the node with id n */
    size_t serial;              /* counts entries in the order in which they were added */
    size_t scratch_offset;      /* in the arena, above every buffer that is alive during this entry */
    const hx_cpu_slot *buffers; /* the arena buffers that this entry touches */
    size_t buffer_count;
} hx_cpu_entry;

typedef struct hx_cpu_weight {
    hx_cpu_packing packing;
    hx_cpu_slot slot;
    const void *packed;
} hx_cpu_weight;

struct hx_cpu_plan {
    hx_arena arena;
    const hx_graph *graph; /* the lowered graph if there is one, else the caller's */
    hx_cpu_lowering lowering;
    HX_LIST(hx_cpu_place) places;
    HX_LIST(hx_cpu_entry) entries;
    size_t address_bytes; /* size of the table of slot addresses at the start of the arena */
    size_t tensor_bytes;  /* offset in the arena at which the last tensor ends */
    hx_table weights;     /* the weights that this plan packed, keyed by a hash of their packing */
    void *weight_memory;
};

/* What the planner knows of a slot. */
typedef struct hx_cpu_usage {
    hx_cpu_slot parent; /* if not 0, this slot lies inside `parent`, at the offset in its hx_cpu_place */
    bool is_read;
    int counted_uses;    /* see hx_cpu_count_use */
    const hx_node *user; /* the last node that takes this slot's value as an operand */
    bool fits_concat;    /* `user` is a concatenation that the value can be written into directly */
    int64_t start;       /* where the value starts along that concatenation's axis */
    hx_cpu_slot derived; /* see hx_cpu_derived */
    const char *derived_kind;
} hx_cpu_usage;

typedef struct hx_cpu_touch {
    hx_cpu_slot slot;
    size_t serial;
    hx_cpu_slot may_become; /* an output that may reuse this slot's memory: see hx_cpu_allow_in_place */
} hx_cpu_touch;

typedef struct hx_cpu_planner {
    hx_cpu_plan *plan;
    const hx_cpu_isa *isa;
    hx_cpu_options options;
    hx_arena scratch;
    bool out_of_memory;

    bool *is_planned;             /* by node */
    const hx_node *node;          /* the node being planned */
    size_t position;              /* the hx_cpu_entry.position that new steps get */
    HX_LIST(hx_cpu_usage) usages; /* by slot */
    HX_LIST(hx_cpu_touch) touches;
    HX_LIST(hx_cpu_slot) temporaries; /* made for the node being planned */
    HX_LIST(hx_cpu_weight *) weights; /* still to be packed */
} hx_cpu_planner;

static inline hx_cpu_slot hx_cpu_slot_of(const hx_value *value) { return value->id + 1; }
/* Whether the step is worth running on several threads. Waking them costs about a microsecond, with cold caches. */
static inline bool hx_cpu_is_shared(const hx_cpu_entry *entry) {
    return entry->step.units > 1 && entry->step.cycles > 12000;
}

/* For a node that has no kernel: the size of the table of operand and result addresses that starts its scratch. */
static inline size_t hx_cpu_operand_table_bytes(const hx_node *node) {
    return hx_round_up((size_t)(node->input_count + node->output_count) * sizeof(void *), HX_ALIGNMENT);
}

/* planner.c */
hx_cpu_slot hx_cpu_add_slot(hx_cpu_planner *planner, hx_cpu_place place);
void hx_cpu_add_entry(hx_cpu_planner *planner, hx_cpu_entry entry);
/* Makes `slot` a part of `parent`. */
void hx_cpu_nest(hx_cpu_planner *planner, hx_cpu_slot slot, hx_cpu_slot parent, size_t offset);
/* Follows `parent` links to the outermost slot that contains this slot. */
hx_cpu_slot hx_cpu_root(const hx_cpu_planner *planner, hx_cpu_slot slot);

/* view.c */
bool hx_cpu_is_view_node(const hx_node *node);

/* layout.c: orders the entries, and gives every slot its final place. */
void hx_cpu_lay_out(hx_cpu_planner *planner);

/* weights.c: packs the weights that hx_cpu_pack was asked for. It moves small constants, so call it before layout. */
void hx_cpu_pack_weights(hx_cpu_planner *planner);

#endif
