/* Hashing, and a table keyed by 64-bit numbers. */
#ifndef HX_BASE_HASH_H
#define HX_BASE_HASH_H

#include "base/arena.h"
#include "base/blob.h"

/* XXH64. Program files store these hashes, so the function must never change. To hash several parts, chain the seed. */
uint64_t hx_hash(const void *data, size_t size, uint64_t seed);
/* hx_hash for part of a mapped file. It pages the data out as it goes, so only about 2 MB is resident at a time. */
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
/* Sets or replaces the value under `key`. False when out of memory. */
bool hx_table_put(hx_table *table, uint64_t key, void *value);

/* For text keys, which are compared in full and must outlive the table. Do not mix text and number keys in a table. */
void *hx_table_get_text(const hx_table *table, const char *key);
bool hx_table_put_text(hx_table *table, const char *key, void *value);

#endif
