#include "hxp/writer/compact.h"

const hx_quant *hx_compact_encoding(hx_arena *arena, const hx_type *type) {
    const hx_quant *quant = type->quant;
    bool packs = hx_can_pack(type) && !quant->is_packed;
    bool splits = quant->block && !quant->channel_blocks && quant->scales && quant->scale_count;
    if (!packs && !splits) return quant;
    hx_quant *compact = hx_arena_copy(arena, quant, 1, sizeof *quant);
    if (!compact) return NULL;
    compact->is_packed |= packs;
    if (!splits) return compact;

    size_t channels = (size_t)type->shape.dims[0];
    float *units = HX_NEW(arena, float, channels);
    uint8_t *multipliers = HX_NEW(arena, uint8_t, quant->scale_count);
    if (!units || !multipliers) return NULL;
    if (hx_split_block_scales(quant, channels, 0, units, multipliers)) {
        compact->scales = units;
        compact->multipliers = multipliers;
        compact->channel_blocks = quant->scale_count / channels;
    }
    return compact;
}

const void *hx_pack_values(hx_arena *arena, const hx_value *constant) {
    size_t pairs = (size_t)hx_count(constant) / 2;
    const uint8_t *values = constant->data;
    uint8_t *packed = HX_NEW(arena, uint8_t, pairs);
    for (size_t i = 0; packed && i < pairs; i++) packed[i] = (uint8_t)((values[2 * i] & 15) | values[2 * i + 1] << 4);
    return packed;
}

hx_status hx_make_plain(hx_ir *ir, hx_value *constant, hx_error *error) {
    const hx_quant *quant = constant->type.quant;
    if (!quant || hx_quant_is_plain(quant)) return HX_OK;
    hx_quant *plain = HX_NEW(&ir->arena, hx_quant, 1);
    float *scales = HX_NEW(&ir->arena, float, quant->scale_count);
    if (!plain || !scales) return hx_fail_memory(error);
    *plain = (hx_quant){quant->storage,    quant->bits,        quant->axis, quant->block,
                        quant->zero_point, quant->scale_count, scales};
    hx_read_scales(quant, 0, quant->scale_count, scales);
    if (quant->is_packed) {
        hx_blob *values = hx_blob_create(ir->arena.host, (size_t)hx_count(constant));
        if (!values) return hx_fail_memory(error);
        hx_read_levels(&constant->type, constant->data, 0, values->size, values->data);
        hx_blob_release(constant->blob);
        constant->blob = values;
        constant->data = values->data;
    }
    constant->type.quant = plain;
    return HX_OK;
}
