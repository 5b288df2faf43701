#include "cpu/steps/f32/chain.h"

#include "cpu/steps/cold.h"

hx_source_block hx_cpu_block_of(const hx_cpu_view *view, const hx_cpu_worker *worker, const hx_shape *shape,
                                int64_t index) {
    const int64_t *last_two = view->strides + shape->rank - 2;
    const float *data = hx_cpu_view_floats(worker, view) + hx_strides_offset(shape, shape->rank, view->strides, index);
    return (hx_source_block){data, last_two[0], last_two[1] == 0};
}

/* A view of `value` broadcast to `shape`. Its innermost axis longer than 1 has stride 0 or 1, as the kernels need. */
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

HX_PLANS void hx_cpu_find_epilogue(const hx_cpu_planner *planner, const hx_value *source, hx_cpu_kernel_ending ending,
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
        if (!node) return;
        bool is_reshape = node->op == HX_OP_RESHAPE && hx_cpu_is_float_node(node);
        if (!is_reshape && !(continues_chain(node, chain) && add_to_epilogue(planner, epilogue, ending, node, chain)))
            return;
        chain = node->out[0];
    }
}

HX_PLANS void hx_cpu_take_epilogue(hx_cpu_planner *planner, hx_cpu_epilogue *epilogue, bool is_written) {
    const hx_value *result = epilogue->result;
    hx_cpu_absorb_up_to(planner, epilogue->source, result);
    for (int i = 0; i < epilogue->link_count; i++) hx_cpu_read_view(planner, &epilogue->links[i].other);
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

static hx_source_block link_block(const hx_cpu_epilogue *epilogue, const hx_cpu_link *link, const hx_cpu_worker *worker,
                                  int64_t row, int64_t column) {
    const hx_shape *shape = &epilogue->shape;
    const int64_t *strides = link->other.strides;
    if (shape->rank > 2)
        return hx_cpu_block_of(&link->other, worker, shape, row * shape->dims[shape->rank - 1] + column);
    const float *data = hx_cpu_view_floats(worker, &link->other) + row * strides[0] + column * strides[1];
    return (hx_source_block){data, strides[0], strides[1] == 0};
}

void hx_cpu_finish_block(const hx_cpu_epilogue *epilogue, const hx_cpu_worker *worker, const hx_block *block,
                         int64_t row, int64_t column) {
    const hx_source_block x = {block->data, block->stride};
    for (const hx_cpu_link *link = epilogue->links; link < epilogue->links + epilogue->link_count; link++) {
        if (link->other.base) {
            hx_source_block other = link_block(epilogue, link, worker, row, column);
            epilogue->kernels->map_binary(link->node->op, block, link->other_is_first ? &other : &x,
                                          link->other_is_first ? &x : &other);
        } else {
            epilogue->kernels->map_unary(link->node->op, &link->node->attr, block, &x);
        }
    }
}
