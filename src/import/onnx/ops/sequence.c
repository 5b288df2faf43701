/* Sequences and optionals. They exist only while importing: a sequence is a list of tensors of a known length, and an
 * optional is its value, or else known to be empty. */
#include <inttypes.h>

#include "import/core/axes.h"
#include "import/core/lengths.h"
#include "import/onnx/ops/families.h"

/* A node takes about as much memory as this many items of a sequence. */
enum { ITEMS_PER_NODE = 64 };

static hx_operand read_operand(hx_call *call, const char *name) {
    hx_arg_irrelevant(call, name);
    return hx_call_operand(call, hx_find_argument(call, name));
}

static hx_tensors read_sequence(hx_call *call) {
    hx_operand operand = read_operand(call, "input_sequence");
    if (operand.kind != HX_OPERAND_SEQUENCE) hx_refuse(call, "it needs a sequence");
    return hx_ok(call) ? operand.sequence : (hx_tensors){0};
}

/* Room for a sequence, which is empty on failure. Its memory counts as `nodes` against the limit on a graph's size. */
static hx_tensors new_sequence(hx_call *call, int64_t count, int64_t nodes) {
    if (hx_ok(call) && nodes > HX_MAX_NODES - (int64_t)call->b->made_nodes)
        hx_refuse(call, "its sequences take the graph over the limit of %d nodes", HX_MAX_NODES);
    hx_tensor **items = hx_ok(call) ? (hx_tensor **)hx_call_alloc(call, (size_t)count, sizeof *items) : NULL;
    call->b->made_nodes += items ? (size_t)nodes : 0;
    return (hx_tensors){items, items ? (int)count : 0};
}

static void yield_sequence(hx_call *call, hx_tensors items) {
    hx_yield_operand(call, (hx_operand){HX_OPERAND_SEQUENCE, .sequence = items});
}

/* A position from 0 to `last`, which is the default. A negative one counts from the end of the sequence. */
static int read_position(hx_call *call, hx_tensors sequence, int last) {
    int64_t given = hx_arg_int(call, "position", last), position = given < 0 ? given + sequence.count : given;
    if (position < 0 || position > last)
        hx_refuse(call, "position %" PRId64 " is outside a sequence of %d", given, sequence.count);
    return hx_ok(call) ? (int)position : 0;
}

static void construct(hx_call *call) {
    hx_arg_irrelevant(call, "dtype");
    yield_sequence(call, hx_arg_tensors(call, "inputs"));
}

static void length(hx_call *call) { hx_yield(call, hx_int_scalar(call->b, HX_I64, read_sequence(call).count)); }

/* A position that depends on the data picks from the stacked items. */
static void item_at(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensors sequence = read_sequence(call);
    hx_value *position = hx_reshape(b, hx_arg_as(call, "position", HX_I64), HX_SCALAR_SHAPE);
    if (hx_is_constant(position)) {
        int index = read_position(call, sequence, sequence.count - 1);
        if (hx_ok(call)) hx_yield_tensor(call, sequence.items[index]);
        return;
    }
    hx_tensor *stacked = hx_aten(call, "stack", HX_ARG("tensors", sequence));
    HX_REFUSE_IF(call, hx_bounded_axes(stacked), "its items must have fixed shapes");
    hx_yield_tensor(call, hx_view_gather(b, stacked, 0, position, false));
}

/* The variant is the change in length: 1 to insert, and -1 to erase. */
static void splice(hx_call *call) {
    hx_tensors old = read_sequence(call);
    bool inserts = call->variant > 0;
    int position = read_position(call, old, old.count - !inserts), count = old.count + call->variant;
    hx_tensors spliced = new_sequence(call, count, count / ITEMS_PER_NODE);
    for (int i = 0; i < spliced.count; i++)
        spliced.items[i] =
            inserts && i == position ? hx_arg_tensor(call, "tensor") : old.items[i < position ? i : i - call->variant];
    yield_sequence(call, spliced);
}

static void concatenate(hx_call *call) {
    hx_tensors sequence = read_sequence(call);
    HX_REFUSE_IF(call, sequence.count == 0, "its sequence is empty");
    hx_yield_aten(call, hx_arg_bool(call, "new_axis", false) ? "stack" : "cat", HX_ARG("tensors", sequence),
                  HX_ARG("dim", hx_arg_int(call, "axis", 0)));
}

/* `split` is the size of each part, or one size for all but the last. Without it, each part has one entry. */
static void split(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "input");
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    bool has_split = hx_has_arg(call, "split"), keeps_axis = hx_arg_bool(call, "keepdims", true) || has_split;
    bool is_listed = has_split && hx_arg_tensor(call, "split")->shape.rank > 0;
    hx_ints sizes = is_listed ? hx_arg_ints(call, "split") : (hx_ints){0};
    int64_t size = is_listed ? 1 : hx_arg_int(call, "split", 1), total = x->shape.dims[axis], start = 0;
    HX_REFUSE_IF(call, x->shape.rank == 0 || size < 1, "it needs an axis, and parts of a positive size");
    int64_t count = is_listed ? sizes.count : total / size + (total % size > 0);
    hx_tensors parts = new_sequence(call, count, count);
    for (int i = 0; parts.items && i < parts.count; i++) {
        int64_t taken = is_listed ? sizes.items[i] : HX_MIN(size, total - start);
        HX_REFUSE_IF(call, taken < 0 || taken > total - start, "its sizes do not add up to the length of the axis");
        parts.items[i] = hx_view_slice(b, x, axis, start, taken, 1);
        if (!keeps_axis) parts.items[i] = hx_view_squeeze(b, parts.items[i], axis);
        start += taken;
    }
    HX_REFUSE_IF(call, start != total, "its sizes do not add up to the length of the axis");
    yield_sequence(call, parts);
}

static bool has_element(hx_operand operand) {
    return operand.kind != HX_OPERAND_MISSING && operand.kind != HX_OPERAND_EMPTY;
}

static void optional(hx_call *call) {
    hx_arg_irrelevant(call, "type");
    hx_operand operand = read_operand(call, "input");
    hx_yield_operand(call, has_element(operand) ? operand : (hx_operand){HX_OPERAND_EMPTY});
}

static void optional_has_element(hx_call *call) {
    hx_yield(call, hx_scalar(call->b, HX_BOOL, has_element(read_operand(call, "input"))));
}

static void optional_get_element(hx_call *call) {
    hx_operand operand = read_operand(call, "input");
    HX_REFUSE_IF(call, !has_element(operand), "its optional is empty");
    hx_yield_operand(call, operand);
}

const hx_onnx_op hx_onnx_sequence_ops[] = {
    {"SequenceConstruct SequenceEmpty", "inputs...", construct, .takes_bounded = true},
    {"SequenceLength", "input_sequence", length},
    {"SequenceAt", "input_sequence position", item_at},
    {"SequenceInsert", "input_sequence tensor position", splice, 1, .takes_bounded = true},
    {"SequenceErase", "input_sequence position", splice, -1},
    {"ConcatFromSequence", "input_sequence", concatenate},
    {"SplitToSequence", "input split", split},
    {"Optional", "input", optional, .takes_bounded = true},
    {"OptionalHasElement", "input", optional_has_element, .takes_bounded = true},
    {"OptionalGetElement", "input", optional_get_element, .takes_bounded = true},
    {0},
};
