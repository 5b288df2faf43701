/* Speeds up a network's first convolution. HTP works on 32 channels at a time, so an image's three leave it mostly
 * idle. Moving blocks of pixels into the channels fills it: a 7 by 7 convolution with a stride of 2 on 3 channels
 * becomes a 4 by 4 one on 12 channels. The input's normalization and padding are absorbed on the way. */
#include <math.h>

#include "npu/lower/images.h"
#include "npu/optimize/convolutions.h"

enum { STEM_DIRECT, STEM_BLOCKS, STEM_WIDE_BLOCKS };

#define LEAST_PIXELS 4096
/* A scale that is further from 1 stays out of the weights, which could otherwise leave float16's normal range. */
#define MOST_FOLDED_SCALE 16.0f

/* The convolution reads `image` * scale + shift, with the padding in `window`. */
typedef struct stem {
    const hx_node *conv;
    hx_value *image; /* channels-last */
    hx_window window;
    float scale[HX_MOST_IMAGE_CHANNELS], shift[HX_MOST_IMAGE_CHANNELS];
    const hx_node *normalizer; /* the last node of the normalization, or NULL if there is none */
    bool absorbs_pad;
} stem;

static bool absorb_pad(stem *s, const hx_node *pad, int channel_axis) {
    const hx_attr *attr = &pad->attr;
    if (s->normalizer || attr->pad.mode != HX_PAD_CONSTANT || attr->pad.value != 0) return false;
    if (hx_dim(pad->in[0], 0) != hx_dim(pad->out[0], 0) ||
        hx_dim(pad->in[0], channel_axis) != hx_dim(pad->out[0], channel_axis))
        return false;
    for (int i = 0, first = channel_axis == 1 ? 2 : 1; i < 2; i++) {
        s->window.pad_before[i] += attr->pad.before[first + i];
        s->window.pad_after[i] += attr->pad.after[first + i];
    }
    return s->absorbs_pad = true;
}

/* Absorbs `x op constant`, if the constant has one number, or one for each channel. */
static bool absorb_arithmetic(stem *s, const hx_node *node, int channel_axis) {
    if (node->op != HX_OP_ADD && node->op != HX_OP_SUB && node->op != HX_OP_MUL && node->op != HX_OP_DIV) return false;
    const hx_value *constant = node->in[1];
    int64_t channels = hx_dim(node->out[0], channel_axis), count = hx_count(constant);
    if (!hx_is_constant(constant) || !hx_type_equal(&node->in[0]->type, &node->out[0]->type)) return false;
    if (count != 1 && (count != channels || hx_dim(constant, channel_axis - 4) != channels)) return false;
    stem next = *s;
    for (int64_t c = 0; c < channels; c++) {
        float number = ((const float *)constant->data)[c % count];
        if (node->op == HX_OP_MUL || node->op == HX_OP_DIV)
            next.scale[c] *= node->op == HX_OP_MUL ? number : 1 / number;
        else
            next.shift[c] += next.scale[c] * (node->op == HX_OP_ADD ? number : -number);
        if (!isfinite(next.scale[c]) || !isfinite(next.shift[c])) return false;
    }
    if (!next.normalizer) next.normalizer = node;
    *s = next;
    return true;
}

/* Walks back from the convolution, through the transpose from channels-first, and absorbs what it can. */
static stem find_stem(hx_builder *b, const hx_optimize_options *options, const hx_node *conv) {
    stem s = {conv, .window = conv->attr.window, .scale = {1, 1, 1, 1}};
    const hx_value *x = conv->in[0];
    int channel_axis = 3;
    for (const hx_node *node; (node = x->producer) && x->use_count == 1 && hx_may_rewrite(options, node);
         x = node->in[0]) {
        if (channel_axis == 3 && hx_makes_channels_last(node))
            channel_axis = 1;
        else if (!(node->op == HX_OP_PAD ? absorb_pad(&s, node, channel_axis)
                                         : absorb_arithmetic(&s, node, channel_axis)))
            break;
    }
    hx_build_for(b, conv->in[0]->producer);
    s.image = hx_move_axis(b, hx_mapped(b, x), channel_axis, 3);
    hx_build_for(b, conv);
    return s;
}

/* Whether the weights can take in the normalization. A shift cannot go into the bias if there is padding, since the
 * padding is not shifted. */
static bool can_fold(const stem *s) {
    const hx_window *w = &s->window;
    bool is_padded = w->pad_before[0] || w->pad_before[1] || w->pad_after[0] || w->pad_after[1];
    for (int64_t c = 0; c < hx_dim(s->image, 3); c++) {
        float size = fabsf(s->scale[c]);
        if (size > MOST_FOLDED_SCALE || size < 1 / MOST_FOLDED_SCALE || fabsf(s->shift[c]) > MOST_FOLDED_SCALE ||
            (is_padded && s->shift[c] != 0))
            return false;
    }
    return true;
}

static hx_value *by_channel(hx_builder *b, const stem *s, const float *numbers) {
    return hx_add_constant(b, NULL, (hx_type){HX_F32, HX_SHAPE(hx_dim(s->image, 3))}, numbers, NULL);
}

static void fold_normalization(hx_builder *b, const stem *s, hx_value **weight, hx_value **bias) {
    hx_value *shifted = hx_reduce(b, HX_OP_SUM, hx_mul(b, *weight, by_channel(b, s, s->shift)), 0xe);
    *bias = hx_add(b, *bias, hx_reshape(b, shifted, (*bias)->type.shape));
    *weight = hx_mul(b, *weight, by_channel(b, s, s->scale));
    hx_absorb_sources(b, s->normalizer);
}

static hx_value *repeat(hx_builder *b, hx_value *vector, int64_t times) {
    return hx_reshape(b, hx_expand(b, vector, HX_SHAPE(times, hx_count(vector))), HX_SHAPE(times * hx_count(vector)));
}

/* The convolution along one axis, counted in blocks. Each block of the input gives `phases` pixels of the result. */
typedef struct blocked_axis {
    int64_t block, phases, taps, pad_before, pad_after;
} blocked_axis;

static bool block_axis(const stem *s, int i, int64_t block, blocked_axis *out) {
    int64_t stride = s->window.stride[i], padding = s->window.pad_before[i], phases = block / stride;
    int64_t length = hx_dim(s->image, i + 1), result = hx_dim(s->conv->out[0], i + 1);
    int64_t before = (padding + block - 1) / block;
    int64_t taps = (before * block - padding + block - stride + hx_dim(s->conv->in[1], i + 1) - 1) / block + 1;
    *out = (blocked_axis){block, phases, taps, before, result / phases + taps - 1 - before - length / block};
    return length % block == 0 && result % phases == 0 && out->pad_after >= 0;
}

static bool block_axes(const stem *s, int form, blocked_axis *out) {
    for (int i = 0; i < 2; i++)
        if (!block_axis(s, i, HX_MAX(s->window.stride[i], 2) * (i == 1 && form == STEM_WIDE_BLOCKS ? 2 : 1), &out[i]))
            return false;
    return true;
}

/* Each phase gets a copy of the kernel, moved by its stride, and padded with zeros to whole blocks. */
static hx_value *blocked_weight(hx_builder *b, const stem *s, hx_value *weight, const blocked_axis *axes) {
    for (int i = 2; i-- > 0;) {
        hx_value *copies[4];
        for (int64_t phase = 0; phase < axes[i].phases; phase++) {
            int64_t first = axes[i].pad_before * axes[i].block - s->window.pad_before[i] + phase * s->window.stride[i];
            copies[phase] =
                hx_pad(b, weight, i + 1, first, axes[i].taps * axes[i].block - first - hx_dim(weight, i + 1), 0);
        }
        weight = hx_concat(b, copies, (int)axes[i].phases, 0);
    }
    return hx_emit(b, HX_OP_SPACE_TO_DEPTH, &weight, 1, &(hx_attr){.blocks = {{axes[0].block, axes[1].block}}});
}

static hx_value *convolve_blocks(hx_builder *b, const stem *s, hx_value *weight, hx_value *bias,
                                 const blocked_axis *axes) {
    int64_t pixels = axes[0].block * axes[1].block, phases = axes[0].phases * axes[1].phases;
    const hx_node own = {.sources = b->sources};
    hx_value *x = s->image;
    hx_build_for(b, s->normalizer ? s->normalizer : x->producer ? x->producer : &own);
    x = hx_emit(b, HX_OP_SPACE_TO_DEPTH, &x, 1, &(hx_attr){.blocks = {{axes[0].block, axes[1].block}}});
    if (s->normalizer)
        x = hx_scale_channels(b, x, repeat(b, by_channel(b, s, s->scale), pixels),
                              repeat(b, by_channel(b, s, s->shift), pixels));
    hx_build_for(b, &own);
    hx_attr attr = {.window = {.stride = {1, 1},
                               .dilation = {1, 1},
                               .pad_before = {axes[0].pad_before, axes[1].pad_before},
                               .pad_after = {axes[0].pad_after, axes[1].pad_after},
                               .groups = 1}};
    x = hx_emit(b, HX_OP_CONV, (hx_value *[]){x, blocked_weight(b, s, weight, axes), repeat(b, bias, phases)}, 3,
                &attr);
    if (phases == 1) return x;
    return hx_emit(b, HX_OP_DEPTH_TO_SPACE, &x, 1, &(hx_attr){.blocks = {{axes[0].phases, axes[1].phases}}});
}

static int form_by_rule(const stem *s, hx_precision precision) {
    int64_t kernel = hx_dim(s->conv->in[1], 2), stride = s->window.stride[1];
    int64_t pixels = hx_dim(s->image, 1) * hx_dim(s->image, 2);
    bool is_half = precision == HX_PRECISION_FP16;
    bool transposes_slowly = precision == HX_PRECISION_W8A8 && hx_quantizes_slowly(&s->image->type.shape);
    if (s->normalizer) return STEM_BLOCKS;
    if (kernel <= stride) return STEM_DIRECT; /* HTP does the same by itself for patches that do not overlap */
    if (stride == 1)
        return (is_half ? kernel >= 5 : transposes_slowly && pixels >= 4 * LEAST_PIXELS) ? STEM_BLOCKS : STEM_DIRECT;
    if (transposes_slowly && hx_is_small_strided_kernel(s->conv)) return STEM_DIRECT;
    blocked_axis axes[2];
    bool fills_better = hx_dim(s->conv->out[0], 3) <= 32 || pixels > HX_SMALL_IMAGE_PIXELS;
    bool is_wide =
        is_half && stride == 2 && pixels >= 4 * LEAST_PIXELS && fills_better && block_axes(s, STEM_WIDE_BLOCKS, axes);
    return is_wide ? STEM_WIDE_BLOCKS : STEM_BLOCKS;
}

static bool is_stem(const hx_node *node) {
    if (!hx_is_plain_conv(node) || node->attr.window.dilation[0] != 1 || node->attr.window.dilation[1] != 1)
        return false;
    const hx_value *x = node->in[0], *weight = node->in[1];
    return hx_dim(x, 3) <= HX_MOST_IMAGE_CHANNELS && hx_dim(x, 1) * hx_dim(x, 2) >= LEAST_PIXELS &&
           HX_MIN(hx_dim(weight, 1), hx_dim(weight, 2)) > 1;
}

static bool rewrite_stem(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_optimize_options *options = user;
    if (!hx_may_rewrite(options, node) || !is_stem(node)) return false;
    stem s = find_stem(b, options, node);
    if ((s.normalizer || s.absorbs_pad) && !hx_choose(options->choices, HX_CHOICE_ABSORB_INPUT, true))
        s = (stem){node, in[0], node->attr.window};
    hx_value *weight = in[1], *bias = hx_bias_or_zeros(b, node);
    bool folds = s.normalizer && can_fold(&s);
    if (folds) {
        fold_normalization(b, &s, &weight, &bias);
        s.normalizer = NULL;
    }
    blocked_axis axes[2];
    int form = block_axes(&s, STEM_BLOCKS, axes)
                   ? hx_choose(options->choices, HX_CHOICE_STEM, form_by_rule(&s, options->precision))
                   : STEM_DIRECT;
    if (form != STEM_DIRECT && block_axes(&s, form, axes))
        out[0] = convolve_blocks(b, &s, weight, bias, axes);
    else if (!s.normalizer && (folds || s.absorbs_pad))
        out[0] = hx_emit(b, HX_OP_CONV, (hx_value *[]){s.image, weight, bias}, 3, &(hx_attr){.window = s.window});
    return out[0] != NULL;
}

hx_status hx_optimize_stems(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, rewrite_stem, options, error);
}
