/* einsum and the other general contractions. Every axis gets a label, and tensors are contracted two at a time, each
 * pair by one matrix product. */
#include <string.h>

#include "import/aten/families.h"

/* Labels 0 to 51 are letters. The axes of an ellipsis take the labels after those, aligned from the last axis. */
enum { LETTER_COUNT = 52, LABEL_COUNT = LETTER_COUNT + HX_MAX_RANK };
typedef uint64_t label_set;
#define ELLIPSIS_LABELS ((((label_set)1 << HX_MAX_RANK) - 1) << LETTER_COUNT)

typedef struct labels {
    int count;
    int of[2 * HX_MAX_RANK]; /* twice the limit, so that a product of too high a rank fits until it is refused */
} labels;

typedef struct term {
    hx_value *value;
    labels axes;
} term;

static label_set set_of(const labels *axes) {
    label_set set = 0;
    for (int i = 0; i < axes->count; i++) set |= (label_set)1 << axes->of[i];
    return set;
}

static int position_of(const labels *axes, int label) {
    for (int i = 0; i < axes->count; i++)
        if (axes->of[i] == label) return i;
    return -1;
}

/* Appends to `to` the labels of `axes` that are in `set`, keeping their order. */
static void append(labels *to, const labels *axes, label_set set) {
    for (int i = 0; i < axes->count; i++)
        if (set >> axes->of[i] & 1) to->of[to->count++] = axes->of[i];
}

static labels only(const labels *axes, label_set set) {
    labels result = {0};
    append(&result, axes, set);
    return result;
}

static labels joined(labels first, const labels *second) {
    append(&first, second, ~(label_set)0);
    return first;
}

/* The product of the lengths of the axes in `set`. */
static int64_t extent(const term *t, label_set set) {
    int64_t count = 1;
    for (int i = 0; i < t->axes.count; i++)
        if (set >> t->axes.of[i] & 1) count *= hx_dim(t->value, i);
    return count;
}

/* Puts the axes in the given order, with a length of 1 for each label that the term lacks. */
static hx_value *arrange(hx_builder *b, const term *t, const labels *order) {
    int axes[HX_MAX_RANK], count = 0;
    hx_shape shape = {.rank = order->count};
    for (int i = 0; i < order->count; i++) {
        int position = position_of(&t->axes, order->of[i]);
        if (position >= 0) axes[count++] = position;
        shape.dims[i] = position < 0 ? 1 : hx_dim(t->value, position);
    }
    return hx_reshape(b, hx_permute(b, t->value, axes), shape);
}

/* Simplifies a term: takes the diagonal of repeated labels, sums over labels that are not `wanted`, and drops axes of
 * length 1, so that no later step has to broadcast. */
static void tidy(hx_builder *b, term *t, label_set wanted) {
    for (int i = t->axes.count - 1; i >= 0 && hx_builder_ok(b); i--) {
        int first = position_of(&t->axes, t->axes.of[i]);
        if (first < i)
            t->value = hx_joint_diagonal(b, t->value, first, i);
        else if (hx_dim(t->value, i) == 1)
            t->value = hx_squeeze(b, t->value, i);
        else
            continue;
        memmove(&t->axes.of[i], &t->axes.of[i + 1], (size_t)(--t->axes.count - i) * sizeof t->axes.of[0]);
    }
    int summed = 0;
    for (int i = 0; i < t->axes.count; i++) summed |= !(wanted >> t->axes.of[i] & 1) << i;
    if (!summed) return;
    t->value = hx_drop_axes(b, hx_reduce(b, HX_OP_SUM, t->value, summed), summed);
    t->axes = only(&t->axes, wanted);
}

/* Reshapes to [batch..., own, summed], or [batch..., summed, own] to save a transpose. Only this term has `own`. */
static hx_value *as_matrices(hx_builder *b, const term *t, const labels *batch, const labels *own, const labels *summed,
                             bool *out_summed_first) {
    bool summed_first = own->count && (set_of(own) >> t->axes.of[t->axes.count - 1] & 1);
    const labels *rows = summed_first ? summed : own, *columns = summed_first ? own : summed;
    labels order = joined(joined(*batch, rows), columns);
    hx_shape shape = {0};
    /* Two batch axes, as in attention, are not merged: the rank is still only 4, which the NPU handles well. */
    if (batch->count == 2)
        for (int i = 0; i < 2; i++) shape.dims[shape.rank++] = extent(t, (label_set)1 << batch->of[i]);
    else if (batch->count > 0)
        shape.dims[shape.rank++] = extent(t, set_of(batch));
    shape.dims[shape.rank++] = extent(t, set_of(rows));
    shape.dims[shape.rank++] = extent(t, set_of(columns));
    *out_summed_first = summed_first;
    return hx_reshape(b, arrange(b, t, &order), shape);
}

static term contract_pair(hx_builder *b, const term *x, const term *y, label_set wanted) {
    label_set shared = set_of(&x->axes) & set_of(&y->axes);
    labels batch = only(&x->axes, shared & wanted), summed = only(&x->axes, shared & ~wanted);
    labels rows = only(&x->axes, ~shared), columns = only(&y->axes, ~shared);
    term result = {.axes = summed.count ? joined(joined(batch, &rows), &columns) : joined(x->axes, &columns)};
    if (result.axes.count > HX_MAX_RANK)
        return (term){hx_builder_fail(b, HX_UNSUPPORTED, "a product would have more than %d axes", HX_MAX_RANK)};
    if (summed.count == 0) {
        result.value = hx_any_product(b, arrange(b, x, &result.axes), arrange(b, y, &result.axes));
        return result;
    }
    bool x_summed_first, y_summed_first;
    hx_value *left = as_matrices(b, x, &batch, &rows, &summed, &x_summed_first);
    hx_value *right = as_matrices(b, y, &batch, &columns, &summed, &y_summed_first);
    hx_shape shape = {.rank = result.axes.count};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = extent(i < shape.rank - columns.count ? x : y, (label_set)1 << result.axes.of[i]);
    result.value = hx_reshape(b, hx_matmul(b, left, right, x_summed_first, !y_summed_first), shape);
    return result;
}

/* The labels that are used by the output, or by any term other than `first` and `second`. */
static label_set wanted_beyond(const term *terms, int count, int first, int second, const labels *output) {
    label_set wanted = set_of(output);
    for (int i = 0; i < count; i++)
        if (i != first && i != second) wanted |= set_of(&terms[i].axes);
    return wanted;
}

/* Chooses the two terms whose contraction has the fewest elements. */
static void choose_pair(const term *terms, int count, const labels *output, int *out_first, int *out_second) {
    double least = -1;
    for (int i = 0; i < count; i++)
        for (int j = i + 1; j < count; j++) {
            label_set wanted = wanted_beyond(terms, count, i, j, output);
            double size =
                (double)extent(&terms[i], wanted) * (double)extent(&terms[j], wanted & ~set_of(&terms[i].axes));
            if (least >= 0 && size >= least) continue;
            least = size;
            *out_first = i;
            *out_second = j;
        }
}

/* Whether to swap two operands. A constant goes on the right, where back ends expect weights. Otherwise the order is
 * chosen so that the result needs no permute. */
static bool better_swapped(const term *x, const term *y, const labels *output) {
    if (hx_is_constant(x->value) != hx_is_constant(y->value)) return hx_is_constant(x->value);
    labels unshared = only(output, set_of(&x->axes) ^ set_of(&y->axes));
    return unshared.count > 0 && position_of(&x->axes, unshared.of[0]) < 0;
}

/* Contracts all the terms into the output. It overwrites `terms`. */
static hx_value *contract(hx_builder *b, term *terms, int count, const labels *output) {
    if (output->count > HX_MAX_RANK)
        return hx_builder_fail(b, HX_UNSUPPORTED, "the result would have more than %d axes", HX_MAX_RANK);
    for (int i = 0; i < count; i++) tidy(b, &terms[i], ~(label_set)0);
    for (int i = 0; i < count; i++) tidy(b, &terms[i], wanted_beyond(terms, count, i, i, output));
    for (; count > 1 && hx_builder_ok(b); count--) {
        int first = 0, second = 1;
        choose_pair(terms, count, output, &first, &second);
        const term *x = &terms[first], *y = &terms[second];
        label_set wanted = wanted_beyond(terms, count, first, second, output);
        terms[first] = better_swapped(x, y, output) ? contract_pair(b, y, x, wanted) : contract_pair(b, x, y, wanted);
        terms[second] = terms[count - 1];
    }
    return hx_builder_ok(b) ? arrange(b, &terms[0], output) : &b->poison;
}

/* A letter's label, or -1 for any other character. Capitals come first, as einsum orders an implicit output. */
static int letter_label(char c) {
    if (c >= 'A' && c <= 'Z') return c - 'A';
    return c >= 'a' && c <= 'z' ? 26 + c - 'a' : -1;
}

static int count_letters(const char *text, size_t length) {
    int count = 0;
    for (size_t i = 0; i < length; i++) count += letter_label(text[i]) >= 0;
    return count;
}

/* Reads one operand's part of the equation, whose ellipsis stands for `unnamed` axes. False if it is malformed. */
static bool parse_labels(const char *text, size_t length, int unnamed, labels *out) {
    if (unnamed < 0 || count_letters(text, length) > HX_MAX_RANK) return false;
    for (size_t i = 0; i < length; i++) {
        if (letter_label(text[i]) >= 0) {
            out->of[out->count++] = letter_label(text[i]);
        } else if (!strncmp(text + i, "...", 3)) {
            for (; unnamed > 0; unnamed--) out->of[out->count++] = LABEL_COUNT - unnamed;
            i += 2;
        } else if (text[i] != ' ') {
            return false;
        }
    }
    return true;
}

/* Without an arrow, the output is the ellipsis and then the letters that occur once, in order. */
static bool parse_output(const char *text, const term *terms, int count, labels *out) {
    int uses[LABEL_COUNT] = {0}, unnamed = 0;
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis < terms[i].axes.count; axis++) uses[terms[i].axes.of[axis]]++;
        unnamed = HX_MAX(unnamed, only(&terms[i].axes, ELLIPSIS_LABELS).count);
    }
    if (*text) {
        if (strncmp(text, "->", 2) != 0 || !parse_labels(text + 2, strlen(text + 2), unnamed, out)) return false;
        for (int i = 0; i < out->count; i++)
            if (!uses[out->of[i]] || position_of(out, out->of[i]) != i) return false;
        return true;
    }
    parse_labels("...", 3, unnamed, out);
    for (int label = 0; label < LETTER_COUNT && out->count <= HX_MAX_RANK; label++)
        if (uses[label] == 1) out->of[out->count++] = label;
    return true;
}

static bool parse_equation(const char *text, term *terms, int count, labels *output) {
    for (int i = 0; i < count; i++) {
        if (i > 0 && *text++ != ',') return false;
        size_t length = strcspn(text, ",-");
        int rank = hx_rank(terms[i].value);
        if (!parse_labels(text, length, rank - count_letters(text, length), &terms[i].axes)) return false;
        if (terms[i].axes.count != rank) return false;
        text += length;
    }
    return count > 0 && parse_output(text, terms, count, output);
}

/* An equation that sums over nothing, such as "ii->i" or "ij->ji", gives a view of its one operand. */
static hx_tensor *rearranged(hx_builder *b, hx_tensor *x, labels axes, const labels *output) {
    while (axes.count > output->count && hx_builder_ok(b)) {
        int second = 0;
        while (position_of(&axes, axes.of[second]) == second) second++;
        int label = axes.of[second], first = position_of(&axes, label), kept = 0;
        x = hx_view_diagonal(b, x, first, second, 0);
        for (int i = 0; i < axes.count; i++)
            if (i != first && i != second) axes.of[kept++] = axes.of[i];
        axes.of[kept] = label;
        axes.count--;
    }
    int order[HX_MAX_RANK] = {0};
    for (int i = 0; i < output->count; i++) order[i] = position_of(&axes, output->of[i]);
    return hx_view_permute(b, x, order);
}

#define MOST_OPERANDS 64 /* choosing the order of n operands takes O(n^4) time */

static void lower_einsum(hx_call *call) {
    const char *equation = hx_arg_text(call, "equation", "");
    hx_values operands = hx_arg_list(call, "tensors");
    hx_arg_irrelevant(call, "path");
    if (operands.count > MOST_OPERANDS) hx_refuse(call, "more than %d operands are not supported", MOST_OPERANDS);
    term *terms = hx_call_alloc(call, operands.count, sizeof *terms);
    if (!hx_ok(call)) return;
    for (int i = 0; i < operands.count; i++)
        terms[i].value = hx_cast(call->b, operands.items[i], hx_result_dtype(call, 0));
    labels output = {0};
    hx_tensors tensors = hx_arg_tensors(call, "tensors");
    if (!hx_ok(call) || !parse_equation(equation, terms, operands.count, &output))
        hx_builder_fail(call->b, HX_BAD_MODEL, "the equation '%s' does not fit its operands", equation);
    else if (tensors.count == 1 && set_of(&terms[0].axes) == set_of(&output))
        hx_yield_tensor(call, rearranged(call->b, tensors.items[0], terms[0].axes, &output));
    else
        hx_yield(call, contract(call->b, terms, operands.count, &output));
}

/* Labels the value's axes `first`, `first` + 1, and so on. */
static term numbered(hx_value *value, int first) {
    term t = {value, {.count = hx_rank(value)}};
    for (int i = 0; i < t.axes.count; i++) t.axes.of[i] = first + i;
    return t;
}

static void yield_tensordot(hx_call *call, hx_ints x_axes, hx_ints y_axes) {
    hx_dtype dtype = hx_result_dtype(call, 0);
    term terms[] = {numbered(hx_arg_as(call, "self", dtype), 0),
                    numbered(hx_arg_as(call, "other", dtype), HX_MAX_RANK)};
    if (x_axes.count != y_axes.count) hx_builder_fail(call->b, HX_BAD_MODEL, "its two lists of axes differ in length");
    label_set summed = 0;
    for (int i = 0; i < x_axes.count && hx_ok(call); i++) {
        int label = hx_wrap_axis(call, x_axes.items[i], terms[0].axes.count);
        terms[1].axes.of[hx_wrap_axis(call, y_axes.items[i], terms[1].axes.count)] = label;
        summed |= (label_set)1 << label;
    }
    labels output = only(&terms[0].axes, ~summed);
    append(&output, &terms[1].axes, ~summed);
    hx_yield(call, contract(call->b, terms, 2, &output));
}

static void lower_tensordot(hx_call *call) {
    yield_tensordot(call, hx_arg_ints(call, "dims_self"), hx_arg_ints(call, "dims_other"));
}

static void lower_inner(hx_call *call) {
    hx_ints last = {(int64_t[]){-1}, hx_rank(hx_arg(call, "self")) > 0 && hx_rank(hx_arg(call, "other")) > 0};
    yield_tensordot(call, last, last);
}

static void lower_bilinear(hx_call *call) {
    hx_value *bias = hx_arg_optional(call, "bias");
    term terms[] = {{hx_arg(call, "input1")}, {hx_arg(call, "weight")}, {hx_arg(call, "input2")}};
    labels output = {0};
    if (!parse_equation("...i,oij,...j->...o", terms, 3, &output)) {
        hx_builder_fail(call->b, HX_BAD_MODEL, "an operand has the wrong number of axes");
        return;
    }
    hx_value *result = contract(call->b, terms, 3, &output);
    hx_yield(call, bias ? hx_add(call->b, result, bias) : result);
}

static label_set listed_axes(hx_call *call, const char *name, int rank) {
    hx_ints axes = hx_arg_ints(call, name);
    label_set set = 0;
    for (int i = 0; i < axes.count; i++) set |= (label_set)1 << hx_wrap_axis(call, axes.items[i], rank);
    return set;
}

/* _trilinear, which bilinear decomposes to. It unsqueezes three tensors, multiplies them, and sums over `sumdim`. */
static void lower_trilinear(hx_call *call) {
    static const char *const names[][2] = {{"i1", "expand1"}, {"i2", "expand2"}, {"i3", "expand3"}};
    labels all = {.count = hx_rank(hx_arg(call, "i1")) + hx_arg_ints(call, "expand1").count};
    if (all.count > HX_MAX_RANK) hx_refuse(call, "more than %d axes are not supported", HX_MAX_RANK);
    for (int i = 0; i < all.count && hx_ok(call); i++) all.of[i] = i;
    term terms[3];
    for (int i = 0; i < 3 && hx_ok(call); i++) {
        terms[i] = (term){hx_arg(call, names[i][0]), only(&all, ~listed_axes(call, names[i][1], all.count))};
        hx_needs_rank(call, terms[i].value, terms[i].axes.count, terms[i].axes.count);
    }
    if (!hx_ok(call)) return;
    hx_arg_irrelevant(call, "unroll_dim");
    labels output = only(&all, ~listed_axes(call, "sumdim", all.count));
    hx_yield(call, contract(call->b, terms, 3, &output));
}

const hx_rule hx_einsum_rules[] = {
    {"einsum", lower_einsum},     {"tensordot", lower_tensordot},  {"inner", lower_inner},
    {"bilinear", lower_bilinear}, {"_trilinear", lower_trilinear}, {0},
};
