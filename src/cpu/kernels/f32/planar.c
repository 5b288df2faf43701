/* The kernels of planar.h. */
#include "cpu/kernels/f32/planar.h"

#include "cpu/kernels/f32/internal.h"

/* Terms are summed in runs. A run's inputs stay in the first-level cache while all the output channels use them. */
#define RUN_TERMS 192
#define CHUNK_POSITIONS (12 * HX_LANES) /* whole tiles, for two output channels or more */

/* One run of terms, for a few output channels and the positions from `first` up to `end`. */
typedef struct planar_pass {
    const hx_planar_term *terms, *terms_end;
    int64_t row, first, end;
    bool is_first, is_last;
} planar_pass;

#define FOR_EACH_SUM(r, v) HX_UNROLL for (int r = 0; r < rows; r++) HX_UNROLL for (int v = 0; v < vectors; v++)

HX_INLINE void slide_tiles(const hx_planar_product *p, const planar_pass *pass, int rows, bool takes_maximum) {
    const int vectors = HX_PLANAR_VECTORS(rows);
    const int64_t weight_stride = p->weights.stride, out_stride = p->out.stride;
    const float *weights = takes_maximum ? NULL : p->weights.data + pass->row * weight_stride;
    for (int64_t at = pass->first; at < pass->end; at += vectors * HX_LANES) {
        hx_floats sums[HX_PLANAR_ROWS][HX_PLANAR_SLACK];
        HX_UNROLL for (int r = 0; r < rows; r++) {
            float start = takes_maximum                    ? -INFINITY
                          : p->bias.data && pass->is_first ? p->bias.data[(pass->row + r) * p->bias.stride]
                                                           : 0;
            HX_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = hx_splat(start);
        }
        const float *planes = p->planes + at;
        for (const hx_planar_term *term = pass->terms; term < pass->terms_end; term++) {
            const float *from = planes + term->offset;
            HX_HOLD_NUMBER(from);
            if (takes_maximum) {
                HX_UNROLL for (int v = 0; v < vectors; v++) sums[0][v] =
                    hx_maximum(sums[0][v], hx_load(from + v * HX_LANES));
                continue;
            }
            const float *weight = weights + term->weight;
            /* Whichever operand has fewer vectors is held in registers. */
            HX_UNROLL for (int i = 0; i < rows * vectors; i++) {
                const int r = rows > vectors ? i / vectors : i % rows, v = rows > vectors ? i % vectors : i / rows;
                sums[r][v] = hx_fma(hx_splat(weight[r * weight_stride]), hx_load(from + v * HX_LANES), sums[r][v]);
            }
        }
        float *out = p->out.data + pass->row * out_stride + at;
        if (!takes_maximum && !pass->is_first) {
            FOR_EACH_SUM(r, v) sums[r][v] += hx_load(out + r * out_stride + v * HX_LANES);
        }
        if (pass->is_last && p->bounds.apply) {
            FOR_EACH_SUM(r, v) sums[r][v] = hx_within(sums[r][v], p->bounds);
        }
        FOR_EACH_SUM(r, v) hx_store(out + r * out_stride + v * HX_LANES, sums[r][v]);
    }
}

void HX_ENTRY(multiply_planes)(const hx_planar_product *p) {
    planar_pass pass = {p->terms, p->terms + p->term_count, .end = p->out.columns, .is_first = true, .is_last = true};
    if (!p->weights.data) {
        slide_tiles(p, &pass, 1, true);
        return;
    }
    const int64_t runs = HX_MAX(hx_ceil_div(p->term_count, RUN_TERMS), 1);
    const int64_t chunk = p->out.rows > HX_PLANAR_ROWS ? CHUNK_POSITIONS : p->out.columns;
    for (int64_t run = 0; run < runs; run++, pass.terms = pass.terms_end) {
        pass.terms_end = p->terms + p->term_count * (run + 1) / runs;
        pass.is_first = run == 0, pass.is_last = run == runs - 1;
        for (pass.first = 0; pass.first < p->out.columns; pass.first = pass.end) {
            pass.end = HX_MIN(pass.first + chunk, p->out.columns);
            for (pass.row = 0; pass.row < p->out.rows;) {
                const int64_t left = p->out.rows - pass.row;
                if (left == 1)
                    slide_tiles(p, &pass, 1, false), pass.row += 1;
                else if (left == 3 || left == 5 || left == 6)
                    slide_tiles(p, &pass, 3, false), pass.row += 3;
                else if (left == 2)
                    slide_tiles(p, &pass, 2, false), pass.row += 2;
                else
                    slide_tiles(p, &pass, HX_PLANAR_ROWS, false), pass.row += HX_PLANAR_ROWS;
            }
        }
    }
}

/* A final partial vector is moved back to overlap the previous one. */
void HX_ENTRY(copy_spaced)(const hx_spaced_copy *copy) {
    const hx_spaced_copy c = *copy;
    const int64_t last = c.out.columns - HX_LANES;
    for (int64_t row = 0; row < c.out.rows; row++) {
        float *to = c.out.data + row * c.out.stride;
        const float *from = c.in.data + row * c.in.stride;
        if (last >= 0 && c.out_step == 1 && c.in_step == 1) {
            for (int64_t i = 0; i < last; i += HX_LANES) hx_store(to + i, hx_load(from + i));
            hx_store(to + last, hx_load(from + last));
        } else if (last >= 0 && c.out_step == 1 && c.in_step == 2) {
            for (int64_t next = 0; next < c.out.columns; next += HX_LANES) {
                const int64_t i = HX_MIN(next, last);
                hx_store(to + i, hx_load_every_other(from + 2 * i));
            }
        } else {
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < c.out.columns; i++) to[i * c.out_step] =
                from[i * c.in_step];
        }
    }
}
