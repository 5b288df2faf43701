/* Padding in all of PyTorch's modes. A negative amount crops. */
#include <string.h>

#include "import/aten/families.h"

enum { CIRCULAR = -1 }; /* a mode in addition to enum hx_pad_mode */

typedef struct margins {
    int64_t before[HX_MAX_RANK], after[HX_MAX_RANK];
} margins;

/* PyTorch lists the amounts as (before, after) pairs, starting from the last axis. */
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

static hx_value *pad_in_mode(hx_builder *b, hx_value *x, const margins *by, int mode, double value) {
    /* The order matters when one side is cropped and the other padded. Only the circular mode crops first. */
    return mode == CIRCULAR ? wrap_around(b, crop(b, x, by), by) : crop(b, extend(b, x, by, mode, value), by);
}

static int mode_named(hx_call *call, const char *name) {
    if (!strcmp(name, "reflect")) return HX_PAD_REFLECT;
    if (!strcmp(name, "replicate")) return HX_PAD_EDGE;
    if (!strcmp(name, "circular")) return CIRCULAR;
    if (strcmp(name, "constant") != 0) hx_refuse(call, "padding mode '%s' is not supported", name);
    return HX_PAD_CONSTANT;
}

hx_value *hx_pad_both_ends(hx_call *call, hx_value *x, int64_t amount, const char *mode) {
    if (amount == 0 || !hx_ok(call)) return x;
    margins by = {0};
    by.before[hx_rank(x) - 1] = by.after[hx_rank(x) - 1] = amount;
    return pad_in_mode(call->b, x, &by, mode_named(call, mode), 0);
}

/* The variant is the mode, for the ops that have no `mode` argument. */
static void lower_pad(hx_call *call) {
    int mode = hx_has_arg(call, "mode") ? mode_named(call, hx_arg_text(call, "mode", "")) : call->variant;
    hx_value *x = hx_arg(call, "self");
    margins by = read_margins(call, hx_rank(x));
    hx_yield(call, pad_in_mode(call->b, x, &by, mode, hx_arg_real(call, "value", 0)));
}

const hx_rule hx_pad_rules[] = {
    {"pad constant_pad_nd", lower_pad, HX_PAD_CONSTANT},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", lower_pad, HX_PAD_REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", lower_pad, HX_PAD_EDGE},
    {"_pad_circular", lower_pad, CIRCULAR},
    {0},
};
