/* Pointwise ops and casts in any dtype. Most are plain loops of a fixed length, which the compiler
 * vectorizes. Integer arithmetic is unsigned, so that it wraps. */
#include "cpu/kernels/f32/typed.h"

#include "cpu/kernels/f32/internal.h"
#include "reference/kernels.h"

#if defined(__clang__)
#pragma clang diagnostic ignored \
    "-Wpass-failed" /* a loop that is not vectorized, as under a sanitizer, is still right */
#endif

/* The loops take a multiple of this many elements, which fills whole vectors in every dtype. */
#define CHUNK ((int64_t)sizeof(hx_floats))

typedef union chunk {
    uint8_t bytes[CHUNK];
    uint16_t halves[CHUNK];
    uint32_t words[CHUNK];
    uint64_t longs[CHUNK];
} chunk;

typedef struct loop {
    char *out, *end; /* never equal at the start */
    const char *in[HX_MAX_OPERANDS];
    size_t masks[HX_MAX_OPERANDS]; /* and-ed with each advance: 0 for an operand that is one chunk of equal elements */
} loop;

#define OPERAND(type, which) ((const type *)l.in[which])
#define STEP(type, other) (CHUNK / (int64_t)HX_MIN(sizeof(type), sizeof(other)))

/* Moves on by `step` elements, and returns false at the end. The first operand's elements have a size of their own. */
HX_INLINE bool advance(loop *l, size_t step, size_t result_size, size_t first_size, size_t other_size) {
    l->in[0] += step * first_size & l->masks[0];
    l->in[1] += step * other_size & l->masks[1];
    l->in[2] += step * other_size & l->masks[2];
    l->out += step * result_size;
    return l->out != l->end;
}

/* Stores `formula` for each element `k` of each step, after the statements that follow it. */
#define LOOP(result, first, other, formula, ...)                                              \
    do {                                                                                      \
        HX_INDEPENDENT for (int k = 0; k < STEP(result, first); k++) {                        \
            __VA_ARGS__;                                                                      \
            ((result *)l.out)[k] = (result)(formula);                                         \
        }                                                                                     \
    } while (advance(&l, STEP(result, first), sizeof(result), sizeof(first), sizeof(other))); \
    break
#define UNARY(result, type, formula) LOOP(result, type, type, formula, const type x = OPERAND(type, 0)[k])
#define BINARY(result, type, formula) \
    LOOP(result, type, type, formula, const type x = OPERAND(type, 0)[k], y = OPERAND(type, 1)[k])

/* Keeps a function of many loops apart from code that makes calls, so that it saves no registers and stays small. */
#define APART static __attribute__((noinline))

HX_INLINE uint16_t to_bfloat16(uint32_t bits) {
    return (uint16_t)((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* AVX2 cannot convert an int64, so this adds its halves. Both are exact, so the sum is rounded once. */
HX_INLINE double to_double(int64_t x) {
#if defined(__AVX2__) && !defined(__AVX512DQ__)
    return (double)(int32_t)(x >> 32) * 0x1p32 + ((double)(int32_t)((uint32_t)x ^ 0x80000000U) + 0x1p31);
#else
    return (double)x;
#endif
}

HX_INLINE int64_t to_int64(double x) { return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN; }

/* A vector that holds a NaN, or a number beyond int32, is left to the interpreter's conversion. */
static void truncate_floats(hx_dtype to, loop l) {
    do {
        const hx_floats x = hx_load(OPERAND(float, 0));
        if (hx_any(hx_is_nan(hx_select(hx_less(hx_abs(x), hx_splat(0x1p31F)), x, hx_splat(NAN))))) {
            hx_convert(to, l.out, HX_F32, l.in[0], HX_LANES);
            continue;
        }
        const hx_ints whole = __builtin_convertvector(x, hx_ints);
        if (to == HX_I64)
            hx_store_widened((int64_t *)l.out, whole);
        else
            memcpy(l.out, &whole, sizeof whole);
    } while (advance(&l, HX_LANES, to == HX_I64 ? sizeof(int64_t) : sizeof(int32_t), sizeof(float), 0));
}

APART void cast(hx_dtype from, hx_dtype to, const loop *given) {
    loop l = *given;
    switch (HX_PAIR(from, to == HX_I8 ? HX_U8 : to == HX_U16 ? HX_I16 : to)) {
    case HX_PAIR(HX_F32, HX_F16):
        do hx_store_f16((uint16_t *)l.out, hx_load(OPERAND(float, 0)));
        while (advance(&l, HX_LANES, sizeof(uint16_t), sizeof(float), 0));
        break;
    case HX_PAIR(HX_F16, HX_F32):
        do hx_store((float *)l.out, hx_load_f16(OPERAND(uint16_t, 0)));
        while (advance(&l, HX_LANES, sizeof(float), sizeof(uint16_t), 0));
        break;
    case HX_PAIR(HX_F32, HX_BF16): UNARY(uint16_t, uint32_t, to_bfloat16(x));
    case HX_PAIR(HX_BF16, HX_F32): UNARY(uint32_t, uint16_t, (uint32_t)x << 16);
    case HX_PAIR(HX_F32, HX_BOOL): UNARY(uint8_t, float, x != 0);
    case HX_PAIR(HX_F32, HX_F64): UNARY(double, float, x);
    case HX_PAIR(HX_F64, HX_F32): UNARY(float, double, x);
    case HX_PAIR(HX_F64, HX_BOOL): UNARY(uint8_t, double, x != 0);
    case HX_PAIR(HX_F64, HX_I64): UNARY(int64_t, double, to_int64(x));
    case HX_PAIR(HX_BOOL, HX_U8):
    case HX_PAIR(HX_U8, HX_BOOL): UNARY(uint8_t, uint8_t, x != 0);
    case HX_PAIR(HX_BOOL, HX_F32): UNARY(float, uint8_t, (uint8_t)HX_MIN(x, 1));
    case HX_PAIR(HX_BOOL, HX_I32): UNARY(int32_t, uint8_t, (uint8_t)HX_MIN(x, 1));
    case HX_PAIR(HX_BOOL, HX_I64): UNARY(int64_t, uint8_t, (uint8_t)HX_MIN(x, 1));
    case HX_PAIR(HX_U8, HX_F32): UNARY(float, uint8_t, x);
    case HX_PAIR(HX_U8, HX_I32): UNARY(int32_t, uint8_t, x);
    case HX_PAIR(HX_I8, HX_I32): UNARY(int32_t, int8_t, x);
    case HX_PAIR(HX_I16, HX_I32): UNARY(int32_t, int16_t, x);
    case HX_PAIR(HX_U16, HX_I32): UNARY(int32_t, uint16_t, x);
    case HX_PAIR(HX_I32, HX_BOOL): UNARY(uint8_t, int32_t, x != 0);
    case HX_PAIR(HX_I32, HX_U8): UNARY(uint8_t, int32_t, x);
    case HX_PAIR(HX_I32, HX_I16): UNARY(uint16_t, int32_t, x);
    case HX_PAIR(HX_I32, HX_I64): UNARY(int64_t, int32_t, x);
    case HX_PAIR(HX_I32, HX_F32): UNARY(float, int32_t, x);
    case HX_PAIR(HX_I32, HX_F64): UNARY(double, int32_t, x);
    case HX_PAIR(HX_I64, HX_BOOL): UNARY(uint8_t, int64_t, x != 0);
    case HX_PAIR(HX_I64, HX_I32): UNARY(uint32_t, int64_t, x);
    case HX_PAIR(HX_I64, HX_F32): UNARY(float, int64_t, to_double(x));
    case HX_PAIR(HX_I64, HX_F64): UNARY(double, int64_t, to_double(x));
    default: break;
    }
}

#define CHOOSE(type)                                                                              \
    LOOP(type, uint8_t, type, OPERAND(uint8_t, 0)[k] ? x : y, const type x = OPERAND(type, 1)[k], \
         y = OPERAND(type, 2)[k])

APART void choose(size_t size, const loop *given) {
    loop l = *given;
    switch (size) {
    case 1: CHOOSE(uint8_t);
    case 2: CHOOSE(uint16_t);
    case 4: CHOOSE(uint32_t);
    default: CHOOSE(uint64_t);
    }
}

/* Vectors cannot divide integers, but doubles give the exact quotient of any two int32. The divisors 0 and -1, which
 * would trap or overflow, are replaced by 1. */
HX_INLINE int32_t divide_int32(int32_t x, int32_t y, bool is_remainder) {
    const int32_t is_unsafe = -((uint32_t)y + 1 < 2), divisor = (y & ~is_unsafe) - is_unsafe;
    const uint32_t quotient = ((uint32_t)(int32_t)((double)x / divisor) ^ (uint32_t)is_unsafe) - (uint32_t)is_unsafe;
    const uint32_t mask = -(uint32_t)is_remainder;
    return (int32_t)((((uint32_t)x - quotient * (uint32_t)y) & mask) | (quotient & ~mask));
}

HX_INLINE int64_t divide_int64(int64_t x, int64_t y, bool is_remainder) {
    const uint64_t quotient = y == 0 || y == -1 ? 0 - (uint64_t)x : (uint64_t)(x / y);
    return (int64_t)(is_remainder ? (uint64_t)x - quotient * (uint64_t)y : quotient);
}

/* Whether both operands hold only int64 from -2^30 up to 2^30. */
static bool are_small(loop l) {
    uint64_t bits = 0;
    do {
        for (int k = 0; k < CHUNK; k++)
            bits |= (OPERAND(uint64_t, 0)[k] + (1U << 30)) | (OPERAND(uint64_t, 1)[k] + (1U << 30));
    } while (bits >> 31 == 0 && advance(&l, CHUNK, sizeof bits, sizeof bits, sizeof bits));
    return bits >> 31 == 0;
}

/* Division by 2^shift, rounding toward zero: the magnitude is shifted, and gets its sign back. */
#define SHIFT(type)                                                                                          \
    LOOP(type, type, type, (((x ^ sign) - sign) >> shift ^ sign) - sign, const type x = OPERAND(type, 0)[k], \
         sign = 0 - (x >> (8 * sizeof(type) - 1)))

APART void divide(hx_dtype dtype, bool is_remainder, const loop *given) {
    loop l = *given;
    const bool is_wide = dtype == HX_I64;
    const int64_t first = is_wide ? *OPERAND(int64_t, 1) : *OPERAND(int32_t, 1);
    const bool shifts = !is_remainder && !l.masks[1] && first > 0 && (first & (first - 1)) == 0;
    const int shift = shifts ? __builtin_ctzll((uint64_t)first) : 0;
    enum { NARROW, SMALL, WIDE, NARROW_SHIFT, WIDE_SHIFT };
    switch (shifts ? NARROW_SHIFT + is_wide : !is_wide ? NARROW : are_small(l) ? SMALL : WIDE) {
    case NARROW_SHIFT: SHIFT(uint32_t);
    case WIDE_SHIFT: SHIFT(uint64_t);
    case NARROW: BINARY(int32_t, int32_t, divide_int32(x, y, is_remainder));
    case SMALL:
        do {
            HX_INDEPENDENT for (int k = 0; k < HX_LANES; k++)((int64_t *)l.out)[k] =
                divide_int32((int32_t)OPERAND(int64_t, 0)[k], (int32_t)OPERAND(int64_t, 1)[k], is_remainder);
        } while (advance(&l, HX_LANES, sizeof(int64_t), sizeof(int64_t), sizeof(int64_t)));
        break;
    default:
        do *(int64_t *)l.out = divide_int64(*OPERAND(int64_t, 0), *OPERAND(int64_t, 1), is_remainder);
        while (advance(&l, 1, sizeof(int64_t), sizeof(int64_t), sizeof(int64_t)));
    }
}

/* Powers of int64, and the elementary functions on float64, are the interpreter's own. */
static void compute_one_by_one(const struct hx_typed_map *map, loop l) {
    do {
        if (map->from == HX_I64)
            *(int64_t *)l.out = hx_int_binary(map->op, *OPERAND(int64_t, 0), *OPERAND(int64_t, 1));
        else if (map->in[1].data)
            *(double *)l.out = hx_double_binary(map->op, *OPERAND(double, 0), *OPERAND(double, 1));
        else
            *(double *)l.out = hx_double_unary(map->op, map->attr, *OPERAND(double, 0));
    } while (advance(&l, 1, sizeof(int64_t), sizeof(int64_t), sizeof(int64_t)));
}

#define ORDERED_CASES(dtype, type)                                \
    case HX_PAIR(HX_OP_LT, dtype): BINARY(uint8_t, type, x < y);  \
    case HX_PAIR(HX_OP_LE, dtype): BINARY(uint8_t, type, x <= y); \
    case HX_PAIR(HX_OP_EQ, dtype): BINARY(uint8_t, type, x == y)

#define INTEGER_CASES(dtype, type, unsigned_type)                                     \
    case HX_PAIR(HX_OP_ADD, dtype): BINARY(unsigned_type, unsigned_type, x + y);      \
    case HX_PAIR(HX_OP_SUB, dtype): BINARY(unsigned_type, unsigned_type, x - y);      \
    case HX_PAIR(HX_OP_MUL, dtype): BINARY(unsigned_type, unsigned_type, 1U * x * y); \
    case HX_PAIR(HX_OP_MIN, dtype): BINARY(type, type, HX_MIN(x, y));                 \
    case HX_PAIR(HX_OP_MAX, dtype): BINARY(type, type, HX_MAX(x, y)); ORDERED_CASES(dtype, type)

/* False if the op has no loop here. */
APART bool compute(const struct hx_typed_map *map, const loop *given) {
    loop l = *given;
    const double lowest = map->op == HX_OP_CLAMP ? map->attr->clamp.lowest : 0;
    const double highest = map->op == HX_OP_CLAMP ? map->attr->clamp.highest : 0;
    const uint8_t is_equality = map->op == HX_OP_EQ;
    /* A bitwise op treats each byte alike, so one loop serves all the integers. */
    const bool is_bitwise = map->op == HX_OP_BIT_AND || map->op == HX_OP_BIT_OR || map->op == HX_OP_BIT_XOR;
    const bool takes_bytes = map->from == HX_I8 || (is_bitwise && map->from != HX_BOOL);
    switch (HX_PAIR(map->op, takes_bytes ? HX_U8 : map->from == HX_U16 ? HX_I16 : map->from)) {
        INTEGER_CASES(HX_U8, uint8_t, uint8_t);
        INTEGER_CASES(HX_I16, int16_t, uint16_t);
        INTEGER_CASES(HX_I32, int32_t, uint32_t);
        INTEGER_CASES(HX_I64, int64_t, uint64_t);
        ORDERED_CASES(HX_F32, float);
        ORDERED_CASES(HX_F64, double);
    case HX_PAIR(HX_OP_BIT_AND, HX_U8): BINARY(uint8_t, uint8_t, x &y);
    case HX_PAIR(HX_OP_BIT_OR, HX_U8): BINARY(uint8_t, uint8_t, x | y);
    case HX_PAIR(HX_OP_BIT_XOR, HX_U8): BINARY(uint8_t, uint8_t, x ^ y);
    case HX_PAIR(HX_OP_ABS, HX_I32): UNARY(uint32_t, int32_t, x < 0 ? 0 - (uint32_t)x : (uint32_t)x);
    case HX_PAIR(HX_OP_ABS, HX_I64): UNARY(uint64_t, int64_t, x < 0 ? 0 - (uint64_t)x : (uint64_t)x);
    case HX_PAIR(HX_OP_MIN, HX_BOOL):
    case HX_PAIR(HX_OP_BIT_AND, HX_BOOL): BINARY(uint8_t, uint8_t, (x != 0) & (y != 0));
    case HX_PAIR(HX_OP_MAX, HX_BOOL):
    case HX_PAIR(HX_OP_BIT_OR, HX_BOOL): BINARY(uint8_t, uint8_t, (x | y) != 0);
    case HX_PAIR(HX_OP_BIT_XOR, HX_BOOL):
    case HX_PAIR(HX_OP_EQ, HX_BOOL): BINARY(uint8_t, uint8_t, (x != 0) ^ (y != 0) ^ is_equality);
    case HX_PAIR(HX_OP_LT, HX_BOOL): BINARY(uint8_t, uint8_t, (x == 0) & (y != 0));
    case HX_PAIR(HX_OP_LE, HX_BOOL): BINARY(uint8_t, uint8_t, (x == 0) | (y != 0));
    case HX_PAIR(HX_OP_ABS, HX_F64): UNARY(double, double, fabs(x));
    case HX_PAIR(HX_OP_SQRT, HX_F64): UNARY(double, double, sqrt(x));
    case HX_PAIR(HX_OP_CLAMP, HX_F64):
        LOOP(double, double, double, y > highest ? highest : y, const double x = OPERAND(double, 0)[k],
             y = x < lowest ? lowest : x);
    case HX_PAIR(HX_OP_ADD, HX_F64): BINARY(double, double, x + y);
    case HX_PAIR(HX_OP_SUB, HX_F64): BINARY(double, double, x - y);
    case HX_PAIR(HX_OP_MUL, HX_F64): BINARY(double, double, x *y);
    case HX_PAIR(HX_OP_DIV, HX_F64): BINARY(double, double, x / y);
    case HX_PAIR(HX_OP_MIN, HX_F64): BINARY(double, double, HX_LESSER(x, y));
    case HX_PAIR(HX_OP_MAX, HX_F64): BINARY(double, double, HX_GREATER(x, y));
    default: return false;
    }
    return true;
}

APART void run_loop(const struct hx_typed_map *map, size_t result_size, const loop *l) {
    const hx_op op = map->op;
    if (op == HX_OP_CAST && map->from == HX_F32 && map->to >= HX_I32)
        truncate_floats(map->to, *l);
    else if (op == HX_OP_CAST)
        cast(map->from, map->to, l);
    else if (op == HX_OP_WHERE)
        choose(result_size, l);
    else if ((op == HX_OP_DIV || op == HX_OP_REM) && map->from != HX_F64)
        divide(map->from, op == HX_OP_REM, l);
    else if (!compute(map, l))
        compute_one_by_one(map, *l);
}

static void fill_chunk(chunk *to, uint64_t pattern, size_t size) {
    typedef uint64_t longs __attribute__((vector_size(CHUNK)));
    const longs vector = (longs){0} + pattern;
    for (size_t i = 0; i < size; i++) memcpy((char *)to + i * CHUNK, &vector, CHUNK);
}

void HX_ENTRY(map_typed)(const struct hx_typed_map *map) {
    if (map->from == HX_F32 && hx_has_map(map->op)) {
        const hx_block out = {map->out, 0, 1, map->count};
        const hx_source_block x = {map->in[0].data, 0, map->in[0].repeats},
                              y = {map->in[1].data, 0, map->in[1].repeats};
        if (y.data)
            HX_ENTRY(map_binary)(map->op, &out, &x, &y);
        else
            HX_ENTRY(map_unary)(map->op, map->attr, &out, &x);
        return;
    }
    const size_t whole = (size_t)(map->count & -CHUNK), left = (size_t)map->count - whole;
    const size_t size = hx_dtype_size(map->from), result_size = hx_dtype_size(map->to);
    chunk staged[HX_MAX_OPERANDS], result;
    loop body = {map->out, (char *)map->out + whole * result_size};
    loop tail = {(char *)&result, (char *)&result + CHUNK * result_size};
    for (int i = 0; i < HX_MAX_OPERANDS; i++) {
        const hx_operand in = map->in[i];
        body.in[i] = tail.in[i] = (const char *)&staged[i];
        if (!in.data) continue;
        const size_t bytes = map->op == HX_OP_WHERE && i == 0 ? 1 : size;
        if (in.repeats || left) fill_chunk(&staged[i], hx_repeated(in.data, bytes), bytes);
        if (in.repeats) continue;
        body.in[i] = in.data;
        body.masks[i] = tail.masks[i] = SIZE_MAX;
        if (left) memcpy(&staged[i], body.in[i] + whole * bytes, left * bytes);
    }
    if (whole) run_loop(map, result_size, &body);
    if (!left) return;
    run_loop(map, result_size, &tail);
    memcpy(body.end, &result, left * result_size);
}
