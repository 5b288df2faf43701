/* An allocator for many small objects that are all freed together. Start one with `hx_arena arena = {.host =
 * host};`. */
#ifndef HX_BASE_ARENA_H
#define HX_BASE_ARENA_H

#include "base/host.h"

typedef struct hx_arena {
    const hx_host *host;
    struct hx_arena_block *blocks;
    char *next, *end;
} hx_arena;

/* Memory is zeroed and aligned to 16 bytes. These return NULL on overflow or when out of memory. Size 0 succeeds. */
void *hx_arena_alloc(hx_arena *arena, size_t count, size_t size);
void *hx_arena_copy(hx_arena *arena, const void *items, size_t count, size_t size);
char *hx_arena_text(hx_arena *arena, const char *text, size_t length); /* adds the terminator */
char *hx_arena_printf(hx_arena *arena, const char *format, ...) HX_PRINTF(2);
void hx_arena_free(hx_arena *arena);

#define HX_NEW(arena, type, count) ((type *)hx_arena_alloc(arena, count, sizeof(type)))

/* A growable array in an arena. A zeroed struct is an empty list. */
#define HX_LIST(type)           \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* Appends, or yields false when out of memory. Growth moves the items. */
#define HX_PUSH(arena, list, ...)                                                                            \
    (hx_list_reserve(arena, (void *)&(list)->items, (list)->count, &(list)->capacity, sizeof *(list)->items) \
         ? ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count++, true)                             \
         : false)

bool hx_list_reserve(hx_arena *arena, void *items_address, size_t count, size_t *capacity, size_t item_size);

#endif
