/* Splits a module's methods between the NPU and the CPU, and has Qualcomm's compiler prepare the NPU's parts. */
#ifndef HX_NPU_PARTITION_PARTITIONER_H
#define HX_NPU_PARTITION_PARTITIONER_H

#include "npu/partition/skip.h"

#define HX_FIRST_HTP_TO_SHARE_WEIGHTS 73

typedef struct hx_partitioner_options {
    hx_soc soc; /* as the user named it */
    const char *qnn_dir;
    const char *cache_dir; /* NULL: no cache */
    double prepare_timeout_s;
    hx_skips skips;
    bool requires_npu; /* a node that would run on the CPU is a failure */
    bool is_for_pte;   /* for an ExecuTorch .pte file: every node must be on the NPU, and no host ops are added */
    hx_weight_sharing weight_sharing;
    bool skips_estimates;
    struct hx_choices *choices;
    int partition_mb;      /* the most weights in one partition; 0 for the default */
    int attention_lengths; /* see hx_plan_short_lengths */
    bool is_unchecked;     /* nothing will run on the emulator, so shared contexts need no separate ones first */
} hx_partitioner_options;

typedef struct hx_partitioner {
    hx_module *module;
    hx_partitioner_options options;
    hx_warnings *warnings;
    hx_soc soc;
    bool has_fp16;
    hx_preparer *preparer;
    hx_placement *placements; /* by method: where each node runs, and why; set by hx_partition_methods */
    size_t placement_count;
    bool has_final_contexts; /* hx_share_weights has nothing left to do */
} hx_partitioner;

/* Resolves the SoC, and starts Qualcomm's compiler. The module may still be empty. Close `p` even if this fails. */
hx_status hx_partitioner_open(hx_partitioner *p, hx_module *module, const hx_partitioner_options *options,
                              hx_warnings *warnings, hx_error *error);
void hx_partitioner_close(hx_partitioner *p);

static inline bool hx_may_share_weights(const hx_partitioner *p) {
    return p->options.weight_sharing != HX_SHARING_NEVER && p->soc.htp_version >= HX_FIRST_HTP_TO_SHARE_WEIGHTS;
}
static inline bool hx_shares_across_methods(const hx_partitioner *p) {
    return hx_may_share_weights(p) && p->module->methods.count > 1;
}

/* Places each node, and prepares the partitions. In the module's graphs, each partition becomes one opaque node. */
hx_status hx_partition_methods(hx_partitioner *p, hx_error *error);
/* Takes over a graph and places it likewise, but its partitions get only their cycles, and no binaries. `placement`
 * must be zeroed, and freed even if this fails. */
hx_status hx_place_for_simulation(const hx_partitioner *p, const char *method, hx_graph *graph, hx_placement *placement,
                                  hx_error *error);
/* After a change to the placements: prepares what has changed, and replaces the module's graphs and contexts. */
hx_status hx_update_module(hx_partitioner *p, hx_error *error);
/* After the check: merges the contexts of methods that share weights, and adds shorter attention lengths. */
hx_status hx_share_weights(hx_partitioner *p, hx_error *error);

#endif
