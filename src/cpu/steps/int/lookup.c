/* Looks up rows of an embedding table that is also a layer's weight, as a language model's often is. The rows are read
 * from that layer's panels, so the table is in memory only once. */
#include "cpu/steps/indices.h"
#include "cpu/steps/int/block_panels.h"
#include "ir/constant.h"

typedef struct lookup_step {
    hx_block_panels layout;
    hx_cpu_slot panels, out;
    hx_cpu_indices indices;
} lookup_step;

static void run_lookup(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const lookup_step *step = state;
    for (int64_t pick = first; pick < end; pick++) {
        hx_read_panel_column(&step->layout, hx_cpu_address(worker, step->panels),
                             hx_cpu_index_at(&step->indices, worker, pick),
                             (float *)hx_cpu_address(worker, step->out) + pick * step->layout.depth);
    }
}

static bool takes_lookup(const hx_node *node) {
    return hx_is_coded_lookup(node) && node->in[0]->use_count > 1 && hx_fits_block_panels(node->in[0]);
}

static void plan_lookup(hx_cpu_planner *planner, const hx_node *node) {
    lookup_step step = {.indices = hx_cpu_check_indices(planner, node)};
    step.out = hx_cpu_write(planner, node->out[0]);
    step.panels = hx_pack_block_panels(planner, node->in[0], &step.layout);
    HX_ADD_STEP(planner, "lookup", run_lookup, &step, .units = hx_count(node->in[1]),
                .cycles = 3.0 * (double)hx_count(node->out[0]));
}

const hx_cpu_family hx_tied_lookups = {takes_lookup, plan_lookup};
