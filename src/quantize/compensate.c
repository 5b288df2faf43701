/* Error-compensated rounding, as in GPTQ, but without inverting a matrix. Factor the input's covariance as R'R, with R
 * upper triangular. If e holds the rounding errors of a row of weights, the output's squared error is then |Re|^2.
 * Columns are rounded from last to first. Each weight is rounded so as to cancel its own element of Re, given the
 * errors already made. Columns are sorted by input variance, so that the strongest inputs are rounded first. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/formulas.h"
#include "quantize/weights.h"

/* Columns are processed in panels of this many, so that most of the work is done in large matrix products. */
#define PANEL 96
/* This fraction of the mean variance is added to the covariance's diagonal, to avoid overfitting the calibration
 * data. */
#define DAMPING 0.01f

typedef struct ranked_column {
    float variance;
    int64_t column;
} ranked_column;

typedef struct rounding {
    const hx_multiplier *multiplier;
    const hx_weight_matrix *w;
    const hx_quant *quant;
    int64_t size; /* the number of columns */
    ranked_column *order;
    float *factor;       /* the Cholesky factor R, [size][size], with columns sorted as in `order` */
    float *errors;       /* the rounding errors made so far, [size][rows] */
    float *panel, *sums; /* scratch memory: [size][PANEL], and [PANEL][the larger of size and rows] */
    float *packed;       /* scratch memory, [size][size] */
} rounding;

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

static int compare_variances(const void *left, const void *right) {
    const ranked_column *a = left, *b = right;
    if (a->variance != b->variance) return a->variance < b->variance ? -1 : 1;
    return a->column < b->column ? -1 : 1;
}

/* Copies the covariance into `factor`, sorted by variance and damped. False if the covariance is zero or not finite. */
static bool sort_covariance(rounding *r, const float *covariance) {
    int64_t n = r->size;
    float mean = 0;
    for (int64_t i = 0; i < n; i++) {
        r->order[i] = (ranked_column){covariance[i * n + i], i};
        mean += r->order[i].variance / (float)n;
    }
    if (!isfinite(mean) || mean <= 0) return false;
    qsort(r->order, (size_t)n, sizeof *r->order, compare_variances);
    for (int64_t i = 0; i < n; i++) {
        const float *row = covariance + r->order[i].column * n;
        for (int64_t j = i; j < n; j++) r->factor[i * n + j] = row[r->order[j].column] / mean;
        r->factor[i * n + i] += DAMPING;
    }
    return true;
}

/* Cholesky factorization of the upper triangle of `factor`, in place, one panel of rows at a time. */
static hx_status factorize(rounding *r, bool *out_definite, hx_error *error) {
    int64_t n = r->size;
    for (int64_t start = 0; start < n; start += PANEL) {
        int64_t height = HX_MIN(n - start, PANEL), width = n - start;
        for (int64_t k = 0; k < start; k++) {
            memcpy(r->panel + k * height, r->factor + k * n + start, (size_t)height * sizeof(float));
            memcpy(r->packed + k * width, r->factor + k * n + start, (size_t)width * sizeof(float));
        }
        HX_TRY(hx_multiply_columns(r->multiplier, r->panel, r->packed, start, height, width, r->sums, error));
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

/* Rounds one column. For each row of weights, `pull` holds the error from earlier columns that this one can cancel. */
static void round_column(rounding *r, int64_t position, const float *pull, int8_t *values) {
    int64_t n = r->size, column = r->order[position].column, block = r->quant->block ? r->quant->block : n;
    const float *scales = r->quant->scales + column / block;
    int64_t scales_per_row = n / block;
    float highest = r->quant->bits == 4 ? 7 : 127, lowest = r->quant->bits == 4 ? -8 : -127;
    float inverse_pivot = 1 / r->factor[position * n + position];
    for (int64_t row = 0; row < r->w->rows; row++) {
        float weight = r->w->data[row * n + column], scale = scales[row * scales_per_row];
        float level = hx_nearest_level((weight + pull[row] * inverse_pivot) / scale, lowest, highest);
        values[row * n + column] = (int8_t)level;
        r->errors[position * r->w->rows + row] = weight - level * scale;
    }
}

static hx_status round_columns(rounding *r, int8_t *values, hx_error *error) {
    int64_t n = r->size, rows = r->w->rows;
    for (int64_t end = n; end > 0; end -= PANEL) {
        int64_t start = HX_MAX(end - PANEL, 0), height = end - start;
        for (int64_t i = 0; i < height; i++)
            for (int64_t k = end; k < n; k++) r->panel[(k - end) * height + i] = r->factor[(start + i) * n + k];
        HX_TRY(hx_multiply_columns(r->multiplier, r->panel, r->errors + end * rows, n - end, height, rows, r->sums,
                                   error));
        for (int64_t i = end; i-- > start;) {
            float *pull = r->sums + (i - start) * rows;
            for (int64_t k = i + 1; k < end; k++) add_multiple(pull, r->errors + k * rows, r->factor[i * n + k], rows);
            round_column(r, i, pull, values);
        }
    }
    return HX_OK;
}

hx_status hx_round_compensated(const hx_multiplier *multiplier, const hx_weight_matrix *w, const hx_quant *quant,
                               float *covariance, int8_t *values, hx_error *error) {
    hx_arena arena = {.host = multiplier->host};
    size_t columns = (size_t)w->columns, rows = (size_t)w->rows;
    rounding r = {
        .multiplier = multiplier,
        .w = w,
        .quant = quant,
        .size = w->columns,
        .order = HX_NEW(&arena, ranked_column, columns),
        .factor = HX_NEW(&arena, float, columns *columns),
        .errors = HX_NEW(&arena, float, columns *rows),
        .panel = HX_NEW(&arena, float, columns *PANEL),
        .sums = HX_NEW(&arena, float, PANEL *HX_MAX(columns, rows)),
        .packed = covariance,
    };
    hx_status status = r.order && r.factor && r.errors && r.panel && r.sums ? HX_OK : hx_fail_memory(error);
    bool definite = false;
    if (status == HX_OK && sort_covariance(&r, covariance)) status = factorize(&r, &definite, error);
    if (status == HX_OK && definite) status = round_columns(&r, values, error);
    hx_arena_free(&arena);
    return status;
}
