#ifndef HX_TESTS_PICK_H
#define HX_TESTS_PICK_H

#include "support/support.h"

/* Both ends are included. */
static inline int64_t pick(test_context *t, int64_t lowest, int64_t highest) {
    return test_random_int(t, lowest, highest);
}

static inline bool coin(test_context *t) { return pick(t, 0, 1); }

/* One of the listed integers, at random. */
#define TEST_PICK(t, ...) \
    ((const int64_t[]){__VA_ARGS__})[test_random_int(t, 0, HX_COUNT(((const int64_t[]){__VA_ARGS__})) - 1)]

#endif
