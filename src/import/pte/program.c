#include "import/pte/program.h"

#include <string.h>

#include "import/pte/flat.h"
#include "import/pte/slots.h"

enum { MAGIC_WIDTH = 4, MOST_METHODS = 1024, MAX_CODE_LENGTH = 160, MAX_CALLEE_LENGTH = 255 };

static const int DTYPE_CODES[HX_DTYPE_COUNT] = {[HX_U8] = 0,    [HX_I8] = 1,    [HX_I16] = 2, [HX_I32] = 3,
                                                [HX_I64] = 4,   [HX_F16] = 5,   [HX_F32] = 6, [HX_F64] = 7,
                                                [HX_BOOL] = 11, [HX_BF16] = 15, [HX_U16] = 27};

bool hx_pte_dtype(int64_t code, hx_dtype *out) {
    for (int dtype = 0; dtype < HX_DTYPE_COUNT; dtype++) {
        if (DTYPE_CODES[dtype] != code) continue;
        *out = (hx_dtype)dtype;
        return true;
    }
    return false;
}

int hx_pte_dtype_code(hx_dtype dtype) { return DTYPE_CODES[dtype]; }

hx_pte_tensor hx_pte_dense_tensor(hx_type type) {
    return (hx_pte_tensor){.type = type, .order = {0, 1, 2, 3, 4, 5, 6, 7}, .name = ""};
}

/* The parser keeps its first fault, and reports it when parsing ends. */
typedef struct parser {
    hx_flat_reader flat;
    hx_flat_table root;
    hx_flat_vector plans, segments, inline_constants, inline_delegates, initial_states;
    hx_span after_base; /* the file from the segment base on; segment offsets are relative to this */
    hx_arena *arena;
    size_t value_count;
    const char *fault;
    bool out_of_memory;
} parser;

static bool is_sound(const parser *p) { return !p->flat.damaged && !p->fault && !p->out_of_memory; }

static bool expect(parser *p, bool holds, const char *fault) {
    if (!holds && is_sound(p)) p->fault = fault;
    return is_sound(p);
}

static const char *kept(parser *p, const char *text) {
    p->out_of_memory |= !text;
    return text ? text : "";
}

static const char *read_text(parser *p, hx_flat_table table, int slot) {
    return kept(p, hx_flat_text(table, slot, p->arena));
}

#define APPEND(p, list, ...) (void)(HX_PUSH((p)->arena, list, __VA_ARGS__) || ((p)->out_of_memory = true))

static hx_status verdict(const parser *p, hx_error *error) {
    if (p->out_of_memory) return hx_fail_memory(error);
    if (is_sound(p)) return HX_OK;
    return hx_fail(error, HX_BAD_FILE, "the ExecuTorch program is truncated or corrupt: %s",
                   p->fault ? p->fault : "an offset or an index is out of range");
}

static hx_span part_of(parser *p, hx_span whole, uint64_t offset, uint64_t size) {
    if (!expect(p, offset <= whole.size && size <= whole.size - offset, "some of its data lies outside the file"))
        return (hx_span){whole.data, 0, whole.blob};
    return (hx_span){whole.data + offset, (size_t)size, whole.blob};
}

bool hx_is_pte_file(const void *data, size_t size) {
    const char *identifier = size >= PTE_HEADER_MAGIC_AT ? (const char *)data + PTE_IDENTIFIER_AT : "";
    return identifier[0] == 'E' && identifier[1] == 'T' && identifier[2] >= '0' && identifier[2] <= '9';
}

static hx_status open_program(parser *p, hx_blob *file, hx_arena *arena, hx_error *error) {
    hx_span bytes = {file->data, file->size, file};
    *p = (parser){.arena = arena, .after_base = {bytes.data, 0, file}};
    if (!hx_is_pte_file(bytes.data, bytes.size)) return hx_fail(error, HX_BAD_FILE, "this is no ExecuTorch program");
    if (memcmp(bytes.data + PTE_IDENTIFIER_AT, PTE_IDENTIFIER, MAGIC_WIDTH) != 0)
        return hx_fail(error, HX_VERSION_SKEW,
                       "this ExecuTorch program is not in the format " PTE_IDENTIFIER ", the one that hexcast reads");
    if (bytes.size >= PTE_HEADER_END && memcmp(bytes.data + PTE_HEADER_MAGIC_AT, PTE_HEADER_MAGIC, MAGIC_WIDTH) == 0) {
        uint64_t base = hx_little_endian(bytes.data + PTE_SEGMENT_BASE_AT, 8);
        p->after_base = part_of(p, bytes, base, bytes.size - base);
        bytes = part_of(p, bytes, 0, hx_little_endian(bytes.data + PTE_PROGRAM_BYTES_AT, 8));
    }
    p->root = hx_flat_open(&p->flat, bytes);
    p->plans = hx_flat_children(p->root, PTE_PROGRAM_PLANS);
    p->segments = hx_flat_children(p->root, PTE_PROGRAM_SEGMENTS);
    p->inline_constants = hx_flat_children(p->root, PTE_PROGRAM_INLINE_CONSTANTS);
    p->inline_delegates = hx_flat_children(p->root, PTE_PROGRAM_INLINE_DELEGATES);
    p->initial_states = hx_flat_children(p->root, PTE_PROGRAM_INITIAL_STATES);
    expect(p, p->plans.count > 0 && p->plans.count <= MOST_METHODS, "it has no methods, or more than 1024");
    return verdict(p, error);
}

hx_status hx_pte_read_names(hx_blob *file, hx_arena *arena, hx_pte_names *out, hx_error *error) {
    parser p;
    *out = (hx_pte_names){0};
    HX_TRY(open_program(&p, file, arena, error));
    for (size_t i = 0; i < p.plans.count && is_sound(&p); i++) {
        const char *name = read_text(&p, hx_flat_child_at(p.plans, i), PTE_PLAN_NAME);
        expect(&p, name[0], "a method has no name");
        for (size_t j = 0; j < out->count; j++)
            expect(&p, strcmp(out->items[j], name) != 0, "two methods have one name");
        APPEND(&p, out, name);
    }
    return verdict(&p, error);
}

static hx_span read_segment(parser *p, uint64_t index) {
    hx_flat_table segment = hx_flat_child_at(p->segments, index);
    return part_of(p, p->after_base, hx_flat_number(segment, PTE_SEGMENT_OFFSET, 8),
                   hx_flat_number(segment, PTE_SEGMENT_SIZE, 8));
}

/* Reads the data of tensor `index`. The table `parts` names a segment and lists the offsets of the tensors in it. */
static hx_span read_part(parser *p, hx_flat_table parts, uint64_t index, size_t bytes) {
    uint64_t allowance = p->flat.allowance; /* restored below, as each tensor reads just one item of this vector */
    uint64_t offset = hx_flat_number_at(hx_flat_numbers(parts, PTE_PARTS_OFFSETS, 8), index);
    p->flat.allowance = allowance;
    return part_of(p, read_segment(p, hx_flat_number(parts, PTE_PARTS_SEGMENT, 4)), offset, bytes);
}

static hx_span read_contents(parser *p, const hx_pte_tensor *tensor, uint64_t index, uint64_t state_segment) {
    size_t bytes = hx_type_bytes(&tensor->type);
    if (tensor->arena) return read_part(p, hx_flat_child_at(p->initial_states, state_segment), index, bytes);
    if (!p->inline_constants.count) return read_part(p, hx_flat_child(p->root, PTE_PROGRAM_CONSTANTS), index, bytes);
    return part_of(p, hx_flat_bytes(hx_flat_child_at(p->inline_constants, index), PTE_LONE_FIELD), 0, bytes);
}

static void read_type(parser *p, hx_flat_table table, hx_pte_tensor *tensor) {
    enum { FIRST_COMPLEX = 8, LAST_COMPLEX = 10 };
    hx_flat_vector sizes = hx_flat_numbers(table, PTE_TENSOR_SIZES, 4);
    hx_flat_vector order = hx_flat_numbers(table, PTE_TENSOR_ORDER, 1);
    int64_t code = (int64_t)hx_flat_number(table, PTE_TENSOR_DTYPE, 1);
    if (sizes.count > HX_MAX_RANK)
        tensor->unsupported = "over 8-dimensional";
    else if (!hx_pte_dtype(code, &tensor->type.dtype))
        tensor->unsupported = code >= FIRST_COMPLEX && code <= LAST_COMPLEX ? "complex" : "packed or unsigned wide";
    if (tensor->unsupported) return;

    hx_shape shape = {(int)sizes.count};
    uint64_t axes = 0;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = (int32_t)hx_flat_number_at(sizes, (size_t)i);
        tensor->order[i] = (int)hx_flat_number_at(order, (size_t)i);
        if (tensor->order[i] < shape.rank) axes |= (uint64_t)1 << tensor->order[i];
    }
    expect(p, axes + 1 == (uint64_t)1 << shape.rank, "a tensor's dim order does not name each axis once");
    expect(p, !hx_flat_number(table, PTE_TENSOR_STORAGE_OFFSET, 4), "a tensor has a storage offset");
    if (expect(p, hx_shape_is_valid(&shape), "a tensor has an impossible shape")) tensor->type.shape = shape;
}

static const hx_pte_tensor *read_tensor(parser *p, hx_flat_table table) {
    hx_pte_tensor tensor = hx_pte_dense_tensor((hx_type){HX_F32});
    read_type(p, table, &tensor);
    hx_flat_table allocation = hx_flat_child(table, PTE_TENSOR_ALLOCATION);
    hx_flat_table extras = hx_flat_child(table, PTE_TENSOR_EXTRAS);
    tensor.is_dynamic = hx_flat_number(table, PTE_TENSOR_DYNAMISM, 1);
    tensor.is_external = hx_flat_number(extras, PTE_EXTRAS_IS_EXTERNAL, 1);
    tensor.name = read_text(p, extras, PTE_EXTRAS_NAME);
    tensor.arena = (uint32_t)hx_flat_number(allocation, PTE_ALLOCATION_ARENA, 4);
    tensor.offset =
        hx_flat_number(allocation, PTE_ALLOCATION_HIGH, 4) << 32 | hx_flat_number(allocation, PTE_ALLOCATION_LOW, 4);
    uint64_t data = hx_flat_number(table, PTE_TENSOR_DATA, 4);
    if (data && !tensor.is_external && !tensor.unsupported && hx_type_bytes(&tensor.type) > 0)
        tensor.contents = read_contents(p, &tensor, data, hx_flat_number(extras, PTE_EXTRAS_STATE_SEGMENT, 8));
    const hx_pte_tensor *copy = hx_arena_copy(p->arena, &tensor, 1, sizeof tensor);
    p->out_of_memory |= !copy;
    return copy;
}

static hx_pte_numbers read_numbers(parser *p, hx_flat_table table, int slot, size_t width) {
    hx_flat_vector vector = hx_flat_numbers(table, slot, width);
    hx_pte_numbers numbers = {HX_NEW(p->arena, int64_t, vector.count), 0, vector.count};
    p->out_of_memory |= !numbers.items;
    for (; numbers.items && numbers.count < vector.count; numbers.count++) {
        uint64_t bits = hx_flat_number_at(vector, numbers.count);
        numbers.items[numbers.count] = width == 4 ? (int32_t)bits : (int64_t)bits;
    }
    return numbers;
}

static hx_pte_numbers read_indices(parser *p, hx_flat_table table, int slot, size_t width, int64_t lowest) {
    hx_pte_numbers indices = read_numbers(p, table, slot, width);
    for (size_t i = 0; i < indices.count; i++)
        expect(p, indices.items[i] >= lowest && indices.items[i] < (int64_t)p->value_count,
               "it refers to a value that it lacks");
    return indices;
}

static hx_pte_value read_value(parser *p, hx_flat_table holder) {
    hx_flat_table table = hx_flat_child(holder, PTE_UNION_TABLE);
    uint64_t tag = hx_flat_number(holder, PTE_UNION_TAG, 1);
    bool is_known = expect(p, tag >= HX_PTE_NONE && tag <= HX_PTE_OPTIONAL_TENSORS, "a value is of no known kind");
    hx_pte_value value = {is_known ? (hx_pte_value_kind)tag : HX_PTE_NONE};
    switch (value.kind) {
    case HX_PTE_NONE: break;
    case HX_PTE_INT:
    case HX_PTE_REAL: value.integer = (int64_t)hx_flat_number(table, PTE_LONE_FIELD, 8); break;
    case HX_PTE_BOOL: value.integer = hx_flat_number(table, PTE_LONE_FIELD, 1) != 0; break;
    case HX_PTE_TENSOR: value.tensor = read_tensor(p, table); break;
    case HX_PTE_TEXT: value.text = read_text(p, table, PTE_LONE_FIELD); break;
    case HX_PTE_INTS: value.items = read_indices(p, table, PTE_LONE_FIELD, 8, 0); break;
    case HX_PTE_REALS: value.items = read_numbers(p, table, PTE_LONE_FIELD, 8); break;
    case HX_PTE_BOOLS: value.items = read_numbers(p, table, PTE_LONE_FIELD, 1); break;
    case HX_PTE_TENSORS: value.items = read_indices(p, table, PTE_LONE_FIELD, 4, 0); break;
    case HX_PTE_OPTIONAL_TENSORS: value.items = read_indices(p, table, PTE_LONE_FIELD, 4, -1); break;
    }
    return value;
}

/* Reads a kernel's or delegate's name. Every call copies it, so its length is limited to keep memory linear. */
static const char *read_callee(parser *p, hx_flat_table table, int slot) {
    const char *name = read_text(p, table, slot);
    expect(p, strlen(name) <= MAX_CALLEE_LENGTH, "a kernel's or delegate's name is far too long");
    return name;
}

static const char *read_kernel(parser *p, hx_flat_table table) {
    const char *name = read_callee(p, table, PTE_OPERATOR_NAME),
               *overload = read_callee(p, table, PTE_OPERATOR_OVERLOAD);
    expect(p, strstr(name, "::") != NULL, "a kernel's name has no namespace");
    return kept(p, hx_arena_printf(p->arena, "%s.%s", name, overload[0] ? overload : "default"));
}

static hx_pte_delegate read_delegate(parser *p, hx_flat_table table) {
    hx_pte_delegate delegate = {read_callee(p, table, PTE_DELEGATE_ID)};
    hx_flat_table data = hx_flat_child(table, PTE_DELEGATE_DATA);
    uint64_t index = hx_flat_number(data, PTE_DATA_INDEX, 4);
    delegate.data = hx_flat_number(data, PTE_DATA_IS_IN_SEGMENT, 1)
                        ? read_segment(p, index)
                        : hx_flat_bytes(hx_flat_child_at(p->inline_delegates, index), PTE_LONE_FIELD);
    hx_flat_vector specs = hx_flat_children(table, PTE_DELEGATE_SPECS);
    hx_flat_table spec = specs.count ? hx_flat_child_at(specs, specs.count - 1) : (hx_flat_table){&p->flat};
    delegate.spec_key = read_text(p, spec, PTE_SPEC_KEY);
    delegate.spec = hx_flat_bytes(spec, PTE_SPEC_VALUE);
    return delegate;
}

/* Formats the innermost stack frame that is outside PyTorch itself. */
static const char *read_location(parser *p, hx_flat_table stack) {
    hx_flat_vector frames = hx_flat_children(stack, PTE_LONE_FIELD);
    for (size_t i = frames.count; i-- > 0;) {
        hx_flat_table frame = hx_flat_child_at(frames, i);
        const char *path = read_text(p, frame, PTE_FRAME_FILE), *slash = strrchr(path, '/');
        if (strstr(path, "/torch/")) continue;
        const char *code = read_text(p, frame, PTE_FRAME_CODE);
        return kept(p, hx_arena_printf(p->arena, "%s:%d: %s", slash ? slash + 1 : path,
                                       (int)hx_flat_number(frame, PTE_FRAME_LINE, 4),
                                       strlen(code) > MAX_CODE_LENGTH ? "..." : code));
    }
    return "";
}

static hx_pte_instruction read_instruction(parser *p, const hx_pte_method *method, hx_flat_table holder,
                                           size_t chain_length) {
    hx_flat_table table = hx_flat_child(holder, PTE_UNION_TABLE);
    uint64_t tag = hx_flat_number(holder, PTE_UNION_TAG, 1);
    bool is_known = expect(p, tag >= HX_PTE_KERNEL && tag <= HX_PTE_FREE, "an instruction is of no known kind");
    hx_pte_instruction instruction = {is_known ? (hx_pte_instruction_kind)tag : HX_PTE_FREE,
                                      hx_flat_number(table, PTE_CALL_FIRST, 4), .location = ""};
    size_t first_limit = p->value_count;
    if (tag == HX_PTE_KERNEL || tag == HX_PTE_DELEGATE) {
        first_limit = tag == HX_PTE_KERNEL ? method->kernels.count : method->delegates.count;
        instruction.arguments = read_indices(p, table, PTE_CALL_SECOND, 4, 0);
    } else if (tag != HX_PTE_FREE) {
        instruction.second = hx_flat_number(table, PTE_CALL_SECOND, 4);
        expect(p, instruction.second < (tag == HX_PTE_MOVE ? p->value_count : chain_length + 1),
               "an instruction's destination is out of range");
    }
    expect(p, instruction.first < first_limit, "an instruction refers to something that the method lacks");
    return instruction;
}

/* Appends a chain's instructions to the method. Chains run one after another, so they form a single list. */
static void read_chain(parser *p, hx_flat_table chain, hx_pte_method *method) {
    hx_flat_vector instructions = hx_flat_children(chain, PTE_CHAIN_INSTRUCTIONS);
    hx_flat_vector stacks = hx_flat_children(chain, PTE_CHAIN_STACKS);
    size_t start = method->instructions.count;
    for (size_t i = 0; i < instructions.count && is_sound(p); i++) {
        hx_pte_instruction instruction =
            read_instruction(p, method, hx_flat_child_at(instructions, i), instructions.count);
        if (instruction.kind == HX_PTE_JUMP_UNLESS) instruction.second += start;
        if (stacks.count == instructions.count) instruction.location = read_location(p, hx_flat_child_at(stacks, i));
        APPEND(p, &method->instructions, instruction);
    }
}

hx_status hx_pte_read_method(hx_blob *file, size_t index, hx_arena *arena, hx_pte_method *out, hx_error *error) {
    parser p;
    HX_TRY(open_program(&p, file, arena, error));
    hx_flat_table plan = hx_flat_child_at(p.plans, index), trees = hx_flat_child(plan, PTE_PLAN_TREES);
    hx_flat_vector values = hx_flat_children(plan, PTE_PLAN_VALUES);
    hx_flat_vector kernels = hx_flat_children(plan, PTE_PLAN_OPERATORS);
    hx_flat_vector delegates = hx_flat_children(plan, PTE_PLAN_DELEGATES);
    hx_flat_vector chains = hx_flat_children(plan, PTE_PLAN_CHAINS);
    p.value_count = values.count;
    *out = (hx_pte_method){.name = read_text(&p, plan, PTE_PLAN_NAME)};
    out->input_tree = read_text(&p, trees, PTE_TREES_INPUT);
    out->output_tree = read_text(&p, trees, PTE_TREES_OUTPUT);
    out->inputs = read_indices(&p, plan, PTE_PLAN_INPUTS, 4, 0);
    out->outputs = read_indices(&p, plan, PTE_PLAN_OUTPUTS, 4, 0);
    for (size_t i = 0; i < values.count && is_sound(&p); i++)
        APPEND(&p, &out->values, read_value(&p, hx_flat_child_at(values, i)));
    for (size_t i = 0; i < kernels.count && is_sound(&p); i++)
        APPEND(&p, &out->kernels, read_kernel(&p, hx_flat_child_at(kernels, i)));
    for (size_t i = 0; i < delegates.count && is_sound(&p); i++)
        APPEND(&p, &out->delegates, read_delegate(&p, hx_flat_child_at(delegates, i)));
    for (size_t i = 0; i < chains.count && is_sound(&p); i++) read_chain(&p, hx_flat_child_at(chains, i), out);
    return verdict(&p, error);
}
