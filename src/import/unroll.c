#include "import/unroll.h"

#include <inttypes.h>

#include "import/core/elementwise.h"
#include "import/core/lengths.h"
#include "import/stages.h"

/* The nodes that have been walked, and those that were made of them. */
static size_t count_nodes(const hx_importer *importer) {
    return importer->out->nodes.count + importer->builder.made_nodes;
}

hx_loop hx_loop_begin(hx_call *call, int64_t count) {
    const hx_importer *importer = call->state->importer;
    return (hx_loop){call, count, -1, NULL, count_nodes(importer), importer->out->refusals.count};
}

/* The first step may also prepare weights, so a loop is judged by its pace only after a few. */
static void check_length(const hx_loop *loop) {
    enum { STEPS_TO_JUDGE_BY = 4 };
    hx_importer *importer = loop->call->state->importer;
    double nodes = (double)(count_nodes(importer) - loop->first_node);
    if (loop->count != HX_UNCOUNTED && loop->step >= STEPS_TO_JUDGE_BY)
        nodes *= (double)loop->count / (double)loop->step;
    if (nodes <= HX_MAX_LOOP_NODES && count_nodes(importer) <= 2 * (size_t)HX_MAX_NODES) return;
    if (loop->count == HX_UNCOUNTED)
        hx_refuse(loop->call,
                  "a loop is unrolled, and this one has no counted end within the limit of %d nodes, which is %" PRId64
                  " steps. Bound it with a counter, as in (i < 20) & condition, or export one step and call it from "
                  "your own loop",
                  HX_MAX_LOOP_NODES, loop->step);
    else
        hx_refuse(loop->call,
                  "a loop is unrolled, and its %" PRId64
                  " steps go over the limit of %d nodes. Export fewer steps, and "
                  "pass what the loop carries from call to call",
                  loop->count, HX_MAX_LOOP_NODES);
}

/* Narrows `is_running` by the condition. Returns false if that is provably false. */
static bool may_run(hx_loop *loop, hx_value *condition) {
    hx_builder *b = loop->call->b;
    condition = hx_reshape(b, hx_cast(b, condition, HX_BOOL), HX_SCALAR_SHAPE);
    hx_limits truth = hx_limits_of(condition);
    if (truth.highest == 0) return false;
    if (truth.lowest == 0) loop->is_running = loop->is_running ? hx_min(b, loop->is_running, condition) : condition;
    return true;
}

bool hx_loop_next(hx_loop *loop, hx_value *condition) {
    hx_call *call = loop->call;
    hx_importer *importer = call->state->importer;
    loop->step++;
    call->b->made_nodes++; /* so that a step with an empty body counts too */
    if (importer->out->refusals.count > loop->first_refusal) hx_refuse(call, "its body cannot be compiled");
    bool goes_on = loop->step != loop->count && (!condition || may_run(loop, condition));
    if (goes_on) check_length(loop);
    return goes_on && hx_ok(call);
}

hx_carries hx_start_carries(hx_call *call, hx_operands initial) {
    return (hx_carries){hx_join_operands(call, initial, (hx_operands){0}), initial};
}

static bool is_known(hx_builder *b, hx_operand operand) {
    const hx_value *value = operand.kind == HX_OPERAND_SEQUENCE ? NULL : hx_operand_value(b, operand);
    return value && hx_is_constant(value);
}

void hx_carry_on(const hx_loop *loop, hx_carries *carries, hx_operands outputs) {
    hx_call *call = loop->call;
    for (int i = 0; hx_ok(call) && i < carries->results.count; i++) {
        hx_operand next = outputs.items[i], *result = &carries->results.items[i];
        *result = loop->is_running ? hx_choose_operand(call, loop->is_running, next, *result) : next;
        /* Data is frozen once the loop ends, so that it cannot overflow in the steps that do not count. */
        carries->current.items[i] = is_known(call->b, next) ? next : *result;
    }
}

void hx_yield_carries(hx_call *call, const hx_carries *carries) {
    for (int i = 0; i < carries->results.count; i++) hx_yield_copy(call, carries->results.items[i]);
}

void hx_add_row(hx_call *call, hx_rows *rows, hx_operand row) {
    HX_REFUSE_IF(call, row.kind == HX_OPERAND_MISSING, "its body cannot be compiled");
    HX_REFUSE_IF(call, row.kind != HX_OPERAND_TENSOR || hx_bounded_axes(row.tensor),
                 "each step must give tensors of a fixed shape");
    rows->dtype = row.tensor->dtype;
    if (!HX_PUSH(&call->b->scratch, &rows->values, hx_tensor_read(call->b, row.tensor)))
        hx_builder_fail_memory(call->b);
}

hx_tensor *hx_stack_rows(hx_call *call, const hx_rows *rows, int64_t axis) {
    hx_builder *b = call->b;
    hx_tensor *poison = call->state->importer->poison;
    int count = (int)rows->values.count;
    if (count == 0) hx_refuse(call, "it has no step, so the shape of its results is not known");
    hx_value **parts = (hx_value **)hx_call_alloc(call, (size_t)count, sizeof *parts);
    if (!hx_ok(call)) return poison;
    int place = hx_wrap_axis(call, axis, hx_rank(rows->values.items[0]) + 1);
    for (int i = 0; i < count; i++) parts[i] = hx_unsqueeze(b, rows->values.items[i], place);
    return hx_tensor_like(b, poison, hx_concat(b, parts, count, place), rows->dtype);
}

hx_operand hx_row_of(hx_builder *b, hx_tensor *tensor, int axis, int64_t index) {
    return (hx_operand){HX_OPERAND_TENSOR, hx_view_squeeze(b, hx_view_slice(b, tensor, axis, index, 1, 1), axis)};
}

int64_t hx_common_length(hx_call *call, hx_operands operands) {
    bool agree = operands.count > 0;
    for (int i = 0; agree && i < operands.count; i++) {
        const hx_tensor *x = operands.items[i].tensor;
        agree = operands.items[i].kind == HX_OPERAND_TENSOR && x->shape.rank > 0 && !hx_bounded_axes(x) &&
                x->shape.dims[0] == operands.items[0].tensor->shape.dims[0];
    }
    if (!agree) hx_refuse(call, "the tensors that it steps through must have one fixed length");
    return agree ? operands.items[0].tensor->shape.dims[0] : 0;
}

hx_rows *hx_scan_rows(hx_call *call, const hx_argument *body, hx_carries *carries, hx_operands scanned,
                      hx_operands captured, int row_count) {
    int carried = carries->current.count;
    hx_rows *rows = hx_call_alloc(call, (size_t)row_count, sizeof *rows);
    hx_operands others = hx_join_operands(call, scanned, captured);
    for (hx_loop loop = hx_loop_begin(call, hx_common_length(call, scanned)); hx_loop_next(&loop, NULL);) {
        for (int i = 0; i < scanned.count; i++)
            others.items[i] = hx_row_of(call->b, scanned.items[i].tensor, 0, loop.step);
        hx_operands inputs = hx_join_operands(call, carries->current, others);
        hx_operands outputs = hx_run_subgraph(call, body, inputs, carried + row_count, NULL);
        hx_carry_on(&loop, carries, outputs);
        for (int i = 0; hx_ok(call) && i < row_count; i++) hx_add_row(call, &rows[i], outputs.items[carried + i]);
    }
    return hx_ok(call) ? rows : NULL;
}
