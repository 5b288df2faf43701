/* Padding in all of PyTorch's modes. A negative amount crops. */
#include <string.h>

#include "import/aten/axes.h"
#include "import/aten/families.h"

enum { CIRCULAR = -1 }; /* beside the IR's own modes */

typedef struct margins {
    int64_t before[HX_MAX_RANK], after[HX_MAX_RANK];
} margins;

/* PyTorch lists pairs, from the last axis backwards. */
static margins read_margins(hx_call *call, int rank) {
    margins result = {0};
    hx_ints amounts = hx_arg_ints(call, hx_has_arg(call, "pad") ? "pad" : "padding");
    if (amounts.count % 2 || amounts.count / 2 > rank)
        hx_builder_fail(call->b, HX_BAD_MODEL, "%d amounts of padding do not fit %d axes", amounts.count, rank);
    for (int i = 0; i < amounts.count && hx_ok(call); i++) {
        if (amounts.items[i] > HX_MAX_ELEMENTS || amounts.items[i] < -HX_MAX_ELEMENTS)
            hx_refuse(call, "the padding is too large");
        else
            (i % 2 ? result.after : result.before)[rank - 1 - i / 2] = amounts.items[i];
    }
    return result;
}

static hx_value *crop(hx_builder *b, hx_value *x, const margins *by) {
    for (int axis = 0; axis < hx_rank(x); axis++) {
        int64_t start = HX_MAX(0, -by->before[axis]), dropped = start + HX_MAX(0, -by->after[axis]);
        x = hx_slice(b, x, axis, start, hx_dim(x, axis) - dropped, 1);
    }
    return x;
}

static hx_value *wrap_around(hx_builder *b, hx_value *x, const margins *by) {
    for (int axis = 0; axis < hx_rank(x); axis++) {
        int64_t before = by->before[axis], after = by->after[axis];
        hx_value *parts[3];
        int count = 0;
        if (before > 0) parts[count++] = hx_slice(b, x, axis, hx_dim(x, axis) - before, before, 1);
        parts[count++] = x;
        if (after > 0) parts[count++] = hx_slice(b, x, axis, 0, after, 1);
        x = hx_concat(b, parts, count, axis);
    }
    return x;
}

static hx_value *extend(hx_builder *b, hx_value *x, const margins *by, int mode, double value) {
    hx_attr attr = {.pad = {.mode = mode, .value = value}};
    bool grows = false;
    for (int axis = 0; axis < hx_rank(x); axis++) {
        attr.pad.before[axis] = HX_MAX(0, by->before[axis]);
        attr.pad.after[axis] = HX_MAX(0, by->after[axis]);
        grows |= attr.pad.before[axis] || attr.pad.after[axis];
    }
    return grows ? hx_emit(b, HX_OP_PAD, &x, 1, &attr) : x;
}

static void yield_padded(hx_call *call, int mode) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    margins by = read_margins(call, hx_rank(x));
    double value = hx_arg_real(call, "value", 0);
    /* The order shows when one side crops and the other grows: only the circular mode looks at the cropped tensor. */
    hx_yield(call,
             mode == CIRCULAR ? wrap_around(b, crop(b, x, &by), &by) : crop(b, extend(b, x, &by, mode, value), &by));
}

static void lower_in_mode(hx_call *call) { yield_padded(call, call->variant); }

static void lower_pad(hx_call *call) {
    const char *mode = hx_arg_text(call, "mode", "constant");
    if (!strcmp(mode, "constant"))
        yield_padded(call, HX_PAD_CONSTANT);
    else if (!strcmp(mode, "reflect"))
        yield_padded(call, HX_PAD_REFLECT);
    else if (!strcmp(mode, "replicate"))
        yield_padded(call, HX_PAD_EDGE);
    else if (!strcmp(mode, "circular"))
        yield_padded(call, CIRCULAR);
    else
        hx_refuse(call, "mode '%s' is not supported", mode);
}

const hx_rule hx_pad_rules[] = {
    {"pad", lower_pad},
    {"constant_pad_nd", lower_in_mode, HX_PAD_CONSTANT},
    {"reflection_pad1d", lower_in_mode, HX_PAD_REFLECT},
    {"reflection_pad2d", lower_in_mode, HX_PAD_REFLECT},
    {"reflection_pad3d", lower_in_mode, HX_PAD_REFLECT},
    {"replication_pad1d", lower_in_mode, HX_PAD_EDGE},
    {"replication_pad2d", lower_in_mode, HX_PAD_EDGE},
    {"replication_pad3d", lower_in_mode, HX_PAD_EDGE},
    {"_pad_circular", lower_in_mode, CIRCULAR},
    {0},
};
