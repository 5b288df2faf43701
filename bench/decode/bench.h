/* How near decoding comes to the memory's bandwidth. One thread takes turns between a step and plain reads of as many
 * bytes as the step must read, so that both meet the same caches and the same neighbours. */
#ifndef HX_BENCH_DECODE_BENCH_H
#define HX_BENCH_DECODE_BENCH_H

#include "ir/graph.h"

typedef struct bench_job {
    const char *name;
    size_t most_bytes; /* of any turn */
    /* Runs one step, and says how many bytes it had to read. */
    hx_status (*step)(void *user, int turn, size_t *out_bytes, hx_error *error);
    void *user;
} bench_job;

/* Prints a row of the table. */
hx_status bench_race(const bench_job *job, hx_error *error);
/* What a layer's weight takes at its own width, with its scales. */
size_t bench_weight_bytes(const hx_value *weight);

/* Chains of one-row linear layers, far larger than any cache, at each precision. */
hx_status bench_layers(hx_error *error);
/* The `decode` method of a program for the CPU, with the inputs of examples/decoder, after its `prefill`. */
hx_status bench_model(const char *path, hx_error *error);

#endif
