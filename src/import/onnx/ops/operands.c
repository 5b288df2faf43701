#include "import/onnx/ops/operands.h"

#include <string.h>

#include "import/onnx/sizes.h"

int hx_choice_of(hx_call *call, const char *name, const char *word, const char *choices) {
    for (int position = 0; *choices; position++) {
        size_t length = strcspn(choices, " ");
        if (strlen(word) == length && strncmp(word, choices, length) == 0) return position;
        choices += length + (choices[length] == ' ');
    }
    hx_refuse(call, "%s '%s' is not supported", name, word);
    return 0;
}

int hx_arg_choice(hx_call *call, const char *name, const char *choices) {
    const char *word = hx_arg_text(call, name, NULL);
    return word ? hx_choice_of(call, name, word, choices) : 0;
}

int64_t hx_arg_count(hx_call *call, const char *name, int64_t fallback) {
    int64_t count = hx_arg_int(call, name, fallback);
    return hx_expect(call, count >= 1 && count <= HX_MANY, "its %s must be from 1 to %d", name, HX_MANY) ? count : 1;
}

hx_ints hx_arg_axis_list(hx_call *call, const char *name, int rank, int fallback) {
    bool is_given = hx_has_arg(call, name);
    hx_ints axes = is_given ? hx_arg_ints(call, name)
                            : (hx_ints){hx_call_alloc(call, (size_t)fallback, sizeof(int64_t)), fallback};
    hx_expect(call, axes.count <= rank && rank <= HX_MAX_RANK, "it has too many axes");
    for (int i = 0, seen = 0; hx_ok(call) && i < axes.count; i++) {
        axes.items[i] = is_given ? hx_wrap_axis(call, axes.items[i], rank) : i;
        hx_expect(call, !(seen >> axes.items[i] & 1), "its %s name an axis twice", name);
        seen |= 1 << axes.items[i];
    }
    return hx_ok(call) ? axes : (hx_ints){0};
}

int hx_axis_mask(hx_ints axes) {
    int mask = 0;
    for (int i = 0; i < axes.count; i++) mask |= 1 << axes.items[i];
    return mask;
}

hx_numbers hx_arg_sizes(hx_call *call, const char *name) {
    bool is_tensor = hx_call_operand(call, hx_find_argument(call, name)).kind == HX_OPERAND_TENSOR;
    hx_value *x = is_tensor ? hx_arg_as(call, name, HX_I64) : NULL;
    hx_ints listed = x ? (hx_ints){0} : hx_arg_ints(call, name);
    int64_t count = x ? hx_count(x) : listed.count;
    if (count > 2 * HX_MAX_RANK) hx_refuse(call, "tensors of more than %d axes are not supported", HX_MAX_RANK);
    if (x && hx_bounded_axes(hx_arg_tensor(call, name)))
        hx_refuse(call, "the number of its %s depends on the data", name);
    hx_numbers sizes = {hx_call_alloc(call, (size_t)2 * HX_MAX_RANK, sizeof(hx_number))};
    for (; hx_ok(call) && sizes.count < count; sizes.count++)
        sizes.items[sizes.count] = x ? hx_size_at(call->b, x, sizes.count) : hx_int_number(listed.items[sizes.count]);
    return sizes;
}

hx_value *hx_arg_scalar(hx_call *call, const char *name) {
    return hx_has_arg(call, name) ? hx_reshape(call->b, hx_arg(call, name), HX_SCALAR_SHAPE) : NULL;
}

hx_tensor *hx_move_lengths(hx_builder *b, hx_tensor *result, const hx_tensor *from, const int *sources) {
    hx_tensor moved = {.shape = result->shape};
    for (int axis = 0; hx_builder_ok(b) && axis < result->shape.rank; axis++)
        moved.lengths[axis] = sources[axis] < 0 ? NULL : from->lengths[sources[axis]];
    return hx_keep_lengths(b, result, &moved, ~0);
}

hx_tensor *hx_add_unit_axes(hx_call *call, hx_tensor *x, int axes) {
    hx_shape shape = {x->shape.rank + __builtin_popcount((unsigned)axes)};
    if (shape.rank > HX_MAX_RANK) hx_refuse(call, "tensors of more than %d axes are not supported", HX_MAX_RANK);
    if (!hx_ok(call)) return x;
    int sources[HX_MAX_RANK] = {0};
    for (int axis = 0, next = 0; axis < shape.rank; axis++) {
        sources[axis] = axes >> axis & 1 ? -1 : next++;
        shape.dims[axis] = sources[axis] < 0 ? 1 : x->shape.dims[sources[axis]];
    }
    return hx_move_lengths(call->b, hx_view_reshape(call->b, x, shape), x, sources);
}

hx_tensor *hx_remove_unit_axes(hx_call *call, hx_tensor *x, int axes) {
    hx_builder *b = call->b;
    hx_shape shape = {0};
    int sources[HX_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(axes >> axis & 1)) {
            sources[shape.rank] = axis;
            shape.dims[shape.rank++] = x->shape.dims[axis];
        } else if (x->lengths[axis]) {
            x = hx_conform(b, x, axis, (hx_extent){1, hx_int_scalar(b, HX_I64, 1)});
        } else {
            hx_expect(call, x->shape.dims[axis] == 1, "axis %d cannot be removed, since its length is not 1", axis);
        }
    }
    return hx_move_lengths(b, hx_view_reshape(b, x, shape), x, sources);
}

hx_tensor *hx_swap_last_axes(hx_builder *b, hx_tensor *x) {
    int order[HX_MAX_RANK] = {0}, rank = x->shape.rank;
    for (int axis = 0; axis < rank; axis++) order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return hx_builder_ok(b) ? hx_move_lengths(b, hx_view_permute(b, x, order), x, order) : x;
}

hx_tensor *hx_take_item(hx_call *call, hx_tensor *x, int axis, int64_t index) {
    hx_tensor *item = hx_aten(call, "select.int", HX_ARG("self", x), HX_ARG("dim", axis), HX_ARG("index", index));
    int sources[HX_MAX_RANK];
    for (int i = 0; i < HX_MAX_RANK; i++) sources[i] = i + (i >= axis);
    return hx_move_lengths(call->b, item, x, sources);
}

hx_tensor *hx_flipped(hx_call *call, hx_tensor *x, int axis) {
    return hx_keep_lengths(call->b, hx_aten(call, "flip", HX_ARG("self", x), HX_ARG("dims", HX_INTS(axis))), x, ~0);
}
