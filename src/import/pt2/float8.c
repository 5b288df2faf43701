#include "import/pt2/float8.h"

#include <math.h>
#include <string.h>

#include "import/core/importer.h"

static uint16_t as_float16(hx_float8 format, unsigned byte) {
    if (format == HX_FLOAT8_E5M2) return (uint16_t)(byte << 8);
    const unsigned exponent = byte >> 3 & 15, fraction = byte & 7;
    float magnitude = exponent ? ldexpf((float)(8 + fraction), (int)exponent - 10) : ldexpf((float)fraction, -9);
    return hx_f32_to_f16((byte & 127) == 127 ? NAN : byte & 128 ? -magnitude : magnitude);
}

hx_status hx_widen_float8(hx_unpacked *owner, hx_float8 format, hx_stored *stored, hx_error *error) {
    const hx_span bytes = stored->storage->contents;
    /* So that many small views cannot each copy one large storage. */
    if (!hx_shape_is_valid(&stored->type.shape) || (uint64_t)hx_shape_count(&stored->type.shape) != bytes.size) {
        stored->problem = "is a view of a float8 tensor; clone it before export";
        return HX_OK;
    }
    hx_zip_entry *entry = hx_arena_copy(&owner->arena, stored->storage, 1, sizeof *entry);
    hx_blob *blob = entry ? hx_blob_create(owner->arena.host, 2 * bytes.size) : NULL;
    if (!blob || !HX_PUSH(&owner->arena, &owner->inflated, blob)) {
        hx_blob_release(blob);
        return hx_fail_memory(error);
    }
    uint16_t halves[256];
    for (unsigned byte = 0; byte < HX_COUNT(halves); byte++) halves[byte] = as_float16(format, byte);
    for (size_t i = 0; i < bytes.size; i++) ((uint16_t *)blob->data)[i] = halves[bytes.data[i]];
    entry->size = blob->size;
    entry->contents = (hx_span){blob->data, blob->size, blob};
    stored->storage = entry;
    stored->type.dtype = HX_F16;
    hx_stored_check(stored);
    return HX_OK;
}

static void admit(const hx_argument *argument) {
    hx_declared *value = argument->kind == HX_ARGUMENT_VALUE ? argument->value : NULL;
    if (value && value->unsupported && value->sizes && strcmp(value->unsupported, "float8") == 0)
        value->unsupported = NULL;
}

void hx_admit_float8_weights(hx_exported *exported) {
    static const char views[] =
        "aten.t.* aten.transpose.* aten.permute.* aten.view.default aten.reshape.* aten.slice.*";
    const hx_exported_graph *graph = &exported->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        if (exported->inputs[i].kind != HX_PORT_USER) admit(&graph->inputs.items[i]);
    for (const hx_exported_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->outputs.count == 1 && node->outputs.items->kind == HX_ARGUMENT_VALUE &&
            node->outputs.items->value->unsupported && hx_matches_one(views, node->source->op))
            admit(node->outputs.items);
}
