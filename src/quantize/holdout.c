#include "quantize/holdout.h"

typedef struct split {
    hx_samples all;
    size_t held;
} split;

/* Sample i is held out when (i + 1) * held / count passes a whole number. These two invert that. */
static hx_status read_held(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    const split *s = user;
    return s->all.read(s->all.user, ((index + 1) * s->all.count - 1) / s->held, inputs, info, error);
}

static hx_status read_rest(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    const split *s = user;
    return s->all.read(s->all.user, index * s->all.count / (s->all.count - s->held), inputs, info, error);
}

bool hx_hold_out(hx_arena *arena, hx_samples all, size_t count, bool has_state, hx_samples *out_calibration,
                 hx_samples *out_held) {
    split *s = hx_arena_copy(arena, &(split){all, count}, 1, sizeof *s);
    *out_held = has_state ? all : (hx_samples){sizeof all, s, count, read_held};
    *out_calibration = has_state ? all : (hx_samples){sizeof all, s, 0, read_rest};
    out_calibration->count = all.count - count;
    return s != NULL;
}
