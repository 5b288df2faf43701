/* The services that the planner gives to families of steps. */
#include "cpu/planner.h"

#include <string.h>

#include "cpu/plan.h"
#include "cpu/strides.h"

const hx_cpu_isa *hx_cpu_planner_isa(const hx_cpu_planner *planner) { return planner->isa; }
bool hx_cpu_uses_bfloat16(const hx_cpu_planner *planner) { return planner->options.uses_bfloat16; }
bool hx_cpu_maps_weights(const hx_cpu_planner *planner) { return planner->options.maps_weights; }

const hx_node *hx_cpu_only_user(const hx_cpu_planner *planner, const hx_value *value) {
    const hx_cpu_usage *usage = &planner->usages.items[hx_cpu_slot_of(value)];
    /* `is_read` means that an earlier step reads the value through a view, so the value cannot be fused away. */
    if (value->use_count != 1 || !usage->user || usage->is_read || hx_cpu_is_observed(planner, value)) return NULL;
    return planner->is_planned[usage->user->id] ? NULL : usage->user;
}

const hx_node *hx_cpu_node_after(const hx_cpu_planner *planner, const hx_node *node) {
    const hx_graph *graph = planner->plan->graph;
    return node->id + 1 < graph->node_count ? graph->nodes[node->id + 1] : NULL;
}

bool hx_cpu_is_observed(const hx_cpu_planner *planner, const hx_value *value) {
    return planner->options.observed && planner->options.observed[value->id];
}

bool hx_cpu_is_planned(const hx_cpu_planner *planner, const hx_node *node) { return planner->is_planned[node->id]; }

int hx_cpu_count_use(hx_cpu_planner *planner, const hx_value *value) {
    return planner->usages.items[hx_cpu_slot_of(value)].counted_uses++;
}

void hx_cpu_absorb(hx_cpu_planner *planner, const hx_node *node) {
    planner->is_planned[node->id] = true;
    planner->position = HX_MAX(planner->position, node->id + 1);
}

void hx_cpu_absorb_up_to(hx_cpu_planner *planner, const hx_value *value, const hx_value *last) {
    while (value != last) {
        const hx_node *user = hx_cpu_only_user(planner, value);
        hx_cpu_absorb(planner, user);
        value = user->out[0];
    }
}

hx_cpu_slot hx_cpu_add_slot(hx_cpu_planner *planner, hx_cpu_place place) {
    hx_cpu_plan *plan = planner->plan;
    if (!planner->out_of_memory && HX_PUSH(&planner->scratch, &planner->usages, (hx_cpu_usage){0}) &&
        HX_PUSH(&plan->arena, &plan->places, place)) {
        return plan->places.count - 1;
    }
    planner->out_of_memory = true;
    return 0;
}

void hx_cpu_nest(hx_cpu_planner *planner, hx_cpu_slot slot, hx_cpu_slot parent, size_t offset) {
    planner->usages.items[slot].parent = parent;
    planner->plan->places.items[slot].offset = offset;
}

/* Links each slot on the way to its grandparent, at the same address, so that a long chain is not walked many times. */
hx_cpu_slot hx_cpu_root(const hx_cpu_planner *planner, hx_cpu_slot slot) {
    hx_cpu_usage *usages = planner->usages.items;
    hx_cpu_place *places = planner->plan->places.items;
    for (hx_cpu_slot parent; (parent = usages[slot].parent); slot = usages[slot].parent) {
        if (!usages[parent].parent) continue;
        usages[slot].parent = usages[parent].parent;
        places[slot].offset += places[parent].offset;
    }
    return slot;
}

hx_cpu_slot hx_cpu_touch_slot(hx_cpu_planner *planner, hx_cpu_slot slot) {
    hx_cpu_touch record = {.slot = slot, .serial = planner->plan->entries.count};
    if (!HX_PUSH(&planner->scratch, &planner->touches, record)) planner->out_of_memory = true;
    return slot;
}

hx_cpu_slot hx_cpu_read(hx_cpu_planner *planner, const hx_value *value) {
    if (!value) return 0;
    planner->usages.items[hx_cpu_slot_of(value)].is_read = true;
    return hx_cpu_touch_slot(planner, hx_cpu_slot_of(value));
}

/* If a value's only user is a concatenation, places the value inside that result. Returns the value's row stride. */
static int64_t place_in_concat(hx_cpu_planner *planner, const hx_value *value, bool allow_gaps) {
    int64_t row_length = hx_rank(value) ? hx_dim(value, -1) : 1;
    const hx_node *concat = hx_cpu_only_user(planner, value);
    const hx_cpu_usage *usage = &planner->usages.items[hx_cpu_slot_of(value)];
    if (!concat || !usage->fits_concat) return row_length;
    const hx_value *whole = concat->out[0];
    int axis = concat->attr.axis;
    bool is_dense = hx_shape_span(&whole->type.shape, 0, axis) == 1;
    if (!is_dense && !(allow_gaps && axis == hx_rank(whole) - 1)) return row_length;

    int64_t start = usage->start * hx_shape_span(&whole->type.shape, axis + 1, hx_rank(whole));
    hx_cpu_nest(planner, hx_cpu_slot_of(value), hx_cpu_slot_of(whole), start * hx_dtype_size(whole->type.dtype));
    return is_dense ? row_length : hx_dim(whole, -1);
}

hx_cpu_slot hx_cpu_write(hx_cpu_planner *planner, const hx_value *value) {
    place_in_concat(planner, value, false);
    return hx_cpu_touch_slot(planner, hx_cpu_slot_of(value));
}

hx_cpu_slot hx_cpu_write_rows(hx_cpu_planner *planner, const hx_value *value, int64_t *out_row_stride) {
    *out_row_stride = place_in_concat(planner, value, true);
    return hx_cpu_touch_slot(planner, hx_cpu_slot_of(value));
}

bool hx_cpu_is_inside(const hx_cpu_planner *planner, const hx_value *part, const hx_value *whole) {
    return planner->usages.items[hx_cpu_slot_of(part)].parent == hx_cpu_slot_of(whole);
}

hx_cpu_slot hx_cpu_temporary(hx_cpu_planner *planner, size_t bytes) {
    hx_cpu_slot slot = hx_cpu_add_slot(planner, (hx_cpu_place){.home = HX_HOME_ARENA, .bytes = bytes});
    if (!HX_PUSH(&planner->scratch, &planner->temporaries, slot)) planner->out_of_memory = true;
    return slot;
}

bool hx_cpu_derived(hx_cpu_planner *planner, const hx_value *value, const char *kind, size_t bytes,
                    hx_cpu_slot *out_slot) {
    hx_cpu_usage *usage = &planner->usages.items[hx_cpu_slot_of(value)];
    *out_slot = usage->derived;
    if (usage->derived && strcmp(usage->derived_kind, kind) == 0) return true;
    *out_slot = hx_cpu_temporary(planner, bytes);
    usage = &planner->usages.items[hx_cpu_slot_of(value)]; /* adding a slot may have moved the list */
    usage->derived = *out_slot;
    usage->derived_kind = kind;
    return false;
}

void hx_cpu_allow_in_place(hx_cpu_planner *planner, hx_cpu_slot output, hx_cpu_slot input) {
    for (size_t i = planner->touches.count; i-- > 0;) {
        hx_cpu_touch *record = &planner->touches.items[i];
        if (record->serial != planner->plan->entries.count) return;
        if (record->slot == input) record->may_become = output;
    }
}

void *hx_cpu_plan_memory(hx_cpu_planner *planner, size_t count, size_t size) {
    void *memory = hx_arena_alloc(&planner->plan->arena, count, size);
    if (!memory) planner->out_of_memory = true;
    return memory;
}

void hx_cpu_add_entry(hx_cpu_planner *planner, hx_cpu_entry entry) {
    hx_cpu_plan *plan = planner->plan;
    for (size_t i = 0; i < planner->temporaries.count; i++) hx_cpu_touch_slot(planner, planner->temporaries.items[i]);
    entry.node = planner->node;
    entry.position = planner->position;
    entry.serial = plan->entries.count;
    entry.step.scratch_bytes = hx_round_up(entry.step.scratch_bytes, HX_ALIGNMENT);
    if (!HX_PUSH(&plan->arena, &plan->entries, entry)) planner->out_of_memory = true;
}

void hx_cpu_add_step(hx_cpu_planner *planner, const hx_cpu_step *step) {
    hx_cpu_entry entry = {.action = HX_RUN_KERNEL, .step = *step};
    entry.step.state = hx_arena_copy(&planner->plan->arena, step->state, 1, step->state_size);
    if (!entry.step.state) planner->out_of_memory = true;
    hx_cpu_add_entry(planner, entry);
}
