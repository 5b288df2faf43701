#include "ir/wide.h"

#include "ir/formulas.h"
#include "ir/infer.h"
#include "ir/sliding.h"

enum { MOST_OPERANDS = 4 }; /* of a window or a composite op: attention with its mask */

/* A table [anchors, taps] of the pixel under each tap. Taps in the padding get the index one past the last pixel. With
 * `repeats_a_pixel`, for a max pool, they repeat another pixel of the window instead. */
static hx_value *pixel_table(hx_builder *b, const hx_sliding *s, bool repeats_a_pixel) {
    void *data;
    hx_value *table = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(s->anchors, s->taps)}, &data);
    for (int64_t anchor = 0; data && anchor < s->anchors; anchor++) {
        int64_t *row = (int64_t *)data + anchor * s->taps, padding = repeats_a_pixel ? 0 : s->pixels;
        for (int64_t tap = s->taps; tap-- > 0;) {
            row[tap] = hx_sliding_pixel(s, anchor, tap);
            if (repeats_a_pixel && row[tap] >= 0) padding = row[tap];
        }
        for (int64_t tap = 0; tap < s->taps; tap++)
            if (row[tap] < 0) row[tap] = padding;
    }
    return table;
}

/* Gathers each window's pixels into a tensor [batch, anchors, taps, channels]. */
static hx_value *gather_windows(hx_builder *b, const hx_sliding *s, hx_value *x, hx_value *table) {
    x = hx_reshape(b, x, HX_SHAPE(hx_dim(x, 0), s->pixels, hx_dim(x, -1)));
    return hx_gather(b, hx_pad(b, x, 1, 0, 1, 0), table, 1);
}

static hx_value *positions_of_maxima(hx_builder *b, hx_value *windows, hx_value *table) {
    hx_value *in[] = {hx_expand(b, hx_unsqueeze(b, table, 2), windows->type.shape),
                      hx_along(b, HX_OP_ARGMAX, windows, 2)};
    return hx_emit(b, HX_OP_GATHER_ELEMENTS, in, 2, &(hx_attr){.index.axis = 2});
}

static hx_value *average(hx_builder *b, const hx_sliding *s, hx_value *windows, hx_value *table) {
    hx_value *sums = hx_along(b, HX_OP_SUM, windows, 2);
    if (s->window->counts_padding) return hx_binary_number(b, HX_OP_DIV, sums, (double)s->taps);
    hx_value *is_inside = hx_cast(b, hx_binary_number(b, HX_OP_LT, table, (double)s->pixels), sums->type.dtype);
    hx_value *counts = hx_binary_number(b, HX_OP_MAX, hx_along(b, HX_OP_SUM, is_inside, 1), 1);
    return hx_div(b, sums, hx_unsqueeze(b, counts, 2));
}

static hx_value *convolve(hx_builder *b, const hx_sliding *s, hx_value *x, hx_value *weight, hx_value *table) {
    int64_t groups = s->window->groups, rows = hx_dim(x, 0) * s->anchors, inputs = hx_dim(weight, -1);
    hx_value *patches = hx_reshape(b, gather_windows(b, s, x, table), HX_SHAPE(rows, s->taps, groups, inputs));
    patches = hx_reshape(b, hx_move_axis(b, patches, 2, 0), HX_SHAPE(groups, rows, s->taps * inputs));
    weight = hx_reshape(b, weight, HX_SHAPE(groups, hx_dim(weight, 0) / groups, s->taps * inputs));
    return hx_transpose(b, hx_matmul(b, patches, weight, false, true), 0, 1);
}

static hx_value *convolve_transposed(hx_builder *b, const hx_sliding *s, hx_value *x, hx_value *weight,
                                     hx_value *table) {
    int64_t groups = s->window->groups, batch = hx_dim(x, 0), inputs = hx_dim(weight, -1), channels = hx_dim(weight, 0);
    x = hx_transpose(b, hx_reshape(b, x, HX_SHAPE(batch * s->anchors, groups, inputs)), 0, 1);
    weight = hx_reshape(b, weight, HX_SHAPE(groups, channels / groups * s->taps, inputs));
    hx_value *terms = hx_matmul(b, x, weight, false, true);
    terms = hx_reshape(b, terms, HX_SHAPE(groups, batch * s->anchors, channels / groups, s->taps));
    hx_value *in[] = {
        hx_full(b, x->type.dtype, HX_SHAPE(batch, s->pixels + 1, channels), 0),
        hx_reshape(b, table, HX_SHAPE(hx_count(table))),
        hx_reshape(b, hx_permute(b, terms, (int[]){1, 3, 0, 2}), HX_SHAPE(batch, hx_count(table), channels))};
    hx_value *sums = hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){.index = {.axis = 1, .combine = HX_COMBINE_ADD}});
    return hx_slice(b, sums, 1, 0, s->pixels, 1);
}

/* Applies the node's shape rule as if its operands were float32, since an expansion trusts its attributes and shapes.
 * The node is not built. */
static bool infer_in_float32(hx_builder *b, const hx_node_spec *spec, hx_inferred *out) {
    hx_value operands[MOST_OPERANDS] = {0}, *in[] = {&operands[0], &operands[1], &operands[2], &operands[3]};
    for (int i = 0; i < spec->input_count; i++) operands[i].type = (hx_type){HX_F32, spec->in[i]->type.shape};
    if (hx_builder_ok(b))
        b->status = hx_infer(&(hx_node_spec){spec->op, in, spec->input_count, spec->attr}, out, b->error);
    return hx_builder_ok(b);
}

int hx_emit_window(hx_builder *b, const hx_node_spec *spec, hx_value **out) {
    if (spec->in[0]->type.dtype == HX_F32) return hx_emit_node(b, spec, out);
    hx_inferred inferred;
    out[0] = out[1] = &b->poison;
    if (!infer_in_float32(b, spec, &inferred)) return 0;
    hx_value result = {.type = inferred.types[0]}, *results[] = {&result};
    hx_node node = {.op = spec->op,
                    .input_count = spec->input_count,
                    .in = (hx_value **)spec->in,
                    .out = results,
                    .attr = inferred.attr};
    hx_sliding s = hx_sliding_of(&node);

    hx_value *x = spec->in[0], *table = pixel_table(b, &s, spec->op == HX_OP_MAX_POOL);
    if (!hx_builder_ok(b)) return 0;
    if (spec->op == HX_OP_CONV) {
        out[0] = convolve(b, &s, x, spec->in[1], table);
    } else if (spec->op == HX_OP_CONV_TRANSPOSE) {
        out[0] = convolve_transposed(b, &s, x, spec->in[1], table);
    } else {
        hx_value *windows = gather_windows(b, &s, x, table);
        out[0] = spec->op == HX_OP_AVG_POOL ? average(b, &s, windows, table) : hx_along(b, HX_OP_AMAX, windows, 2);
        if (inferred.count > 1) out[1] = positions_of_maxima(b, windows, table);
    }
    for (int i = 0; i < inferred.count; i++) out[i] = hx_reshape(b, out[i], inferred.types[0].shape);
    if (spec->input_count > 2) out[0] = hx_add(b, out[0], spec->in[2]);
    return hx_builder_ok(b) ? inferred.count : 0;
}

/* Emits in float32 an op that has no float64 version, such as RESIZE. Fails unless all its operands are constants. */
static int emit_in_float32(hx_builder *b, const hx_node_spec *spec, hx_value **in, hx_value **out) {
    for (int i = 0; i < spec->input_count; i++) {
        if (!hx_is_constant(in[i]))
            hx_builder_fail(b, HX_UNSUPPORTED, "%s is not supported in float64: call .float() first",
                            hx_op_name(spec->op));
        if (in[i]->type.dtype == HX_F64) in[i] = hx_cast(b, in[i], HX_F32);
    }
    b->real = HX_F32;
    int count = hx_emit_node(b, spec, out);
    b->real = HX_F64;
    if (out[0]->type.dtype == HX_F32) out[0] = hx_cast(b, out[0], HX_F64);
    return count;
}

int hx_adapt_to_float64(hx_builder *b, hx_node_spec *spec, hx_value **out) {
    bool is_wide = false;
    for (int i = 0; i < spec->input_count; i++) is_wide |= spec->in[i] && spec->in[i]->type.dtype == HX_F64;
    if (!is_wide || spec->opaque || spec->op == HX_OP_CAST) return 0;
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)spec->input_count, sizeof *in);
    if (!in) return 0;
    for (int i = 0; i < spec->input_count; i++)
        in[i] = spec->in[i] && spec->in[i]->type.dtype == HX_F32 ? hx_cast(b, spec->in[i], HX_F64) : spec->in[i];
    spec->in = in;
    switch (spec->op) {
    case HX_OP_CONV:
    case HX_OP_CONV_TRANSPOSE:
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL: return hx_emit_window(b, spec, out);
    case HX_OP_RESIZE:
    case HX_OP_GRID_SAMPLE:
    case HX_OP_NMS:
    case HX_OP_ROI_ALIGN: return emit_in_float32(b, spec, in, out);
    default:
        if (!hx_op_has(spec->op, HX_COMPOSITE) || hx_op_has(spec->op, HX_POINTWISE)) return 0;
        if (!infer_in_float32(b, spec, &(hx_inferred){0})) return 0;
        out[0] = hx_expand_op(b, spec->op, in, spec->input_count, spec->attr);
        return 1;
    }
}
