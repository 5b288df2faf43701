/* A host that counts its allocations, and can fail one of them. */
#ifndef HX_TESTS_ALLOCATOR_H
#define HX_TESTS_ALLOCATOR_H

#include "hexcast/base.h"

typedef struct test_allocator {
    size_t failing; /* which allocation, from 1; 0 for none */
    size_t made, alive;
} test_allocator;

hx_host test_counting_host(test_allocator *allocator);

#endif
