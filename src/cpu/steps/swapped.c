#include "cpu/steps/swapped.h"

#include "cpu/steps/families.h"
#include "cpu/strides.h"

static bool has_swapped_strides(const hx_shape *own, int64_t *strides, const hx_shape *shape) {
    const int64_t *dims = shape->dims;
    return hx_strides_reshape(strides, own, shape) && (dims[0] == 1 || strides[0] == dims[1] * dims[2]) &&
           strides[1] == 1 && strides[2] == dims[1];
}

bool hx_cpu_is_swapped(const hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape) {
    hx_cpu_view view = hx_cpu_view_of(planner, value);
    return has_swapped_strides(&value->type.shape, view.strides, shape);
}

const hx_value *hx_cpu_swapped_result(const hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape) {
    const hx_node *user = hx_cpu_only_user(planner, value);
    while (user && user->op == HX_OP_RESHAPE && hx_only_moves(user)) user = hx_cpu_only_user(planner, user->out[0]);
    if (!user || user->op != HX_OP_PERMUTE || !hx_only_moves(user)) return NULL;
    hx_cpu_view view = hx_cpu_view_into(user);
    return has_swapped_strides(&user->in[0]->type.shape, view.strides, shape) ? user->out[0] : NULL;
}

void hx_cpu_add_swap(hx_cpu_planner *planner, const hx_shape *shape, hx_cpu_slot from, hx_cpu_slot to,
                     bool to_swapped) {
    int64_t rows = shape->dims[1 + to_swapped], columns = shape->dims[2 - to_swapped];
    hx_cpu_add_copy(planner, HX_SHAPE(shape->dims[0], rows, columns), sizeof(float),
                    (hx_cpu_view){.strides = {rows * columns, 1, rows}, .slot = from},
                    (hx_cpu_view){.strides = {rows * columns, columns, 1}, .slot = to});
}

hx_cpu_view hx_cpu_read_layout(hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape, bool swapped) {
    bool is_ready = swapped && hx_cpu_is_swapped(planner, value, shape);
    hx_cpu_view view = is_ready ? hx_cpu_view_of(planner, value) : hx_cpu_dense_view(value);
    hx_cpu_read_view(planner, &view);
    if (!swapped || is_ready) return view;
    hx_cpu_slot copy = hx_cpu_temporary(planner, hx_bytes(value));
    hx_cpu_add_swap(planner, shape, view.slot, copy, true);
    view.slot = copy;
    return view;
}
