/* Linear layers, matrix products and convolutions, all as one blocked product: out = epilogue(left * right + bias).
 *
 * The right matrix is cut into panels of a few vectors' width, each stored depth by depth. A constant is packed so at
 * load, and anything else block by block as it is needed. The left matrix is read where it lies if its rows are
 * contiguous; if not, as for most convolutions, a block at a time is gathered into scratch. */
#ifndef HX_CPU_STEPS_F32_GEMM_H
#define HX_CPU_STEPS_F32_GEMM_H

#include "cpu/steps/f32/chain.h"

/* A window's way along one spatial axis. */
typedef struct hx_cpu_sweep {
    int64_t length, out_length, kernel, stride, dilation, pad_before;
} hx_cpu_sweep;

/* A convolution or pool as if it had three spatial axes: depth, height and width. */
typedef struct hx_cpu_window {
    hx_cpu_sweep axes[HX_MAX_SPATIAL];
    int64_t images, channels, group_channels; /* of the input */
} hx_cpu_window;

hx_cpu_window hx_cpu_window_of(const hx_node *node);
/* True if each output pixel sees just the input pixel at its own position. */
bool hx_cpu_window_is_pointwise(const hx_cpu_window *window);

/* Where a tap reads at this position of the output, or -1 in the padding. */
static inline int64_t hx_cpu_tap_position(const hx_cpu_sweep *sweep, int64_t position, int64_t tap) {
    int64_t at = position * sweep->stride + tap * sweep->dilation - sweep->pad_before;
    return at >= 0 && at < sweep->length ? at : -1;
}

/* The taps from *out_first up to *out_end fall inside the input, at this position of the output. */
void hx_cpu_taps_inside(const hx_cpu_sweep *sweep, int64_t position, int64_t *out_first, int64_t *out_end);
/* Fills `out` with a part of the matrix that has a row for each output pixel: the pixel's patch, for the one group
 * whose first channel is at `image`. False if that part is all padding. */
bool hx_cpu_gather_patches(const hx_float_kernels *kernels, const hx_cpu_window *window, const float *image,
                           int64_t first_row, int64_t first_column, const hx_block *out);

/* An image of a few channels has patches too short to be worth gathering. Instead the input lines under a run of
 * pixels are copied with their padding, and a table says where each step of a patch lies. The channels may be
 * interleaved or in planes, so PyTorch's own layout is read as it comes. */
typedef struct hx_cpu_lines {
    int64_t image_stride, line_stride, plane_stride; /* in the input */
    int64_t planes, pixel_floats;                    /* one of the two is 1, and the other the channel count */
    int64_t pitch;                                   /* between lines in the copy */
    const int32_t *offsets;
} hx_cpu_lines;

/* False if the window or the view does not suit. Runs will have at most `most_pixels`. The offsets are left out. */
bool hx_cpu_describe_lines(const hx_cpu_window *window, const hx_cpu_view *image, int64_t most_pixels,
                           hx_cpu_lines *lines);
void hx_cpu_make_line_offsets(hx_cpu_planner *planner, const hx_cpu_window *window, hx_cpu_lines *lines);
/* For pixels of one output row. Gives the left matrix that the offsets go with. */
hx_source_block hx_cpu_copy_lines(const hx_float_kernels *kernels, const hx_cpu_window *window,
                                  const hx_cpu_lines *lines, const float *images, int64_t first_pixel, int64_t pixels,
                                  float *copy);

/* A matrix to be cut into panels. It is contiguous along its depth or along its columns. */
typedef struct hx_cpu_panels {
    const hx_float_kernels *kernels;
    int64_t depth, columns, width;
    int64_t depth_stride, column_stride;
    int64_t matrices, matrix_stride; /* of a constant that is packed at load */
} hx_cpu_panels;

/* The width that cuts `columns` into the fewest panels, and those as equal as can be. */
int64_t hx_cpu_panel_width(const hx_float_kernels *kernels, int64_t columns);
/* Packs `depth` steps of the panel that starts at `column`, from `from`, which points to the first of those steps. */
void hx_cpu_pack_panel(const hx_cpu_panels *panels, const float *from, int64_t column, int64_t depth, float *to);
/* Packs one whole matrix. The panel that starts at column c is then at c * depth. */
void hx_cpu_pack_matrix(const hx_cpu_panels *panels, const float *from, float *to);
hx_cpu_slot hx_cpu_pack_constant(hx_cpu_planner *planner, const hx_cpu_panels *panels, const hx_value *constant);

static inline int64_t hx_cpu_panel_columns(const hx_cpu_panels *panels, int64_t column) {
    return HX_MIN(panels->width, panels->columns - column);
}
/* Floats for each step of depth: in the panel that starts at `column`, and in all the panels. */
static inline int64_t hx_cpu_panel_pitch(const hx_cpu_panels *panels, int64_t column) {
    return (hx_cpu_panel_columns(panels, column) + panels->kernels->lanes - 1) & -(int64_t)panels->kernels->lanes;
}
static inline int64_t hx_cpu_packed_floats(const hx_cpu_panels *panels) {
    return panels->depth * (int64_t)hx_round_up(panels->columns, panels->kernels->lanes);
}

typedef enum hx_cpu_left_form { HX_LEFT_ROWS, HX_LEFT_TRANSPOSED, HX_LEFT_PATCHES, HX_LEFT_LINES } hx_cpu_left_form;

#define HX_MOST_LINE_PIXELS 128

typedef struct hx_cpu_gemm {
    const hx_node *node;
    int64_t rows;
    hx_shape batch;  /* the leading axes of a matrix product, or a convolution's groups */
    bool is_grouped; /* the batches' results lie side by side, not one below another */

    hx_cpu_left_form left_form;
    hx_cpu_view left, right; /* their strides are over the batch */
    int64_t left_stride;     /* between rows, or if transposed between columns */
    hx_cpu_window window;    /* for patches and lines */
    hx_cpu_lines lines;
    hx_cpu_view gate; /* if it has a base: a factor for each column of the left matrix */
    hx_cpu_panels panels;
    bool is_packed;
    hx_cpu_view bias; /* its base may be NULL */
    hx_cpu_epilogue epilogue;

    int64_t block_rows, block_depth;
} hx_cpu_gemm;

/* False if the node is none of the three. Changes nothing in the planner. */
bool hx_cpu_describe_gemm(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm);
/* Declares all that it reads, and takes its epilogue. First clear the base of a side that the step supplies. */
void hx_cpu_take_gemm(hx_cpu_planner *planner, hx_cpu_gemm *gemm, bool is_written);
void hx_cpu_choose_blocks(hx_cpu_gemm *gemm);
void hx_cpu_add_gemm_step(hx_cpu_planner *planner, const hx_cpu_gemm *gemm);
size_t hx_cpu_gemm_scratch_bytes(const hx_cpu_gemm *gemm);
double hx_cpu_gemm_cycles(const hx_cpu_gemm *gemm);
bool hx_cpu_suits_winograd(const hx_cpu_gemm *gemm);

typedef struct hx_cpu_gemm_part {
    int64_t batch, row, column; /* the column is a panel's first */
    hx_block out;               /* ends with a panel */
    const float *left;          /* dense rows from `row` on, in place of the gemm's own; or NULL */
    float *scratch;
} hx_cpu_gemm_part;

void hx_cpu_run_gemm_part(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, const hx_cpu_gemm_part *part);

static inline const float *hx_cpu_bias_from(const hx_cpu_view *bias, const hx_cpu_worker *worker, int64_t column) {
    return bias->base ? hx_cpu_view_floats(worker, bias) + column : NULL;
}

#endif
