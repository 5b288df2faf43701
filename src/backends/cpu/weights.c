/* Packed weights. A plan's all lie in one block, in the order of their first use. */
#include <string.h>
#include <sys/mman.h>

#include "backends/cpu/plan.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

static uint64_t packing_key(const hx_cpu_packing *packing) {
    return hx_hash(packing->layout, packing->layout_size, (uintptr_t)packing->source->data ^ (uintptr_t)packing->pack);
}

static const hx_cpu_weight *find_weight(const hx_cpu_plan *plan, const hx_cpu_packing *wanted) {
    const hx_cpu_weight *weight = hx_table_get(&plan->weights, packing_key(wanted));
    if (!weight) return NULL;
    const hx_cpu_packing *found = &weight->packing;
    bool is_same = found->source->data == wanted->source->data && found->pack == wanted->pack &&
                   found->bytes == wanted->bytes && found->layout_size == wanted->layout_size &&
                   memcmp(found->layout, wanted->layout, wanted->layout_size) == 0;
    return is_same ? weight : NULL;
}

hx_cpu_slot hx_cpu_pack(hx_cpu_planner *planner, const hx_cpu_packing *packing) {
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

void hx_cpu_prefer_huge_pages(void *memory, size_t bytes) {
    size_t skipped = hx_round_up((uintptr_t)memory, HUGE_PAGE_BYTES) - (uintptr_t)memory;
    if (bytes < skipped + HUGE_PAGE_BYTES) return;
    madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

void hx_cpu_pack_weights(hx_cpu_planner *planner) {
    hx_cpu_plan *plan = planner->plan;
    size_t total = 0;
    for (size_t i = 0; i < planner->weights.count; i++) {
        total += hx_round_up(planner->weights.items[i]->packing.bytes, HX_ALIGNMENT);
    }
    char *next = plan->weight_memory = hx_alloc(plan->arena.host, total, 1);
    if (!next) {
        planner->out_of_memory = true;
        return;
    }
    hx_cpu_prefer_huge_pages(next, total);
    for (size_t i = 0; i < planner->weights.count; i++) {
        hx_cpu_weight *weight = planner->weights.items[i];
        const hx_value *source = weight->packing.source;
        weight->packing.pack(weight->packing.layout, source, next);
        if (source->blob) hx_blob_page_out(source->blob, source->data, hx_bytes(source));
        plan->places.items[weight->slot].data = weight->packed = next;
        next += hx_round_up(weight->packing.bytes, HX_ALIGNMENT);
    }
}
