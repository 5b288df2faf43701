/* The FlatBuffer comes first. Then come the segments: constants, the initial contents of state, and each delegate. */
#include "executorch/write.h"

#include <string.h>

#include "executorch/flat_writer.h"
#include "import/pte/slots.h"

enum { ALIGNMENT = 256 };
enum { CONSTANT_SEGMENT, STATE_SEGMENT, FIRST_DELEGATE_SEGMENT };

typedef struct segment {
    HX_LIST(hx_span) parts;
    hx_pte_numbers offsets;
    uint64_t size;
} segment;

typedef struct writer {
    hx_flat_writer flat;
    HX_LIST(segment) segments;
} writer;

/* Appends `part` to segment number `index`, and returns the part's index within that segment. */
static size_t add_part(writer *w, size_t index, hx_span part) {
    if (index == w->segments.count && !HX_PUSH(w->flat.arena, &w->segments, (segment){0})) w->flat.failed = true;
    if (w->flat.failed) return 0;
    segment *s = &w->segments.items[index];
    uint64_t offset = hx_round_up(s->size, ALIGNMENT);
    w->flat.failed = !HX_PUSH(w->flat.arena, &s->parts, part) || !HX_PUSH(w->flat.arena, &s->offsets, (int64_t)offset);
    s->size = offset + part.size;
    return s->parts.count - 1;
}

static const hx_flat_object *new_text(writer *w, const char *text) {
    return hx_flat_new_bytes(&w->flat, text ? text : "", text ? strlen(text) : 0);
}

static const hx_flat_object *new_indices(writer *w, hx_pte_numbers indices) {
    return hx_flat_new_numbers(&w->flat, indices.items, indices.count, 4);
}

static const hx_flat_object *new_union(writer *w, int tag, const hx_flat_object *table) {
    return HX_FLAT_TABLE(&w->flat, {PTE_UNION_TAG, 1, (uint64_t)tag}, {PTE_UNION_TABLE, .child = table});
}

static const hx_flat_object *new_tensor(writer *w, const hx_pte_tensor *tensor) {
    hx_flat_writer *f = &w->flat;
    size_t rank = (size_t)tensor->type.shape.rank;
    int64_t order[HX_MAX_RANK] = {0};
    for (size_t i = 0; i < rank; i++) order[i] = tensor->order[i];
    size_t data =
        tensor->contents.data ? add_part(w, tensor->arena ? STATE_SEGMENT : CONSTANT_SEGMENT, tensor->contents) : 0;
    const hx_flat_object *allocation =
        HX_FLAT_TABLE(f, {PTE_ALLOCATION_ARENA, 4, tensor->arena}, {PTE_ALLOCATION_LOW, 4, tensor->offset},
                      {PTE_ALLOCATION_HIGH, 4, tensor->offset >> 32});
    const hx_flat_object *extras = HX_FLAT_TABLE(f, {PTE_EXTRAS_NAME, .child = new_text(w, tensor->name)});
    return HX_FLAT_TABLE(f, {PTE_TENSOR_DTYPE, 1, (uint64_t)hx_pte_dtype_code(tensor->type.dtype)},
                         {PTE_TENSOR_SIZES, .child = hx_flat_new_numbers(f, tensor->type.shape.dims, rank, 4)},
                         {PTE_TENSOR_ORDER, .child = hx_flat_new_numbers(f, order, rank, 1)},
                         {PTE_TENSOR_DATA, 4, data},
                         {PTE_TENSOR_ALLOCATION, .child = tensor->arena ? allocation : NULL},
                         {PTE_TENSOR_EXTRAS, .child = tensor->name[0] ? extras : NULL});
}

static const hx_flat_object *new_value(writer *w, const hx_pte_value *value) {
    hx_flat_field lone = {PTE_LONE_FIELD};
    if (value->kind == HX_PTE_TENSOR) return new_union(w, value->kind, new_tensor(w, value->tensor));
    if (value->kind == HX_PTE_TEXT)
        lone.child = new_text(w, value->text);
    else if (value->kind != HX_PTE_NONE)
        lone = (hx_flat_field){PTE_LONE_FIELD, value->kind == HX_PTE_BOOL ? 1 : 8, (uint64_t)value->integer};
    return new_union(w, value->kind, HX_FLAT_TABLE(&w->flat, lone));
}

static const hx_flat_object *new_instruction(writer *w, const hx_pte_instruction *instruction) {
    hx_flat_field second = {PTE_CALL_SECOND, 4, instruction->second};
    if (instruction->kind == HX_PTE_DELEGATE) second.child = new_indices(w, instruction->arguments);
    return new_union(w, instruction->kind, HX_FLAT_TABLE(&w->flat, {PTE_CALL_FIRST, 4, instruction->first}, second));
}

/* The segment that holds a delegate's data. Methods that share weights have the same data, and get one segment. */
static size_t delegate_segment(writer *w, const hx_pte_delegate *delegate) {
    size_t index = FIRST_DELEGATE_SEGMENT;
    for (; index < w->segments.count && !w->flat.failed; index++)
        if (w->segments.items[index].parts.items[1].data == delegate->data.data) return index;
    add_part(w, index, delegate->header);
    add_part(w, index, delegate->data);
    return index;
}

static const hx_flat_object *new_delegate(writer *w, const hx_pte_delegate *delegate) {
    hx_flat_writer *f = &w->flat;
    hx_flat_object *specs = hx_flat_new_list(f);
    hx_flat_append(
        f, specs,
        HX_FLAT_TABLE(f, {PTE_SPEC_KEY, .child = new_text(w, delegate->spec_key)},
                      {PTE_SPEC_VALUE, .child = hx_flat_new_bytes(f, delegate->spec.data, delegate->spec.size)}));
    size_t index = delegate_segment(w, delegate);
    const hx_flat_object *data = HX_FLAT_TABLE(f, {PTE_DATA_IS_IN_SEGMENT, 1, true}, {PTE_DATA_INDEX, 4, index});
    return HX_FLAT_TABLE(f, {PTE_DELEGATE_ID, .child = new_text(w, delegate->backend)},
                         {PTE_DELEGATE_DATA, .child = data}, {PTE_DELEGATE_SPECS, .child = specs});
}

static const hx_flat_object *new_chains(writer *w, const hx_pte_method *method) {
    hx_flat_writer *f = &w->flat;
    hx_flat_object *instructions = hx_flat_new_list(f), *chains = hx_flat_new_list(f);
    for (size_t i = 0; i < method->instructions.count; i++)
        hx_flat_append(f, instructions, new_instruction(w, &method->instructions.items[i]));
    hx_flat_append(f, chains,
                   HX_FLAT_TABLE(f, {PTE_CHAIN_INPUTS, .child = new_indices(w, method->inputs)},
                                 {PTE_CHAIN_OUTPUTS, .child = new_indices(w, method->outputs)},
                                 {PTE_CHAIN_INSTRUCTIONS, .child = instructions}));
    return chains;
}

static const hx_flat_object *new_plan(writer *w, const hx_pte_method *method) {
    hx_flat_writer *f = &w->flat;
    hx_flat_object *values = hx_flat_new_list(f), *delegates = hx_flat_new_list(f);
    for (size_t i = 0; i < method->values.count; i++) hx_flat_append(f, values, new_value(w, &method->values.items[i]));
    for (size_t i = 0; i < method->delegates.count; i++)
        hx_flat_append(f, delegates, new_delegate(w, &method->delegates.items[i]));
    const hx_flat_object *trees = HX_FLAT_TABLE(f, {PTE_TREES_INPUT, .child = new_text(w, method->input_tree)},
                                                {PTE_TREES_OUTPUT, .child = new_text(w, method->output_tree)});
    const int64_t arena_sizes[] = {0, (int64_t)method->arena_bytes};
    return HX_FLAT_TABLE(f, {PTE_PLAN_NAME, .child = new_text(w, method->name)}, {PTE_PLAN_TREES, .child = trees},
                         {PTE_PLAN_VALUES, .child = values}, {PTE_PLAN_INPUTS, .child = new_indices(w, method->inputs)},
                         {PTE_PLAN_OUTPUTS, .child = new_indices(w, method->outputs)},
                         {PTE_PLAN_CHAINS, .child = new_chains(w, method)},
                         {PTE_PLAN_OPERATORS, .child = hx_flat_new_list(f)}, {PTE_PLAN_DELEGATES, .child = delegates},
                         {PTE_PLAN_ARENA_SIZES, .child = hx_flat_new_numbers(f, arena_sizes, 2, 8)});
}

static const hx_flat_object *new_parts(writer *w, size_t index) {
    hx_pte_numbers offsets = w->segments.items[index].offsets;
    return HX_FLAT_TABLE(&w->flat, {PTE_PARTS_SEGMENT, 4, index},
                         {PTE_PARTS_OFFSETS, .child = hx_flat_new_numbers(&w->flat, offsets.items, offsets.count, 8)});
}

/* `out_bytes` is the size of all the segments. */
static const hx_flat_object *new_program(writer *w, const hx_flat_object *plans, uint64_t *out_bytes) {
    hx_flat_writer *f = &w->flat;
    hx_flat_object *segments = hx_flat_new_list(f), *states = hx_flat_new_list(f);
    *out_bytes = 0;
    for (size_t i = 0; i < w->segments.count; i++) {
        uint64_t offset = hx_round_up(*out_bytes, ALIGNMENT), size = w->segments.items[i].size;
        hx_flat_append(f, segments, HX_FLAT_TABLE(f, {PTE_SEGMENT_OFFSET, 8, offset}, {PTE_SEGMENT_SIZE, 8, size}));
        *out_bytes = offset + size;
    }
    hx_flat_append(f, states, new_parts(w, STATE_SEGMENT));
    return HX_FLAT_TABLE(f, {PTE_PROGRAM_PLANS, .child = plans}, {PTE_PROGRAM_SEGMENTS, .child = segments},
                         {PTE_PROGRAM_CONSTANTS, .child = new_parts(w, CONSTANT_SEGMENT)},
                         {PTE_PROGRAM_INITIAL_STATES, .child = states});
}

static void write_aligned(hx_output_file *file, hx_span part) {
    static const char zeros[ALIGNMENT];
    hx_output_write(file, zeros, hx_round_up(file->size, ALIGNMENT) - file->size);
    hx_output_write(file, part.data, part.size);
}

static hx_status write_head(writer *w, const hx_flat_object *plans, hx_buffer *head, hx_output_file *file,
                            hx_error *error) {
    static const char start[PTE_HEADER_END] = "\0\0\0\0" PTE_IDENTIFIER PTE_HEADER_MAGIC;
    uint64_t segment_bytes;
    const hx_flat_object *program = new_program(w, plans, &segment_bytes);
    hx_buffer_append(head, start, sizeof start);
    HX_TRY(hx_flat_lay_out(&w->flat, program, head, error));
    hx_put_little_endian(head, PTE_HEADER_LENGTH_AT, PTE_HEADER_END - PTE_HEADER_MAGIC_AT, 4);
    hx_put_little_endian(head, PTE_PROGRAM_BYTES_AT, head->size, 8);
    hx_put_little_endian(head, PTE_SEGMENT_BASE_AT, hx_round_up(head->size, ALIGNMENT), 8);
    hx_put_little_endian(head, PTE_SEGMENT_BYTES_AT, segment_bytes, 8);
    hx_output_write(file, head->data, head->size);
    return HX_OK;
}

hx_status hx_pte_write(const hx_pte_method *methods, size_t count, hx_arena *arena, hx_output_file *file,
                       hx_error *error) {
    writer w = {.flat.arena = arena};
    /* Part 0 stands for "no data". */
    add_part(&w, CONSTANT_SEGMENT, (hx_span){0});
    add_part(&w, STATE_SEGMENT, (hx_span){0});
    hx_flat_object *plans = hx_flat_new_list(&w.flat);
    for (size_t m = 0; m < count; m++) hx_flat_append(&w.flat, plans, new_plan(&w, &methods[m]));
    if (w.flat.failed) return hx_fail_memory(error);

    hx_buffer head = {.host = arena->host};
    hx_status status = write_head(&w, plans, &head, file, error);
    hx_buffer_free(&head);
    for (size_t i = 0; status == HX_OK && i < w.segments.count; i++)
        for (size_t k = 0; k < w.segments.items[i].parts.count; k++)
            write_aligned(file, w.segments.items[i].parts.items[k]);
    return status;
}
