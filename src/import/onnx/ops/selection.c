/* Ops whose result has a length that depends on the data, and RoiAlign, which follows them in detectors. */
#include "import/bounded/selection.h"

#include "import/onnx/ops/operands.h"

static void nonzero(hx_call *call) {
    hx_tensor *rows = hx_aten(call, "nonzero", HX_ARG("self", hx_arg_tensor(call, "X")));
    hx_yield_tensor(call, hx_swap_last_axes(call->b, rows));
}

/* The condition may be shorter than the axis. */
static void compress(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "input"), *condition = hx_arg_tensor(call, "condition"),
              *subscripts[HX_MAX_RANK] = {0};
    if (!hx_has_arg(call, "axis"))
        x = hx_aten(call, "view", HX_ARG("self", x), HX_ARG("size", HX_INTS(-1)), HX_RESULT_SHAPE(HX_SHAPE(-1)));
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    if (!hx_has_rank(call, condition, 1, 1)) return;
    subscripts[axis] = hx_aten(call, "nonzero_numpy", HX_ARG("self", condition));
    hx_yield_aten(call, "index.Tensor", HX_ARG("self", x), HX_ARG("indices", (hx_tensors){subscripts, axis + 1}));
}

/* A tensor that holds `value`, and has only `count` real elements along `axis`. */
static hx_tensor *bounded(hx_call *call, hx_value *value, hx_dtype dtype, int axis, hx_value *count) {
    hx_tensor *tensor = hx_tensor_create(call->b, value, dtype);
    if (!hx_ok(call)) return call->state->importer->poison;
    if (!hx_is_constant(count)) tensor->lengths[axis] = count;
    return tensor;
}

/* The positions at which `flags` is true. --capacity limits how many there may be. */
static hx_selection select_true(hx_call *call, hx_value *flags) {
    hx_tensor *mask = hx_tensor_create(call->b, flags, HX_BOOL);
    return hx_ok(call) ? hx_select_true(call, mask) : (hx_selection){flags, flags};
}

/* Converts boxes to their lower corner and then their upper one. ONNX's may start from any corner, or from the center.
 */
static hx_value *as_corners(hx_builder *b, hx_value *boxes, bool is_centered) {
    hx_value *first = hx_slice(b, boxes, 2, 0, 2, 1), *second = hx_slice(b, boxes, 2, 2, 2, 1),
             *half = hx_times(b, second, 0.5);
    hx_value *corners[] = {is_centered ? hx_sub(b, first, half) : hx_min(b, first, second),
                           is_centered ? hx_add(b, first, half) : hx_max(b, first, second)};
    return hx_concat(b, corners, 2, 2);
}

typedef struct suppression {
    hx_extent boxes;
    hx_value *least_score; /* NULL for none */
    hx_attr attr;
} suppression;

/* The best boxes of one class in one image. */
static hx_selection suppress(hx_builder *b, const suppression *s, hx_value *boxes, hx_value *scores) {
    hx_selection candidates = {NULL, s->boxes.length};
    if (s->least_score) {
        hx_value *passes = hx_less(b, s->least_score, scores);
        if (!hx_is_constant(s->boxes.length))
            passes = hx_min(b, passes, hx_less(b, hx_iota(b, HX_I64, s->boxes.capacity), s->boxes.length));
        candidates = hx_select_all_true(b, passes);
        if (hx_count(candidates.positions) == 0) return candidates;
        boxes = hx_gather(b, boxes, candidates.positions, 0);
        scores = hx_gather(b, scores, candidates.positions, 0);
    }
    hx_attr attr = s->attr;
    attr.selection.capacity = HX_MIN(attr.selection.capacity, hx_count(scores));
    hx_value *kept[HX_MAX_RESULTS] = {&b->poison, &b->poison};
    hx_emit_node(b, &(hx_node_spec){HX_OP_NMS, (hx_value *[]){boxes, scores, candidates.count}, 3, &attr}, kept);
    return (hx_selection){candidates.positions ? hx_gather(b, candidates.positions, kept[0], 0) : kept[0], kept[1]};
}

static hx_value *optional_scalar(hx_call *call, const char *name) {
    return hx_has_arg(call, name) && hx_count(hx_arg(call, name)) > 0 ? hx_arg_scalar(call, name) : NULL;
}

static double optional_number(hx_call *call, const char *name) {
    return optional_scalar(call, name) ? hx_arg_real(call, name, 0) : 0;
}

/* Each class of each image has an NMS of its own. The result has a row (image, class, box) for each box that is kept.
 */
static void non_max_suppression(hx_call *call) {
    enum { MOST_LISTS = 1 << 14 };
    hx_builder *b = call->b;
    hx_tensor *given = hx_arg_tensor(call, "boxes"), *scored = hx_arg_tensor(call, "scores");
    if (!hx_has_rank(call, given, 3, 3) || !hx_has_rank(call, scored, 3, 3)) return;
    HX_REFUSE_IF(call, hx_bounded_axes(given) & ~2 || hx_bounded_axes(scored) & ~4,
                 "only its number of boxes may depend on the data");
    suppression s = {hx_extent_of(b, given, 1), optional_scalar(call, "score_threshold")};
    int64_t most =
        (int64_t)HX_MIN(HX_MAX(optional_number(call, "max_output_boxes_per_class"), 0), (double)s.boxes.capacity);
    s.attr = (hx_attr){.selection = {most, true, (float)optional_number(call, "iou_threshold")}};
    hx_value *boxes = as_corners(b, hx_tensor_read(b, given), hx_arg_bool(call, "center_point_box", false));
    hx_value *scores = hx_tensor_read(b, hx_conform(b, scored, 2, s.boxes));
    int64_t classes = scored->shape.dims[1], lists = scored->shape.dims[0] * classes;
    hx_expect(call, scored->lengths[2] || given->lengths[1] || scored->shape.dims[2] == s.boxes.capacity,
              "it needs a score for each box");
    HX_REFUSE_IF(call, lists > MOST_LISTS, "it has more than %d images times classes", MOST_LISTS);
    if (lists == 0 || most <= 0) {
        hx_yield(call, hx_full(b, HX_I64, HX_SHAPE(0, 3), 0));
        return;
    }
    hx_value **rows = hx_call_alloc(call, (size_t)lists, sizeof(hx_value *)),
             **flags = hx_call_alloc(call, (size_t)lists, sizeof(hx_value *));
    hx_selection kept = {&b->poison, &b->poison};
    for (int64_t i = 0; i < lists && hx_ok(call); i++) {
        kept = suppress(b, &s, hx_item_at(b, boxes, i / classes),
                        hx_item_at(b, hx_item_at(b, scores, i / classes), i % classes));
        hx_value *list =
            hx_add_constant(b, NULL, (hx_type){HX_I64, HX_SHAPE(2)}, (int64_t[]){i / classes, i % classes}, NULL);
        int64_t capacity = hx_count(kept.positions);
        rows[i] = hx_concat(
            b, (hx_value *[]){hx_expand(b, list, HX_SHAPE(capacity, 2)), hx_unsqueeze(b, kept.positions, 1)}, 2, 1);
        flags[i] = hx_less(b, hx_iota(b, HX_I64, capacity), kept.count);
    }
    if (!hx_ok(call)) return;
    hx_value *all = hx_concat(b, rows, (int)lists, 0);
    if (lists > 1 || hx_is_constant(kept.count)) {
        kept = select_true(call, hx_concat(b, flags, (int)lists, 0));
        all = hx_gather(b, all, kept.positions, 0);
    }
    hx_yield_tensor(call, bounded(call, all, HX_I64, 0, kept.count));
}

static void roi_align(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *boxes = hx_arg_tensor(call, "rois"), *images = hx_arg_tensor(call, "batch_indices");
    hx_arg_choice(call, "mode", "avg");
    bool is_aligned = hx_onnx_opset(call) >= 16 &&
                      hx_arg_choice(call, "coordinate_transformation_mode", "half_pixel output_half_pixel") == 0;
    if (!hx_has_rank(call, boxes, 2, 2) || !hx_has_rank(call, images, 1, 1)) return;
    hx_value *corners = hx_tensor_read(b, boxes),
             *column = hx_tensor_read(b, hx_conform(b, images, 0, hx_extent_of(b, boxes, 0)));
    corners = hx_concat(b, (hx_value *[]){hx_unsqueeze(b, hx_cast(b, column, corners->type.dtype), 1), corners}, 2, 1);
    hx_tensor *y =
        hx_aten(call, "torchvision::roi_align", HX_ARG("input", hx_arg_tensor(call, "X")),
                HX_ARG("rois", hx_tensor_like(b, boxes, corners, boxes->dtype)),
                HX_ARG("spatial_scale", hx_arg_real(call, "spatial_scale", 1)),
                HX_ARG("pooled_height", hx_arg_int(call, "output_height", 1)),
                HX_ARG("pooled_width", hx_arg_int(call, "output_width", 1)),
                HX_ARG("sampling_ratio", hx_arg_int(call, "sampling_ratio", 0)), HX_ARG("aligned", is_aligned));
    hx_yield_keeping(call, y, boxes, 1);
}

static hx_value *sorting_order(hx_call *call, hx_value *keys) {
    return hx_aten_value(call, "argsort", HX_ARG("self", keys), HX_ARG("dim", 0));
}

/* The order that sorts the rows of a matrix, by one stable sort for each column. */
static hx_value *row_order(hx_call *call, hx_value *rows) {
    hx_builder *b = call->b;
    hx_value *order = hx_iota(b, HX_I64, hx_dim(rows, 0));
    for (int64_t column = hx_dim(rows, 1) - 1; column >= 0 && hx_ok(call); column--)
        order = hx_gather(
            b, order, sorting_order(call, hx_gather(b, hx_flatten(b, hx_slice(b, rows, 1, column, 1, 1)), order, 0)),
            0);
    return order;
}

/* A vector with updates[i] at places[i], and zeros elsewhere. */
static hx_value *placed(hx_builder *b, int64_t count, hx_value *places, hx_value *updates, enum hx_combine combine) {
    return hx_scatter_by(b, HX_OP_SCATTER, hx_full(b, updates->type.dtype, HX_SHAPE(count), 0), places, updates, 0,
                         combine);
}

/* Sorting brings equal slices together, with the earliest first. */
static void unique(hx_call *call) {
    enum { MOST_COLUMNS = 1 << 10 };
    hx_builder *b = call->b;
    hx_value *x = hx_has_arg(call, "axis") ? hx_arg(call, "X") : hx_flatten(b, hx_arg(call, "X"));
    int axis = hx_arg_axis(call, "axis", hx_rank(x), 0);
    if (!hx_needs_rank(call, x, 1, HX_MAX_RANK)) return;
    int64_t count = hx_dim(x, axis), columns = hx_count(x) / HX_MAX(count, 1);
    HX_REFUSE_IF(call, columns > MOST_COLUMNS, "it cannot compare slices of more than %d elements", MOST_COLUMNS);
    hx_value *rows = hx_reshape(b, hx_move_axis(b, x, axis, 0), HX_SHAPE(count, columns));
    if (!hx_ok(call)) return;
    hx_value *order = row_order(call, rows), *steps = hx_iota(b, HX_I64, count);
    rows = hx_gather(b, rows, order, 0);
    hx_value *previous = hx_gather(b, rows, hx_binary_number(b, HX_OP_MAX, hx_plus(b, steps, -1), 0), 0);
    hx_value *is_same = hx_max(b, hx_equal(b, rows, previous), hx_min(b, hx_is_nan(b, rows), hx_is_nan(b, previous)));
    hx_value *is_new =
        hx_max(b, hx_not(b, hx_flatten(b, hx_reduce_truth(b, HX_OP_AMIN, is_same, 1 << 1))), hx_is(b, steps, 0));
    hx_value *groups = hx_plus(b, hx_along(b, HX_OP_CUMSUM, hx_cast(b, is_new, HX_I64), 0), -1);
    hx_value *inverse = placed(b, count, order, groups, HX_COMBINE_SET);

    bool is_sorted = hx_arg_bool(call, "sorted", true);
    hx_value *is_first = is_sorted ? is_new : placed(b, count, order, is_new, HX_COMBINE_SET);
    hx_selection firsts = select_true(call, is_first);
    if (is_sorted) {
        firsts.positions = hx_gather(b, order, firsts.positions, 0);
    } else {
        hx_value *ranks = hx_mul(b, hx_plus(b, hx_along(b, HX_OP_CUMSUM, hx_cast(b, is_first, HX_I64), 0), -1),
                                 hx_cast(b, is_first, HX_I64));
        inverse = hx_gather(b, placed(b, count, inverse, ranks, HX_COMBINE_ADD), inverse, 0);
    }
    hx_value *counts = placed(b, count, inverse, hx_full(b, HX_I64, HX_SHAPE(count), 1), HX_COMBINE_ADD);
    hx_yield_tensor(call, bounded(call, hx_gather(b, x, firsts.positions, axis), hx_arg_torch_dtype(call, "X"), axis,
                                  firsts.count));
    hx_yield_tensor(call, bounded(call, firsts.positions, HX_I64, 0, firsts.count));
    hx_yield(call, inverse);
    hx_yield_tensor(call,
                    bounded(call, hx_slice(b, counts, 0, 0, hx_count(firsts.positions), 1), HX_I64, 0, firsts.count));
}

const hx_onnx_op hx_onnx_selection_ops[] = {
    {"NonZero", "X", nonzero, .takes_bounded = true},
    {"Compress", "input condition", compress, .takes_bounded = true},
    {"Unique", "X", unique},
    {"NonMaxSuppression", "boxes scores max_output_boxes_per_class iou_threshold score_threshold", non_max_suppression,
     .takes_bounded = true},
    {"RoiAlign", "X rois batch_indices", roi_align, .takes_bounded = true},
    {0},
};
