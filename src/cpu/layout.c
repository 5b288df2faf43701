/* Gives each tensor an offset in the arena. A buffer is a slot that is not nested in another slot. It lives from the
 * first step that touches it to the last. Buffers are placed largest first, each at the lowest offset that is free for
 * its whole life. A step's scratch goes above the buffers that are alive during the step, so it rarely adds memory. */
#include <stdlib.h>

#include "cpu/occupancy.h"
#include "cpu/plan.h"

typedef struct buffer {
    hx_cpu_place *place; /* NULL unless the slot is a buffer in the arena */
    size_t first, last;  /* the first and last plan entries that touch the buffer */
    size_t touches_at_last;
} buffer;

static int compare_sizes(size_t a, size_t b) { return (a > b) - (a < b); }

static int compare_entries(const void *left, const void *right) {
    const hx_cpu_entry *a = left, *b = right;
    return a->position != b->position ? compare_sizes(a->position, b->position) : compare_sizes(a->serial, b->serial);
}

static int compare_touches(const void *left, const void *right) {
    const hx_cpu_touch *a = left, *b = right;
    return a->serial != b->serial ? compare_sizes(a->serial, b->serial) : compare_sizes(a->slot, b->slot);
}

static int compare_largest_first(const void *left, const void *right) {
    const buffer *a = *(buffer *const *)left, *b = *(buffer *const *)right;
    if (a->place->bytes != b->place->bytes) return compare_sizes(b->place->bytes, a->place->bytes);
    return a->first != b->first ? compare_sizes(a->first, b->first) : (a > b) - (a < b);
}

/* Sorts the entries into running order. Then sets each touch's `serial` to its entry's index, and sorts by that. */
static bool put_in_running_order(hx_cpu_planner *planner) {
    hx_cpu_plan *plan = planner->plan;
    size_t *indices = HX_NEW(&planner->scratch, size_t, plan->entries.count);
    if (!indices) return false;
    if (plan->entries.count == 0) return true;
    qsort(plan->entries.items, plan->entries.count, sizeof(hx_cpu_entry), compare_entries);
    for (size_t i = 0; i < plan->entries.count; i++) indices[plan->entries.items[i].serial] = i;
    hx_cpu_touch *touches = planner->touches.items;
    for (size_t i = 0; i < planner->touches.count; i++) touches[i].serial = indices[touches[i].serial];
    qsort(touches, planner->touches.count, sizeof *touches, compare_touches);
    return true;
}

/* Also records which buffers each entry touches. Those lists are stored in `lists`, which has room for every touch. */
static void find_lifetimes(const hx_cpu_planner *planner, buffer *buffers, hx_cpu_slot *lists) {
    for (size_t i = 0; i < planner->touches.count; i++) {
        const hx_cpu_touch *touch = &planner->touches.items[i];
        hx_cpu_slot root = hx_cpu_root(planner, touch->slot);
        hx_cpu_place *place = &planner->plan->places.items[root];
        if (place->home != HX_HOME_ARENA) continue;
        hx_cpu_entry *entry = &planner->plan->entries.items[touch->serial];
        if (entry->buffer_count++ == 0) entry->buffers = lists;
        *lists++ = root;

        buffer *touched = &buffers[root];
        if (!touched->place) *touched = (buffer){.place = place, .first = touch->serial};
        touched->touches_at_last = touched->last == touch->serial ? touched->touches_at_last + 1 : 1;
        touched->last = touch->serial;
    }
}

static void reuse_dying_operands(hx_cpu_planner *planner, buffer *buffers) {
    const hx_cpu_place *places = planner->plan->places.items;
    for (size_t i = 0; i < planner->touches.count; i++) {
        const hx_cpu_touch *touch = &planner->touches.items[i];
        if (!touch->may_become) continue;
        hx_cpu_slot input_root = hx_cpu_root(planner, touch->slot),
                    output_root = hx_cpu_root(planner, touch->may_become);
        buffer *input = &buffers[input_root], *output = &buffers[output_root];
        if (!input->place || !output->place || input == output) continue;
        if (input->last != touch->serial || input->touches_at_last != 1 || output->first != touch->serial) continue;
        size_t bytes = places[touch->slot].bytes;
        if (input->place->bytes != bytes || output->place->bytes != bytes || places[touch->may_become].bytes != bytes) {
            continue;
        }
        hx_cpu_nest(planner, output_root, input_root, 0);
        input->last = output->last;
        input->touches_at_last = output->touches_at_last;
        output->place = NULL;
    }
}

static bool place_buffers(hx_cpu_planner *planner, buffer *buffers, buffer **order) {
    hx_cpu_plan *plan = planner->plan;
    size_t count = 0;
    for (size_t slot = 0; slot < plan->places.count; slot++) {
        if (buffers[slot].place) order[count++] = &buffers[slot];
    }
    qsort(order, count, sizeof *order, compare_largest_first);

    size_t base = plan->address_bytes = hx_round_up(plan->places.count * sizeof(void *), HX_ALIGNMENT);
    hx_occupancy occupancy;
    if (!hx_occupancy_start(&occupancy, &planner->scratch, plan->entries.count)) return false;
    for (size_t i = 0; i < count; i++) {
        hx_cpu_place *place = order[i]->place;
        size_t bytes = hx_round_up(place->bytes, HX_ALIGNMENT);
        if (!hx_occupancy_take(&occupancy, order[i]->first, order[i]->last, bytes, &place->offset)) return false;
        place->offset += base;
    }
    plan->tensor_bytes = base;
    for (size_t i = 0; i < plan->entries.count; i++) {
        size_t top = plan->entries.items[i].scratch_offset = base + hx_occupancy_top(&occupancy, i);
        plan->tensor_bytes = HX_MAX(plan->tensor_bytes, top);
    }
    return true;
}

/* Turns a nested slot's place, which is relative to its parent, into an absolute one. */
static void resolve(hx_cpu_planner *planner, hx_cpu_slot slot) {
    hx_cpu_place *places = planner->plan->places.items, resolved = places[hx_cpu_root(planner, slot)];
    hx_cpu_usage *usages = planner->usages.items;
    for (hx_cpu_slot inner = slot; usages[inner].parent; inner = usages[inner].parent) {
        resolved.offset += places[inner].offset;
    }
    resolved.bytes = places[slot].bytes;
    places[slot] = resolved;
    usages[slot].parent = 0;
}

void hx_cpu_lay_out(hx_cpu_planner *planner) {
    hx_cpu_plan *plan = planner->plan;
    buffer *buffers = HX_NEW(&planner->scratch, buffer, plan->places.count);
    buffer **order = HX_NEW(&planner->scratch, buffer *, plan->places.count);
    hx_cpu_slot *lists = HX_NEW(&plan->arena, hx_cpu_slot, planner->touches.count);
    if (!buffers || !order || !lists || !put_in_running_order(planner)) {
        planner->out_of_memory = true;
        return;
    }
    find_lifetimes(planner, buffers, lists);
    reuse_dying_operands(planner, buffers);
    if (!place_buffers(planner, buffers, order)) planner->out_of_memory = true;
    for (size_t slot = 0; slot < plan->places.count; slot++) resolve(planner, slot);
}

size_t hx_cpu_arena_bytes(const hx_cpu_plan *plan, int threads) {
    size_t bytes = plan->tensor_bytes;
    for (size_t i = 0; i < plan->entries.count; i++) {
        const hx_cpu_entry *entry = &plan->entries.items[i];
        size_t users = hx_cpu_is_shared(entry) ? (size_t)HX_MAX(threads, 1) : 1;
        bytes = HX_MAX(bytes, entry->scratch_offset + users * entry->step.scratch_bytes);
    }
    return bytes;
}
