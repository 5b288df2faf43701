/* A float32 pointwise node that was not fused into an earlier step, together with the pointwise nodes that follow
 * it. */
#include "cpu/steps/f32/chain.h"

#define BLOCK_FLOATS 2048
#define MOST_OPERANDS 3

typedef struct pointwise_step {
    const hx_node *node;
    hx_cpu_view in[MOST_OPERANDS];
    hx_cpu_epilogue chain;
    hx_tiling tiling;
} pointwise_step;

static bool is_comparison(hx_op op) { return op == HX_OP_LT || op == HX_OP_LE || op == HX_OP_EQ; }

static void run_tile(const pointwise_step *step, const hx_cpu_worker *worker, hx_tile tile) {
    const hx_float_kernels *kernels = step->chain.kernels;
    const hx_shape *shape = &step->chain.shape;
    const hx_node *node = step->node;
    hx_source_block in[MOST_OPERANDS];
    for (int i = node->op == HX_OP_WHERE; i < node->input_count; i++)
        in[i] = hx_cpu_block_of(&step->in[i], worker, shape, tile.index);
    void *result = hx_cpu_address(worker, step->chain.out);
    hx_block out = {NULL, shape->dims[shape->rank - 1], tile.rows, tile.columns};
    if (is_comparison(node->op)) {
        kernels->compare(node->op, &out, &(hx_flag_block){(uint8_t *)result + tile.index, out.stride}, &in[0], &in[1]);
        return;
    }

    out.data = (float *)result + tile.index;
    if (node->op == HX_OP_WHERE) {
        const hx_cpu_view *view = &step->in[0];
        const int64_t *last_two = view->strides + shape->rank - 2;
        uint8_t *flags = (uint8_t *)hx_cpu_address(worker, view->slot) + view->offset +
                         hx_strides_offset(shape, shape->rank, view->strides, tile.index);
        kernels->choose(&out, &(hx_flag_block){flags, last_two[0], last_two[1] == 0}, &in[1], &in[2]);
    } else if (node->input_count == 2) {
        kernels->map_binary(node->op, &out, &in[0], &in[1]);
    } else {
        kernels->map_unary(node->op, &node->attr, &out, &in[0]);
    }
    hx_cpu_finish_block(&step->chain, worker, &out, 0, tile.index);
}

static void run_pointwise(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const pointwise_step *step = state;
    for (int64_t unit = first; unit < end; unit++)
        run_tile(step, worker, hx_tiling_at(&step->tiling, &step->chain.shape, unit));
}

static bool takes_pointwise(const hx_node *node) {
    if (!hx_has_map(node->op) && !is_comparison(node->op) && node->op != HX_OP_WHERE) return false;
    return !hx_node_is_quantized(node) && node->in[node->input_count - 1]->type.dtype == HX_F32;
}

static void plan_pointwise(hx_cpu_planner *planner, const hx_node *node) {
    pointwise_step step = {.node = node};
    hx_cpu_epilogue *chain = &step.chain;
    hx_cpu_find_chain(planner, node->out[0], chain);
    hx_cpu_take_epilogue(planner, chain, false);
    chain->out = hx_cpu_write(planner, chain->result);

    int64_t *strides[MOST_OPERANDS + HX_MAX_LINKS];
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        hx_cpu_view *in = &step.in[i];
        *in = hx_cpu_broadcast_view(planner, node->in[i], &chain->shape);
        hx_cpu_read_view(planner, in);
        if (hx_strides_are_dense(&chain->shape, in->strides) && in->base->type.dtype == chain->result->type.dtype) {
            hx_cpu_allow_in_place(planner, chain->out, in->slot);
        }
        strides[count++] = in->strides;
    }
    for (int i = 0; i < chain->link_count; i++) strides[count++] = chain->links[i].other.strides;
    hx_strides_collapse(&chain->shape, strides, count);
    step.tiling.columns = HX_MIN(chain->shape.dims[chain->shape.rank - 1], BLOCK_FLOATS);
    step.tiling.rows = BLOCK_FLOATS / step.tiling.columns;
    HX_ADD_STEP(planner, "pointwise", run_pointwise, &step, .units = hx_tiling_count(&step.tiling, &chain->shape),
                .cycles = (double)hx_count(chain->result) * count * 3 / chain->kernels->lanes);
}

const hx_cpu_family hx_float_pointwise = {takes_pointwise, plan_pointwise};
