/* Where each node of one method runs. The graph does not change while that is decided: a node is rewritten to an
 * equivalent form only in the copy that QNN gets, so a node that falls back to the CPU runs there unchanged. */
#ifndef HX_NPU_PARTITION_PLACEMENT_H
#define HX_NPU_PARTITION_PLACEMENT_H

#include "npu/prepare/preparer.h"

/* Why a node runs on the CPU in a program that is compiled for the NPU. */
typedef enum hx_cpu_cause {
    HX_ON_NPU,
    HX_CPU_SKIPPED,     /* --skip-op or --skip-node names it */
    HX_CPU_FLOAT32,     /* it needs float32, which the NPU lacks */
    HX_CPU_UNSUPPORTED, /* it has no lowering to QNN, or QNN refuses the one that it has */
    HX_CPU_FAULT,       /* QNN's result for it is wrong, or QNN crashed on it */
    HX_CPU_PLUGIN,      /* it calls a custom op's CPU kernel */
    HX_CPU_SMALL,       /* the trip to the NPU would cost more than the node does */
    HX_CPU_HOST_OP      /* it is the runtime's own work (host_ops.h), which reports leave out */
} hx_cpu_cause;

typedef struct hx_node_placement {
    hx_cpu_cause cpu_cause;
    const char *cpu_reason; /* the cause in words; NULL if the node may run on the NPU */
    int form;               /* which equivalent form QNN gets (hx_qnn_equivalent_form); 0 for the node as it is */
    const hx_node *culprit; /* for HX_CPU_SMALL: the node whose own cause left this one alone, or NULL */
    bool starts_partition;  /* QNN cannot prepare it in one graph with the nodes before it */
} hx_node_placement;

/* A run: consecutive nodes of one graph, in execution order. */
typedef struct hx_node_run {
    const hx_node **nodes;
    size_t count;
} hx_node_run;

static inline hx_node_run hx_subrun(hx_node_run run, size_t first, size_t end) {
    return (hx_node_run){run.nodes + first, end - first};
}

/* A run of nodes, copied into a graph of its own. Every input is read, and the outputs are computed and distinct. */
typedef struct hx_body {
    hx_graph *graph;
    const hx_value **operands, **results; /* the outer values that its inputs and outputs stand for */
    bool lacks_form;                      /* set if extraction failed because a node lacks the form asked for */
    hx_arena arena;
} hx_body;

/* Copies `run` into `body`. Its outputs are the results that are needed outside the run. `placements`, by node id,
 * gives each node's equivalent form, and may be NULL. Free the body even if this fails. */
hx_status hx_body_extract(hx_ir *ir, hx_node_run run, const hx_node_placement *placements, hx_body *body,
                          hx_error *error);
void hx_body_free(hx_body *body);

#define HX_MOST_SHORT_GRAPHS 4

/* A partition's graph for a shorter attention length: see lengths.h. */
typedef struct hx_short_partition {
    hx_short_graph graph;
    hx_prepared prepared;
} hx_short_partition;

typedef struct hx_partition {
    hx_node_run run; /* part of the placement's order */
    hx_prepared prepared;
    size_t context;                                  /* an index into the module's contexts */
    hx_short_partition shorts[HX_MOST_SHORT_GRAPHS]; /* shortest first */
    size_t short_count;
    bool uses_fp16;
} hx_partition;

void hx_drop_short_graphs(hx_partition *partition);

typedef struct hx_placement {
    const char *method;
    hx_graph *graph; /* before placement */
    hx_arena arena;
    hx_node_placement *nodes;               /* by node id */
    size_t most_weight_bytes;               /* in one partition; 0 for no limit */
    bool is_prepared;                       /* the partitions match the nodes' placements, and have their binaries */
    bool keeps_whole_length;                /* the emulator got a shorter attention length wrong */
    size_t emulated_blocks, skipped_blocks; /* spot checks run and skipped, if too large to emulate whole */

    /* hx_placement_group fills in these two. */
    const hx_node **order;
    HX_LIST(hx_partition) partitions;
} hx_placement;

/* Takes over the graph, even if it fails. Free the placement after a failure too. */
hx_status hx_placement_init(hx_placement *placement, const char *method, hx_graph *graph, hx_error *error);
void hx_placement_free(hx_placement *placement);
/* Places the node on the CPU. `reason` is copied. */
hx_status hx_send_to_cpu(hx_placement *placement, const hx_node *node, hx_cpu_cause cause, const char *reason,
                         hx_error *error);

/* Orders the nodes so that those for the NPU form as few partitions as their dependencies and sizes allow, none of
 * them yet prepared. Nodes that are not worth the trip to the NPU are sent to the CPU. */
hx_status hx_placement_group(hx_placement *placement, hx_error *error);
/* Builds the graph in which each partition is one opaque node. */
hx_status hx_placement_assemble(const hx_placement *placement, hx_graph **out_graph, hx_error *error);

#endif
