#include "backends/cpu/steps/chain.h"

#define BLOCK_FLOATS 2048

typedef struct pointwise_step {
    const hx_float_kernels *kernels;
    hx_shape shape;
    hx_cpu_view in;
    int link_count;
    hx_cpu_link links[HX_MAX_LINKS];
    hx_cpu_slot out;
    hx_tiling tiling;
} pointwise_step;

/* The block of a view over `shape` whose first element has this row-major index. */
static hx_source_block block_of(const hx_cpu_view *view, const hx_cpu_worker *worker, const hx_shape *shape,
                                int64_t index) {
    const int64_t *last_two = view->strides + shape->rank - 2;
    const float *data = hx_cpu_view_floats(worker, view) + hx_strides_offset(shape, shape->rank, view->strides, index);
    return (hx_source_block){data, last_two[0], last_two[1] == 0};
}

static void run_links(const hx_float_kernels *kernels, const hx_cpu_link *links, int count, const hx_cpu_worker *worker,
                      const hx_shape *shape, int64_t index, hx_source_block x, const hx_block *out) {
    for (const hx_cpu_link *link = links; link < links + count; link++) {
        if (link->other.base) {
            hx_source_block other = block_of(&link->other, worker, shape, index);
            kernels->map_binary(link->node->op, out, link->other_is_first ? &other : &x,
                                link->other_is_first ? &x : &other);
        } else {
            kernels->map_unary(link->node->op, &link->node->attr, out, &x);
        }
        x = (hx_source_block){out->data, out->stride};
    }
}

/* A view of `value` broadcast to `shape`, which steps by 0 or 1 along the innermost axis that is longer than 1. */
static hx_cpu_view broadcast_view(const hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape) {
    hx_cpu_view view = hx_cpu_view_of(planner, value);
    hx_strides_broadcast(view.strides, &value->type.shape, shape->rank);
    int inner = shape->rank - 1;
    while (inner > 0 && shape->dims[inner] == 1) inner--;
    if (inner < 0 || view.strides[inner] == 0 || view.strides[inner] == 1) return view;
    view = hx_cpu_dense_view(value);
    hx_strides_broadcast(view.strides, &value->type.shape, shape->rank);
    return view;
}

static hx_cpu_link link_for(const hx_cpu_planner *planner, const hx_node *node, const hx_value *chain) {
    hx_cpu_link link = {.node = node, .other_is_first = node->in[0] != chain};
    if (node->input_count == 2) {
        link.other = broadcast_view(planner, node->in[link.other_is_first ? 0 : 1], &node->out[0]->type.shape);
    }
    return link;
}

static bool continues_chain(const hx_node *node, const hx_value *chain) {
    return node && hx_has_map(node->op) && hx_cpu_is_float_node(node) && hx_count(node->out[0]) == hx_count(chain);
}

/* Absorbs the nodes that lead from `source` to `result`, and declares the links' other operands. */
static void take_links(hx_cpu_planner *planner, const hx_value *source, const hx_value *result, hx_cpu_link *links,
                       int count) {
    while (source != result) {
        const hx_node *user = hx_cpu_only_user(planner, source);
        hx_cpu_absorb(planner, user);
        source = user->out[0];
    }
    for (int i = 0; i < count; i++) hx_cpu_read_view(planner, &links[i].other);
}

static bool add_to_epilogue(const hx_cpu_planner *planner, hx_cpu_epilogue *epilogue, hx_cpu_kernel_ending ending,
                            const hx_node *node, const hx_value *chain) {
    hx_cpu_link link = link_for(planner, node, chain);
    if (link.other.base && !hx_strides_reshape(link.other.strides, &node->out[0]->type.shape, &epilogue->shape))
        return false;
    if (link.other.strides[1] != 0 && link.other.strides[1] != 1) return false;

    bool is_in_kernel = epilogue->link_count == 0 && !epilogue->bounds.apply;
    if (is_in_kernel && node->op == HX_OP_CLAMP && ending != HX_ENDS_PLAIN) {
        epilogue->bounds = (hx_bounds){true, node->attr.clamp.lowest, node->attr.clamp.highest};
    } else if (is_in_kernel && node->op == HX_OP_ADD && ending == HX_ENDS_WITH_ADDEND_AND_BOUNDS &&
               !epilogue->addend.base && link.other.strides[1] == 1) {
        epilogue->addend = link.other;
    } else {
        epilogue->links[epilogue->link_count++] = link;
    }
    epilogue->result = node->out[0];
    return true;
}

void hx_cpu_find_epilogue(const hx_cpu_planner *planner, const hx_value *source, hx_cpu_kernel_ending ending,
                          hx_cpu_epilogue *epilogue) {
    int64_t columns = hx_dim(source, -1);
    *epilogue = (hx_cpu_epilogue){
        .kernels = hx_cpu_floats(planner),
        .source = source,
        .result = source,
        .shape = HX_SHAPE(hx_count(source) / columns, columns),
    };
    for (const hx_value *chain = source; epilogue->link_count < HX_MAX_LINKS;) {
        const hx_node *node = hx_cpu_only_user(planner, chain);
        bool is_reshape = node && node->op == HX_OP_RESHAPE && hx_cpu_is_float_node(node);
        if (!is_reshape && !(continues_chain(node, chain) && add_to_epilogue(planner, epilogue, ending, node, chain)))
            return;
        chain = node->out[0];
    }
}

void hx_cpu_take_epilogue(hx_cpu_planner *planner, hx_cpu_epilogue *epilogue, bool is_written) {
    const hx_value *result = epilogue->result;
    take_links(planner, epilogue->source, result, epilogue->links, epilogue->link_count);
    hx_cpu_read_view(planner, &epilogue->addend);
    if (!is_written) return;
    epilogue->out_stride = epilogue->shape.dims[1];
    bool keeps_rows = hx_rank(result) > 0 && hx_dim(result, -1) == epilogue->out_stride;
    epilogue->out =
        keeps_rows ? hx_cpu_write_rows(planner, result, &epilogue->out_stride) : hx_cpu_write(planner, result);
    if (epilogue->addend.base && hx_strides_are_dense(&epilogue->shape, epilogue->addend.strides)) {
        hx_cpu_allow_in_place(planner, epilogue->out, epilogue->addend.slot);
    }
}

hx_block hx_cpu_result_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, int64_t row, int64_t column,
                             int64_t rows, int64_t columns) {
    float *out = hx_cpu_address(worker, epilogue->out);
    return (hx_block){out + row * epilogue->out_stride + column, epilogue->out_stride, rows, columns};
}

hx_source_block hx_cpu_addend_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, int64_t row,
                                    int64_t column) {
    const hx_cpu_view *addend = &epilogue->addend;
    if (!addend->base) return (hx_source_block){0};
    return (hx_source_block){hx_cpu_view_floats(worker, addend) + row * addend->strides[0] + column,
                             addend->strides[0]};
}

void hx_cpu_finish_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, const hx_block *block,
                         int64_t row, int64_t column) {
    run_links(epilogue->kernels, epilogue->links, epilogue->link_count, worker, &epilogue->shape,
              row * epilogue->shape.dims[1] + column, (hx_source_block){block->data, block->stride}, block);
}

static void run_pointwise(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const pointwise_step *step = state;
    const hx_shape *shape = &step->shape;
    float *out = hx_cpu_address(worker, step->out);
    for (int64_t unit = first; unit < end; unit++) {
        hx_tile tile = hx_tiling_at(&step->tiling, shape, unit);
        hx_block block = {out + tile.index, shape->dims[shape->rank - 1], tile.rows, tile.columns};
        run_links(step->kernels, step->links, step->link_count, worker, shape, tile.index,
                  block_of(&step->in, worker, shape, tile.index), &block);
    }
}

bool hx_cpu_plan_pointwise(hx_cpu_planner *planner, const hx_node *node) {
    if (!hx_has_map(node->op)) return false;
    const hx_value *result = node->out[0];
    pointwise_step step = {.kernels = hx_cpu_floats(planner), .shape = result->type.shape};
    const hx_value *in = node->in[hx_count(node->in[0]) == hx_count(result) ? 0 : node->input_count - 1];
    step.in = broadcast_view(planner, in, &step.shape);
    step.links[step.link_count++] = link_for(planner, node, in);
    while (step.link_count < HX_MAX_LINKS) {
        const hx_node *next = hx_cpu_only_user(planner, result);
        if (!continues_chain(next, result) || hx_rank(next->out[0]) != step.shape.rank) break;
        step.links[step.link_count++] = link_for(planner, next, result);
        result = next->out[0];
    }
    take_links(planner, node->out[0], result, step.links, step.link_count);
    hx_cpu_read_view(planner, &step.in);
    step.out = hx_cpu_write(planner, result);
    if (hx_strides_are_dense(&step.shape, step.in.strides)) hx_cpu_allow_in_place(planner, step.out, step.in.slot);

    int64_t *strides[HX_MAX_LINKS + 1] = {step.in.strides};
    for (int i = 0; i < step.link_count; i++) strides[i + 1] = step.links[i].other.strides;
    hx_strides_collapse(&step.shape, strides, step.link_count + 1);
    step.tiling.columns = HX_MIN(step.shape.dims[step.shape.rank - 1], BLOCK_FLOATS);
    step.tiling.rows = BLOCK_FLOATS / step.tiling.columns;
    hx_cpu_add_step(planner, &(hx_cpu_step){
                                 .kernel = "pointwise",
                                 .run = run_pointwise,
                                 .state = &step,
                                 .state_size = sizeof step,
                                 .units = hx_tiling_count(&step.tiling, &step.shape),
                                 .cycles = (double)hx_count(result) * (step.link_count + 1) * 3 / step.kernels->lanes,
                             });
    return true;
}
