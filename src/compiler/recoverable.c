#include "compiler/recoverable.h"

#include "hxp/writer/compact.h"
#include "ir/constant.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "quantize/weights.h"

#define LARGEST_REPEATED_CONSTANT_BYTES 16384

/* Indexes the graph's large constants by their hashes. `seen` has the addresses of those that need no hashing again. */
static hx_status index_by_content(const hx_graph *graph, hx_table *seen, hx_table *index, hx_error *error) {
    for (size_t i = 0; i < graph->value_count; i++) {
        hx_value *value = graph->values[i];
        if (!hx_is_constant(value) || !value->blob || hx_bytes(value) <= LARGEST_REPEATED_CONSTANT_BYTES) continue;
        const void *data = hx_held_data(value);
        uint64_t address = hx_hash((const void *)&data, sizeof data, hx_bytes(value));
        if (hx_table_get(seen, address)) continue;
        if (!hx_table_put(seen, address, value) ||
            !hx_table_put(index, hx_hash_paging_out(value->blob, data, hx_held_bytes(value), 0), value))
            return hx_fail_memory(error);
    }
    return HX_OK;
}

/* Optimizes a copy of the graph, and indexes the constants of both. The copy is optimized as if every node ran on the
 * NPU, since the debugger does not know which nodes were kept off it. Destroy *out_optimized even if this fails. */
static hx_status index_rebuildable(const hx_graph *simplified, const hx_optimize_options *options, hx_table *index,
                                   hx_graph **out_optimized, hx_error *error) {
    hx_table seen = {.arena = index->arena};
    HX_TRY(index_by_content(simplified, &seen, index, error));
    if (!options->precision) return HX_OK;
    hx_choices choices = {options->choices->selected};
    HX_TRY(hx_rewrite(simplified, &(hx_rewriter){0}, out_optimized, error));
    HX_TRY(hx_optimize(out_optimized, &(hx_optimize_options){&choices, options->precision}, error));
    return index_by_content(*out_optimized, &seen, index, error);
}

hx_status hx_note_recoverable(hx_module *module, const hx_graph *simplified, const hx_optimize_options *options,
                              hx_error *error) {
    module->recoverable.arena = &module->ir.arena;
    hx_graph *optimized = NULL;
    hx_status status = index_rebuildable(simplified, options, &module->recoverable, &optimized, error);
    hx_graph_destroy(optimized);
    return status;
}

static hx_status fail_skew(hx_error *error) {
    return hx_fail(error, HX_VERSION_SKEW,
                   "the model no longer gives the program's NPU weights, as happens when another release of hexcast "
                   "compiled it: compile it again");
}

static hx_status round_again(const hx_ir *ir, hx_value *value, const hx_table *index, hx_error *error) {
    size_t size = hx_bytes(value);
    for (size_t i = 0; i < ir->roundings.count; i++) {
        const hx_rounding *rounding = &ir->roundings.items[i];
        const hx_value *source = hx_table_get(index, rounding->source_hash);
        if (rounding->rounded_hash != value->content_hash || rounding->count != (int64_t)size) continue;
        if (!source || !hx_quant_is_plain(rounding->quant) || hx_bytes(source) != size * sizeof(float)) continue;
        value->blob = hx_repeat_rounding(ir->arena.host, rounding, source);
        if (!value->blob) return hx_fail_memory(error);
        value->data = value->blob->data;
        return hx_hash(value->data, size, 0) == value->content_hash ? HX_OK : fail_skew(error);
    }
    return fail_skew(error);
}

static hx_status fill_in(const hx_graph *body, const hx_table *index, hx_error *error) {
    for (size_t i = 0; i < body->value_count; i++) {
        hx_value *value = body->values[i];
        if (!hx_is_constant(value)) continue;
        if (value->type.quant && !value->type.quant->scales) return fail_skew(error);
        const hx_value *found = hx_table_get(index, value->content_hash);
        if (hx_held_data(value)) {
            HX_TRY(hx_make_plain(body->ir, value, error));
        } else if (found && hx_bytes(found) == hx_bytes(value) && (found->data || value->type.dtype == HX_F32)) {
            value->data = found->data;
            value->narrow_data = found->narrow_data;
            value->narrow_dtype = found->narrow_dtype;
            value->blob = hx_blob_retain(found->blob);
        } else {
            HX_TRY(round_again(body->ir, value, index, error));
        }
    }
    return HX_OK;
}

hx_status hx_recover_constants(hx_graph *loaded, const hx_graph *imported, const hx_optimize_options *options,
                               hx_error *error) {
    if (loaded->ir->bodies.count == 0) return HX_OK;
    hx_arena arena = {.host = hx_graph_host(loaded)};
    hx_table index = {.arena = &arena};
    hx_graph *simplified, *optimized = NULL;
    HX_TRY(hx_rewrite(imported, &(hx_rewriter){0}, &simplified, error));
    hx_status status = hx_simplify(&simplified, error);
    if (status == HX_OK) status = index_rebuildable(simplified, options, &index, &optimized, error);
    for (size_t i = 0; i < loaded->node_count && status == HX_OK; i++)
        if (hx_partition_body(loaded->nodes[i])) status = fill_in(loaded->nodes[i]->opaque->body, &index, error);
    hx_graph_destroy(optimized);
    hx_graph_destroy(simplified);
    hx_arena_free(&arena);
    return status;
}
