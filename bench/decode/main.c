#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/pages.h"
#include "bench.h"
#include "cpu/kernels/vector/vector.h"

enum { TURNS = 61, PREFETCHED_FLOATS = 512, LINE_FLOATS = HX_CACHE_LINE / sizeof(float) };

size_t bench_weight_bytes(const hx_value *weight) {
    const hx_quant *quant = weight->type.quant;
    return quant ? (size_t)hx_count(weight) * (size_t)quant->bits / 8 + quant->scale_count * sizeof(float)
                 : hx_bytes(weight);
}

/* Unlike the time of day, this leaves out the turns of other programs. */
static double processor_ms(void) { return 1000.0 * (double)clock() / CLOCKS_PER_SEC; }

HX_INLINE double time_read(const float *memory, size_t bytes, size_t streams, bool prefetches) {
    size_t length = bytes / HX_CACHE_LINE / streams * LINE_FLOATS;
    double start_ms = processor_ms();
    hx_bits seen = {0};
    for (size_t at = 0; at < length; at += LINE_FLOATS) {
        HX_UNROLL for (size_t stream = 0; stream < streams; stream++) {
            const float *line = memory + stream * length + at;
            if (prefetches) hx_prefetch((uintptr_t)line + sizeof(float[PREFETCHED_FLOATS]));
            HX_UNROLL for (size_t i = 0; i < LINE_FLOATS; i += HX_LANES) seen |= (hx_bits)hx_load(line + i);
        }
    }
    volatile float used = hx_sum_lanes((hx_floats)seen);
    (void)used;
    return processor_ms() - start_ms;
}

/* Processors differ in which way of reading is the fastest, and that one is the limit. */
enum { ONE_STREAM, PREFETCHING, TWO_STREAMS, FOUR_STREAMS, EIGHT_STREAMS, WAYS };

static double time_way(int way, const float *memory, size_t bytes) {
    switch (way) {
    case ONE_STREAM: return time_read(memory, bytes, 1, false);
    case PREFETCHING: return time_read(memory, bytes, 1, true);
    case TWO_STREAMS: return time_read(memory, bytes, 2, false);
    case FOUR_STREAMS: return time_read(memory, bytes, 4, false);
    default: return time_read(memory, bytes, 8, false);
    }
}

static int compare_numbers(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double numbers[TURNS]) {
    qsort(numbers, TURNS, sizeof *numbers, compare_numbers);
    return numbers[TURNS / 2];
}

/* The step and the reads are each timed just after a run of their own, as they would be in a loop. */
static hx_status take_turns(const bench_job *job, const float *plain, hx_error *error) {
    double mb[TURNS], step_ms[TURNS], step_rates[TURNS], read_rates[WAYS][TURNS], limit = 0;
    for (int turn = 0; turn < TURNS; turn++) {
        size_t bytes = 0;
        HX_TRY(job->step(job->user, turn, &bytes, error));
        double start_ms = processor_ms();
        HX_TRY(job->step(job->user, turn, &bytes, error));
        step_ms[turn] = processor_ms() - start_ms;
        mb[turn] = (double)bytes / 1e6;
        step_rates[turn] = mb[turn] / step_ms[turn];
        time_way(ONE_STREAM, plain, bytes);
        for (int way = 0; way < WAYS; way++) read_rates[way][turn] = mb[turn] / time_way(way, plain, bytes);
    }
    for (int way = 0; way < WAYS; way++) limit = HX_MAX(limit, median(read_rates[way]));
    double rate = median(step_rates);
    printf("| %s | %.0f | %.2f | %.1f | %.1f | %.1f | %.0f%% |\n", job->name, median(mb), median(step_ms), rate,
           median(read_rates[ONE_STREAM]), limit, 100 * rate / limit);
    return HX_OK;
}

hx_status bench_race(const bench_job *job, hx_error *error) {
    float *plain = hx_alloc(NULL, job->most_bytes, 1);
    if (!plain) return hx_fail_memory(error);
    hx_prefer_huge_pages(plain, job->most_bytes);
    memset(plain, 1, job->most_bytes);
    hx_status status = take_turns(job, plain, error);
    hx_free(NULL, plain);
    return status;
}

int main(int argc, char **argv) {
    puts("| decoding | MB | median ms | GB/s | one stream's GB/s | the best read's GB/s | share of that "
         "|\n|---|---|---|---|---|---|---|");
    hx_error error;
    hx_status status = argc > 1 ? HX_OK : bench_layers(&error);
    for (int i = 1; i < argc && status == HX_OK; i++) status = bench_model(argv[i], &error);
    if (status != HX_OK) (void)fprintf(stderr, "%s\n", error.message);
    return status != HX_OK;
}
