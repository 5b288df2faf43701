#include "support/allocator.h"

#include <stdlib.h>

static void *allocate(void *user, size_t bytes, size_t alignment) {
    test_allocator *allocator = user;
    void *memory;
    if (++allocator->made == allocator->failing || posix_memalign(&memory, alignment, bytes) != 0) return NULL;
    allocator->alive++;
    return memory;
}

static void release(void *user, void *memory) {
    ((test_allocator *)user)->alive--;
    free(memory);
}

hx_host test_counting_host(test_allocator *allocator) {
    *allocator = (test_allocator){0};
    return (hx_host){sizeof(hx_host), allocator, allocate, release};
}
