/* Pointwise ops, casts, row reductions and strided copies in any dtype. Most are plain loops of a fixed length, which
 * the compiler vectorizes. Integer arithmetic is unsigned, so that it wraps. */
#include "cpu/kernels/f32/typed.h"

#include "cpu/kernels/f32/internal.h"
#include "reference/kernels.h"

/* The loops take a multiple of this many elements, which fills whole vectors in every dtype. */
#define CHUNK ((int64_t)sizeof(hx_floats))

typedef union chunk {
    uint8_t bytes[CHUNK];
    uint16_t halves[CHUNK];
    uint32_t words[CHUNK];
    uint64_t longs[CHUNK];
} chunk;

typedef struct loop {
    void *out;
    int64_t count;
    const void *in[HX_MAX_OPERANDS];
    int64_t masks[HX_MAX_OPERANDS]; /* and-ed with each index: 0 for an operand that is one chunk of equal elements */
} loop;

#define OPERAND(type, which) ((const type *)l.in[which] + (at & l.masks[which]))
#define STEP(type, other) (CHUNK / (int64_t)HX_MIN(sizeof(type), sizeof(other)))
#define FOR_EACH_STEP(step) for (int64_t at = 0; at < l.count; at += (step))

/* Runs the statements on each element `k` of the step that starts at `at`, and stores `formula`. */
#define LOOP(result, type, formula, ...)                              \
    FOR_EACH_STEP(STEP(result, type)) {                               \
        HX_INDEPENDENT for (int k = 0; k < STEP(result, type); k++) { \
            __VA_ARGS__;                                              \
            ((result *)l.out + at)[k] = (result)(formula);            \
        }                                                             \
    }                                                                 \
    break
#define UNARY(result, type, formula) LOOP(result, type, formula, const type x = OPERAND(type, 0)[k])
#define BINARY(result, type, formula) \
    LOOP(result, type, formula, const type x = OPERAND(type, 0)[k], y = OPERAND(type, 1)[k])

#define PAIR(first, second) ((int)(first) * 16 + (int)(second))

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
static void truncate_floats(loop l, bool is_wide) {
    FOR_EACH_STEP(HX_LANES) {
        const hx_floats x = hx_load(OPERAND(float, 0));
        if (hx_any(hx_is_nan(hx_select(hx_less(hx_abs(x), hx_splat(0x1p31F)), x, hx_splat(NAN))))) {
            hx_convert(is_wide ? HX_I64 : HX_I32, (int32_t *)l.out + (at << is_wide), HX_F32, OPERAND(float, 0),
                       HX_LANES);
            continue;
        }
        const hx_ints whole = __builtin_convertvector(x, hx_ints);
        if (is_wide)
            hx_store_widened((int64_t *)l.out + at, whole);
        else
            memcpy((int32_t *)l.out + at, &whole, sizeof whole);
    }
}

static void cast(hx_dtype from, hx_dtype to, loop l) {
    switch (PAIR(from, to == HX_I8 ? HX_U8 : to == HX_U16 ? HX_I16 : to)) {
    case PAIR(HX_F32, HX_F16):
        FOR_EACH_STEP(HX_LANES) hx_store_f16((uint16_t *)l.out + at, hx_load(OPERAND(float, 0)));
        break;
    case PAIR(HX_F16, HX_F32):
        FOR_EACH_STEP(HX_LANES) hx_store((float *)l.out + at, hx_load_f16(OPERAND(uint16_t, 0)));
        break;
    case PAIR(HX_F32, HX_I32):
    case PAIR(HX_F32, HX_I64): truncate_floats(l, to == HX_I64); break;
    case PAIR(HX_F32, HX_BF16): UNARY(uint16_t, uint32_t, to_bfloat16(x));
    case PAIR(HX_BF16, HX_F32): UNARY(uint32_t, uint16_t, (uint32_t)x << 16);
    case PAIR(HX_F32, HX_BOOL): UNARY(uint8_t, float, x != 0);
    case PAIR(HX_F32, HX_F64): UNARY(double, float, x);
    case PAIR(HX_F64, HX_F32): UNARY(float, double, x);
    case PAIR(HX_F64, HX_BOOL): UNARY(uint8_t, double, x != 0);
    case PAIR(HX_F64, HX_I64): UNARY(int64_t, double, to_int64(x));
    case PAIR(HX_BOOL, HX_U8):
    case PAIR(HX_U8, HX_BOOL): UNARY(uint8_t, uint8_t, x != 0);
    case PAIR(HX_BOOL, HX_F32): UNARY(float, uint8_t, (uint8_t)HX_MIN(x, 1));
    case PAIR(HX_BOOL, HX_I32): UNARY(int32_t, uint8_t, (uint8_t)HX_MIN(x, 1));
    case PAIR(HX_BOOL, HX_I64): UNARY(int64_t, uint8_t, (uint8_t)HX_MIN(x, 1));
    case PAIR(HX_U8, HX_F32): UNARY(float, uint8_t, x);
    case PAIR(HX_U8, HX_I32): UNARY(int32_t, uint8_t, x);
    case PAIR(HX_I8, HX_I32): UNARY(int32_t, int8_t, x);
    case PAIR(HX_I16, HX_I32): UNARY(int32_t, int16_t, x);
    case PAIR(HX_U16, HX_I32): UNARY(int32_t, uint16_t, x);
    case PAIR(HX_I32, HX_BOOL): UNARY(uint8_t, int32_t, x != 0);
    case PAIR(HX_I32, HX_U8): UNARY(uint8_t, int32_t, x);
    case PAIR(HX_I32, HX_I16): UNARY(uint16_t, int32_t, x);
    case PAIR(HX_I32, HX_I64): UNARY(int64_t, int32_t, x);
    case PAIR(HX_I32, HX_F32): UNARY(float, int32_t, x);
    case PAIR(HX_I32, HX_F64): UNARY(double, int32_t, x);
    case PAIR(HX_I64, HX_BOOL): UNARY(uint8_t, int64_t, x != 0);
    case PAIR(HX_I64, HX_I32): UNARY(uint32_t, int64_t, x);
    case PAIR(HX_I64, HX_F32): UNARY(float, int64_t, to_double(x));
    case PAIR(HX_I64, HX_F64): UNARY(double, int64_t, to_double(x));
    default: break;
    }
}

#define CHOOSE(type) \
    LOOP(type, uint8_t, OPERAND(uint8_t, 0)[k] ? x : y, const type x = OPERAND(type, 1)[k], y = OPERAND(type, 2)[k])

static void choose(size_t size, loop l) {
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
    FOR_EACH_STEP(CHUNK / 4) {
        for (int k = 0; k < CHUNK / 4; k++)
            bits |= (OPERAND(uint64_t, 0)[k] + (1U << 30)) | (OPERAND(uint64_t, 1)[k] + (1U << 30));
    }
    return bits >> 31 == 0;
}

static void divide(hx_dtype dtype, bool is_remainder, loop l) {
    enum { NARROW, SMALL, WIDE };
    switch (dtype == HX_I32 ? NARROW : are_small(l) ? SMALL : WIDE) {
    case NARROW: BINARY(int32_t, int32_t, divide_int32(x, y, is_remainder));
    case SMALL:
        LOOP(int64_t, int32_t, divide_int32(x, y, is_remainder), const int32_t x = (int32_t)OPERAND(int64_t, 0)[k],
             y = (int32_t)OPERAND(int64_t, 1)[k]);
    default: BINARY(int64_t, int64_t, divide_int64(x, y, is_remainder));
    }
}

#define ORDERED_CASES(dtype, type)                             \
    case PAIR(HX_OP_LT, dtype): BINARY(uint8_t, type, x < y);  \
    case PAIR(HX_OP_LE, dtype): BINARY(uint8_t, type, x <= y); \
    case PAIR(HX_OP_EQ, dtype): BINARY(uint8_t, type, x == y)

#define INTEGER_CASES(dtype, type, unsigned_type)                                  \
    case PAIR(HX_OP_ADD, dtype): BINARY(unsigned_type, unsigned_type, x + y);      \
    case PAIR(HX_OP_SUB, dtype): BINARY(unsigned_type, unsigned_type, x - y);      \
    case PAIR(HX_OP_MUL, dtype): BINARY(unsigned_type, unsigned_type, 1U * x * y); \
    case PAIR(HX_OP_BIT_AND, dtype): BINARY(type, type, x &y);                     \
    case PAIR(HX_OP_BIT_OR, dtype): BINARY(type, type, x | y);                     \
    case PAIR(HX_OP_BIT_XOR, dtype): BINARY(type, type, x ^ y);                    \
    case PAIR(HX_OP_MIN, dtype): BINARY(type, type, HX_MIN(x, y));                 \
    case PAIR(HX_OP_MAX, dtype): BINARY(type, type, HX_MAX(x, y)); ORDERED_CASES(dtype, type)

/* These pass NaN on. */
#define LESSER(x, y) ((((x) < (y)) | ((x) != (x))) ? (x) : (y))
#define GREATER(x, y) ((((x) > (y)) | ((x) != (x))) ? (x) : (y))

static void compute(const struct hx_typed_map *map, loop l) {
    const double lowest = map->op == HX_OP_CLAMP ? map->attr->clamp.lowest : 0;
    const double highest = map->op == HX_OP_CLAMP ? map->attr->clamp.highest : 0;
    switch (PAIR(map->op, map->from == HX_I8 ? HX_U8 : map->from == HX_U16 ? HX_I16 : map->from)) {
        INTEGER_CASES(HX_U8, uint8_t, uint8_t);
        INTEGER_CASES(HX_I16, int16_t, uint16_t);
        INTEGER_CASES(HX_I32, int32_t, uint32_t);
        INTEGER_CASES(HX_I64, int64_t, uint64_t);
        ORDERED_CASES(HX_F32, float);
        ORDERED_CASES(HX_F64, double);
    case PAIR(HX_OP_ABS, HX_I32): UNARY(uint32_t, int32_t, x < 0 ? 0 - (uint32_t)x : (uint32_t)x);
    case PAIR(HX_OP_ABS, HX_I64): UNARY(uint64_t, int64_t, x < 0 ? 0 - (uint64_t)x : (uint64_t)x);
    case PAIR(HX_OP_POW, HX_I64): BINARY(int64_t, int64_t, hx_int_binary(HX_OP_POW, x, y));
    case PAIR(HX_OP_MIN, HX_BOOL):
    case PAIR(HX_OP_BIT_AND, HX_BOOL): BINARY(uint8_t, uint8_t, (x != 0) & (y != 0));
    case PAIR(HX_OP_MAX, HX_BOOL):
    case PAIR(HX_OP_BIT_OR, HX_BOOL): BINARY(uint8_t, uint8_t, (x | y) != 0);
    case PAIR(HX_OP_BIT_XOR, HX_BOOL): BINARY(uint8_t, uint8_t, (x != 0) ^ (y != 0));
    case PAIR(HX_OP_EQ, HX_BOOL): BINARY(uint8_t, uint8_t, (x == 0) ^ (y != 0));
    case PAIR(HX_OP_LT, HX_BOOL): BINARY(uint8_t, uint8_t, (x == 0) & (y != 0));
    case PAIR(HX_OP_LE, HX_BOOL): BINARY(uint8_t, uint8_t, (x == 0) | (y != 0));
    case PAIR(HX_OP_ABS, HX_F64): UNARY(double, double, fabs(x));
    case PAIR(HX_OP_SQRT, HX_F64): UNARY(double, double, sqrt(x));
    case PAIR(HX_OP_CLAMP, HX_F64):
        LOOP(double, double, y > highest ? highest : y, const double x = OPERAND(double, 0)[k],
             y = x < lowest ? lowest : x);
    case PAIR(HX_OP_ADD, HX_F64): BINARY(double, double, x + y);
    case PAIR(HX_OP_SUB, HX_F64): BINARY(double, double, x - y);
    case PAIR(HX_OP_MUL, HX_F64): BINARY(double, double, x *y);
    case PAIR(HX_OP_DIV, HX_F64): BINARY(double, double, x / y);
    case PAIR(HX_OP_MIN, HX_F64): BINARY(double, double, LESSER(x, y));
    case PAIR(HX_OP_MAX, HX_F64): BINARY(double, double, GREATER(x, y));
    default: divide(map->from, map->op == HX_OP_REM, l);
    }
}

static __attribute__((noinline)) void run_loop(const struct hx_typed_map *map, const loop *l) {
    if (map->op == HX_OP_CAST)
        cast(map->from, map->to, *l);
    else if (map->op == HX_OP_WHERE)
        choose(hx_dtype_size(map->to), *l);
    else
        compute(map, *l);
}

/* Eight bytes that hold copies of an element. */
HX_INLINE uint64_t repeated(const void *element, size_t size) {
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        uint64_t whole;
    } x;
    switch (size) {
    case 1: memcpy(&x, element, 1); return x.byte * UINT64_C(0x0101010101010101);
    case 2: memcpy(&x, element, 2); return x.half * UINT64_C(0x0001000100010001);
    case 4: memcpy(&x, element, 4); return x.word * UINT64_C(0x0000000100000001);
    default: memcpy(&x, element, 8); return x.whole;
    }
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
    const size_t size = hx_dtype_size(map->from);
    chunk staged[HX_MAX_OPERANDS], result;
    loop body = {map->out, (int64_t)whole}, tail = {&result, CHUNK, {&staged[0], &staged[1], &staged[2]}, {-1, -1, -1}};
    for (int i = 0; i < HX_MAX_OPERANDS && map->in[i].data; i++) {
        const hx_operand in = map->in[i];
        const size_t bytes = map->op == HX_OP_WHERE && i == 0 ? 1 : size;
        body.in[i] = in.repeats ? &staged[i] : in.data;
        body.masks[i] = in.repeats ? 0 : -1;
        if (in.repeats || left) fill_chunk(&staged[i], repeated(in.data, bytes), bytes);
        if (!in.repeats && left) memcpy(&staged[i], (const char *)in.data + whole * bytes, left * bytes);
    }
    if (whole) run_loop(map, &body);
    if (!left) return;
    run_loop(map, &tail);
    memcpy((char *)map->out + whole * hx_dtype_size(map->to), &result, left * hx_dtype_size(map->to));
}

/* The first loop is vectorized, since its length is a multiple of the lanes. */
#define REDUCE(type, start, formula)                                               \
    for (int64_t row = 0; row < r.rows; row++) {                                   \
        const type *in = (const type *)r.in + row * r.columns;                     \
        const int64_t whole = r.columns & -STEP(type, type);                       \
        type total = start;                                                        \
        for (int64_t i = 0; i < whole; i++) total = formula(total, in[i]);         \
        for (int64_t i = whole; i < r.columns; i++) total = formula(total, in[i]); \
        ((type *)r.out)[row] = total;                                              \
    }                                                                              \
    break
#define PLUS(x, y) ((x) + (y))

void HX_ENTRY(reduce_typed_rows)(const struct hx_typed_rows *rows) {
    const struct hx_typed_rows r = *rows;
    switch (PAIR(r.op, r.dtype)) {
    case PAIR(HX_OP_MIN, HX_U8): REDUCE(uint8_t, in[0], HX_MIN);
    case PAIR(HX_OP_MAX, HX_U8): REDUCE(uint8_t, in[0], HX_MAX);
    case PAIR(HX_OP_ADD, HX_I32): REDUCE(uint32_t, 0, PLUS);
    case PAIR(HX_OP_MIN, HX_I32): REDUCE(int32_t, in[0], HX_MIN);
    case PAIR(HX_OP_MAX, HX_I32): REDUCE(int32_t, in[0], HX_MAX);
    case PAIR(HX_OP_ADD, HX_I64): REDUCE(uint64_t, 0, PLUS);
    case PAIR(HX_OP_MIN, HX_I64): REDUCE(int64_t, in[0], HX_MIN);
    case PAIR(HX_OP_MAX, HX_I64): REDUCE(int64_t, in[0], HX_MAX);
    case PAIR(HX_OP_MIN, HX_F64): REDUCE(double, in[0], LESSER);
    case PAIR(HX_OP_MAX, HX_F64): REDUCE(double, in[0], GREATER);
    default: {
        const hx_op op = r.op == HX_OP_ADD ? HX_OP_SUM : r.op == HX_OP_MIN ? HX_OP_AMIN : HX_OP_AMAX;
        HX_ENTRY(reduce_rows)(&(hx_reduction){op, {r.in, r.columns}, r.rows, r.columns, NULL, 1, r.out});
    }
    }
}

/* Copies or fills contiguous rows of at least `piece` bytes. A row's last piece overlaps the one before it. */
HX_INLINE void copy_pieces(struct hx_typed_copy c, size_t piece) {
    typedef uint64_t longs __attribute__((vector_size(32)));
    const int64_t last = c.columns * c.size - (int64_t)piece;
    for (; c.rows > 0; c.rows--, c.to += c.to_steps[0], c.from += c.from_steps[0]) {
        if (c.from_steps[1] == 0) {
            const longs pattern = (longs){0} + repeated(c.from, (size_t)c.size);
            for (int64_t at = 0; at < last; at += (int64_t)piece) memcpy(c.to + at, &pattern, piece);
            memcpy(c.to + last, &pattern, piece);
        } else {
            for (int64_t at = 0; at < last; at += (int64_t)piece) memcpy(c.to + at, c.from + at, piece);
            memcpy(c.to + last, c.from + last, piece);
        }
    }
}

/* Copies one element at a time, with the longer side in the inner loop. */
HX_INLINE void copy_elements(const struct hx_typed_copy *c, size_t size) {
    const bool by_row = c->columns >= HX_MIN(c->rows, 16);
    const int64_t lines = by_row ? c->rows : c->columns, count = by_row ? c->columns : c->rows;
    const int64_t to_step = c->to_steps[by_row], from_step = c->from_steps[by_row];
    for (int64_t line = 0; line < lines; line++) {
        char *to = c->to + line * c->to_steps[!by_row];
        const char *from = c->from + line * c->from_steps[!by_row];
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_step, from + i * from_step, size);
    }
}

void HX_ENTRY(copy_typed)(const struct hx_typed_copy *c) {
    const bool has_runs = c->to_steps[1] == c->size && (c->from_steps[1] == 0 || c->from_steps[1] == c->size);
    const int64_t run_bytes = has_runs ? c->columns * c->size : 0;
    if (run_bytes >= 32)
        copy_pieces(*c, 32);
    else if (run_bytes >= 8)
        copy_pieces(*c, 8);
    else if (c->size == 1)
        copy_elements(c, 1);
    else if (c->size == 2)
        copy_elements(c, 2);
    else if (c->size == 4)
        copy_elements(c, 4);
    else
        copy_elements(c, 8);
}
