#include "cpu/steps/sort.h"

/* Counting ranks takes quadratic time but has no branches or tables. On Zen 3 it is the faster up to this many keys. */
#define MOST_RANKED 160
#define DIGITS 4
#define DIGIT_BITS 8
#define BUCKETS (1 << DIGIT_BITS)

/* A radix sort, lowest digit first, of items that hold a key above its position. */
void hx_sort_keys(const hx_index_kernels *kernels, const int32_t *keys, int64_t count, int32_t *order,
                  uint64_t *spare) {
    if (count <= MOST_RANKED) {
        kernels->rank_keys(order, keys, count);
        return;
    }
    uint32_t starts[DIGITS][BUCKETS] = {{0}};
    uint64_t *from = spare, *to = spare + count;
    for (int64_t i = 0; i < count; i++) {
        uint32_t key = (uint32_t)keys[i] ^ 1U << 31;
        from[i] = (uint64_t)key << 32 | (uint64_t)i;
        _Pragma("GCC unroll 4") for (int digit = 0; digit < DIGITS; digit++)
            starts[digit][key >> digit * DIGIT_BITS & (BUCKETS - 1)]++;
    }
    for (int digit = 0; digit < DIGITS; digit++) {
        const int shift = 32 + digit * DIGIT_BITS;
        uint32_t *next = starts[digit];
        if (next[from[0] >> shift & (BUCKETS - 1)] == count) continue; /* all keys have this digit in common */
        for (uint32_t bucket = 0, total = 0; bucket < BUCKETS; bucket++) {
            total += next[bucket];
            next[bucket] = total - next[bucket];
        }
        for (int64_t i = 0; i < count; i++) to[next[from[i] >> shift & (BUCKETS - 1)]++] = from[i];
        uint64_t *sorted = to;
        to = from;
        from = sorted;
    }
    for (int64_t i = 0; i < count; i++) order[i] = (int32_t)(uint32_t)from[i];
}
