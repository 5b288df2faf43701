#include "base/hash.h"

#include <string.h>

#include "base/pages.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "hexcast maps little-endian files in place"
#endif

#define STRIPE_BYTES 32
#define RESIDENT_BYTES ((size_t)2 << 20)

static const uint64_t PRIME[5] = {0x9E3779B185EBCA87u, 0xC2B2AE3D27D4EB4Fu, 0x165667B19E3779F9u, 0x85EBCA77C2B2AE63u,
                                  0x27D4EB2F165667C5u};

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static uint64_t absorb(uint64_t lane, uint64_t word) { return rotate(lane + word * PRIME[1], 31) * PRIME[0]; }

static inline uint64_t read_word(const unsigned char *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

static uint64_t avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 33) * PRIME[1];
    hash = (hash ^ hash >> 29) * PRIME[2];
    return hash ^ hash >> 32;
}

/* `size` is a multiple of STRIPE_BYTES. */
static inline void absorb_stripes(uint64_t lanes[4], const unsigned char *next, size_t size) {
    uint64_t a = lanes[0], b = lanes[1], c = lanes[2], d = lanes[3];
    for (const unsigned char *end = next + size; next < end; next += STRIPE_BYTES) {
        a = absorb(a, read_word(next, 8));
        b = absorb(b, read_word(next + 8, 8));
        c = absorb(c, read_word(next + 16, 8));
        d = absorb(d, read_word(next + 24, 8));
    }
    lanes[0] = a, lanes[1] = b, lanes[2] = c, lanes[3] = d;
}

uint64_t hx_hash_paging_out(const hx_blob *blob, const void *data, size_t size, uint64_t seed) {
    const unsigned char *next = data;
    size_t left = size;
    uint64_t hash = seed + PRIME[4];
    if (left >= STRIPE_BYTES) {
        uint64_t lanes[4] = {seed + PRIME[0] + PRIME[1], seed + PRIME[1], seed, seed - PRIME[0]};
        while (left >= STRIPE_BYTES) {
            size_t part = left < RESIDENT_BYTES ? left / STRIPE_BYTES * STRIPE_BYTES : RESIDENT_BYTES;
            if (blob) hx_page_in(next, part);
            absorb_stripes(lanes, next, part);
            if (blob) hx_blob_page_out(blob, next, part);
            next += part, left -= part;
        }
        hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
        for (int i = 0; i < 4; i++) hash = (hash ^ absorb(0, lanes[i])) * PRIME[0] + PRIME[3];
    }
    hash += size;
    for (; left >= 8; next += 8, left -= 8)
        hash = rotate(hash ^ absorb(0, read_word(next, 8)), 27) * PRIME[0] + PRIME[3];
    for (; left >= 4; next += 4, left -= 4)
        hash = rotate(hash ^ read_word(next, 4) * PRIME[0], 23) * PRIME[1] + PRIME[2];
    for (; left; next++, left--) hash = rotate(hash ^ *next * PRIME[4], 11) * PRIME[0];
    return avalanche(hash);
}

uint64_t hx_hash(const void *data, size_t size, uint64_t seed) { return hx_hash_paging_out(NULL, data, size, seed); }
uint64_t hx_hash_text(const char *text) { return hx_hash(text, strlen(text), 0); }

struct hx_table_entry {
    uint64_t key;
    const char *text;
    void *value; /* NULL in a free slot */
};

/* The key's entry, or the free slot where it belongs. */
static struct hx_table_entry *find_slot(const hx_table *table, uint64_t key, const char *text) {
    for (size_t index = avalanche(key);; index++) {
        struct hx_table_entry *entry = &table->entries[index & (table->capacity - 1)];
        if (!entry->value || (entry->key == key && (!text || strcmp(entry->text, text) == 0))) return entry;
    }
}

static bool grow(hx_table *table) {
    hx_table larger = *table;
    larger.capacity = table->capacity ? table->capacity * 4 : 16;
    larger.entries = HX_NEW(table->arena, struct hx_table_entry, larger.capacity);
    if (!larger.entries) return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const struct hx_table_entry *entry = &table->entries[i];
        if (entry->value) *find_slot(&larger, entry->key, entry->text) = *entry;
    }
    *table = larger;
    return true;
}

static bool put(hx_table *table, uint64_t key, const char *text, void *value) {
    if (table->count * 4 >= table->capacity * 3 && !grow(table)) return false;
    struct hx_table_entry *entry = find_slot(table, key, text);
    table->count += !entry->value;
    *entry = (struct hx_table_entry){key, text, value};
    return true;
}

void *hx_table_get(const hx_table *table, uint64_t key) {
    return table->count ? find_slot(table, key, NULL)->value : NULL;
}

bool hx_table_put(hx_table *table, uint64_t key, void *value) { return put(table, key, NULL, value); }

void *hx_table_get_text(const hx_table *table, const char *key) {
    return table->count ? find_slot(table, hx_hash_text(key), key)->value : NULL;
}

bool hx_table_put_text(hx_table *table, const char *key, void *value) {
    return put(table, hx_hash_text(key), key, value);
}
