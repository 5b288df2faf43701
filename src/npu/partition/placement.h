/* Where each node of one method runs. The graph stays as it is while its nodes' fates are settled: an equivalent form
 * exists only inside a partition's body, so a node that falls back to the CPU does so in its plain form. */
#ifndef HX_NPU_PARTITION_PLACEMENT_H
#define HX_NPU_PARTITION_PLACEMENT_H

#include "npu/prepare/preparer.h"

typedef struct hx_fate {
    const char *cpu_reason; /* NULL: the NPU may have it */
    int form;               /* for hx_qnn_equivalent_form; 0: the node as it is */
    bool is_upkeep;         /* the runtime's own work, as in upkeep.h, which is not reported as a CPU node */
    bool starts_partition;  /* QNN cannot prepare it in one graph with the nodes before it */
} hx_fate;

/* Some nodes of one graph, in an order in which they can run. */
typedef struct hx_node_run {
    const hx_node **nodes;
    size_t count;
} hx_node_run;

static inline hx_node_run hx_subrun(hx_node_run run, size_t first, size_t end) {
    return (hx_node_run){run.nodes + first, end - first};
}

/* A run as a graph of its own. It reads each input, and its outputs are computed and distinct. */
typedef struct hx_body {
    hx_graph *graph;
    const hx_value **operands, **results; /* the outer values that its inputs and outputs stand for */
    bool lacks_form;                      /* why extraction failed, if a node had no such form */
    hx_arena arena;
} hx_body;

/* `fates` goes by node id, and may be NULL. The outputs are the results that are needed outside the run.
 * Free the body after a failure too. */
hx_status hx_body_extract(hx_ir *ir, hx_node_run run, const hx_fate *fates, hx_body *body, hx_error *error);
void hx_body_free(hx_body *body);

typedef struct hx_partition {
    hx_node_run run; /* part of the placement's order */
    hx_prepared prepared;
    size_t context; /* in the module */
} hx_partition;

typedef struct hx_placement {
    const char *method;
    hx_graph *graph; /* before placement */
    hx_arena arena;
    hx_fate *fates;
    bool needs_settling; /* a repair has changed some fate since the partitions were prepared */

    /* From hx_placement_group. */
    const hx_node **order;
    HX_LIST(hx_partition) partitions;
} hx_placement;

/* Takes over the graph, even if it fails. Free the placement after a failure too. */
hx_status hx_placement_init(hx_placement *placement, const char *method, hx_graph *graph, hx_error *error);
void hx_placement_free(hx_placement *placement);
hx_status hx_send_to_cpu(hx_placement *placement, const hx_node *node, hx_error *error, const char *format, ...)
    HX_PRINTF(4);

/* Orders the nodes so that those for the NPU form as few partitions as their dependencies allow, none of them yet
 * prepared. Nodes that are not worth the trip to the NPU are sent to the CPU. */
hx_status hx_placement_group(hx_placement *placement, hx_error *error);
/* Builds the graph in which each partition is one opaque node. */
hx_status hx_placement_assemble(const hx_placement *placement, hx_graph **out_graph, hx_error *error);

#endif
