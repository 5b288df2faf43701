/* nn.Unfold and nn.Fold, which convert between an image and its sliding patches. Each spatial axis has its own
 * index table, so the tables stay small. Patches that tile the image exactly need no table. */
#include "import/aten/families.h"

typedef struct patches {
    int64_t kernel[2], dilation[2], padding[2], stride[2];
    int64_t size[2], count[2]; /* along each axis: the image's size, and the number of patches */
} patches;

#define LARGEST_STEP (1 << 20) /* keeps the products below from overflowing */
#define MOST_SHIFTS 25         /* patches that overlap more are scattered, which takes fewer nodes */

static bool read_patches(hx_call *call, int64_t height, int64_t width, patches *p) {
    *p = (patches){.size = {height, width}};
    hx_arg_per_axis(call, "kernel_size", 2, 1, p->kernel);
    hx_arg_per_axis(call, "dilation", 2, 1, p->dilation);
    hx_arg_per_axis(call, "padding", 2, 0, p->padding);
    hx_arg_per_axis(call, "stride", 2, 1, p->stride);
    for (int i = 0; i < 2 && hx_ok(call); i++) {
        int64_t least = HX_MIN(HX_MIN(p->kernel[i], p->dilation[i]), p->stride[i]);
        int64_t most = HX_MAX(HX_MAX(p->kernel[i], p->dilation[i]), HX_MAX(p->stride[i], p->size[i]));
        bool is_sound = least >= 1 && most <= LARGEST_STEP && p->size[i] >= 0 && p->padding[i] >= 0 &&
                        p->padding[i] <= LARGEST_STEP;
        int64_t room = is_sound ? p->size[i] + 2 * p->padding[i] - (p->kernel[i] - 1) * p->dilation[i] - 1 : -1;
        if (room < 0)
            hx_builder_fail(call->b, HX_BAD_MODEL, "its patches do not fit the image");
        else
            p->count[i] = room / p->stride[i] + 1;
    }
    return hx_ok(call);
}

static bool are_tiles(const patches *p, int i) {
    return p->dilation[i] == 1 && p->stride[i] == p->kernel[i] &&
           p->count[i] * p->kernel[i] == p->size[i] + 2 * p->padding[i];
}

/* Indices [count * kernel] along axis i: the position in the padded image of each element of each patch. */
static hx_value *pixel_indices(hx_builder *b, const patches *p, int i) {
    hx_value *starts = hx_times(b, hx_iota(b, HX_I32, p->count[i]), (double)p->stride[i]);
    hx_value *offsets = hx_times(b, hx_iota(b, HX_I32, p->kernel[i]), (double)p->dilation[i]);
    return hx_flatten(b, hx_add(b, hx_unsqueeze(b, starts, 1), offsets));
}

static void lower_im2col(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "self"), *x = hx_raise_rank(b, given, 4);
    patches p;
    if (!hx_needs_rank(call, given, 3, 4) || !read_patches(call, hx_dim(x, 2), hx_dim(x, 3), &p)) return;
    int64_t batch = hx_dim(x, 0), channels = hx_dim(x, 1);
    for (int i = 0; i < 2; i++) {
        x = hx_pad(b, x, 2 + i, p.padding[i], p.padding[i], 0);
        if (!are_tiles(&p, i)) x = hx_gather(b, x, pixel_indices(b, &p, i), 2 + i);
    }
    x = hx_reshape(b, x, HX_SHAPE(batch * channels, p.count[0], p.kernel[0], p.count[1], p.kernel[1]));
    x = hx_permute(b, x, (const int[]){0, 2, 4, 1, 3});
    if (!hx_ok(call)) return;
    x = hx_reshape(b, x, HX_SHAPE(batch, channels * p.kernel[0] * p.kernel[1], p.count[0] * p.count[1]));
    hx_yield(call, hx_rank(given) == 3 ? hx_squeeze(b, x, 0) : x);
}

/* Adds up patches [planes, kernel 0, kernel 1, patches] into padded images, by a scatter along each axis. */
static hx_value *scatter_patches(hx_builder *b, hx_value *x, const patches *p) {
    int64_t planes = hx_dim(x, 0);
    x = hx_reshape(b, x, HX_SHAPE(planes, p->kernel[0], p->kernel[1], p->count[0], p->count[1]));
    x = hx_permute(b, x, (const int[]){0, 3, 1, 4, 2});
    x = hx_reshape(b, x, HX_SHAPE(planes, p->count[0] * p->kernel[0], p->count[1] * p->kernel[1]));
    for (int i = 0; i < 2 && hx_builder_ok(b); i++) {
        if (are_tiles(p, i)) continue;
        hx_shape padded = x->type.shape;
        padded.dims[1 + i] = p->size[i] + 2 * p->padding[i];
        x = hx_scatter_by(b, HX_OP_SCATTER, hx_full(b, x->type.dtype, padded, 0), pixel_indices(b, p, i), x, 1 + i,
                          HX_COMBINE_ADD);
    }
    return x;
}

/* How many patches overlap at a pixel, along axis i. */
static int64_t overlap(const patches *p, int i) { return hx_ceil_div(p->kernel[i], p->stride[i]); }

static bool can_shift(const patches *p, int i) { return p->dilation[i] == 1 && p->stride[i] <= p->kernel[i]; }

/* The same without indices. Each patch is cut into blocks of one stride. The same block of all patches tiles the image,
 * so the result is the sum of a few shifted tilings. */
static hx_value *add_shifted_blocks(hx_builder *b, hx_value *x, const patches *p) {
    int64_t planes = hx_dim(x, 0), down = overlap(p, 0), across = overlap(p, 1);
    const int64_t *stride = p->stride, *count = p->count, blocks[] = {count[0] + down - 1, count[1] + across - 1};
    for (int i = 0; i < 2; i++) x = hx_pad(b, x, 1 + i, 0, overlap(p, i) * stride[i] - p->kernel[i], 0);
    hx_value *sum = NULL;
    for (int64_t i = 0; i < down * across; i++) {
        int64_t row = i / across, column = i % across;
        hx_value *term =
            hx_slice(b, hx_slice(b, x, 1, row * stride[0], stride[0], 1), 2, column * stride[1], stride[1], 1);
        hx_attr shift = {.pad = {{0, 0, row, column}, {0, 0, down - 1 - row, across - 1 - column}}};
        term = hx_reshape(b, term, HX_SHAPE(planes, stride[0] * stride[1], count[0], count[1]));
        if (down * across > 1) term = hx_emit(b, HX_OP_PAD, &term, 1, &shift);
        sum = sum ? hx_any_sum(b, sum, term) : term;
    }
    sum = hx_reshape(b, sum, HX_SHAPE(planes, stride[0], stride[1], blocks[0], blocks[1]));
    sum = hx_permute(b, sum, (const int[]){0, 3, 1, 4, 2});
    sum = hx_reshape(b, sum, HX_SHAPE(planes, blocks[0] * stride[0], blocks[1] * stride[1]));
    for (int i = 0; i < 2; i++)
        sum = hx_pad(b, sum, 1 + i, 0, HX_MAX(0, p->padding[i] + p->size[i] - blocks[i] * stride[i]), 0);
    return sum;
}

static void lower_col2im(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "self"), *x = hx_raise_rank(b, given, 3);
    int64_t size[2];
    hx_arg_per_axis(call, "output_size", 2, 0, size);
    patches p;
    if (!hx_needs_rank(call, given, 2, 3) || !read_patches(call, size[0], size[1], &p)) return;
    int64_t batch = hx_dim(x, 0), channels = hx_dim(x, 1) / (p.kernel[0] * p.kernel[1]);
    x = hx_reshape(b, x, HX_SHAPE(batch * channels, p.kernel[0], p.kernel[1], p.count[0] * p.count[1]));
    if (!hx_ok(call)) return;
    bool shifts = can_shift(&p, 0) && can_shift(&p, 1) && overlap(&p, 0) * overlap(&p, 1) <= MOST_SHIFTS;
    x = shifts ? add_shifted_blocks(b, x, &p) : scatter_patches(b, x, &p);
    for (int i = 0; i < 2; i++) x = hx_slice(b, x, 1 + i, p.padding[i], size[i], 1);
    x = hx_reshape(b, x, HX_SHAPE(batch, channels, size[0], size[1]));
    hx_yield(call, hx_rank(given) == 2 ? hx_squeeze(b, x, 0) : x);
}

const hx_rule hx_patch_rules[] = {
    {"im2col", lower_im2col},
    {"col2im", lower_col2im},
    {0},
};
