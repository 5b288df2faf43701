#include "reference/random.h"

#include "base/hash.h"
#include "reference/kernels.h"

/* Output `index` of the SplitMix64 generator that starts from `key`. */
static uint64_t word_at(uint64_t key, uint64_t index) {
    uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

static float fraction(uint32_t bits) { return (float)(int32_t)(bits >> 8) * 0x1p-24f; }

void hx_fill_uniform(float *out, size_t count, hx_random_state state, uint64_t draw) {
    uint64_t key = hx_hash((uint64_t[]){state.call, draw}, 2 * sizeof(uint64_t), state.seed);
    for (size_t i = 0; i < count; i += 2) {
        uint64_t word = word_at(key, i / 2);
        out[i] = fraction((uint32_t)word);
        if (i + 1 < count) out[i + 1] = fraction((uint32_t)(word >> 32));
    }
}

hx_status hx_plain_random(const hx_plain_call *call) {
    hx_fill_uniform(call->out[0], (size_t)hx_count(call->node->out[0]), *(const hx_random_state *)call->in[0],
                    *(const uint64_t *)call->in[1]);
    return HX_OK;
}
