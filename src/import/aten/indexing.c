/* Advanced indexing. The indexed axes are moved together and merged, so that a single gather or scatter is enough. */
#include "import/aten/families.h"
#include "import/bounded/selection.h"

typedef struct selection {
    hx_value *indices[HX_MAX_RANK]; /* for each axis of the tensor; NULL if that axis is not indexed */
    int first, count;               /* where the indexed axes go, and how many there are */
    int order[HX_MAX_RANK];         /* the permutation that puts them there */
} selection;

static bool is_mask(const hx_value *index) {
    return index && (index->type.dtype == HX_BOOL || index->type.dtype == HX_U8);
}

/* The coordinates along `axis` of the true elements of a constant mask. */
static hx_value *true_positions(hx_builder *b, const hx_value *mask, int axis) {
    const uint8_t *flags = mask->data;
    int64_t count = 0, inner = hx_shape_span(&mask->type.shape, axis + 1, hx_rank(mask));
    for (int64_t i = 0; i < hx_count(mask); i++) count += flags[i] != 0;
    void *data = NULL;
    hx_value *positions = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(count)}, &data);
    int64_t *next = data;
    for (int64_t i = 0; data && i < hx_count(mask); i++)
        if (flags[i]) *next++ = i / inner % hx_dim(mask, axis);
    return positions;
}

static void assign_axes(hx_call *call, hx_values given, int rank, selection *s) {
    for (int i = 0, axis = 0; hx_ok(call) && i < given.count; i++) {
        hx_value *index = given.items[i];
        int covered = is_mask(index) ? hx_rank(index) : 1;
        if (is_mask(index) && !hx_is_constant(index)) hx_refuse(call, HX_DATA_DEPENDENT_SHAPE);
        if (covered == 0 || axis + covered > rank) hx_refuse(call, "its indices do not fit the tensor's axes");
        for (int j = 0; hx_ok(call) && j < covered; j++)
            s->indices[axis++] = is_mask(index) ? true_positions(call->b, index, j) : index;
    }
}

/* As in NumPy, indexed axes that are neighbours stay where they are, and others go to the front. */
static selection select_axes(hx_call *call, hx_values given, int rank) {
    selection s = {0};
    assign_axes(call, given, rank, &s);
    int last = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (!s.indices[axis]) continue;
        if (s.count++ == 0) s.first = axis;
        last = axis;
    }
    if (s.count == 0) hx_refuse(call, "it has no index");
    if (last - s.first + 1 != s.count) s.first = 0;
    int placed = 0;
    for (int axis = 0; axis < s.first; axis++) s.order[placed++] = axis;
    for (int axis = 0; axis < rank; axis++)
        if (s.indices[axis]) s.order[placed++] = axis;
    for (int axis = 0; axis < rank; axis++)
        if (!s.indices[axis] && axis >= s.first) s.order[placed++] = axis;
    return s;
}

/* Merges the indexed axes into one. `arranged` is the tensor after permuting it by s->order. */
static hx_value *merge_axes(hx_builder *b, const selection *s, hx_value *arranged) {
    const hx_shape *shape = &arranged->type.shape;
    hx_shape merged = *shape;
    merged.rank -= s->count - 1;
    merged.dims[s->first] = hx_shape_span(shape, s->first, s->first + s->count);
    for (int axis = s->first + 1; axis < merged.rank; axis++) merged.dims[axis] = shape->dims[axis + s->count - 1];
    return hx_reshape(b, arranged, merged);
}

/* If the indices are the coordinates of a mask's true elements, returns their flat positions, and otherwise NULL. */
static hx_value *mask_positions(hx_builder *b, const selection *s, const hx_shape *arranged) {
    const hx_node *last = hx_made_by(s->indices[s->order[s->first + s->count - 1]], HX_OP_REM);
    const hx_node *found = last ? hx_made_by(last->in[0], HX_OP_NONZERO) : NULL;
    hx_shape shape = {s->count};
    for (int i = 0; i < s->count; i++) shape.dims[i] = arranged->dims[s->first + i];
    if (!found || hx_count(found->in[0]) != hx_shape_count(&shape)) return NULL;
    /* The builder merges equal nodes, so equal coordinates are the same value. */
    for (int i = 0; i < s->count; i++)
        if (s->indices[s->order[s->first + i]] != hx_coordinates_along(b, last->in[0], &shape, i)) return NULL;
    return last->in[0];
}

/* Combines the indices into one flat index. Looking each up in a table of offsets wraps, scales and checks it. */
static hx_value *merge_indices(hx_builder *b, const selection *s, const hx_shape *arranged) {
    if (s->count == 1) return s->indices[s->order[s->first]];
    hx_value *merged = mask_positions(b, s, arranged);
    if (merged) return merged;
    for (int axis = s->first; axis < s->first + s->count; axis++) {
        hx_value *stride = hx_int_scalar(b, HX_I64, hx_shape_span(arranged, axis + 1, s->first + s->count));
        hx_value *table = hx_mul(b, hx_iota(b, HX_I64, arranged->dims[axis]), stride);
        hx_value *offsets = hx_gather_wrapping(b, HX_OP_GATHER, table, s->indices[s->order[axis]], 0);
        merged = merged ? hx_add(b, merged, offsets) : offsets;
    }
    return merged;
}

static void index_get(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    selection s = select_axes(call, hx_arg_optional_list(call, "indices"), hx_rank(x));
    hx_value *arranged = hx_permute(b, x, s.order);
    if (hx_ok(call))
        hx_yield(call, hx_gather_wrapping(b, HX_OP_GATHER, merge_axes(b, &s, arranged),
                                          merge_indices(b, &s, &arranged->type.shape), s.first));
}

/* Lowers `x[..., mask] = values` to a WHERE, which needs no data-dependent shape. That works if `values` is the same
 * for every selected position. Returns NULL for any other indices or values. */
static hx_value *put_by_mask(hx_call *call, hx_value *x, hx_values given, hx_value *values, bool accumulates) {
    hx_builder *b = call->b;
    int first = 0;
    while (first < given.count && !given.items[first]) first++;
    if (first != given.count - 1 || !is_mask(given.items[first])) return NULL;
    hx_value *mask = hx_cast(b, given.items[first], HX_BOOL);
    int after = hx_rank(x) - first - hx_rank(mask);
    if (after < 0 || (hx_rank(values) > after && hx_dim(values, -after - 1) != 1)) return NULL;
    for (int i = 0; i < after; i++) mask = hx_unsqueeze(b, mask, -1);
    for (int i = 1; hx_rank(values) > after && i < hx_rank(given.items[first]) && hx_ok(call); i++)
        values = hx_unsqueeze(b, values, -after - 1);
    if (accumulates) values = hx_any_sum(b, x, values);
    return hx_where(b, mask, values, x);
}

static hx_value *put_by_indices(hx_call *call, hx_value *x, hx_values given, hx_value *values, bool accumulates) {
    hx_builder *b = call->b;
    selection s = select_axes(call, given, hx_rank(x));
    hx_value *arranged = hx_permute(b, x, s.order);
    if (!hx_ok(call)) return x;
    hx_value *merged = merge_axes(b, &s, arranged), *indices = merge_indices(b, &s, &arranged->type.shape);
    hx_shape selected = hx_gather_wrapping(b, HX_OP_GATHER, merged, indices, s.first)->type.shape,
             flat = merged->type.shape;
    flat.dims[s.first] = hx_count(indices);
    hx_value *in[] = {merged, hx_flatten(b, indices), hx_reshape(b, hx_expand(b, values, selected), flat)};
    int combine = !accumulates ? HX_COMBINE_SET : x->type.dtype == HX_BOOL ? HX_COMBINE_MAX : HX_COMBINE_ADD;
    hx_value *result = hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){.index = {s.first, true, combine}});
    int inverse[HX_MAX_RANK] = {0};
    for (int axis = 0; axis < hx_rank(x); axis++) inverse[s.order[axis]] = axis;
    return hx_permute(b, hx_reshape(b, result, arranged->type.shape), inverse);
}

static void index_put(hx_call *call) {
    hx_value *x = hx_arg(call, "self"), *values = hx_arg_as(call, "values", x->type.dtype);
    hx_values given = hx_arg_optional_list(call, "indices");
    bool accumulates = hx_arg_bool(call, "accumulate", false);
    hx_arg_irrelevant(call, "unsafe");
    while (hx_rank(values) > 0 && hx_dim(values, 0) == 1) values = hx_squeeze(call->b, values, 0);
    hx_value *result = put_by_mask(call, x, given, values, accumulates);
    hx_yield(call, result ? result : put_by_indices(call, x, given, values, accumulates));
}

static void embedding(hx_call *call) {
    /* These arguments affect only the gradient. */
    int64_t padding = hx_arg_int(call, "padding_idx", -1);
    bool scales = hx_arg_bool(call, "scale_grad_by_freq", false);
    hx_arg_irrelevant(call, "sparse");
    hx_builder *b = call->b;
    hx_value *table = hx_arg(call, "weight"), *indices = hx_arg(call, "indices"),
             *rows = hx_gather(b, table, indices, 0);
    bool is_trained = hx_will_differentiate(call) && !hx_is_constant(table);
    if (is_trained && scales) hx_refuse(call, "scale_grad_by_freq cannot be trained with");
    if (is_trained && padding >= 0) {
        hx_value *is_padding = hx_unsqueeze(b, hx_is(b, indices, (double)padding), -1);
        rows = hx_where(b, is_padding, hx_unary(b, HX_OP_DETACH, rows), rows);
    }
    hx_yield(call, rows);
}

/* embedding_renorm_, which an embedding with `max_norm` runs first. It rescales the indexed rows to at most that
 * norm. */
static void limit_rows(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *table = hx_arg(call, "self"), *indices = hx_flatten(b, hx_arg(call, "indices"));
    double limit = hx_arg_real(call, "max_norm", 1);
    hx_value *rows = hx_gather(b, table, indices, 0);
    hx_value *norms = hx_vector_norm(call, rows, hx_arg_real(call, "norm_type", 2), hx_last_axis(rows));
    hx_value *shortened = hx_mul(b, rows, hx_div(b, hx_real(b, limit), hx_plus(b, norms, 1e-7)));
    rows = hx_where(b, hx_is_above(b, norms, limit), shortened, rows);
    hx_yield(call, hx_scatter_by(b, HX_OP_SCATTER, table, indices, rows, 0, HX_COMBINE_SET));
}

const hx_rule hx_indexing_rules[] = {
    {"index _unsafe_index", index_get},
    {"index_put _index_put_impl _unsafe_index_put", index_put},
    {"embedding", embedding},
    {"embedding_renorm", limit_rows},
    {0},
};
