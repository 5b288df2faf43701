/* Hashing, and a table keyed by 64-bit numbers. */
#ifndef HX_BASE_HASH_H
#define HX_BASE_HASH_H

#include "base/arena.h"
#include "base/blob.h"

/* XXH64. Program files hold its results, so it may never change. Chain calls through the seed. */
uint64_t hx_hash(const void *data, size_t size, uint64_t seed);
/* The same for part of a mapped file, of which only a little is then in resident memory at a time. */
uint64_t hx_hash_paging_out(const hx_blob *blob, const void *data, size_t size, uint64_t seed);
uint64_t hx_hash_text(const char *text);

/* Maps keys to non-NULL pointers. Start one with `hx_table table = {.arena = arena};`. */
typedef struct hx_table {
    hx_arena *arena;
    struct hx_table_entry *entries;
    size_t count, capacity;
} hx_table;

/* The value under `key`, or NULL. */
void *hx_table_get(const hx_table *table, uint64_t key);
/* Sets or replaces it. False when out of memory. */
bool hx_table_put(hx_table *table, uint64_t key, void *value);

/* The same, keyed by text, which is compared in full and must outlive the table. Use one kind of key in a table. */
void *hx_table_get_text(const hx_table *table, const char *key);
bool hx_table_put_text(hx_table *table, const char *key, void *value);

#endif
