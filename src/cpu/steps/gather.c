/* GATHER and GATHER_ELEMENTS. A unit is one picked run. */
#include "cpu/steps/f32/decode.h"
#include "cpu/steps/indices.h"
#include "ir/constant.h"

#define MOST_PREFETCHED_BYTES 16384

typedef struct gather_step {
    hx_cpu_indices indices;
    const hx_value *coded_table; /* a 16-bit or quantized table whose rows become float32, or NULL */
    const hx_float_kernels *kernels;
    hx_cpu_view table;
    hx_cpu_slot out;
    int64_t size, out_stride;
    int64_t prefetched_bytes; /* of the next outer's part of the table, since picks come in no predictable order */
} gather_step;

static void run_gather(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const gather_step *step = state;
    const int64_t size = step->size, picks = step->indices.picks, run = step->indices.run,
                  stride = step->table.strides[0];
    const char *table = hx_cpu_address(worker, step->table.slot);
    hx_runs runs = {
        .to_stride = step->out_stride * size, .from_stride = step->table.strides[1] * size, .bytes = run * size};
    int32_t buffer[HX_PICKS_AT_A_TIME];
    for (int64_t outer = first / picks, pick = first % picks; first < end; first += runs.count) {
        runs.count = HX_MIN(HX_MIN(end - first, picks - pick), HX_PICKS_AT_A_TIME);
        runs.to = (char *)hx_cpu_address(worker, step->out) + first * runs.to_stride;
        runs.from = table + (step->table.offset + outer * stride) * size;
        runs.sources = hx_cpu_some_indices(&step->indices, worker, outer, pick, runs.count, buffer);
        if (!runs.sources) return;
        if (pick == 0 && outer + 1 < step->indices.outer) {
            for (int64_t at = 0; at < step->prefetched_bytes; at += HX_ALIGNMENT)
                __builtin_prefetch(runs.from + stride * size + at);
        }
        for (int64_t i = 0; step->coded_table && i < runs.count; i++)
            hx_cpu_decode(step->kernels, step->coded_table, table, runs.sources[i] * run, run,
                          (float *)(runs.to + i * runs.to_stride));
        if (!step->coded_table) step->kernels->indexing->move_runs(&runs);
        pick = pick + runs.count == picks ? 0 : pick + runs.count;
        outer += pick == 0;
    }
}

static bool takes_gather(const hx_node *node) {
    if ((node->op != HX_OP_GATHER && node->op != HX_OP_GATHER_ELEMENTS) || !hx_cpu_has_small_indices(node))
        return false;
    return hx_only_moves(node) || hx_is_coded_lookup(node);
}

static void plan_gather(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *out = node->out[0];
    gather_step step = {hx_cpu_indices_of(planner, node), hx_is_coded_lookup(node) ? node->in[0] : NULL,
                        hx_cpu_floats(planner), .size = (int64_t)hx_dtype_size(out->type.dtype)};
    int64_t run = step.out_stride = step.indices.run, units = hx_count(out) / run,
            bytes = step.indices.length * step.size;
    if (step.coded_table)
        step.table.slot = hx_cpu_read(planner, node->in[0]);
    else
        step.table = hx_cpu_read_runs(planner, node->in[0], step.indices.outer, run);
    step.indices = hx_cpu_read_indices(planner, node, true);
    hx_cpu_touch_slot(planner, step.table.slot); /* again, in case a step was added meanwhile */
    if (step.table.strides[1] == 1 && bytes <= HX_MIN(MOST_PREFETCHED_BYTES, step.indices.picks * HX_ALIGNMENT))
        step.prefetched_bytes = bytes;
    bool writes_rows = hx_rank(out) > 0 && hx_dim(out, -1) == run;
    step.out = writes_rows ? hx_cpu_write_rows(planner, out, &step.out_stride) : hx_cpu_write(planner, out);
    HX_ADD_STEP(planner, "gather", run_gather, &step, .units = units,
                .cycles = (double)units + (double)hx_bytes(out) / (step.coded_table ? 4 : 12),
                .explain = hx_cpu_explain_indices);
}

const hx_cpu_family hx_gathers = {takes_gather, plan_gather};
