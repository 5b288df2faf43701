/* Each input's range starts as the range of its samples. The ends are then moved outwards in turn, by ever finer steps.
 * A step is kept only if it passes with all the other ranges as they are, so the search can stop at any time.
 *
 * A step is tested at the corners of the ranges: all numbers high, all low, and each high or low at random. Those are
 * the worst cases for a sum and for a variance. Corners can fail where real data would not. So if they stop an end
 * close to the samples, the end gets a second test, with the sample stretched to fill the range. */
#include "guard/range_search.h"

#include <string.h>

#include "npu/legalize/ranges.h"

/* The multiply-accumulates that one call of grow() may spend. Each group gets a few runs even beyond this budget. */
#define BUDGET_MACS 4e9
#define MACS_PER_WATCHED_NUMBER 16
#define FEWEST_RUNS_PER_GROUP 6
#define MOST_RUNS 600
#define MOST_GROUPS 8 /* beyond these, a tensor gets a group of its own only if none has its ceilings */

#define COARSEST_STEP_LOG2 4.0 /* the first steps multiply by 16, and so try 1, 16 and 256 (for pixels) */
#define STEP_HALVINGS 5        /* the finest step widens a range by 9% */
#define PIXEL_LEVEL 256.0
#define NEAR_REACH 4.0        /* "near the samples" is up to this many times their peak, or times 1 if that is more */
#define SAMPLE_ROOM 1.5       /* a value may always reach this many times its peak on the samples */
#define LEAST_PEAK_LOG2 (-24) /* 2^-24 is float16's smallest positive number */
/* Corners are tested just inside their range, so that a range of 65536 is tested at 65504, float16's largest number. */
#define INSIDE (HX_F16_MAX / 65536.0)

enum { LOW, HIGH, SIDES };
typedef enum probe { ALL_HIGH, ALL_LOW, HIGH_OR_LOW, STRETCHED } probe;

/* Inputs or variables that share one range. The range is from -ends[LOW] to ends[HIGH], and `ceilings` bound the
 * ends. */
typedef struct group {
    hx_span seen;
    double ends[SIDES], ceilings[SIDES];
    double former_ends[SIDES]; /* before the step that is being tried */
    bool is_stuck[SIDES];      /* the end failed to move by a step of the current size */
} group;

typedef struct search {
    const hx_graph *graph;
    hx_value_limits *limits;
    hx_evaluator evaluator;
    void **sample;    /* a copy of one sample call's inputs and variables */
    group **group_of; /* each input's and variable's group; NULL if it is not searched */
    group *groups;
    size_t group_count;
    bool stays_near; /* for now, the ends stay near the samples */
    bool has_encodings, has_divisors;
    int budget, runs_left;
    uint32_t random;

    /* The test that each watched value must pass in the current run, and the outcome of that run. */
    bool (*accepts)(const hx_value_limits *limits, hx_span span);
    bool is_accepted;
    hx_status status;
    hx_error *error;
} search;

static void *buffer_of(const search *s, size_t index) {
    size_t inputs = s->graph->input_count;
    return index < inputs ? s->evaluator.inputs[index] : s->evaluator.variables[index - inputs];
}

static hx_span span_of(const hx_value *value, const void *data) {
    return hx_span_of(value->type.dtype, data, (size_t)hx_count(value));
}

static bool is_inside(hx_span span, hx_span range) {
    return span.lowest >= range.lowest && span.highest <= range.highest;
}

static bool fits_half(const hx_value_limits *limits, hx_span span) {
    return is_inside(span, limits->half) && !(span.has_nan && limits->shows_nan);
}

static bool fits_all(const hx_value_limits *limits, hx_span span) {
    return fits_half(limits, span) && is_inside(span, limits->encoded);
}

static bool is_never_nan(const hx_value_limits *limits, hx_span span) {
    return !span.has_nan && fits_all(limits, span);
}

static bool does_not_vanish(const hx_value_limits *limits, hx_span span) {
    return hx_span_peak(span) == 0 || hx_span_peak(span) >= limits->least_peak;
}

static hx_status judge(void *user, const hx_value *value, const void *data, hx_error *error) {
    search *s = user;
    s->is_accepted = s->accepts(&s->limits[value->id], span_of(value, data));
    return s->is_accepted ? HX_OK : hx_fail(error, HX_BAD_INPUT, "a value exceeds its limit");
}

/* Runs the graph, and returns whether `accepts` holds for every watched value. A bad input, such as an index out of
 * range, does not count against the range: the compiled program reports that error itself. */
static bool run_passes(search *s, bool (*accepts)(const hx_value_limits *limits, hx_span span)) {
    if (s->status == HX_OK) s->status = hx_progress(hx_graph_host(s->graph), "finding input ranges", 0, 0, s->error);
    if (s->status != HX_OK) return false;
    s->accepts = accepts;
    s->is_accepted = true;
    s->runs_left--;
    hx_status status = hx_evaluator_run(&s->evaluator, judge, s, s->error);
    if (status != HX_BAD_INPUT) s->status = status;
    return s->status == HX_OK && s->is_accepted;
}

static void make_room(hx_span *range, hx_span span, double factor) {
    range->lowest = fmin(range->lowest, factor * span.lowest);
    range->highest = fmax(range->highest, factor * span.highest);
}

static hx_status raise_limits(void *user, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    hx_value_limits *limits = &((search *)user)->limits[value->id];
    hx_span span = span_of(value, data);
    if (!is_inside(span, limits->half)) make_room(&limits->half, span, SAMPLE_ROOM);
    make_room(&limits->encoded, span, SAMPLE_ROOM);
    if (span.has_nan) limits->shows_nan = false;
    if (!does_not_vanish(limits, span)) limits->least_peak = 0;
    return HX_OK;
}

static void note_call(const search *s) {
    for (size_t i = 0; i < hx_guarded_count(s->graph); i++) {
        const hx_value *value = hx_guarded_value(s->graph, i);
        if (s->group_of[i]) s->group_of[i]->seen = hx_span_join(s->group_of[i]->seen, span_of(value, buffer_of(s, i)));
        hx_value_limits *limits = &s->limits[value->id];
        if (limits->least_each > 0 &&
            hx_least_magnitude(value->type.dtype, buffer_of(s, i), (size_t)hx_count(value)) < limits->least_each)
            limits->least_each = 0;
        memcpy(s->sample[i], buffer_of(s, i), hx_bytes(value));
    }
}

static hx_status run_samples(search *s, const hx_sample_set *samples) {
    if (samples->count == 0) note_call(s);
    for (size_t call = 0; call < HX_MIN(samples->count, HX_MEASURED_CALLS); call++) {
        hx_status status = hx_load_sample(samples, call, &s->evaluator, s->error);
        if (status == HX_OK) note_call(s);
        if (status == HX_OK) status = hx_evaluator_run(&s->evaluator, raise_limits, s, s->error);
        if (status != HX_OK && status != HX_BAD_INPUT) return status;
    }
    return HX_OK;
}

static void restore_sample(const search *s) {
    for (size_t i = 0; i < hx_guarded_count(s->graph); i++)
        memcpy(buffer_of(s, i), s->sample[i], hx_bytes(hx_guarded_value(s->graph, i)));
}

/* A pseudo-random number from 0 to 1. The sequence is the same in every compile. */
static double next_random(search *s) {
    s->random = s->random * 1664525u + 1013904223u;
    return (s->random >> 8) * 0x1p-24;
}

static double seen_end(const group *g, int side) { return side == LOW ? -g->seen.lowest : g->seen.highest; }

/* The number at which one end of a range is tested. An end that has not moved is tested where the samples end. So if
 * the samples are all positive, as a divisor's may be, the low end is positive too. */
static double corner(const group *g, int side) {
    double magnitude = g->ends[side] > fmax(seen_end(g, side), 0) ? g->ends[side] * INSIDE : seen_end(g, side);
    return side == LOW ? -magnitude : magnitude;
}

static void fill(search *s, size_t index, probe kind) {
    const hx_value *value = hx_guarded_value(s->graph, index);
    hx_dtype dtype = value->type.dtype;
    double lowest = corner(s->group_of[index], LOW), highest = corner(s->group_of[index], HIGH);
    hx_span own = span_of(value, s->sample[index]);
    bool has_shape = own.highest > own.lowest && isfinite(own.highest - own.lowest) && !own.has_nan;
    for (size_t i = 0, count = (size_t)hx_count(value); i < count; i++) {
        /* Each number gets a little noise, so that a variance computed from the tensor is not zero. */
        double random = next_random(s), place = random;
        if (kind == STRETCHED && has_shape)
            place = (hx_load_real(dtype, s->sample[index], i) - own.lowest) / (own.highest - own.lowest);
        if (kind == ALL_HIGH) place = 1 - random / 64;
        if (kind == ALL_LOW) place = random / 64;
        if (kind == HIGH_OR_LOW) place = random < 0.5;
        hx_store_real(dtype, buffer_of(s, index), i, lowest + place * (highest - lowest));
    }
}

static bool probe_passes(search *s, probe kind) {
    restore_sample(s);
    for (size_t i = 0; i < hx_guarded_count(s->graph); i++)
        if (s->group_of[i]) fill(s, i, kind);
    return run_passes(s, kind == STRETCHED ? fits_all : fits_half);
}

static bool ranges_pass(search *s, bool at_corners, const bool *moved_sides) {
    if (!at_corners) return probe_passes(s, STRETCHED);
    return (!s->has_encodings || probe_passes(s, STRETCHED)) && probe_passes(s, HIGH_OR_LOW) &&
           (!moved_sides[HIGH] || probe_passes(s, ALL_HIGH)) && (!moved_sides[LOW] || probe_passes(s, ALL_LOW));
}

static double ceiling_of(const search *s, const group *g, int side) {
    return s->stays_near ? fmin(g->ceilings[side], NEAR_REACH * fmax(hx_span_peak(g->seen), 1)) : g->ceilings[side];
}

/* Where an end moves next: to the next power of 2^step, but to at least `least`. */
static double next_end(const group *g, int side, double step, double least) {
    double from = fmax(g->ends[side], fmin(hx_span_peak(g->seen), 1) / 16);
    return fmax(exp2(step * (floor(log2(from > 0 ? from : 0.5) / step + 1e-9) + 1)), least);
}

/* Moves the ends numbered `first` to `last` outwards by one step, and undoes the move if the new ranges fail their
 * test. The groups' high ends are numbered first, and then their low ends. */
static bool try_step(search *s, size_t first, size_t last, double step, double least, bool at_corners) {
    for (group *g = s->groups; g < s->groups + s->group_count; g++) memcpy(g->former_ends, g->ends, sizeof g->ends);
    bool moved_sides[SIDES] = {false};
    for (size_t end = first; end <= last; end++) {
        group *g = &s->groups[end % s->group_count];
        int side = end < s->group_count ? HIGH : LOW;
        if (g->is_stuck[side] || g->ends[side] >= ceiling_of(s, g, side)) continue;
        g->ends[side] = fmin(next_end(g, side, step, least), ceiling_of(s, g, side));
        moved_sides[side] = true;
    }
    if ((moved_sides[LOW] || moved_sides[HIGH]) && ranges_pass(s, at_corners, moved_sides)) return true;
    for (group *g = s->groups; g < s->groups + s->group_count; g++) memcpy(g->ends, g->former_ends, sizeof g->ends);
    return false;
}

static void grow(search *s, bool at_corners) {
    size_t ends = SIDES * s->group_count;
    s->runs_left = s->budget;
    if (at_corners) try_step(s, 0, ends - 1, COARSEST_STEP_LOG2, PIXEL_LEVEL, true);
    for (int halvings = 0; halvings <= STEP_HALVINGS; halvings++) {
        double step = ldexp(COARSEST_STEP_LOG2, -halvings);
        for (size_t i = 0; i < s->group_count; i++) s->groups[i].is_stuck[LOW] = s->groups[i].is_stuck[HIGH] = false;
        for (bool moved = true; moved && s->runs_left > 0;) {
            if (try_step(s, 0, ends - 1, step, 0, at_corners)) continue;
            moved = false;
            for (size_t end = 0; end < ends && s->runs_left > 0; end++) {
                bool passes = try_step(s, end, end, step, 0, at_corners);
                s->groups[end % s->group_count].is_stuck[end < s->group_count ? HIGH : LOW] = !passes;
                moved |= passes;
            }
        }
    }
}

static void grow_near_samples(search *s, bool at_corners) {
    s->stays_near = true;
    grow(s, at_corners);
    s->stays_near = false;
}

static void find_ranges(search *s) {
    for (group *g = s->groups; g < s->groups + s->group_count; g++) {
        /* A mask's huge negative numbers are not part of the range that is searched: only its other numbers are. */
        bool holds_mask = g->seen.lowest <= HX_MASK_THRESHOLD && isinf(g->ceilings[LOW]);
        if (holds_mask || g->seen.lowest > g->seen.highest) g->seen = (hx_span){0, fmax(g->seen.highest, 0), false};
        for (int side = 0; side < SIDES; side++) g->ends[side] = fmax(seen_end(g, side), 0);
        if (isinf(g->ceilings[LOW])) g->ceilings[LOW] = fmin(g->ceilings[HIGH], PIXEL_LEVEL);
    }
    /* First give every input some room around its samples, so that one factor of a product cannot take all the room. */
    if (s->group_count > 1) grow_near_samples(s, true);
    grow(s, true);
    grow_near_samples(s, false);
}

static bool passes_with_peak(search *s, size_t input, int peak_log2) {
    const hx_value *value = s->graph->inputs[input];
    double peak = hx_span_peak(span_of(value, s->sample[input]));
    restore_sample(s);
    for (size_t i = 0, count = (size_t)hx_count(value); i < count; i++) {
        double unit = peak > 0 ? hx_load_real(value->type.dtype, s->sample[input], i) / peak : next_random(s);
        hx_store_real(value->type.dtype, s->evaluator.inputs[input], i, ldexp(unit, peak_log2));
    }
    return run_passes(s, does_not_vanish);
}

static double find_least_peak(search *s, size_t input) {
    double peak = hx_span_peak(span_of(s->graph->inputs[input], s->sample[input]));
    int fails = LEAST_PEAK_LOG2, passes = peak > 0 && peak < 1 ? ilogb(peak) : 0;
    if (passes <= fails || passes_with_peak(s, input, fails)) return 0;
    while (passes - fails > 1) {
        int middle = (passes + fails) / 2;
        *(passes_with_peak(s, input, middle) ? &passes : &fails) = middle;
    }
    return ldexp(1, passes);
}

/* Whether a run passes when one input or variable is filled with `number` and `-number` alternately. */
static bool passes_with(search *s, size_t index, double number) {
    const hx_value *value = hx_guarded_value(s->graph, index);
    if (isfinite(s->limits[value->id].half.highest) || isfinite(s->limits[value->id].encoded.highest)) return false;
    restore_sample(s);
    for (size_t i = 0, count = (size_t)hx_count(value); i < count; i++)
        hx_store_real(value->type.dtype, buffer_of(s, index), i, i % 2 ? -number : number);
    return run_passes(s, is_never_nan);
}

static void write_guard(search *s, size_t index, hx_guard *guard) {
    const group *g = s->group_of[index];
    hx_dtype dtype = hx_guarded_value(s->graph, index)->type.dtype;
    guard->is_checked = true;
    guard->highest = g->ends[HIGH];
    if (isfinite(guard->lowest)) guard->lowest = 0 - g->ends[LOW];
    if (!hx_dtype_is_float(dtype)) {
        *guard = (hx_guard){true, .lowest = ceil(guard->lowest), .highest = floor(guard->highest)};
    } else if (index < s->graph->input_count) {
        guard->takes_nan = passes_with(s, index, NAN);
        guard->takes_infinity = passes_with(s, index, INFINITY);
        guard->least_peak = s->limits[s->graph->inputs[index]->id].least_each;
        guard->is_divisor = guard->least_peak > 0;
        if (!guard->is_divisor && s->has_divisors) guard->least_peak = find_least_peak(s, index);
    }
}

/* Assigns a tensor to a group. With `shares`, tensors of the same role and type share a group, and so the runs that
 * test it. That keeps the search short for a method with dozens of KV caches. */
static group *find_group(search *s, size_t index, const hx_guard *guard, bool shares) {
    const hx_value *value = hx_guarded_value(s->graph, index);
    group *last_alike = NULL;
    for (size_t i = 0; i < index; i++) {
        const hx_value *other = hx_guarded_value(s->graph, i);
        group *g = s->group_of[i];
        if (!g || g->ceilings[LOW] != -guard->lowest || g->ceilings[HIGH] != guard->highest) continue;
        if (shares && other->role == value->role && hx_type_equal(&other->type, &value->type)) return g;
        last_alike = g;
    }
    if (last_alike && s->group_count >= MOST_GROUPS) return last_alike;
    s->groups[s->group_count] = (group){HX_EMPTY_SPAN, .ceilings = {-guard->lowest, guard->highest}};
    return &s->groups[s->group_count++];
}

static hx_status start(search *s, hx_arena *arena, int threads, const bool *is_searched, const hx_guard *guards) {
    const hx_graph *graph = s->graph;
    size_t count = hx_guarded_count(graph), searched = 0;
    bool *observed = HX_NEW(arena, bool, graph->value_count);
    s->sample = HX_NEW(arena, void *, count);
    s->group_of = HX_NEW(arena, group *, count);
    s->groups = HX_NEW(arena, group, count);
    if (!observed || !s->sample || !s->group_of || !s->groups) return hx_fail_memory(s->error);
    for (size_t i = 0; i < count; i++) searched += is_searched[i];
    for (size_t i = 0; i < count; i++) {
        s->sample[i] = hx_arena_alloc(arena, 1, hx_bytes(hx_guarded_value(graph, i)));
        if (!s->sample[i]) return hx_fail_memory(s->error);
        if (is_searched[i]) s->group_of[i] = find_group(s, i, &guards[i], searched > MOST_GROUPS / 2);
    }
    double macs = hx_graph_macs(graph) + 1;
    for (size_t i = 0; i < graph->value_count; i++) {
        observed[i] = hx_has_limits(&s->limits[i]);
        macs += observed[i] ? MACS_PER_WATCHED_NUMBER * (double)hx_count(graph->values[i]) : 0;
        s->has_encodings |= isfinite(s->limits[i].encoded.highest);
        s->has_divisors |= s->limits[i].least_peak > 0;
        if (isfinite(s->limits[i].encoded.highest)) make_room(&s->limits[i].encoded, s->limits[i].encoded, SAMPLE_ROOM);
    }
    s->budget = (int)fmax(fmin(BUDGET_MACS / macs, MOST_RUNS), FEWEST_RUNS_PER_GROUP * (double)s->group_count);
    return hx_evaluator_init(&s->evaluator, graph, &(hx_cpu_options){.observed = observed}, threads, s->error);
}

hx_status hx_search_ranges(hx_limited_graph *limited, const hx_sample_set *samples, int threads,
                           const bool *is_searched, hx_guard *guards, hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(limited->graph)};
    search s = {.graph = limited->graph, .limits = limited->values, .error = error};
    s.status = start(&s, &arena, threads, is_searched, guards);
    if (s.status == HX_OK) s.status = run_samples(&s, samples);
    if (s.status == HX_OK) find_ranges(&s);
    for (size_t i = 0; s.status == HX_OK && i < hx_guarded_count(s.graph); i++)
        if (s.group_of[i]) write_guard(&s, i, &guards[i]);
    hx_evaluator_free(&s.evaluator);
    hx_arena_free(&arena);
    return s.status;
}
