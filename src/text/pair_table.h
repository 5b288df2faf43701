/* A hash table keyed by two numbers. It holds BPE's merges, and the edges of a trie. */
#ifndef HX_TEXT_PAIR_TABLE_H
#define HX_TEXT_PAIR_TABLE_H

#include "text/unicode.h"

typedef struct hx_pair_entry {
    uint32_t left, right;
    uint32_t number; /* a merge's rank from 1, or the node that an edge leads to; 0 in a free slot */
    int32_t id;      /* the token that a merge makes, or that ends at the node; else -1 */
} hx_pair_entry;

/* Start one with `hx_pair_table table = {host};`. */
typedef struct hx_pair_table {
    const hx_host *host;
    hx_pair_entry *entries;
    size_t count, capacity;
} hx_pair_table;

/* Makes room for this many entries in all. False when out of memory. */
bool hx_pair_table_reserve(hx_pair_table *table, size_t count);
void hx_pair_table_free(hx_pair_table *table);

/* The pair's entry, or the free slot where it belongs. The table must have had room reserved. */
static inline hx_pair_entry *hx_pair_slot(const hx_pair_table *table, uint32_t left, uint32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | right) * 0x9E3779B97F4A7C15U;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15U;
    for (size_t slot = (size_t)((hash >> 32) * table->capacity >> 32);;
         slot = slot + 1 < table->capacity ? slot + 1 : 0) {
        hx_pair_entry *entry = &table->entries[slot];
        if (!entry->number || (entry->left == left && entry->right == right)) return entry;
    }
}

/* A trie is a table from a node and a byte to the next node. Its roots are the nodes below HX_TRIE_ROOTS. */
enum { HX_TRIE_ROOTS = 2 };

/* False when out of memory. Empty text adds nothing. */
bool hx_trie_add(hx_pair_table *trie, uint32_t root, hx_slice text, int32_t id);

/* Goes through the tokens that start a text, shortest first. Start one with `hx_trie_walk walk = {root};`. */
typedef struct hx_trie_walk {
    uint32_t node;
    int32_t id;
    size_t size;
} hx_trie_walk;

static inline bool hx_trie_next(const hx_pair_table *trie, hx_slice text, hx_trie_walk *walk) {
    while (trie->count && walk->size < text.size) {
        const hx_pair_entry *edge = hx_pair_slot(trie, walk->node, (uint8_t)text.data[walk->size]);
        if (!edge->number) break;
        *walk = (hx_trie_walk){edge->number, edge->id, walk->size + 1};
        if (edge->id >= 0) return true;
    }
    return false;
}

#endif
