/* nn.Unfold and nn.Fold, which convert between an image and its sliding patches. Each spatial axis is handled
 * separately, so index tables stay small. Patches that tile the image exactly need no table. */
#include "import/aten/families.h"

typedef struct patches {
    int64_t kernel[2], dilation[2], padding[2], stride[2];
    int64_t size[2], count[2]; /* along each axis: the image's size, and the number of patches */
} patches;

#define LARGEST_STEP (1 << 20) /* keeps the products below from overflowing */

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

static void lower_col2im(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "self"), *x = hx_raise_rank(b, given, 3);
    int64_t size[2];
    hx_arg_per_axis(call, "output_size", 2, 0, size);
    patches p;
    if (!hx_needs_rank(call, given, 2, 3) || !read_patches(call, size[0], size[1], &p)) return;
    int64_t batch = hx_dim(x, 0), channels = hx_dim(x, 1) / (p.kernel[0] * p.kernel[1]);
    x = hx_reshape(b, x, HX_SHAPE(batch * channels, p.kernel[0], p.kernel[1], p.count[0], p.count[1]));
    x = hx_permute(b, x, (const int[]){0, 3, 1, 4, 2});
    x = hx_reshape(b, x, HX_SHAPE(batch, channels, p.count[0] * p.kernel[0], p.count[1] * p.kernel[1]));
    for (int i = 0; i < 2 && hx_ok(call); i++) {
        if (!are_tiles(&p, i)) {
            hx_shape padded = x->type.shape;
            padded.dims[2 + i] = size[i] + 2 * p.padding[i];
            x = hx_scatter_by(b, HX_OP_SCATTER, hx_full(b, x->type.dtype, padded, 0), pixel_indices(b, &p, i), x, 2 + i,
                              HX_COMBINE_ADD);
        }
        x = hx_slice(b, x, 2 + i, p.padding[i], size[i], 1);
    }
    hx_yield(call, hx_rank(given) == 2 ? hx_squeeze(b, x, 0) : x);
}

const hx_rule hx_patch_rules[] = {
    {"im2col", lower_im2col},
    {"col2im", lower_col2im},
    {0},
};
