#include "base/arena.h"

#include <stdio.h>
#include <string.h>

enum { GRANULE = 16, BLOCK_BYTES = 32 * 1024 };

/* A larger object gets its own block. Under ASan every object does, so that ASan can detect overruns. */
#ifdef __SANITIZE_ADDRESS__
enum { LARGEST_SHARED = 0 };
#else
enum { LARGEST_SHARED = BLOCK_BYTES / 4 };
#endif

struct hx_arena_block {
    struct hx_arena_block *next;
};

static char *add_block(hx_arena *arena, size_t bytes) {
    struct hx_arena_block *block = hx_alloc_zeroed(arena->host, 1, HX_ALIGNMENT + bytes);
    if (!block) return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return (char *)block + HX_ALIGNMENT;
}

void *hx_arena_alloc(hx_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) return NULL;
    if (bytes == 0) bytes = 1;
    if (bytes > LARGEST_SHARED) return add_block(arena, bytes);
    bytes = (bytes + GRANULE - 1) / GRANULE * GRANULE;
    if (!arena->next || (size_t)(arena->end - arena->next) < bytes) {
        char *start = add_block(arena, BLOCK_BYTES);
        if (!start) return NULL;
        arena->next = start;
        arena->end = start + BLOCK_BYTES;
    }
    arena->next += bytes;
    return arena->next - bytes;
}

void *hx_arena_copy(hx_arena *arena, const void *items, size_t count, size_t size) {
    void *copy = hx_arena_alloc(arena, count, size);
    if (copy && count && size) memcpy(copy, items, count * size);
    return copy;
}

char *hx_arena_text(hx_arena *arena, const char *text, size_t length) {
    char *copy = length < SIZE_MAX ? hx_arena_alloc(arena, length + 1, 1) : NULL;
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

char *hx_arena_printf(hx_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : hx_arena_alloc(arena, (size_t)length + 1, 1);
    if (!text) return NULL;
    va_start(arguments, format);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void hx_arena_free(hx_arena *arena) {
    hx_arena dead = *arena; /* the arena may live in one of its own blocks */
    *arena = (hx_arena){.host = dead.host};
    while (dead.blocks) {
        struct hx_arena_block *next = dead.blocks->next;
        hx_free(dead.host, dead.blocks);
        dead.blocks = next;
    }
}

bool hx_list_reserve(hx_arena *arena, void *items_address, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity) return true;
    size_t larger = count < 4 ? 8 : count * 2;
    void *old, *items = hx_arena_alloc(arena, larger, item_size);
    if (!items) return false;
    memcpy((void *)&old, items_address, sizeof old);
    if (count) memcpy(items, old, count * item_size);
    memcpy(items_address, (void *)&items, sizeof items);
    *capacity = larger;
    return true;
}
