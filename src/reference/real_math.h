/* The pointwise ops for one float type. Included once for float and once for double. REAL is the type, MATH(f) is
 * libm's function for that type, and NAMED(f) is the name to define. */

static REAL NAMED(clamp)(REAL x, REAL lowest, REAL highest) {
    x = x < lowest ? lowest : x;
    return x > highest ? highest : x;
}

static REAL NAMED(gelu)(REAL x, bool approximate) {
    if (!approximate) return 0.5f * x * MATH(erfc)(-x * (REAL)M_SQRT1_2);
    return 0.5f * x * (1 + MATH(tanh)((REAL)0.7978845608028654 * (x + (REAL)0.044715 * x * x * x)));
}

static REAL NAMED(unary)(hx_op op, const hx_attr *attr, REAL x) {
    switch (op) {
    case HX_OP_ABS: return MATH(fabs)(x);
    case HX_OP_FLOOR: return MATH(floor)(x);
    case HX_OP_ROUND: return MATH(nearbyint)(x);
    case HX_OP_SQRT: return MATH(sqrt)(x);
    case HX_OP_RSQRT: return 1 / MATH(sqrt)(x);
    case HX_OP_EXP: return MATH(exp)(x);
    case HX_OP_EXPM1: return MATH(expm1)(x);
    case HX_OP_LOG: return MATH(log)(x);
    case HX_OP_LOG1P: return MATH(log1p)(x);
    case HX_OP_SIN: return MATH(sin)(x);
    case HX_OP_COS: return MATH(cos)(x);
    case HX_OP_ATAN: return MATH(atan)(x);
    case HX_OP_ERF: return MATH(erf)(x);
    case HX_OP_TANH: return MATH(tanh)(x);
    case HX_OP_SIGMOID: return 1 / (1 + MATH(exp)(-x));
    case HX_OP_GELU: return NAMED(gelu)(x, attr->gelu.approximate);
    case HX_OP_SILU: return x / (1 + MATH(exp)(-x));
    case HX_OP_HARDSWISH: return x * NAMED(clamp)(x + 3, 0, 6) / 6;
    default: return NAMED(clamp)(x, attr->clamp.lowest, attr->clamp.highest);
    }
}

static REAL NAMED(binary)(hx_op op, REAL x, REAL y) {
    switch (op) {
    case HX_OP_ADD: return x + y;
    case HX_OP_SUB: return x - y;
    case HX_OP_MUL: return x * y;
    case HX_OP_DIV: return x / y;
    case HX_OP_REM: return MATH(fmod)(x, y);
    case HX_OP_POW: return MATH(pow)(x, y);
    case HX_OP_MIN: return x < y || isnan(x) ? x : y;
    case HX_OP_MAX: return x > y || isnan(x) ? x : y;
    case HX_OP_ATAN2: return MATH(atan2)(x, y);
    case HX_OP_PRELU: return x > 0 ? x : x * y;
    case HX_OP_EQ: return (REAL)(x == y);
    case HX_OP_LT: return (REAL)(x < y);
    default: return (REAL)(x <= y);
    }
}

#undef REAL
#undef MATH
#undef NAMED
