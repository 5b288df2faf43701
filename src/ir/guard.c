#include "ir/guard.h"

#include <string.h>

#include "ir/formulas.h"

/* Which operand can fail the run, or -1; and a value of it that never does. */
static int find_hazard(const hx_node_spec *spec, int *out_harmless) {
    *out_harmless = spec->op == HX_OP_DIV || spec->op == HX_OP_REM || spec->op == HX_OP_CHECK;
    switch (spec->op) {
    case HX_OP_DIV:
    case HX_OP_REM: return hx_dtype_is_float(hx_real_dtype(&spec->in[1]->type)) ? -1 : 1;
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

void hx_guard_operands(hx_builder *b, hx_node_spec *spec) {
    int harmless, hazard = find_hazard(spec, &harmless);
    /* A constant does not depend on the predicate's data, except for a check that stands for "never get here". */
    if (hazard < 0 || (hx_is_constant(spec->in[hazard]) && spec->op != HX_OP_CHECK)) return;
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)spec->input_count, sizeof *in);
    if (!in) return;
    memcpy((void *)in, (const void *)spec->in, (size_t)spec->input_count * sizeof *in);
    in[hazard] = hx_where(b, b->guard, in[hazard], hx_int_scalar(b, in[hazard]->type.dtype, harmless));
    spec->in = in;
}
