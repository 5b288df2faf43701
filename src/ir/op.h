/* The complete set of ops, their attributes and their meaning. The reference interpreter is the full definition.
 *
 * Floating-point ops compute in float32. Pointwise ops, reductions, MATMUL, FFT, and indexing and sorting ops also take
 * float64, which only the CPU computes. 16-bit floats appear only in CAST and movement ops. An op's operands
 * share a dtype unless noted; nothing is promoted. Axes are never negative. Spatial ops are channels-last, [N, H, W, C]
 * or [N, D, H, W, C], and index their per-axis attributes by spatial axis from 0. */
#ifndef HX_IR_OP_H
#define HX_IR_OP_H

#include "ir/type.h"

enum hx_op_trait {
    HX_POINTWISE = 1, /* each result comes from the same position of the broadcast operands */
    HX_COMMUTES = 2,
    HX_MOVES = 4,      /* copies elements without computing: takes any dtype, and can keep a per-tensor encoding */
    HX_REDUCES = 8,    /* uses attr.reduce */
    HX_COMPOSITE = 16, /* hx_expand_op can write it in simpler ops */
    HX_SELECTS = 32    /* uses attr.selection */
};

/* X(name, id in files, text, fewest inputs, most inputs, attribute layout, shape rule, traits). Ids never change. */
/* clang-format off */
#define HX_OPS(X) \
    /* Unary, on float32. ABS takes integers too. ROUND is half to even. */ \
    X(ABS,              0, "abs",              1, 1, none,      number_unary,  HX_POINTWISE) \
    X(FLOOR,            1, "floor",            1, 1, none,      float_unary,   HX_POINTWISE) \
    X(ROUND,            2, "round",            1, 1, none,      float_unary,   HX_POINTWISE) \
    X(SQRT,             3, "sqrt",             1, 1, none,      float_unary,   HX_POINTWISE) \
    X(RSQRT,            4, "rsqrt",            1, 1, none,      float_unary,   HX_POINTWISE) \
    X(EXP,              5, "exp",              1, 1, none,      float_unary,   HX_POINTWISE) \
    X(EXPM1,            6, "expm1",            1, 1, none,      float_unary,   HX_POINTWISE | HX_COMPOSITE) \
    X(LOG,              7, "log",              1, 1, none,      float_unary,   HX_POINTWISE) \
    X(LOG1P,            8, "log1p",            1, 1, none,      float_unary,   HX_POINTWISE | HX_COMPOSITE) \
    X(SIN,              9, "sin",              1, 1, none,      float_unary,   HX_POINTWISE) \
    X(COS,             10, "cos",              1, 1, none,      float_unary,   HX_POINTWISE) \
    X(ATAN,            11, "atan",             1, 1, none,      float_unary,   HX_POINTWISE) \
    X(ERF,             12, "erf",              1, 1, none,      float_unary,   HX_POINTWISE) \
    X(TANH,            13, "tanh",             1, 1, none,      float_unary,   HX_POINTWISE) \
    X(SIGMOID,         14, "sigmoid",          1, 1, none,      float_unary,   HX_POINTWISE) \
    X(GELU,            15, "gelu",             1, 1, gelu,      float_unary,   HX_POINTWISE | HX_COMPOSITE) \
    X(SILU,            16, "silu",             1, 1, none,      float_unary,   HX_POINTWISE | HX_COMPOSITE) \
    X(HARDSWISH,       17, "hardswish",        1, 1, none,      float_unary,   HX_POINTWISE | HX_COMPOSITE) \
    X(CLAMP,           18, "clamp",            1, 1, clamp,     float_unary,   HX_POINTWISE) \
    /* With encodings on either side, CAST is also quantize, dequantize and requantize. */ \
    X(CAST,            19, "cast",             1, 1, cast,      cast,          HX_POINTWISE) \
    X(DETACH,          20, "detach",           1, 1, none,      same,          HX_POINTWISE) \
    /* Binary, broadcasting, on float32 or integers, which wrap. DIV and REM are C's: integer division truncates, \
     * and fails on zero. MIN and MAX pass NaN on, and on bool are "and" and "or". PRELU(x, slope). */ \
    X(ADD,             21, "add",              2, 2, none,      number_binary, HX_POINTWISE | HX_COMMUTES) \
    X(SUB,             22, "sub",              2, 2, none,      number_binary, HX_POINTWISE) \
    X(MUL,             23, "mul",              2, 2, none,      number_binary, HX_POINTWISE | HX_COMMUTES) \
    X(DIV,             24, "div",              2, 2, none,      number_binary, HX_POINTWISE) \
    X(REM,             25, "rem",              2, 2, none,      number_binary, HX_POINTWISE) \
    X(POW,             26, "pow",              2, 2, none,      number_binary, HX_POINTWISE) \
    X(MIN,             27, "min",              2, 2, none,      any_binary,    HX_POINTWISE | HX_COMMUTES) \
    X(MAX,             28, "max",              2, 2, none,      any_binary,    HX_POINTWISE | HX_COMMUTES) \
    X(ATAN2,           29, "atan2",            2, 2, none,      float_binary,  HX_POINTWISE) \
    X(PRELU,           30, "prelu",            2, 2, none,      float_binary,  HX_POINTWISE | HX_COMPOSITE) \
    X(BIT_AND,         31, "bit_and",          2, 2, none,      int_binary,    HX_POINTWISE | HX_COMMUTES) \
    X(BIT_OR,          32, "bit_or",           2, 2, none,      int_binary,    HX_POINTWISE | HX_COMMUTES) \
    X(BIT_XOR,         33, "bit_xor",          2, 2, none,      int_binary,    HX_POINTWISE | HX_COMMUTES) \
    X(EQ,              34, "eq",               2, 2, none,      compare,       HX_POINTWISE | HX_COMMUTES) \
    X(LT,              35, "lt",               2, 2, none,      compare,       HX_POINTWISE) \
    X(LE,              36, "le",               2, 2, none,      compare,       HX_POINTWISE) \
    /* WHERE(bool condition, if true, if false). */ \
    X(WHERE,           37, "where",            3, 3, none,      where,         HX_POINTWISE) \
    X(RESHAPE,         38, "reshape",          1, 1, shape,     reshape,       HX_MOVES) \
    X(PERMUTE,         39, "permute",          1, 1, permute,   permute,       HX_MOVES) \
    X(EXPAND,          40, "expand",           1, 1, shape,     expand,        HX_MOVES) \
    X(SLICE,           41, "slice",            1, 1, slice,     slice,         HX_MOVES) \
    X(CONCAT,          42, "concat",           1, HX_MANY, axis, concat,       HX_MOVES) \
    X(PAD,             43, "pad",              1, 1, pad,       pad,           HX_MOVES) \
    /* Indices are int32 or int64, and one out of range fails the run. \
     * GATHER(x, indices): the indices' axes take the place of `axis`. \
     * SCATTER(x, indices [n], updates shaped as x with n along `axis`), applied in order. \
     * The _ELEMENTS ops are torch.gather and torch.scatter, with indices shaped as x except along `axis`, \
     * and updates shaped as the indices. */ \
    X(GATHER,          44, "gather",           2, 2, index,     gather,        HX_MOVES) \
    X(SCATTER,         45, "scatter",          3, 3, index,     scatter,       0) \
    X(GATHER_ELEMENTS, 46, "gather_elements",  2, 2, index,     gather_elements, HX_MOVES) \
    X(SCATTER_ELEMENTS, 47, "scatter_elements", 3, 3, index,    scatter_elements, 0) \
    /* Reduced axes stay, with length 1. MEAN is for float32; AMAX and AMIN take bool too. */ \
    X(SUM,             48, "sum",              1, 1, reduce,    reduce,        HX_REDUCES) \
    X(MEAN,            49, "mean",             1, 1, reduce,    reduce,        HX_REDUCES) \
    X(PROD,            50, "prod",             1, 1, reduce,    reduce,        HX_REDUCES) \
    X(AMAX,            51, "amax",             1, 1, reduce,    reduce,        HX_REDUCES) \
    X(AMIN,            52, "amin",             1, 1, reduce,    reduce,        HX_REDUCES) \
    /* ARGMAX keeps its axis too. TOPK gives sorted values, then indices. Ties go to the first. NaN wins \
     * ARGMAX, also as argmin, and is the largest value to TOPK. */ \
    X(ARGMAX,          53, "argmax",           1, 1, select,    argmax,        0) \
    X(TOPK,            54, "topk",             1, 1, select,    topk,          0) \
    X(CUMSUM,          55, "cumsum",           1, 1, axis,      cumsum,        0) \
    /* Both convolutions take (x, weight [out, kernel..., in / groups], optional bias [out]). \
     * CONV_TRANSPOSE adds x[i] * weight[k] at i * stride + k * dilation - pad_before. Its pad_after crops too, \
     * and may be negative, which is PyTorch's output_padding. */ \
    X(CONV,            56, "conv",             2, 3, window,    conv,          0) \
    X(CONV_TRANSPOSE,  57, "conv_transpose",   2, 3, window,    conv,          0) \
    /* LINEAR(x [..., in], weight [out, in], optional bias [out]). With a quantized weight, a back end may round a \
     * float x while it runs, with a scale for each 32 values, as attr.linear.rounds_input allows: see rounding.h. */ \
    X(LINEAR,          58, "linear",           2, 3, linear,    linear,        HX_COMPOSITE) \
    /* Float32 or integers, of rank 2 or more. The leading axes broadcast. */ \
    X(MATMUL,          59, "matmul",           2, 2, matmul,    matmul,        0) \
    /* With attr.window.with_indices, a second, int64 result holds each maximum's flat spatial position. */ \
    X(MAX_POOL,        60, "max_pool",         1, 1, window,    pool,          0) \
    X(AVG_POOL,        61, "avg_pool",         1, 1, window,    pool,          0) \
    X(RESIZE,          62, "resize",           1, 1, resize,    resize,        0) \
    /* GRID_SAMPLE(x, grid [N, out..., 2 or 3]), the grid as in PyTorch: x before y, from -1 to 1. */ \
    X(GRID_SAMPLE,     63, "grid_sample",      2, 2, sample,    grid_sample,   0) \
    X(SOFTMAX,         64, "softmax",          1, 1, axis,      softmax,       HX_COMPOSITE) \
    X(LOG_SOFTMAX,     65, "log_softmax",      1, 1, axis,      softmax,       HX_COMPOSITE) \
    /* (x [..., C], scale [C], bias [C]), over the last axis. RMS_NORM has no bias. GROUP_NORM takes x [N, ..., C]. */ \
    X(LAYER_NORM,      66, "layer_norm",       3, 3, norm,      norm,          HX_COMPOSITE) \
    X(RMS_NORM,        67, "rms_norm",         2, 2, norm,      norm,          HX_COMPOSITE) \
    X(GROUP_NORM,      68, "group_norm",       3, 3, norm,      norm,          HX_COMPOSITE) \
    /* (q [B, H, L, D], k [B, G, S, D], v [B, G, S, E], optional float mask that broadcasts to [B, H, L, S] and is \
     * added to the scores). G divides H. A row whose scores are all -inf gives zeros. */ \
    X(ATTENTION,       69, "attention",        3, 4, attention, attention,     HX_COMPOSITE) \
    /* An NPU partition or a custom op: see hx_opaque. */ \
    X(OPAQUE,          70, "opaque",           0, HX_MANY, none, opaque,       0) \
    /* The discrete Fourier transform along the last axis, not normalized: see hx_fft_kind. */ \
    X(FFT,             71, "fft",              1, 1, fft,       fft,           0) \
    /* These give two results: int64 positions [capacity], padded with 0, and their count. See attr.selection. \
     * NONZERO(bool [n]) finds the true elements. NMS(boxes [n, 4], scores [n], int64 count) is torchvision's, on \
     * the first `count` boxes. */ \
    X(NONZERO,         72, "nonzero",          1, 1, selection, nonzero,       HX_SELECTS) \
    X(NMS,             73, "nms",              3, 3, selection, nms,           HX_SELECTS) \
    /* ROI_ALIGN(x, boxes [n, 5], int64 count) is torchvision's too. Boxes past the first `count` give zeros. */ \
    X(ROI_ALIGN,       74, "roi_align",        3, 3, roi,       roi_align,     0) \
    /* CHECK(int64 x, bool scalar) gives x, and fails the run if the scalar is false. In an assertion, x is the \
     * message, as uint8 text, and the node stays although nothing uses its result. */ \
    X(CHECK,           75, "check",            2, 2, check,     check,         0) \
    /* These move blocks of pixels between [N, H * a, W * b, C] and [N, H, W, a * b * C], where attr.blocks is a by b. \
     * A pixel's C channels stay together, which is not PyTorch's order. */ \
    X(SPACE_TO_DEPTH,  76, "space_to_depth",   1, 1, blocks,    blocks,        HX_MOVES) \
    X(DEPTH_TO_SPACE,  77, "depth_to_space",   1, 1, blocks,    blocks,        HX_MOVES) \
    /* Gradients that the CPU has kernels for; autodiff expands them for the NPU. x is the forward op's operand, g the \
     * gradient of its result, and attr.window is its window, with the kernel. CONV_WEIGHT_GRADIENT(x, g) has the \
     * weight's shape. MAX_POOL_GRADIENT(x, g, maxima) sends each g to its window's first pixel that is the maximum. */ \
    X(CONV_WEIGHT_GRADIENT, 78, "conv_weight_gradient", 2, 2, window, window_gradient, 0) \
    X(MAX_POOL_GRADIENT, 79, "max_pool_gradient", 3, 3, window, window_gradient, 0) \
    /* RANDOM(int64 state [2], int64 draw) gives float32 of attr.shape, uniform in [0, 1). See ir/random.h. The scalar \
     * `draw` tells the draws of one call apart. */ \
    X(RANDOM,          80, "random",           2, 2, shape,     random,        0)
/* clang-format on */

#define HX_MANY (1 << 20)
#define HX_MAX_RESULTS 2 /* of any op but OPAQUE */
#define HX_MAX_SPATIAL 3

#define HX_OP_AS_ENUM(name, id, ...) HX_OP_##name = (id),
typedef enum hx_op { HX_OPS(HX_OP_AS_ENUM) HX_OP_COUNT } hx_op;

/* The values of attributes. Files store these numbers. */
enum hx_pad_mode { HX_PAD_CONSTANT = 0, HX_PAD_REFLECT = 1, HX_PAD_EDGE = 2 };
enum hx_combine { HX_COMBINE_SET = 0, HX_COMBINE_ADD = 1, HX_COMBINE_MUL = 2, HX_COMBINE_MIN = 3, HX_COMBINE_MAX = 4 };
enum hx_checked { HX_CHECK_INDEX = 0, HX_CHECK_LENGTH = 1, HX_CHECK_ASSERTION = 2 };
enum hx_interpolation { HX_NEAREST = 0, HX_LINEAR = 1, HX_CUBIC = 2 };

/* The input position that output position i reads, where `scale` is input length over output length. Nearest mode reads
 * floor(i * scale) if HX_ASYMMETRIC, and floor((i + 0.5) * scale) if HX_HALF_PIXEL. */
enum hx_coordinates {
    HX_HALF_PIXEL = 0,   /* (i + 0.5) * scale - 0.5 */
    HX_ASYMMETRIC = 1,   /* i * scale */
    HX_ALIGN_CORNERS = 2 /* i * (in - 1) / (out - 1) */
};

/* A complex tensor has a first axis of 2: its real parts, then its imaginary parts. To invert HX_FFT_COMPLEX, swap
 * those two parts before and after it. */
enum hx_fft_kind {
    HX_FFT_COMPLEX = 0,   /* [2, ..., length] to the same */
    HX_FFT_FROM_REAL = 1, /* [..., length] to [2, ..., length / 2 + 1] */
    HX_FFT_TO_REAL = 2    /* the inverse, times `length`; ignores the imaginary parts of DC and Nyquist */
};

typedef struct hx_window {
    int64_t kernel[HX_MAX_SPATIAL]; /* pools only: a convolution takes it from its weight */
    int64_t stride[HX_MAX_SPATIAL], dilation[HX_MAX_SPATIAL];
    /* Sizes round down, so ceil mode adds to pad_after. */
    int64_t pad_before[HX_MAX_SPATIAL], pad_after[HX_MAX_SPATIAL];
    int64_t groups;     /* convolutions only */
    int counts_padding; /* AVG_POOL divides by the whole kernel, not by the part of it inside the input */
    int with_indices;
} hx_window;

/* Flags and enums are `int`, so one table of fields can print, compare and store them all. Unused fields must be 0. */
typedef union hx_attr {
    struct {
        int approximate;
    } gelu; /* `approximate` selects the tanh formula */
    struct {
        float lowest, highest;
    } clamp; /* min(max(x, lowest), highest), passing NaN on */
    struct {
        int dtype;
    } cast; /* the real dtype: HX_F32 for a quantized result */
    hx_shape shape;
    struct {
        int axes[HX_MAX_RANK];
    } permute; /* result axis i is input axis axes[i] */
    struct {
        int64_t start[HX_MAX_RANK], step[HX_MAX_RANK], length[HX_MAX_RANK];
    } slice; /* any step but 0 */
    int axis;
    struct {
        int64_t before[HX_MAX_RANK], after[HX_MAX_RANK];
        int mode;
        double value;
    } pad; /* none negative */
    struct {
        int axis;
        int wraps; /* if set, negative indices count from the end */
        int combine;
    } index;
    struct {
        int axes;
    } reduce; /* bit i stands for axis i */
    struct {
        int axis;
        int smallest;
        int64_t k;  /* TOPK only */
        int narrow; /* int32 indices, not int64 */
    } select;
    hx_window window;
    struct {
        int rounds_input;
    } linear;
    struct {
        int transpose_a, transpose_b;
    } matmul;
    struct {
        int64_t size[2];
    } blocks;
    struct {
        int mode, coordinates;
        int64_t size[HX_MAX_SPATIAL];
        float scale[HX_MAX_SPATIAL];
    } resize;
    struct {
        int mode, padding /* an hx_pad_mode; the constant is 0 */, align_corners;
    } sample;
    struct {
        float epsilon;
        int64_t groups;
    } norm;
    struct {
        float scale;
        int causal; /* query i sees keys 0 to i */
    } attention;
    struct {
        int kind;
        int64_t length;
    } fft;
    struct {
        int64_t capacity;
        int stops;       /* stop at `capacity`; if 0, finding more items fails the run */
        float threshold; /* NMS only: drop a box whose IoU with a kept box is above this */
    } selection;
    struct {
        int64_t size[2];
        int64_t samples; /* sample points along each side of a bin; 0 means the bin's size in pixels, rounded up */
        float scale;
        int aligned;
    } roi;
    struct {
        int what; /* an hx_checked, for the message */
    } check;
} hx_attr;

typedef enum hx_field_kind { HX_FIELD_INT, HX_FIELD_INT64, HX_FIELD_FLOAT, HX_FIELD_DOUBLE } hx_field_kind;

/* One member of an op's attributes. Files store them in table order, so new fields go last and default to zero. */
typedef struct hx_field {
    const char *name; /* NULL ends the table */
    hx_field_kind kind;
    size_t offset;
    int count;
} hx_field;

typedef struct hx_op_info {
    const char *name;
    int min_inputs, max_inputs;
    unsigned traits;
    const hx_field *fields;
} hx_op_info;

const hx_op_info *hx_op_describe(hx_op op);
static inline const char *hx_op_name(hx_op op) { return hx_op_describe(op)->name; }
static inline bool hx_op_has(hx_op op, unsigned trait) { return (hx_op_describe(op)->traits & trait) != 0; }
static inline bool hx_op_is_norm(hx_op op) {
    return op == HX_OP_LAYER_NORM || op == HX_OP_RMS_NORM || op == HX_OP_GROUP_NORM;
}

/* The binary op with which a reduction combines its terms. */
static inline hx_op hx_op_combining(hx_op op) {
    return op == HX_OP_PROD ? HX_OP_MUL : op == HX_OP_AMAX ? HX_OP_MAX : op == HX_OP_AMIN ? HX_OP_MIN : HX_OP_ADD;
}

/* Entry `index` of a field: an integer's value, or a float's bits. */
int64_t hx_field_get(const hx_field *field, const hx_attr *attr, int index);
void hx_field_set(const hx_field *field, hx_attr *attr, int index, int64_t bits);
/* The number of entries in the field, not counting trailing zeros. */
int hx_field_length(const hx_field *field, const hx_attr *attr);

bool hx_attr_equal(hx_op op, const hx_attr *a, const hx_attr *b);
uint64_t hx_attr_hash(hx_op op, const hx_attr *attr, uint64_t seed);

static inline bool hx_op_compares(hx_op op) { return op == HX_OP_EQ || op == HX_OP_LT || op == HX_OP_LE; }

#endif
