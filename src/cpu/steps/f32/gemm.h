/* Linear layers, matrix products and convolutions, all as one blocked product: out = epilogue(left * right + bias).
 *
 * The right matrix is packed into panels: at load if it is a constant, and otherwise block by block during the run. The
 * left matrix is read in place if its rows are contiguous. Otherwise, as for most convolutions, it is gathered into
 * scratch a block at a time. */
#ifndef HX_CPU_STEPS_F32_GEMM_H
#define HX_CPU_STEPS_F32_GEMM_H

#include "cpu/steps/f32/chain.h"
#include "cpu/steps/f32/lines.h"
#include "cpu/steps/f32/panels.h"

typedef enum hx_cpu_left_kind { HX_LEFT_ROWS, HX_LEFT_TRANSPOSED, HX_LEFT_PATCHES, HX_LEFT_LINES } hx_cpu_left_kind;

#define HX_MOST_LINE_PIXELS 128

typedef struct hx_cpu_gemm {
    const hx_node *node;
    int64_t rows;
    hx_shape batch;  /* the leading axes of a matrix product, or a convolution's groups */
    bool is_grouped; /* the batches are groups, so their results are side by side, not stacked */

    hx_cpu_left_kind left_kind;
    hx_cpu_view left, right; /* their strides step through `batch` */
    int64_t left_stride;     /* between rows, or if transposed between columns */
    hx_cpu_window window;    /* for HX_LEFT_PATCHES and HX_LEFT_LINES */
    hx_cpu_lines lines;
    hx_cpu_view gate; /* optional: multiplies each column of the left matrix, as in squeeze-and-excite */
    hx_cpu_panels panels;
    bool is_packed;
    bool runs_backward; /* a lone row takes its panels from the last to the first */
    hx_cpu_view bias;   /* bias.base is NULL if there is no bias */
    hx_cpu_epilogue epilogue;

    int64_t block_rows, block_depth;
} hx_cpu_gemm;

/* Describes a float32 LINEAR, MATMUL or CONV node, or returns false. It changes nothing in the planner. */
bool hx_cpu_describe_gemm(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm);
/* Absorbs the product and its epilogue, and declares its reads. An operand whose `base` was set to NULL is skipped. */
void hx_cpu_take_gemm(hx_cpu_planner *planner, hx_cpu_gemm *gemm, bool is_written);
void hx_cpu_choose_blocks(hx_cpu_gemm *gemm);
void hx_cpu_add_gemm_step(hx_cpu_planner *planner, const hx_cpu_gemm *gemm);
size_t hx_cpu_gemm_scratch_bytes(const hx_cpu_gemm *gemm);
double hx_cpu_gemm_cycles(const hx_cpu_gemm *gemm);

typedef struct hx_cpu_gemm_part {
    int64_t batch, row, column; /* where the part starts; `column` is the first column of a panel */
    hx_block out;               /* must end at the last column of a panel */
    const float *left;          /* optional: dense rows from `row` on, used instead of the gemm's left matrix */
    float *scratch;
} hx_cpu_gemm_part;

void hx_cpu_run_gemm_part(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, const hx_cpu_gemm_part *part);

static inline const float *hx_cpu_batch_start(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker,
                                              const hx_cpu_view *view, int64_t batch) {
    return hx_cpu_view_floats(worker, view) + hx_strides_offset(&gemm->batch, gemm->batch.rank, view->strides, batch);
}

static inline const float *hx_cpu_bias_from(const hx_cpu_view *bias, const hx_cpu_worker *worker, int64_t column) {
    return bias->base ? hx_cpu_view_floats(worker, bias) + column : NULL;
}

#endif
