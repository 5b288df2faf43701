#ifndef HX_TESTS_PICK_H
#define HX_TESTS_PICK_H

#include "support/support.h"

/* One of the listed integers, at random. */
#define TEST_PICK(t, ...) \
    ((const int64_t[]){__VA_ARGS__})[test_random_int(t, 0, HX_COUNT(((const int64_t[]){__VA_ARGS__})) - 1)]

#endif
