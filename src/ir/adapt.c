#include "ir/adapt.h"

#include <string.h>

#include "ir/formulas.h"
#include "ir/wide.h"

/* The index of the operand that can fail the run, such as a divisor, or -1. *out_harmless gets a safe value. */
static int find_hazard(const hx_node_spec *spec, int *out_harmless) {
    *out_harmless = spec->op == HX_OP_DIV || spec->op == HX_OP_REM || spec->op == HX_OP_CHECK;
    switch (spec->op) {
    case HX_OP_DIV:
    case HX_OP_REM: return hx_is_float_or_quantized(spec->in[1]) ? -1 : 1;
    case HX_OP_NONZERO: return 0;
    case HX_OP_GATHER:
    case HX_OP_SCATTER:
    case HX_OP_GATHER_ELEMENTS:
    case HX_OP_SCATTER_ELEMENTS:
    case HX_OP_CHECK: return 1;
    case HX_OP_NMS:
    case HX_OP_ROI_ALIGN: return 2;
    default: return -1;
    }
}

static void guard_operands(hx_builder *b, hx_node_spec *spec) {
    int harmless, hazard = find_hazard(spec, &harmless);
    /* Constant operands are left alone, except in a CHECK: a constant false must fail only if its branch is taken. */
    if (hazard < 0 || (hx_is_constant(spec->in[hazard]) && spec->op != HX_OP_CHECK)) return;
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)spec->input_count, sizeof *in);
    if (!in) return;
    memcpy((void *)in, (const void *)spec->in, (size_t)spec->input_count * sizeof *in);
    in[hazard] = hx_where(b, b->guard, in[hazard], hx_int_scalar(b, in[hazard]->type.dtype, harmless));
    spec->in = in;
}

static int adapt_node(hx_builder *b, hx_node_spec *spec, hx_value **out) {
    if (b->guard) guard_operands(b, spec);
    return b->real == HX_F64 && hx_builder_ok(b) ? hx_adapt_to_float64(b, spec, out) : 0;
}

void hx_compute_in(hx_builder *b, hx_dtype real) {
    b->real = real;
    b->adapt = adapt_node;
}

void hx_set_branch_guard(hx_builder *b, hx_value *guard) {
    b->guard = guard;
    b->adapt = adapt_node;
}
