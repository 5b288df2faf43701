/* Every lowering choice: a place where there are several right ways to give a model to the NPU, and the fastest one
 * depends on the model. A general rule makes each choice, unless `--lowering NAME=VALUE` does. docs/npu-ops.md lists
 * the choices. */
#ifndef HX_NPU_CHOICES_TABLE_H
#define HX_NPU_CHOICES_TABLE_H

#define HX_OFF_ON ("off", "on") /* so a value's number is its truth */

/* X(id, name, values, whether its last value costs accuracy, meaning). A value's number is its place in the list. */
/* clang-format off */
#define HX_CHOICES(X) \
    /* Any model. */ \
    X(FUSE_ACTIVATIONS, "fuse-activations", HX_OFF_ON, true, \
      "in fp16, fuse Sigmoid, Tanh and Gelu into the layer before them") \
    /* Convolutional networks. */ \
    X(ABSORB_INPUT, "absorb-input", HX_OFF_ON, false, \
      "absorb a picture's normalization and padding into the first convolution") \
    X(STEM, "stem", ("direct", "blocks", "wide-blocks"), false, \
      "run the first convolution: on the pixels, or on blocks of them moved into the channels") \
    X(INPUT_TRANSPOSE, "input-transpose", ("quantized", "float", "matrix"), false, \
      "transpose an 8-bit picture to channels-last: after quantizing, before it, or as a matrix") \
    X(PIXEL_SHUFFLE, "pixel-shuffle", ("transpose", "depth-to-space"), false, "run a pixel shuffle") \
    X(CHANNEL_SHUFFLE, "channel-shuffle", ("transpose", "gather"), false, "run a channel shuffle") \
    X(CHANNEL_GATHER, "channel-gather", ("gather", "convolution"), false, "pick some of an image's channels") \
    X(CHANNEL_SCALE, "channel-scale", ("elementwise", "convolution"), false, \
      "scale or shift each of an image's channels by a constant") \
    X(OUTPUT_RESIZE, "output-resize", ("resize", "products"), false, \
      "run a bilinear resize whose result is channels-first") \
    X(LATE_MEAN, "late-mean", HX_OFF_ON, false, "take an image's mean after the 1 by 1 convolution that narrows it") \
    X(LATE_POOL, "late-pool", HX_OFF_ON, false, "run an average pool after the 1 by 1 convolution that narrows it") \
    X(IMAGE_FIRST, "image-first", HX_OFF_ON, false, \
      "make the image the first operand of its product or sum with a vector of channels") \
    X(LONG_ROWS, "long-rows", ("rows", "columns"), false, \
      "lay out the data of long 1-D convolutions and pools as one row or one column") \
    /* Transformers. */ \
    X(SPLIT_PROJECTIONS, "split-projections", HX_OFF_ON, false, \
      "split a linear layer whose result is only cut into parts, such as queries, keys and values") \
    X(FOLD_QUERY_SCALE, "fold-query-scale", HX_OFF_ON, false, \
      "fold attention's scale into the constants that make its queries") \
    X(COSINE_AS_NORMS, "cosine-as-norms", HX_OFF_ON, false, \
      "normalize the queries and keys of cosine attention with RmsNorm") \
    X(MERGE_TRANSPOSES, "merge-transposes", HX_OFF_ON, false, \
      "merge transposes that move the channels away from the last axis and back") \
    X(MERGE_PATCHES, "merge-patches", HX_OFF_ON, false, "move each patch of pixels into channels with one op") \
    X(MERGE_WINDOWS, "merge-windows", HX_OFF_ON, false, \
      "turn attention within the windows of a small image into one masked attention") \
    X(SPLIT_HEADS, "split-heads", HX_OFF_ON, false, "give each head of attention a branch of its own") \
    X(TOKEN_GRID, "token-grid", HX_OFF_ON, false, "lay a sequence of tokens out as an image") \
    X(QUERY_BLOCKS, "query-blocks", HX_OFF_ON, false, "compute long attention for a block of queries at a time") \
    X(FOLD_LONG_ROWS, "fold-long-rows", HX_OFF_ON, false, "fold the data of a long 1-D convolution into an image") \
    X(PRODUCT_BITS, "product-bits", ("16", "8"), true, \
      "with 16-bit activations, the width of the second operand where two of them are multiplied as matrices") \
    /* Decoders. */ \
    X(CACHE_ATTENTION, "cache-attention", ("copy", "beside", "by-head"), false, \
      "attend over an updated copy of a KV cache, or over the old cache beside the new rows, also head by head") \
    X(CACHE_BITS, "cache-bits", ("16", "8"), true, \
      "with 16-bit activations, the width in which keys and values are stored")
/* clang-format on */

#define HX_CHOICE_AS_ENUM(id, ...) HX_CHOICE_##id,
typedef enum hx_choice { HX_CHOICES(HX_CHOICE_AS_ENUM) HX_CHOICE_COUNT } hx_choice;

#endif
