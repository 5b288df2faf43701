/* Reads a custom op's arguments, mutated operands and QNN package name. */
#include "hxp/reader.h"
#include "ir/custom_op.h"

enum { DEEPEST_LIST = 4 };

static const hx_op_arg *const *read_arguments(hx_reader *r, int operand_count, int depth, size_t *out_count);

static void read_argument(hx_reader *r, int operand_count, int depth, hx_op_arg *arg) {
    arg->name = hx_read_text(r);
    arg->kind = (hx_op_arg_kind)hx_read_number(r, HX_ARG_LIST);
    switch (arg->kind) {
    case HX_ARG_NONE: return;
    case HX_ARG_STRING: arg->text = hx_read_text(r); return;
    case HX_ARG_LIST: arg->items = read_arguments(r, operand_count, depth + 1, &arg->item_count); return;
    case HX_ARG_FLOAT: memcpy(&arg->real, &(uint64_t){hx_read_number(r, UINT64_MAX)}, sizeof arg->real); return;
    case HX_ARG_TENSOR: arg->integer = hx_read_signed(r, 0, operand_count - 1); return;
    case HX_ARG_DTYPE: arg->integer = hx_read_signed(r, 0, HX_DTYPE_COUNT - 1); return;
    case HX_ARG_BOOL: arg->integer = hx_read_signed(r, 0, 1); break;
    case HX_ARG_INT: arg->integer = hx_read_signed(r, INT64_MIN, INT64_MAX); break;
    }
    arg->real = (double)arg->integer;
}

static const hx_op_arg *const *read_arguments(hx_reader *r, int operand_count, int depth, size_t *out_count) {
    hx_reader_expect(r, depth <= DEEPEST_LIST, "a list is nested too deeply");
    size_t count = hx_read_count(r);
    hx_op_arg *args = hx_reader_alloc(r, count, sizeof *args);
    const hx_op_arg **listed = (const hx_op_arg **)hx_reader_alloc(r, count, sizeof *listed);
    for (*out_count = 0; *out_count < count && hx_reader_ok(r); ++*out_count) {
        read_argument(r, operand_count, depth, &args[*out_count]);
        listed[*out_count] = &args[*out_count];
    }
    return listed;
}

static void read_writes(hx_reader *r, const hx_opaque *opaque, hx_custom_op *custom) {
    custom->writes = hx_read_optional_text(r);
    size_t count = hx_read_number(r, (uint64_t)opaque->result_count);
    size_t *written = hx_reader_alloc(r, count, sizeof *written);
    const hx_type *updates = opaque->types + opaque->operand_count + opaque->result_count - count;
    for (size_t i = 0; i < count && hx_reader_ok(r); i++) {
        written[i] = (size_t)hx_read_signed(r, 0, opaque->operand_count - 1);
        hx_type real = hx_real_type(&updates[i]);
        hx_reader_expect(r, hx_reader_ok(r) && hx_type_equal(&real, &opaque->types[written[i]]),
                         "a custom op changes an operand's type");
    }
    custom->written = written;
    custom->written_count = count;
}

const hx_custom_op *hx_read_custom_op(hx_reader *r, const hx_opaque *opaque) {
    hx_custom_op *custom = hx_reader_alloc(r, 1, sizeof *custom);
    if (!custom) return NULL;
    custom->call.op = opaque->name;
    custom->call.args = read_arguments(r, opaque->operand_count, 0, &custom->call.arg_count);
    read_writes(r, opaque, custom);
    custom->package = hx_read_optional_text(r);
    if (custom->package) custom->type = hx_read_text(r);
    hx_arena *arena = &r->module->ir.arena;
    if (hx_reader_ok(r) &&
        !(hx_custom_op_describe(arena, opaque, custom) && HX_PUSH(arena, &r->module->custom_ops, custom)))
        r->status = hx_fail_memory(r->error);
    return custom;
}
