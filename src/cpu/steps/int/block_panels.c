#include "cpu/steps/int/block_panels.h"

#include <string.h>

#include "base/hash.h"
#include "cpu/steps/f32/decode.h"

enum {
    QUAD = 4,
    MOST_BLOCKS = HX_INTEGER_MAX_DEPTH / HX_BLOCK,
    PIECE = 64 * HX_BLOCK,   /* weights of a column that are unpacked at a time */
    PAGE_OUT_BYTES = 1 << 20 /* a mapped weight is paged out in pieces, so it is never in memory twice */
};

#define LOW_NIBBLES 0x0f0f0f0fU
#define NIBBLE_SIGNS 0x88888888U

/* A column's unit, and the multiplier of each of its blocks. Only for a weight that does not need block scales. */
static void split_scales(const hx_value *weight, int64_t column, float *out_unit, uint8_t multipliers[MOST_BLOCKS]) {
    hx_quant quant = *weight->type.quant;
    size_t count = quant.scale_count / (size_t)hx_dim(weight, 0);
    if (quant.block && !quant.multipliers) {
        quant.scales += (size_t)column * count;
        quant.scale_count = count;
        hx_split_block_scales(&quant, 1, 0, out_unit, multipliers);
        return;
    }
    *out_unit = quant.scales[column];
    if (quant.block)
        memcpy(multipliers, quant.multipliers + (size_t)column * count, count);
    else
        multipliers[0] = 1;
}

bool hx_fits_block_panels(const hx_value *weight) {
    const hx_quant *quant = weight->type.quant;
    if (!hx_is_constant(weight) || !weight->data || hx_rank(weight) != 2 || !hx_has_symmetric_rows(quant)) return false;
    return hx_dim(weight, 1) <= HX_INTEGER_MAX_DEPTH && quant->block % HX_BLOCK == 0;
}

/* Whether the panels need a float for each block. They do not if 4-bit weights have units and multipliers instead. */
static bool needs_block_scales(const hx_value *weight) {
    const hx_quant *quant = weight->type.quant;
    if (!quant->block) return false;
    if (quant->bits != 4) return true;
    return !quant->multipliers && !hx_split_block_scales(quant, (size_t)hx_dim(weight, 0), 0, NULL, NULL);
}

static int64_t block_pitch(const hx_block_panels *layout) {
    return hx_panel_block_bytes(layout->width, layout->nibbles) + layout->scale_bytes;
}

/* Offsets in the packed weights: of a column's unit, of its first quad in a block, and of its multiplier there. */
static int64_t unit_at(const hx_block_panels *layout, int64_t column) {
    return column / layout->width * layout->panel_bytes + column % layout->width * (int64_t)sizeof(float);
}

static int64_t block_at(const hx_block_panels *layout, int64_t column, int64_t block) {
    return unit_at(layout, column) + layout->width * (int64_t)sizeof(float) + block * block_pitch(layout);
}

static int64_t multiplier_after_block(const hx_block_panels *layout, int64_t column) {
    return layout->width * HX_BLOCK / 2 - column % layout->width * (QUAD - 1);
}

static void pack_block(const int8_t *levels, bool nibbles, int64_t pitch, uint8_t *to) {
    uint32_t quads[HX_BLOCK / QUAD];
    memcpy(quads, levels, sizeof quads);
    for (size_t i = 0; i < HX_COUNT(quads); i += 1 + nibbles, to += pitch) {
        uint32_t quad =
            nibbles ? ((quads[i] & LOW_NIBBLES) | (quads[i + 1] & LOW_NIBBLES) << 4) ^ NIBBLE_SIGNS : quads[i];
        memcpy(to, &quad, QUAD);
    }
}

static void pack_column(const hx_block_panels layout, const hx_value *weight, int64_t column, uint8_t *packed) {
    uint8_t multipliers[MOST_BLOCKS], *to = packed + block_at(&layout, column, 0);
    float *unit = (float *)(packed + unit_at(&layout, column));
    *unit = 1;
    if (!layout.scale_bytes) split_scales(weight, column, unit, multipliers);
    const int64_t scale_depth = weight->type.quant->block ? weight->type.quant->block : layout.depth,
                  multiplier_at = multiplier_after_block(&layout, column);
    for (int64_t first = 0; first < layout.depth; first += PIECE) {
        int8_t levels[PIECE + HX_BLOCK];
        int64_t count = HX_MIN(PIECE, layout.depth - first);
        hx_read_levels(&weight->type, weight->data, (size_t)(column * layout.depth + first), (size_t)count, levels);
        memset(levels + count, 0, HX_BLOCK);
        for (int64_t at = 0; at < count; at += HX_BLOCK, to += block_pitch(&layout)) {
            if (layout.scale_bytes)
                hx_read_scales(weight->type.quant, (size_t)((column * layout.depth + first + at) / scale_depth), 1,
                               (float *)(to + block_pitch(&layout) - layout.scale_bytes));
            if (layout.nibbles) {
                pack_block(levels + at, true, layout.width * QUAD, to);
                to[multiplier_at] = layout.scale_bytes ? 1 : multipliers[(first + at) / scale_depth];
            } else {
                pack_block(levels + at, false, layout.width * QUAD, to);
            }
        }
    }
}

static void pack_panels(const void *description, const hx_value *weight, void *packed) {
    const hx_block_panels *layout = description;
    uint8_t *panels = packed;
    if (layout->columns % layout->width)
        memset(panels + layout->columns / layout->width * layout->panel_bytes, 0, (size_t)layout->panel_bytes);
    const int64_t piece = hx_ceil_div(PAGE_OUT_BYTES, layout->depth);
    for (int64_t column = 0; column < layout->columns; column++) {
        pack_column(*layout, weight, column, panels);
        if ((column + 1) % piece) continue;
        size_t column_bytes = hx_bytes(weight) / (size_t)layout->columns;
        hx_blob_page_out(weight->blob, weight->data, (size_t)column * column_bytes);
    }
}

hx_cpu_slot hx_pack_block_panels(hx_cpu_planner *planner, const hx_value *weight, hx_block_panels *out) {
    const hx_quant *quant = weight->type.quant;
    int64_t width = hx_integer_kernels_of(planner)->panel_columns, blocks = hx_ceil_div(hx_dim(weight, 1), HX_BLOCK);
    *out = (hx_block_panels){
        .width = width,
        .columns = hx_dim(weight, 0),
        .depth = hx_dim(weight, 1),
        .blocks = blocks,
        .nibbles = quant->bits == 4,
        .scale_bytes = needs_block_scales(weight) ? width * (int64_t)sizeof(float) : 0,
        .scales_hash = hx_scales_hash(quant),
    };
    out->panel_bytes = width * (int64_t)sizeof(float) + blocks * block_pitch(out);
    size_t bytes = (size_t)(hx_ceil_div(out->columns, width) * out->panel_bytes);
    return hx_cpu_pack(planner, &(hx_cpu_packing){weight, bytes, pack_panels, out, sizeof *out});
}

void hx_read_panel_column(const hx_block_panels *layout, const uint8_t *packed, int64_t column, float *reals) {
    const float unit = *(const float *)(packed + unit_at(layout, column));
    const int64_t pitch = layout->width * QUAD;
    for (int64_t first = 0; first < layout->depth; first += HX_BLOCK) {
        const uint8_t *block = packed + block_at(layout, column, first / HX_BLOCK);
        float scale = layout->nibbles ? unit * (float)block[multiplier_after_block(layout, column)] : unit;
        if (layout->scale_bytes) scale = *(const float *)(block + block_pitch(layout) - layout->scale_bytes);
        for (int64_t i = 0; i < HX_MIN(HX_BLOCK, layout->depth - first); i++) {
            int64_t quad = i / QUAD;
            int level = layout->nibbles ? (block[quad / 2 * pitch + i % QUAD] >> quad % 2 * 4 & 15) - 8
                                        : (block[quad * pitch + i % QUAD] ^ 128) - 128;
            reals[first + i] = (float)level * scale;
        }
    }
}
