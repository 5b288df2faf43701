/* Ops that have subgraphs. A conditional is inlined, and a loop is unrolled. */
#include "import/core/axes.h"
#include "import/core/elementwise.h"
#include "import/core/lengths.h"
#include "import/onnx/ops/families.h"
#include "import/unroll.h"

static const hx_argument *read_graph(hx_call *call, const char *name) {
    hx_arg_irrelevant(call, name);
    return hx_find_argument(call, name);
}

static hx_operands read_operands(hx_call *call, const char *name) {
    const hx_argument *list = read_graph(call, name);
    return list && list->kind == HX_ARGUMENT_LIST ? hx_resolve_all(call, list->list) : (hx_operands){0};
}

static hx_operand operand_of(hx_call *call, hx_value *value) {
    hx_tensor *tensor = hx_tensor_like(call->b, call->state->importer->poison, value, value->type.dtype);
    return (hx_operand){HX_OPERAND_TENSOR, tensor};
}

static void lower_if(hx_call *call) {
    hx_value *condition = hx_reshape(call->b, hx_arg(call, "cond"), HX_SCALAR_SHAPE);
    hx_yield_branches(call, condition, read_graph(call, "then_branch"), read_graph(call, "else_branch"),
                      (hx_operands){0});
}

/* The most steps that a Loop's `M` allows. If it depends on the data, it is also set as *out_varying. */
static int64_t read_trip_count(hx_call *call, hx_value **out_varying) {
    if (!hx_has_arg(call, "M")) return HX_UNCOUNTED;
    hx_value *count = hx_reshape(call->b, hx_arg_as(call, "M", HX_I64), HX_SCALAR_SHAPE);
    *out_varying = hx_is_constant(count) ? NULL : count;
    double most = hx_limits_of(count).highest;
    /* A `while` loop is exported with the largest int64 as its count. */
    return most >= (double)INT32_MAX ? HX_UNCOUNTED : most > 0 ? (int64_t)most : 0;
}

/* The body takes (step, condition, carries...), and gives (condition, carries..., rows...). */
static void lower_loop(hx_call *call) {
    hx_builder *b = call->b;
    const hx_argument *body = read_graph(call, "body");
    hx_value *varying = NULL, *yes = hx_scalar(b, HX_BOOL, true), *length = hx_int_scalar(b, HX_I64, 0);
    hx_value *condition = hx_has_arg(call, "cond") ? hx_arg_as(call, "cond", HX_BOOL) : yes;
    hx_loop loop = hx_loop_begin(call, read_trip_count(call, &varying));
    hx_carries carries = hx_start_carries(call, read_operands(call, "v_initial"));
    int carried = carries.results.count, row_count = HX_MAX(hx_result_count(call) - carried, 0);
    hx_rows *rows = hx_call_alloc(call, (size_t)row_count, sizeof *rows);
    for (;;) {
        hx_value *step = hx_int_scalar(b, HX_I64, loop.step + 1);
        if (!hx_loop_next(&loop, varying ? hx_min(b, condition, hx_less(b, step, varying)) : condition)) break;
        /* While the loop runs, its condition is true. */
        hx_operand first[] = {operand_of(call, step), operand_of(call, hx_expand(b, yes, condition->type.shape))};
        hx_operands inputs = hx_join_operands(call, (hx_operands){first, 2}, carries.current);
        hx_operands outputs = hx_run_subgraph(call, body, inputs, 1 + carried + row_count, loop.is_running);
        if (!hx_ok(call)) continue;
        if (outputs.items[0].kind != HX_OPERAND_TENSOR)
            hx_refuse(call, "its body gives no condition");
        else
            condition = hx_cast(b, hx_tensor_read(b, outputs.items[0].tensor), HX_BOOL);
        hx_carry_on(&loop, &carries, (hx_operands){outputs.items + 1, carried});
        for (int i = 0; hx_ok(call) && i < row_count; i++) hx_add_row(call, &rows[i], outputs.items[1 + carried + i]);
        length = hx_add(b, length, hx_cast(b, loop.is_running ? loop.is_running : yes, HX_I64));
    }
    hx_yield_carries(call, &carries);
    for (int i = 0; hx_ok(call) && i < row_count; i++) {
        hx_tensor *stacked = hx_stack_rows(call, &rows[i], 0);
        if (hx_ok(call) && loop.is_running) stacked->lengths[0] = length;
        hx_yield_tensor(call, stacked);
    }
}

static int64_t item_or_zero(hx_ints list, int index) { return index < list.count ? list.items[index] : 0; }

static hx_tensor *flip_if(hx_call *call, bool flips, hx_tensor *x, int64_t axis) {
    return flips ? hx_aten(call, "flip", HX_ARG("self", x), HX_ARG("dims", HX_INTS(axis))) : x;
}

static void lower_scan(hx_call *call) {
    enum { FIRST_OPSET_WITHOUT_BATCH = 9 };
    HX_REFUSE_IF(call, hx_onnx_opset(call) < FIRST_OPSET_WITHOUT_BATCH,
                 "its form in opset 8 is not supported. Use onnx.version_converter");
    hx_operands all = read_operands(call, "inputs");
    int64_t count = hx_arg_int(call, "num_scan_inputs", 0);
    HX_REFUSE_IF(call, count < 1 || count > all.count, "num_scan_inputs does not fit its inputs");
    hx_operands scanned = {all.items + all.count - count, (int)count};
    hx_ints axes = hx_arg_ints(call, "scan_input_axes"), directions = hx_arg_ints(call, "scan_input_directions");
    for (int i = 0; i < scanned.count; i++) {
        hx_tensor *x = scanned.items[i].tensor;
        HX_REFUSE_IF(call, scanned.items[i].kind != HX_OPERAND_TENSOR || x->shape.rank == 0, "it scans only tensors");
        x = hx_view_move_axis(call->b, x, hx_wrap_axis(call, item_or_zero(axes, i), x->shape.rank), 0);
        scanned.items[i].tensor = flip_if(call, item_or_zero(directions, i), x, 0);
    }
    hx_carries carries = hx_start_carries(call, (hx_operands){all.items, all.count - scanned.count});
    int row_count = HX_MAX(hx_result_count(call) - carries.results.count, 0);
    const hx_rows *rows = hx_scan_rows(call, read_graph(call, "body"), &carries, scanned, (hx_operands){0}, row_count);
    hx_yield_carries(call, &carries);
    axes = hx_arg_ints(call, "scan_output_axes");
    directions = hx_arg_ints(call, "scan_output_directions");
    for (int i = 0; rows && i < row_count; i++) {
        int64_t axis = item_or_zero(axes, i);
        hx_yield_tensor(call, flip_if(call, item_or_zero(directions, i), hx_stack_rows(call, &rows[i], axis), axis));
    }
}

/* The body gets one item of each sequence, and the whole of each tensor. */
static void sequence_map(hx_call *call) {
    hx_operands all = read_operands(call, "inputs"), inputs = hx_join_operands(call, all, (hx_operands){0});
    HX_REFUSE_IF(call, all.count == 0 || all.items[0].kind != HX_OPERAND_SEQUENCE, "it needs a sequence");
    int length = all.items[0].sequence.count;
    for (int i = 0; i < all.count; i++)
        HX_REFUSE_IF(call, all.items[i].kind == HX_OPERAND_SEQUENCE && all.items[i].sequence.count != length,
                     "its sequences differ in length");
    const hx_argument *body = read_graph(call, "body");
    hx_operands results = hx_new_operands(call, hx_result_count(call));
    for (int i = 0; i < results.count; i++) {
        hx_tensors room = {hx_call_alloc(call, (size_t)length, sizeof(hx_tensor *)), length};
        results.items[i] = (hx_operand){HX_OPERAND_SEQUENCE, .sequence = room};
    }
    for (hx_loop loop = hx_loop_begin(call, length); hx_loop_next(&loop, NULL);) {
        for (int i = 0; i < inputs.count; i++)
            if (all.items[i].kind == HX_OPERAND_SEQUENCE)
                inputs.items[i] = (hx_operand){HX_OPERAND_TENSOR, all.items[i].sequence.items[loop.step]};
        hx_operands outputs = hx_run_subgraph(call, body, inputs, results.count, NULL);
        for (int i = 0; hx_ok(call) && i < results.count; i++) {
            if (outputs.items[i].kind != HX_OPERAND_TENSOR) hx_refuse(call, "its body must give tensors");
            results.items[i].sequence.items[loop.step] = outputs.items[i].tensor;
        }
    }
    for (int i = 0; i < results.count; i++) hx_yield_operand(call, results.items[i]);
}

const hx_onnx_op hx_onnx_control_ops[] = {
    {"If", "cond", lower_if},
    {"Loop", "M cond v_initial...", lower_loop},
    {"Scan", "inputs...", lower_scan},
    {"SequenceMap", "inputs...", sequence_map},
    {0},
};
