/* Packs a plan's weights into one block of memory, in the order of their first use. */
#include <string.h>

#include "base/pages.h"
#include "cpu/plan.h"
#include "cpu/planner.h"
#include "ir/constant.h"

#define MAPPED_RUN_BYTES ((size_t)2 << 20)
#define SMALL_CONSTANT_BYTES 32768

static uint64_t packing_key(const hx_cpu_packing *packing) {
    return hx_hash(packing->layout, packing->layout_size,
                   (uintptr_t)hx_held_data(packing->source) ^ (uintptr_t)packing->pack);
}

static const hx_cpu_weight *find_weight(const hx_cpu_plan *plan, const hx_cpu_packing *wanted) {
    const hx_cpu_weight *weight = hx_table_get(&plan->weights, packing_key(wanted));
    if (!weight) return NULL;
    const hx_cpu_packing *found = &weight->packing;
    bool is_same = hx_held_data(found->source) == hx_held_data(wanted->source) && found->pack == wanted->pack &&
                   found->bytes == wanted->bytes && found->layout_size == wanted->layout_size &&
                   memcmp(found->layout, wanted->layout, wanted->layout_size) == 0;
    return is_same ? weight : NULL;
}

typedef struct packing_step {
    hx_cpu_packing packing;
    hx_cpu_slot source, packed;
} packing_step;

static void run_packing(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    (void)first, (void)end;
    const packing_step *step = state;
    hx_value source = {.type = step->packing.source->type, .data = hx_cpu_address(worker, step->source)};
    step->packing.pack(step->packing.layout, &source, hx_cpu_address(worker, step->packed));
}

/* A weight that is being trained is packed in each run, by a step that goes before the one being declared. */
static hx_cpu_slot pack_in_each_run(hx_cpu_planner *planner, const hx_cpu_packing *packing) {
    size_t end = planner->touches.count, first = end;
    while (first > 0 && planner->touches.items[first - 1].serial == planner->plan->entries.count) first--;
    hx_cpu_touch *declared = hx_arena_copy(&planner->scratch, first < end ? planner->touches.items + first : NULL,
                                           end - first, sizeof *declared);
    planner->touches.count = first;

    packing_step step = {*packing, hx_cpu_read(planner, packing->source), hx_cpu_temporary(planner, packing->bytes)};
    step.packing.layout = hx_arena_copy(&planner->plan->arena, packing->layout, 1, packing->layout_size);
    planner->out_of_memory |= !declared || !step.packing.layout;
    if (packing->source->producer) planner->position = HX_MAX(planner->position, packing->source->producer->id + 2);
    HX_ADD_STEP(planner, "pack", run_packing, &step, .units = 1);
    for (size_t i = 0; declared && i < end - first && !planner->out_of_memory; i++) {
        declared[i].serial++;
        planner->out_of_memory = !HX_PUSH(&planner->scratch, &planner->touches, declared[i]);
    }
    return step.packed;
}

hx_cpu_slot hx_cpu_pack(hx_cpu_planner *planner, const hx_cpu_packing *packing) {
    if (!hx_is_constant(packing->source)) return pack_in_each_run(planner, packing);
    hx_cpu_plan *plan = planner->plan;
    const hx_cpu_weight *known = find_weight(plan, packing);
    if (known) return known->slot;
    for (size_t i = 0; i < planner->options.sibling_count; i++) {
        known = find_weight(planner->options.siblings[i], packing);
        if (known) return hx_cpu_add_slot(planner, (hx_cpu_place){.home = HX_HOME_FIXED, .data = known->packed});
    }

    hx_cpu_weight *weight = hx_cpu_plan_memory(planner, 1, sizeof *weight);
    if (!weight) return 0;
    weight->packing = *packing;
    weight->packing.layout = hx_arena_copy(&plan->arena, packing->layout, 1, packing->layout_size);
    weight->slot = hx_cpu_add_slot(planner, (hx_cpu_place){.home = HX_HOME_FIXED});
    if (!weight->packing.layout || !hx_table_put(&plan->weights, packing_key(packing), weight) ||
        !HX_PUSH(&planner->scratch, &planner->weights, weight)) {
        planner->out_of_memory = true;
    }
    return weight->slot;
}

/* Pages out a weight and up to 2 MB before it: reading a weight also maps in earlier ones that are already packed. */
static void page_out_up_to(const hx_value *source) {
    const hx_blob *blob = source->blob;
    if (!blob || !blob->mapping) return;
    const char *data = hx_held_data(source);
    size_t before = HX_MIN((size_t)(data - (const char *)blob->data), MAPPED_RUN_BYTES);
    hx_blob_page_out(blob, data - before, before + hx_held_bytes(source));
}

/* Small constants are copied out of the mapped file: reading a bias there would page the nearby weights back in. */
static bool is_worth_moving(const hx_cpu_planner *planner, const hx_value *value) {
    return hx_is_constant(value) && value->data && value->blob && value->blob->mapping && hx_bytes(value) > 0 &&
           hx_bytes(value) <= SMALL_CONSTANT_BYTES && planner->usages.items[hx_cpu_slot_of(value)].is_read;
}

static void announce(const hx_cpu_planner *planner, const hx_value *constant) {
    if (planner->options.before_reading) planner->options.before_reading(planner->options.user, constant);
}

/* Copies the small constants to `next`, and returns the address just past them. */
static char *move_small_constants(hx_cpu_planner *planner, char *next) {
    const hx_graph *graph = planner->plan->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        if (!is_worth_moving(planner, value)) continue;
        announce(planner, value);
        planner->plan->places.items[hx_cpu_slot_of(value)].data = memcpy(next, value->data, hx_bytes(value));
        page_out_up_to(value);
        next += hx_round_up(hx_bytes(value), HX_ALIGNMENT);
    }
    return next;
}

static void page_out_constants(const hx_graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        if (hx_is_constant(value)) hx_blob_page_out(value->blob, hx_held_data(value), hx_held_bytes(value));
    }
}

/* False when out of memory. */
static bool pack(const hx_host *host, const hx_cpu_packing *packing, void *packed) {
    hx_value source = *packing->source;
    int8_t *levels = NULL;
    if (packing->reads_bytes && source.type.quant->is_packed) {
        levels = hx_alloc(host, (size_t)hx_count(&source), 1);
        if (!levels) return false;
        hx_read_levels(&source.type, source.data, 0, (size_t)hx_count(&source), levels);
        source.data = levels;
    }
    packing->pack(packing->layout, &source, packed);
    hx_free(host, levels);
    return true;
}

void hx_cpu_pack_weights(hx_cpu_planner *planner) {
    hx_cpu_plan *plan = planner->plan;
    size_t total = 0;
    for (size_t i = 0; i < planner->weights.count; i++) {
        total += hx_round_up(planner->weights.items[i]->packing.bytes, HX_ALIGNMENT);
    }
    for (size_t i = 0; i < plan->graph->value_count; i++) {
        const hx_value *value = plan->graph->values[i];
        if (is_worth_moving(planner, value)) total += hx_round_up(hx_bytes(value), HX_ALIGNMENT);
    }
    char *next = plan->weight_memory = hx_alloc(plan->arena.host, total, 1);
    if (!next) {
        planner->out_of_memory = true;
        return;
    }
    hx_prefer_huge_pages(next, total);
    next = move_small_constants(planner, next);
    for (size_t i = 0; i < planner->weights.count; i++) {
        hx_cpu_weight *weight = planner->weights.items[i];
        const hx_value *source = weight->packing.source;
        hx_fault_in(next, weight->packing.bytes);
        announce(planner, source);
        planner->out_of_memory |= !pack(plan->arena.host, &weight->packing, next);
        page_out_up_to(source);
        plan->places.items[weight->slot].data = weight->packed = next;
        next += hx_round_up(weight->packing.bytes, HX_ALIGNMENT);
    }
    page_out_constants(plan->graph);
}
