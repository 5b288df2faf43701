/* Convolutions and pools with vectors of neighbouring positions, for when a vector of channels would be mostly empty:
 * few channels in a group, few output channels, or a depthwise layer whose tensors are in PyTorch's layout.
 *
 * A block of the input is copied into padded planes, one for each channel and each phase of the stride. Every tap is
 * then a fixed offset into the planes, whatever the stride, the dilation and the number of axes. Rows follow each other
 * in a plane, so the kernel runs on through the padding, and the results there are dropped. A transposed convolution
 * splits its result into phases instead, and each phase has its own taps. The copies take either layout, so the step
 * absorbs the permutes around it. Weights are read as they are stored.
 *
 * A unit is one block of positions for a few groups. */
#ifndef HX_CPU_STEPS_F32_PLANAR_STEP_H
#define HX_CPU_STEPS_F32_PLANAR_STEP_H

#include "cpu/kernels/f32/planar.h"
#include "cpu/steps/f32/gemm.h"

#define HX_CHANNEL_AXIS HX_MAX_SPATIAL /* the index of the channels' stride, after those of the spatial axes */

/* Position p of a phase is at p * step + phase in the tensor. Only one of the two steps is above 1. */
typedef struct hx_planar_axis {
    int64_t in_step, in_phases, out_step;
    int64_t origin; /* the input position of the first element of the first plane */
    int64_t halo;   /* how many more input positions than output positions a block has */
    int64_t positions, block, blocks;
    int64_t pitch; /* in a plane */
} hx_planar_axis;

/* Strides for the depth, height, width and channel axes, and for the images. */
typedef struct hx_image_layout {
    int64_t strides[HX_MAX_SPATIAL + 1], image_stride;
    bool is_planar; /* copied a channel at a time, and not transposed */
} hx_image_layout;

typedef struct hx_planar_step {
    const hx_node *node;
    const hx_float_kernels *kernels;
    hx_cpu_window window;
    hx_planar_axis axes[HX_MAX_SPATIAL];
    hx_cpu_view in, weights, bias;
    hx_cpu_epilogue epilogue;
    const hx_value *permuted; /* if not NULL, the result is written as this later value */
    hx_image_layout in_layout, out_layout;
    int64_t groups, group_outputs, unit_groups;
    int64_t taps, in_phases, out_phases;
    int64_t plane_floats, channel_floats, sum_floats;
    bool joins_rows; /* false if so much padding lies between rows that each is computed by itself */
    /* A transposed convolution with one output channel may have the same terms in all the phases of a row, with the
     * next tap's weights. The kernel then takes that many phases as if they were channels. Otherwise this is 1. */
    int64_t joined_phases;
    bool is_separable; /* a pool that slides along the rows first, and then across them */
    float averaging;
    const hx_planar_term *terms;
    const int64_t *phase_ends; /* in `terms` */
} hx_planar_step;

/* Scratch memory starts with the planes of the input, which take this many floats. The sums follow. */
static inline int64_t hx_planes_floats(const hx_planar_step *step) {
    return step->unit_groups * step->window.group_channels * step->channel_floats +
           HX_PLANAR_SLACK * step->kernels->lanes;
}

/* The rows of sums that the kernel computes for one group. */
static inline int64_t hx_planar_rows(const hx_planar_step *step) { return step->group_outputs * step->joined_phases; }

hx_cpu_step_fn hx_run_planar;

#endif
