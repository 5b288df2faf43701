#include "text/pair_table.h"

/* The table is at most half full, since most searches are for a pair that is not there. */
bool hx_pair_table_reserve(hx_pair_table *table, size_t count) {
    if (count < table->capacity / 2) return true;
    size_t for_count = 2 * count + 64, grown = 2 * table->capacity;
    hx_pair_table larger = {table->host, NULL, table->count, for_count > grown ? for_count : grown};
    larger.entries = hx_alloc_zeroed(table->host, larger.capacity, sizeof *larger.entries);
    if (!larger.entries) return false;
    for (size_t i = 0; i < table->capacity; i++) {
        hx_pair_entry entry = table->entries[i];
        if (entry.number) *hx_pair_slot(&larger, entry.left, entry.right) = entry;
    }
    hx_pair_table_free(table);
    *table = larger;
    return true;
}

void hx_pair_table_free(hx_pair_table *table) { hx_free(table->host, table->entries); }

bool hx_trie_add(hx_pair_table *trie, uint32_t root, hx_slice text, int32_t id) {
    if (!hx_pair_table_reserve(trie, trie->count + text.size)) return false;
    uint32_t node = root;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        hx_pair_entry *edge = hx_pair_slot(trie, node, byte);
        if (!edge->number) *edge = (hx_pair_entry){node, byte, (uint32_t)(HX_TRIE_ROOTS + trie->count++), -1};
        if (i + 1 == text.size) edge->id = id;
        node = edge->number;
    }
    return true;
}
