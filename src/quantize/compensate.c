/* Error-compensated rounding, as in GPTQ, but without inverting a matrix. Factor the input's covariance as R'R, with R
 * upper triangular. If e holds the rounding errors of a row of weights, the output's squared error is then |Re|^2.
 * Columns are rounded from last to first. Each weight is rounded so as to cancel its own element of Re, given the
 * errors already made. The strongest inputs are rounded first.
 *
 * The columns of a block are rounded together. Several scales are tried for each row's block, and the one that leaves
 * the least of |Re|^2 is kept. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/pool.h"
#include "ir/formulas.h"
#include "quantize/weights.h"

/* Columns are processed in panels of up to this many, so that most of the work is done in large matrix products. */
#define PANEL 128
/* This many rows of weights are rounded side by side, in vector registers. */
#define LANES 32
/* The scales that are tried, as multiples of the channel's scale, relative to the smallest that clips no weight. */
#define FINEST_TRIAL (-3)
#define COARSEST_TRIAL 1
/* This share of the median variance is added to the covariance's diagonal. The mean would not do: a language model's
 * first token can make one channel's variance a million times the others'. */
#define DAMPING 0.02f
/* Correlations are shrunk by this many times the share of them that is sampling noise. It is more than 1 because a
 * text's tokens are not independent, and other texts differ from the calibration data. */
#define SHRINKAGE 3

typedef struct ranked_column {
    float block_variance, variance;
    int64_t block, column;
} ranked_column;

typedef struct rounding {
    const hx_multiplier *multiplier;
    const hx_weight_matrix *w;
    const hx_quant *quant;
    hx_covariance covariance;
    float *scales;
    int8_t *values;
    int64_t size;  /* the number of columns */
    int64_t block; /* how many columns are rounded together, to choose their scale; 1 if the scales are fixed */
    ranked_column *order;
    float *factor;       /* the Cholesky factor R, [size][size], with columns sorted as in `order` */
    float *errors;       /* the rounding errors made so far, [size][rows] */
    float *panel, *sums; /* scratch memory: [size][PANEL], and [PANEL][the larger of size and rows] */
    int64_t start, end;  /* the panel that is being rounded */
} rounding;

/* One panel of LANES rows. Arrays of two axes are indexed by position in the panel, and then by row. */
typedef struct tile {
    int64_t first_row, rows;
    float weights[PANEL][LANES], errors[PANEL][LANES];
    float pulls[PANEL][LANES]; /* the part of Re that earlier blocks' errors cause, which the column can cancel */
    float units[LANES];        /* the channel's scale */
    int64_t widest[LANES];     /* a block that has the row's largest scale, and must keep it */
} tile;

static hx_status run_once(const hx_multiplier *multiplier, const hx_graph *graph, const void *const *in, void *out,
                          hx_error *error) {
    hx_cpu_plan *plan = NULL;
    HX_TRY(hx_cpu_plan_create(graph, NULL, &plan, error));
    void *arena = hx_alloc(multiplier->host, hx_cpu_arena_bytes(plan, hx_cpu_pool_threads(multiplier->pool)), 1);
    hx_cpu_call call = {.pool = multiplier->pool, .arena = arena, .inputs = in, .outputs = &out};
    hx_status status = arena ? hx_cpu_run(plan, &call, error) : hx_fail_memory(error);
    hx_free(multiplier->host, arena);
    hx_cpu_plan_destroy(plan);
    return status;
}

hx_status hx_multiply_columns(const hx_multiplier *multiplier, const float *a, const float *b, int64_t k, int64_t m,
                              int64_t n, float *out, hx_error *error) {
    if (k == 0) {
        memset(out, 0, (size_t)(m * n) * sizeof *out);
        return HX_OK;
    }
    hx_ir ir = {.arena.host = multiplier->host};
    hx_builder builder;
    hx_builder_init(&builder, &ir, error);
    hx_value *left = hx_add_input(&builder, "a", (hx_type){HX_F32, HX_SHAPE(k, m), NULL});
    hx_value *right = hx_add_input(&builder, "b", (hx_type){HX_F32, HX_SHAPE(k, n), NULL});
    hx_add_output(&builder, hx_matmul(&builder, left, right, true, false));
    hx_graph *graph = NULL;
    hx_status status = hx_builder_finish(&builder, &graph);
    if (status == HX_OK) {
        status = run_once(multiplier, graph, (const void *[]){a, b}, out, error);
        hx_graph_destroy(graph);
    }
    hx_ir_free(&ir);
    return status;
}

static void add_multiple(float *sums, const float *row, float multiple, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) sums[i] += multiple * row[i];
}

static int compare_columns(const void *left, const void *right) {
    const ranked_column *a = left, *b = right;
    if (a->block_variance != b->block_variance) return a->block_variance < b->block_variance ? -1 : 1;
    if (a->block != b->block) return a->block < b->block ? -1 : 1;
    if (a->variance != b->variance) return a->variance < b->variance ? -1 : 1;
    return a->column < b->column ? -1 : 1;
}

/* Sorts the blocks by variance, and the columns within each. Variances that are not positive count as zero. */
static void sort_columns(rounding *r, int64_t block) {
    int64_t n = r->size;
    for (int64_t first = 0; first < n; first += block) {
        float total = 0;
        for (int64_t i = first; i < first + block; i++) total += fmaxf(r->covariance.numbers[i * n + i], 0);
        for (int64_t i = first; i < first + block; i++)
            r->order[i] = (ranked_column){total, fmaxf(r->covariance.numbers[i * n + i], 0), first, i};
    }
    qsort(r->order, (size_t)n, sizeof *r->order, compare_columns);
}

/* The median of the variances that are not zero, or 0 if all are. */
static float median_variance(rounding *r) {
    sort_columns(r, 1);
    int64_t first = 0;
    while (first < r->size - 1 && r->order[first].variance == 0) first++;
    return r->order[(first + r->size) / 2].variance;
}

/* The share of each variance to add to it. Sampling alone makes a squared correlation 1 / samples on average. */
static float shrinkage(const rounding *r, float damping) {
    int64_t n = r->size;
    const float *numbers = r->covariance.numbers;
    float *inverse_roots = r->sums;
    for (int64_t i = 0; i < n; i++) inverse_roots[i] = 1 / sqrtf(fmaxf(numbers[i * n + i], 0) + damping);
    double squares = 0;
    for (int64_t i = 0; i < n; i++) {
        float row_squares = 0;
#pragma omp simd reduction(+ : row_squares)
        for (int64_t j = i + 1; j < n; j++) {
            float correlation = numbers[i * n + j] * inverse_roots[i] * inverse_roots[j];
            row_squares += correlation * correlation;
        }
        squares += row_squares;
    }
    double by_chance = (double)n * (double)(n - 1) / 2 / (double)r->covariance.samples;
    return (float)(SHRINKAGE * fmin(by_chance / squares, 1));
}

/* Copies the covariance into `factor`, sorted and damped. False if the covariance is zero or not finite. */
static bool sort_covariance(rounding *r) {
    int64_t n = r->size;
    float median = median_variance(r);
    if (!isfinite(r->order[n - 1].variance) || median == 0) return false;
    float share = shrinkage(r, DAMPING * median), damping = DAMPING * (1 + r->covariance.distrust);
    sort_columns(r, r->block);
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = i + 1; j < n; j++) {
            int64_t a = r->order[i].column, b = r->order[j].column;
            r->factor[i * n + j] = r->covariance.numbers[HX_MIN(a, b) * n + HX_MAX(a, b)] / median;
        }
        r->factor[i * n + i] = r->order[i].variance / median * (1 + share) + damping;
    }
    return true;
}

/* Cholesky factorization of the upper triangle of `factor`, in place, one panel of rows at a time. */
static hx_status factorize(rounding *r, bool *out_definite, hx_error *error) {
    int64_t n = r->size;
    float *packed = r->covariance.numbers;
    for (int64_t start = 0; start < n; start += PANEL) {
        int64_t height = HX_MIN(n - start, PANEL), width = n - start;
        for (int64_t k = 0; k < start; k++) {
            memcpy(r->panel + k * height, r->factor + k * n + start, (size_t)height * sizeof(float));
            memcpy(packed + k * width, r->factor + k * n + start, (size_t)width * sizeof(float));
        }
        HX_TRY(hx_multiply_columns(r->multiplier, r->panel, packed, start, height, width, r->sums, error));
        for (int64_t i = start; i < start + height; i++) {
            float *row = r->factor + i * n + i;
            add_multiple(row, r->sums + (i - start) * width + (i - start), -1, n - i);
            for (int64_t k = start; k < i; k++) add_multiple(row, r->factor + k * n + i, -r->factor[k * n + i], n - i);
            *out_definite = row[0] > 0;
            if (!*out_definite) return HX_OK;
            float inverse_root = 1 / sqrtf(row[0]);
            for (int64_t j = 0; j < n - i; j++) row[j] *= inverse_root;
        }
    }
    return HX_OK;
}

static int64_t scales_per_row(const rounding *r) { return r->quant->block ? r->w->columns / r->quant->block : 1; }

/* The weight's column at a position of the panel. */
static int64_t column_at(const rounding *r, int64_t position) {
    return r->covariance.first + r->order[r->start + position].column;
}

/* The row of R for a position of the panel, from the panel's first column on. */
static const float *factor_row(const rounding *r, int64_t position) {
    return r->factor + (r->start + position) * r->size + r->start;
}

/* Lanes past the last row repeat it, and their results are dropped. */
static int64_t row_in(const tile *t, int lane) { return t->first_row + HX_MIN(lane, t->rows - 1); }

static void load_tile(const rounding *r, tile *t) {
    for (int lane = 0; lane < LANES; lane++) {
        int64_t row = row_in(t, lane);
        for (int64_t i = 0; i < r->end - r->start; i++) {
            t->weights[i][lane] = r->w->data[row * r->w->columns + column_at(r, i)];
            t->pulls[i][lane] = r->sums[i * r->w->rows + row];
        }
        const float *scales = r->scales + row * scales_per_row(r);
        t->widest[lane] = 0;
        for (int64_t k = 1; k < scales_per_row(r); k++)
            if (scales[k] > scales[t->widest[lane]]) t->widest[lane] = k;
        t->units[lane] = scales[t->widest[lane]] / HX_BLOCK_STEPS;
    }
}

/* Adds to the pull on a column the errors at positions `first` to before `end`. */
static inline void add_pulls(const tile *t, const float *row, int64_t first, int64_t end, float *restrict pull) {
    for (int64_t k = first; k < end; k++) {
#pragma GCC unroll 32
        for (int lane = 0; lane < LANES; lane++) pull[lane] += row[k] * t->errors[k][lane];
    }
}

/* Rounds the block at position `first` with these scales. Sets its errors, and each row's share of |Re|^2. */
static void try_scales(const rounding *r, tile *t, int64_t first, const float *scales, float *losses) {
    float highest = r->quant->bits == 4 ? 7 : 127, lowest = r->quant->bits == 4 ? -8 : -127;
    memset(losses, 0, LANES * sizeof *losses);
    for (int64_t i = first + r->block; i-- > first;) {
        const float *row = factor_row(r, i);
        float pull[LANES], pivot = row[i], inverse_pivot = 1 / pivot;
        memcpy(pull, t->pulls[i], sizeof pull);
        add_pulls(t, row, i + 1, first + r->block, pull);
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            float target = t->weights[i][lane] + pull[lane] * inverse_pivot;
            float rounded = hx_nearest_level(target / scales[lane], lowest, highest) * scales[lane];
            float miss = (target - rounded) * pivot;
            t->errors[i][lane] = t->weights[i][lane] - rounded;
            losses[lane] += miss * miss;
        }
    }
}

/* Replaces each row's scale with the best for the block at position `first`. */
static void choose_scales(const rounding *r, tile *t, int64_t first, float *scales) {
    float covering[LANES] = {0}, least[LANES], trial[LANES], losses[LANES];
    for (int64_t i = first; i < first + r->block; i++) {
        float inverse_pivot = 1 / factor_row(r, i)[i];
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            float target = t->weights[i][lane] + t->pulls[i][lane] * inverse_pivot;
            covering[lane] = HX_MAX(covering[lane], target * (target > 0 ? 1.0f / 7 : -1.0f / 8));
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        covering[lane] = fminf(ceilf(covering[lane] / t->units[lane]), HX_BLOCK_STEPS - COARSEST_TRIAL);
        least[lane] = t->widest[lane] == column_at(r, first) / r->block ? 0 : INFINITY;
    }
    for (int offset = FINEST_TRIAL; offset <= COARSEST_TRIAL; offset++) {
        for (int lane = 0; lane < LANES; lane++)
            trial[lane] = t->units[lane] * HX_MAX(covering[lane] + (float)offset, 1);
        try_scales(r, t, first, trial, losses);
        for (int lane = 0; lane < LANES; lane++) {
            if (!(losses[lane] < least[lane])) continue;
            least[lane] = losses[lane];
            scales[lane] = trial[lane];
        }
    }
}

static void round_block(const rounding *r, tile *t, int64_t first) {
    int64_t end = first + r->block, index = r->quant->block ? column_at(r, first) / r->quant->block : 0;
    float scales[LANES], losses[LANES];
    for (int64_t i = first; i < end; i++) {
        float pull[LANES];
        memcpy(pull, t->pulls[i], sizeof pull);
        add_pulls(t, factor_row(r, i), end, r->end - r->start, pull);
        memcpy(t->pulls[i], pull, sizeof pull);
    }
    for (int lane = 0; lane < LANES; lane++) scales[lane] = r->scales[row_in(t, lane) * scales_per_row(r) + index];
    if (r->block > 1) choose_scales(r, t, first, scales);
    try_scales(r, t, first, scales, losses);
    for (int lane = 0; lane < t->rows; lane++) {
        int64_t row = t->first_row + lane;
        r->scales[row * scales_per_row(r) + index] = scales[lane];
        for (int64_t i = first; i < end; i++) {
            float level = (t->weights[i][lane] - t->errors[i][lane]) / scales[lane];
            r->values[row * r->w->columns + column_at(r, i)] = (int8_t)hx_nearest_level(level, INT8_MIN, INT8_MAX);
        }
    }
}

static void round_tiles(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const rounding *r = context;
    int64_t rows = r->w->rows, height = r->end - r->start;
    tile t;
    for (t.first_row = first * LANES; t.first_row < end * LANES; t.first_row += LANES) {
        t.rows = HX_MIN(rows - t.first_row, LANES);
        load_tile(r, &t);
        for (int64_t position = height - r->block; position >= 0; position -= r->block) round_block(r, &t, position);
        for (int64_t i = 0; i < height; i++)
            memcpy(r->errors + (r->start + i) * rows + t.first_row, t.errors[i], (size_t)t.rows * sizeof(float));
    }
}

static hx_status round_columns(rounding *r, hx_error *error) {
    int64_t n = r->size, rows = r->w->rows;
    for (r->end = n; r->end > 0; r->end = r->start) {
        r->start = HX_MAX(r->end - PANEL / r->block * r->block, 0);
        int64_t end = r->end, height = end - r->start;
        for (int64_t i = 0; i < height; i++)
            for (int64_t k = end; k < n; k++) r->panel[(k - end) * height + i] = r->factor[(r->start + i) * n + k];
        HX_TRY(hx_multiply_columns(r->multiplier, r->panel, r->errors + end * rows, n - end, height, rows, r->sums,
                                   error));
        hx_cpu_pool_run(r->multiplier->pool, round_tiles, r, hx_ceil_div(rows, LANES), 1);
    }
    return HX_OK;
}

hx_status hx_round_compensated(const hx_multiplier *multiplier, const hx_weight_matrix *w, const hx_quant *quant,
                               hx_covariance covariance, float *scales, int8_t *values, hx_error *error) {
    hx_arena arena = {.host = multiplier->host};
    size_t columns = (size_t)covariance.size, rows = (size_t)w->rows;
    rounding r = {
        .multiplier = multiplier,
        .w = w,
        .quant = quant,
        .covariance = covariance,
        .scales = scales,
        .values = values,
        .size = covariance.size,
        .block = quant->block && quant->block <= PANEL ? quant->block : 1,
        .order = HX_NEW(&arena, ranked_column, columns),
        .factor = HX_NEW(&arena, float, columns *columns),
        .errors = HX_NEW(&arena, float, columns *rows),
        .panel = HX_NEW(&arena, float, columns *PANEL),
        .sums = HX_NEW(&arena, float, PANEL *HX_MAX(columns, rows)),
    };
    hx_status status = r.order && r.factor && r.errors && r.panel && r.sums ? HX_OK : hx_fail_memory(error);
    bool definite = false;
    if (status == HX_OK && sort_covariance(&r)) status = factorize(&r, &definite, error);
    if (status == HX_OK && definite) status = round_columns(&r, error);
    hx_arena_free(&arena);
    return status;
}
