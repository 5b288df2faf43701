#include "quantize/adopt_grid.h"

#include "quantize/rules.h"

/* In a shorter run, a scale for each block would save nothing. */
#define SHORTEST_BLOCK 8
#define SHORTEST_STEPPED_BLOCK 16
/* A layer with fewer inputs may have 8-bit weights that happen to be small. */
#define SHORTEST_4_BIT_ROW 16

bool hx_has_4_bit_form(const hx_node *layer) {
    const hx_value *weight = layer->in[1];
    bool is_plain = layer->op == HX_OP_LINEAR || (layer->op == HX_OP_CONV && layer->attr.window.groups == 1);
    return is_plain && hx_count(weight) >= SHORTEST_4_BIT_ROW * hx_dim(weight, 0);
}

unsigned hx_grids_for(const hx_node *layer, bool is_for_npu) {
    unsigned forms = hx_has_4_bit_form(layer) ? HX_4_BIT_GRIDS : 0;
    if (!is_for_npu) return forms | HX_ANY_BLOCKS | HX_SHARED_ZERO_POINT;
    return forms && hx_is_matrix_product(layer) ? forms | HX_STEPPED_BLOCKS : forms;
}

typedef struct block_grid {
    float scale; /* 0 if the block is all zeros */
    float shift; /* is taken from each level, so that it fits the storage */
} block_grid;

typedef struct search {
    const float *numbers;
    int64_t rows, length, block;
    int bits;
    bool may_negate, may_shift, may_share;
    bool shifts;     /* some block has needed it */
    hx_range levels; /* of all the blocks so far, before any shift */
} search;

static bool are_multiples(const float *numbers, int64_t count, float scale, bool exactly) {
    for (int64_t i = 0; i < count; i++) {
        float level = rintf(numbers[i] / scale);
        if (exactly ? level * scale != numbers[i] : !hx_is_on_level(numbers[i], level, scale)) return false;
    }
    return true;
}

/* The largest scale of which all the numbers are multiples, with no more than `steps` between any two or 0. It is 0 if
 * there is none. */
static float common_divisor(const float *numbers, int64_t count, hx_range range, float steps) {
    float least = INFINITY;
    for (int64_t i = 0; i < count; i++)
        least = numbers[i] != 0 && fabsf(numbers[i]) < least ? fabsf(numbers[i]) : least;
    for (int level = 1; (float)level * (hx_range_span(range) / least) < steps + 0.5f; level++) {
        const float scale = least / (float)level;
        if (!isnormal(scale)) return 0;
        if (are_multiples(numbers, count, scale, true)) return scale;
        if (!are_multiples(numbers, count, scale, false)) continue;
        /* Dividing may have missed the scale's last bit. */
        const float above = nextafterf(scale, INFINITY), below = nextafterf(scale, 0);
        if (are_multiples(numbers, count, above, true)) return above;
        return are_multiples(numbers, count, below, true) ? below : scale;
    }
    return 0;
}

/* A block of 4 bits whose zero point is a float, as in HQQ and tinygemm, is evenly spaced from its least number on. */
static bool fit_any_zero_point(search *s, const float *numbers, block_grid *out) {
    const hx_range range = hx_range_of(numbers, (size_t)s->block);
    const float tolerance = 0x1p-20f * hx_range_peak(range);
    for (int steps = 15; s->may_shift && s->bits == 4 && steps > 0; steps--) {
        const float scale = (range.highest - range.lowest) / (float)steps;
        int64_t i = 0;
        while (i < s->block && fabsf(remainderf(numbers[i] - range.lowest, scale)) <= tolerance) i++;
        if (i < s->block || !isnormal(scale) || scale < 256 * tolerance) continue;
        *out = (block_grid){scale, range.lowest / scale + 8};
        return s->shifts = true;
    }
    return false;
}

static bool fit_block(search *s, const float *numbers, block_grid *out) {
    const hx_range range = hx_range_with_zero(hx_range_of(numbers, (size_t)s->block));
    const float half = (float)(1 << (s->bits - 1));
    *out = (block_grid){0};
    if (hx_range_span(range) == 0) return are_multiples(numbers, s->block, 1, true);
    out->scale = common_divisor(numbers, s->block, range, 2 * half - 1);
    if (out->scale == 0) return fit_any_zero_point(s, numbers, out);
    const float lowest = rintf(range.lowest / out->scale), highest = rintf(range.highest / out->scale);
    s->levels = hx_range_union(s->levels, (hx_range){lowest, highest});
    if (lowest >= -half && highest < half) return true;
    if (s->may_negate && s->block < s->length && lowest > -half && highest <= half) {
        out->scale = -out->scale;
        return true;
    }
    out->shift = highest >= half ? highest - half + 1 : lowest + half;
    s->shifts = true;
    return s->may_shift || (s->may_share && s->block == s->length && hx_range_span(s->levels) < 2 * half);
}

/* Gives a block of zeros its row's largest scale, which HTP takes. False if `needs_steps` and the row has none. */
static bool settle_row(block_grid *blocks, int64_t count, bool needs_steps) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(blocks[i].scale));
    if (largest == 0) largest = 0x1p-14f;
    for (int64_t i = 0; i < count; i++) {
        if (blocks[i].scale == 0) blocks[i].scale = largest;
        float steps = blocks[i].scale / largest * HX_BLOCK_STEPS;
        if (needs_steps && !(steps > 0.5f && fabsf(steps - rintf(steps)) < 1e-4f)) return false;
    }
    return true;
}

static bool fit_rows(search *s, bool needs_steps, block_grid *blocks) {
    const int64_t count = s->length / s->block;
    s->shifts = false;
    s->levels = (hx_range){0, 0};
    for (int64_t row = 0; row < s->rows; row++, blocks += count) {
        for (int64_t i = 0; i < count; i++)
            if (!fit_block(s, s->numbers + row * s->length + i * s->block, blocks + i)) return false;
        if (!settle_row(blocks, count, needs_steps)) return false;
    }
    return !s->shifts || s->may_shift || hx_range_span(s->levels) < (float)(1 << s->bits);
}

/* Tries the fewest bits first, and for those the longest blocks. */
static bool find_grid(search *s, unsigned forms, block_grid *blocks) {
    for (s->bits = forms & HX_4_BIT_GRIDS ? 4 : 8; s->bits <= (forms & HX_NO_8_BIT_GRIDS ? 4 : 8); s->bits *= 2) {
        int64_t multiple = forms & HX_ANY_BLOCKS                       ? SHORTEST_BLOCK
                           : forms & HX_STEPPED_BLOCKS && s->bits == 4 ? SHORTEST_STEPPED_BLOCK
                                                                       : s->length;
        for (s->block = s->length; s->block > 0; s->block = (s->block - 1) / multiple * multiple)
            if (s->length % s->block == 0 && fit_rows(s, !(forms & HX_ANY_BLOCKS), blocks)) return true;
    }
    return false;
}

static hx_value *store(hx_builder *b, const hx_value *weight, const search *s, const block_grid *blocks) {
    const size_t count = (size_t)(hx_count(weight) / s->block);
    hx_quant *quant = HX_NEW(&b->ir->arena, hx_quant, 1);
    float *scales = HX_NEW(&b->ir->arena, float, count);
    if (!quant || !scales) return hx_builder_fail_memory(b);
    for (size_t i = 0; i < count; i++) scales[i] = blocks[i].scale;
    *quant = (hx_quant){HX_I8, s->bits, 0, s->block < s->length ? s->block : 0, 0, count, scales};
    if (s->shifts && !s->may_shift) quant->zero_point = -(1 << (s->bits - 1)) - (int32_t)s->levels.lowest;
    void *levels;
    hx_value *stored = hx_new_constant(b, (hx_type){HX_I8, weight->type.shape, quant}, &levels);
    for (int64_t i = 0, at = 0; levels && i < (int64_t)count; i++)
        for (const int64_t end = at + s->block; at < end; at++) {
            float shift = s->may_shift ? blocks[i].shift : (float)-quant->zero_point;
            ((int8_t *)levels)[at] = (int8_t)rintf(s->numbers[at] / blocks[i].scale - shift);
        }
    return stored;
}

hx_value *hx_store_on_grid(hx_builder *b, const hx_value *weight, unsigned forms, hx_value **out_offsets) {
    if (out_offsets) *out_offsets = NULL;
    if (!hx_is_constant(weight) || !hx_is_float32(weight) || !weight->data || !hx_count(weight)) return NULL;
    search s = {weight->data,
                hx_dim(weight, 0),
                hx_count(weight) / hx_dim(weight, 0),
                .may_negate = forms & HX_ANY_BLOCKS,
                .may_shift = out_offsets != NULL,
                .may_share = forms & HX_SHARED_ZERO_POINT};
    hx_arena scratch = {.host = b->arena.host};
    block_grid *blocks = HX_NEW(&scratch, block_grid, (size_t)(s.rows * hx_ceil_div(s.length, SHORTEST_BLOCK)));
    if (!blocks) return hx_builder_fail_memory(b);
    hx_value *stored = find_grid(&s, forms, blocks) ? store(b, weight, &s, blocks) : NULL;
    if (stored && s.shifts && out_offsets) {
        void *offsets;
        *out_offsets = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(s.rows, s.length / s.block)}, &offsets);
        for (int64_t i = 0; offsets && i < hx_count(*out_offsets); i++)
            ((float *)offsets)[i] = blocks[i].shift * blocks[i].scale;
    }
    hx_arena_free(&scratch);
    return stored;
}
