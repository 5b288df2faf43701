/* Evaluates an expression on one block. */
#include "cpu/steps/expression.h"

#include <string.h>

#include "cpu/kernels/f32/indexing.h"

/* A leaf's elements on their way into a dense buffer. */
typedef struct gathering {
    const hx_index_kernels *kernels;
    const hx_cpu_leaf *leaf;
} gathering;

/* Copies `rows` rows that lie `row_stride` apart in `from` and `row_span` apart in `to`. A row is the leaf's axes from
 * `axis` on. */
static void gather_rows(const gathering *g, char *to, int64_t row_span, const char *from, int64_t row_stride,
                        int64_t rows, int axis) {
    const hx_shape *shape = &g->leaf->shape;
    const int64_t size = g->leaf->size, length = shape->dims[axis], stride = g->leaf->view.strides[axis];
    if (axis == shape->rank - 1) {
        g->kernels->copy_matrix(&(hx_matrix_copy){to, from, rows, length, size, {row_span, 1}, {row_stride, stride}});
        return;
    }
    /* The kernel takes the longer of the two outer axes. */
    const int64_t span = hx_shape_span(shape, axis + 1, shape->rank);
    for (int64_t i = 0; i < HX_MIN(rows, length); i++) {
        if (rows < length)
            gather_rows(g, to + i * row_span * size, span, from + i * row_stride * size, stride, length, axis + 1);
        else
            gather_rows(g, to + i * span * size, row_span, from + i * stride * size, row_stride, rows, axis + 1);
    }
}

/* Copies `count` elements from `index` on, counting over the leaf's axes from `axis` on. */
static void gather(const gathering *g, char *to, const char *from, int axis, int64_t index, int64_t count) {
    const hx_shape *shape = &g->leaf->shape;
    const int64_t size = g->leaf->size, stride = g->leaf->view.strides[axis];
    if (axis == shape->rank - 1) {
        g->kernels->copy_matrix(
            &(hx_matrix_copy){to, from + index * stride * size, 1, count, size, {0, 1}, {0, stride}});
        return;
    }
    const int64_t span = hx_shape_span(shape, axis + 1, shape->rank);
    for (int64_t done; count > 0; index += done, count -= done, to += done * size) {
        const char *row = from + index / span * stride * size;
        if (index % span == 0 && count >= span) {
            done = count / span * span;
            gather_rows(g, to, span, row, stride, count / span, axis + 1);
        } else {
            done = HX_MIN(count, span - index % span);
            gather(g, to, row, axis + 1, index % span, done);
        }
    }
}

/* The leaf's elements where they lie, if they are contiguous or all the same. Otherwise the data is NULL. */
static hx_operand in_place(const hx_cpu_leaf *leaf, const char *data, int64_t index, int64_t count) {
    if (leaf->layout == HX_LEAF_DENSE) return (hx_operand){data + index * leaf->size, false};
    if (leaf->layout == HX_LEAF_SCALAR) return (hx_operand){data, true};
    const int64_t columns = leaf->shape.dims[leaf->shape.rank - 1], stride = leaf->view.strides[leaf->shape.rank - 1];
    if ((stride != 0 && stride != 1) || count > columns) return (hx_operand){0};
    const int64_t row = index / columns, column = index % columns;
    if (column + count > columns) return (hx_operand){0};
    const int64_t start = leaf->shape.rank == 2
                              ? row * leaf->view.strides[0]
                              : hx_strides_offset(&leaf->shape, leaf->shape.rank - 1, leaf->view.strides, row);
    return (hx_operand){data + (start + column * stride) * leaf->size, stride == 0};
}

static const char *start_of(const hx_cpu_leaf *leaf, const hx_cpu_worker *worker) {
    return (const char *)hx_cpu_address(worker, leaf->view.slot) + leaf->view.offset * leaf->size;
}

static hx_operand read_leaf(hx_cpu_evaluator *evaluator, int term, int64_t index, int64_t count, void *buffer) {
    const hx_cpu_leaf *leaf = evaluator->expression->terms[term].leaf;
    const char *data = start_of(leaf, evaluator->worker);
    const hx_operand operand = in_place(leaf, data, index, count);
    if (operand.data) return operand;
    index %= leaf->period;
    if (evaluator->held[term].index != index || evaluator->held[term].count < count) {
        gather(&(gathering){evaluator->expression->kernels->indexing, leaf}, buffer, data, 0, index, count);
        evaluator->held[term].index = index;
        evaluator->held[term].count = count;
    }
    return (hx_operand){buffer, false};
}

void hx_cpu_start_evaluator(hx_cpu_evaluator *evaluator, const hx_cpu_expression *expression,
                            const hx_cpu_worker *worker) {
    evaluator->expression = expression;
    evaluator->worker = worker;
    for (int i = 0; i < expression->term_count; i++) evaluator->held[i].index = -1;
}

const void *hx_cpu_evaluate(hx_cpu_evaluator *evaluator, int64_t index, int64_t count, void *out) {
    const hx_cpu_expression *expression = evaluator->expression;
    const hx_cpu_term *terms = expression->terms;
    if (expression->term_count == 1) {
        const char *data = start_of(terms->leaf, evaluator->worker);
        const hx_operand operand = in_place(terms->leaf, data, index, count);
        if (operand.data && !operand.repeats) return operand.data;
        gather(&(gathering){expression->kernels->indexing, terms->leaf}, out, data, 0, index, count);
        return out;
    }
    const void *results[HX_MAX_TERMS];
    bool repeats[HX_MAX_TERMS];
    for (int i = 0; i < expression->term_count; i++) {
        const hx_cpu_term *term = &terms[i];
        void *buffer = i == expression->term_count - 1 ? out : (char *)evaluator->worker->scratch + term->buffer;
        if (term->leaf) {
            const hx_operand operand = read_leaf(evaluator, i, index, count, buffer);
            results[i] = operand.data, repeats[i] = operand.repeats;
            continue;
        }
        const hx_dtype from = terms[term->in[term->operand_count - 1]].dtype;
        struct hx_typed_map map = {term->op, from, term->dtype, term->attr, buffer, count};
        for (int k = 0; k < term->operand_count; k++)
            map.in[k].data = results[term->in[k]], map.in[k].repeats = repeats[term->in[k]];
        expression->kernels->map_typed(&map);
        results[i] = buffer, repeats[i] = false;
    }
    return out;
}

void hx_cpu_evaluate_into(hx_cpu_evaluator *evaluator, int64_t index, int64_t count, void *out) {
    const hx_cpu_expression *expression = evaluator->expression;
    const void *data = hx_cpu_evaluate(evaluator, index, count, out);
    if (data != out) memcpy(out, data, (size_t)count * hx_dtype_size(expression->dtype));
}

void hx_cpu_combine(const hx_float_kernels *kernels, hx_op op, hx_dtype dtype, void *out, const void *x, hx_operand y,
                    int64_t count) {
    const hx_dtype to = hx_op_compares(op) ? HX_BOOL : dtype;
    kernels->map_typed(&(struct hx_typed_map){op, dtype, to, NULL, out, count, {{x, false}, y}});
}

void hx_cpu_convert(const hx_float_kernels *kernels, hx_dtype to, void *out, hx_dtype from, const void *in,
                    int64_t count) {
    if (to == from)
        memcpy(out, in, (size_t)count * hx_dtype_size(to));
    else
        kernels->map_typed(&(struct hx_typed_map){HX_OP_CAST, from, to, NULL, out, count, {{in, false}}});
}
