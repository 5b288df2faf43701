/* `bench_bandwidth BYTES THREADS` prints how many GB those threads can read in a second, from a buffer of that size.
 * Processors differ in which way of reading is the fastest, so it tries several and takes the best. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/pages.h"
#include "cpu/kernels/vector/vector.h"
#include "cpu/pool.h"

enum { TURNS = 7, PREFETCHED_FLOATS = 256, LINE_FLOATS = HX_CACHE_LINE / sizeof(float), MOST_STREAMS = 8 };

typedef struct reading {
    const float *memory;
    size_t streams;
    bool prefetches;
} reading;

HX_INLINE void read_streams(const float *memory, size_t lines, size_t streams, bool prefetches) {
    size_t length = lines / streams * LINE_FLOATS;
    hx_bits seen = {0};
    for (size_t at = 0; at < length; at += LINE_FLOATS) {
        for (size_t stream = 0; stream < streams; stream++) {
            const float *line = memory + stream * length + at;
            if (prefetches) hx_prefetch((uintptr_t)line + sizeof(float[PREFETCHED_FLOATS]));
            HX_UNROLL for (size_t i = 0; i < LINE_FLOATS; i += HX_LANES) seen |= (hx_bits)hx_load(line + i);
        }
    }
    volatile float used = hx_sum_lanes((hx_floats)seen);
    (void)used;
}

static void read_lines(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const reading *r = context;
    if (r->prefetches)
        read_streams(r->memory + first * LINE_FLOATS, (size_t)(end - first), r->streams, true);
    else
        read_streams(r->memory + first * LINE_FLOATS, (size_t)(end - first), r->streams, false);
}

static double least_ms(hx_cpu_pool *pool, const float *memory, int64_t lines) {
    double least = INFINITY;
    for (int turn = 0; turn < 2 * TURNS; turn++) {
        for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
            double start_ms = hx_now_ms();
            hx_cpu_pool_run(pool, read_lines, &(reading){memory, streams, turn % 2}, lines, lines);
            least = fmin(least, hx_now_ms() - start_ms);
        }
    }
    return least;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: bench_bandwidth BYTES THREADS\n", stderr);
        return 2;
    }
    size_t bytes = strtoull(argv[1], NULL, 10);
    hx_error error;
    hx_cpu_pool *pool = NULL;
    float *memory = hx_alloc(NULL, bytes, 1);
    hx_status status =
        memory ? hx_cpu_pool_create(NULL, (int)strtol(argv[2], NULL, 10), &pool, &error) : hx_fail_memory(&error);
    if (status == HX_OK) {
        hx_prefer_huge_pages(memory, bytes);
        memset(memory, 1, bytes);
        printf("%.2f\n", (double)bytes / 1e6 / least_ms(pool, memory, (int64_t)(bytes / HX_CACHE_LINE)));
    } else {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    hx_cpu_pool_destroy(pool);
    hx_free(NULL, memory);
    return status != HX_OK;
}
