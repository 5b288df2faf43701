/* Chooses the capacity of a bounded axis. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "import/bounded/adapters.h"

int64_t hx_allowed_capacity(hx_call *call, int64_t most) {
    const hx_rule_options *options = &call->state->importer->settings;
    const hx_source *source = call->state->node->source;
    hx_capacity *chosen = NULL;
    for (hx_capacity *option = options->capacities; option && option < options->capacities + options->capacity_count;
         option++) {
        const char *pattern = option->pattern;
        if (pattern && !hx_glob_match(pattern, source->name) && !hx_glob_match(pattern, source->module)) continue;
        option->is_used = true;
        if (pattern || !chosen || !chosen->pattern) chosen = option;
    }
    return chosen ? HX_MIN(chosen->capacity, most) : most;
}

/* The size at whichever end of its symbols' ranges makes it larger. torch._check(n <= 100) gives n such a range.
 * Infinite if there is none. */
static double declared_limit(hx_importer *importer, hx_size size) {
    const hx_exported *exported = &importer->archive->exported;
    double at_ends[2] = {NAN, NAN};
    for (int end = 0; size.expression && end < 2; end++) {
        hx_symbols outer;
        hx_symbols_enter(&importer->symbols, &outer);
        for (const hx_size_range *range = exported->ranges.items;
             range && range < exported->ranges.items + exported->ranges.count; range++)
            if (*range->symbol == 'u' && range->highest <= HX_MAX_ELEMENTS)
                hx_symbol_bind(&importer->symbols, range->symbol,
                               (double)(end ? range->highest : HX_MAX(range->lowest, 0)));
        at_ends[end] = hx_evaluate(&importer->symbols, size.expression);
        hx_symbols_leave(&importer->symbols, &outer);
    }
    return isnan(at_ends[1]) ? INFINITY : fmax(at_ends[0], at_ends[1]);
}

int64_t hx_capacity_for(hx_call *call, hx_value *number, hx_size declared) {
    hx_builder *b = call->b;
    double proven = hx_limits_of(number).highest, highest = proven;
    /* --capacity counts as used only if it can change something. */
    if (hx_limits_assuming(number, 0).highest < proven) {
        int64_t allowed = hx_allowed_capacity(call, INT64_MAX);
        highest = allowed < INT64_MAX ? hx_limits_assuming(number, (double)allowed).highest : proven;
        highest = fmin(highest, declared_limit(call->state->importer, declared));
    }
    if (!(highest <= (double)HX_MAX_ELEMENTS)) {
        hx_refuse(call, "one of its sizes depends on the data, and has no known limit. Give it one with --capacity, or "
                        "in the model, as in min(n, 100)");
        return 0;
    }
    int64_t capacity = (int64_t)fmax(highest, 0);
    const char *message = hx_arena_printf(
        &b->scratch, "a length is over its capacity of %" PRId64 ". Compile with a larger --capacity", capacity);
    if (!message) hx_builder_fail_memory(b);
    if (message && highest < proven) hx_assert(b, hx_at_most(b, number, hx_int_scalar(b, HX_I64, capacity)), message);
    return capacity;
}
