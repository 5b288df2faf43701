#include "import/pte/kernels.h"

#include <string.h>

typedef struct signature {
    const char *parameters;
    /* Each kernel is "NAME.OVERLOAD", or "NAME" if the overload is `out`. A suffix "=OP" makes it use OP's rule. */
    const char *kernels;
} signature;

/* clang-format off */
static const signature ATEN[] = {
    {"self", "_conj_physical=aten.conj_physical.out abs acos acosh alias_copy any.all_out asin asinh atan atanh "
             "bitwise_not ceil cos cosh detach_copy erf erfc exp exp2 expm1 floor hardsigmoid hardswish isinf isnan "
             "lift_fresh_copy log log10 log1p log2 logical_not max.unary_out=aten.max.default "
             "min.unary_out=aten.min.default neg nonzero reciprocal relu round rsqrt sigmoid sign silu sin sinh sqrt "
             "squeeze_copy t_copy tan tanh trunc view_as_real_copy _local_scalar_dense.default sym_numel.default"},
    {"self other", "atan2 bitwise_and.Scalar_out bitwise_and.Tensor_out bitwise_or.Scalar_out bitwise_or.Tensor_out "
                   "bitwise_xor.Scalar_out bitwise_xor.Tensor_out bitwise_left_shift.Tensor_out "
                   "bitwise_left_shift.Tensor_Scalar_out bitwise_right_shift.Tensor_out "
                   "bitwise_right_shift.Tensor_Scalar_out div div.Scalar_out eq.Scalar_out eq.Tensor_out floor_divide "
                   "fmod.Scalar_out fmod.Tensor_out ge.Scalar_out ge.Tensor_out gt.Scalar_out gt.Tensor_out "
                   "le.Scalar_out le.Tensor_out logical_and logical_or logical_xor lt.Scalar_out lt.Tensor_out matmul "
                   "maximum minimum mul mul.Scalar_out ne.Scalar_out ne.Tensor_out remainder.Scalar_out "
                   "remainder.Tensor_out"},
    {"self other alpha", "add add.Scalar_out rsub.Scalar_out sub sub.Scalar_out"},
    {"self other rounding_mode", "div.Scalar_mode_out div.out_mode"},
    {"self exponent", "pow.Scalar_out pow.Tensor_Scalar_out pow.Tensor_Tensor_out"},
    {"condition self other", "where.self_out=aten.where.self"},
    {"self min max", "clamp clamp.Tensor_out"},
    {"self min_val max_val", "hardtanh"},
    {"self alpha scale input_scale", "elu"},
    {"self approximate", "gelu"},
    {"self negative_slope", "leaky_relu"},
    {"self eps", "logit"},

    {"self mat2", "bmm mm"},
    {"self mat1 mat2 beta alpha", "addmm"},
    {"input weight bias", "linear"},
    {"input weight bias stride padding dilation transposed output_padding groups", "convolution"},
    {"weight indices padding_idx scale_grad_by_freq sparse", "embedding"},
    {"weight indices offsets scale_grad_by_freq mode sparse per_sample_weights include_last_offset padding_idx",
     "_embedding_bag"},
    {"x1 x2 p compute_mode", "_cdist_forward"},
    {"self p", "_pdist_forward"},
    {"self dim half_to_float", "_log_softmax _softmax"},
    {"input weight bias running_mean running_var training momentum eps", "_native_batch_norm_legit"},
    {"input weight bias training momentum eps", "_native_batch_norm_legit.no_stats_out"},
    {"input weight bias running_mean running_var momentum eps", "_native_batch_norm_legit_no_training"},
    {"input weight bias N C HxW group eps", "native_group_norm"},
    {"input normalized_shape weight bias eps", "native_layer_norm"},
    {"input p train", "native_dropout"},

    {"self output_size", "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool1d"},
    {"self kernel_size stride padding ceil_mode count_include_pad", "avg_pool1d"},
    {"self kernel_size stride padding ceil_mode count_include_pad divisor_override", "avg_pool2d avg_pool3d"},
    {"self kernel_size stride padding dilation ceil_mode", "max_pool2d_with_indices max_pool3d_with_indices"},
    {"self output_size kernel_size dilation padding stride", "col2im"},
    {"input grid interpolation_mode padding_mode align_corners", "grid_sampler_2d grid_sampler_3d"},
    {"input output_size align_corners scale_factors", "upsample_bilinear2d.vec_out"},
    {"input output_size scale_factors", "upsample_nearest2d.vec_out"},
    {"self output_size align_corners scales_h scales_w", "_upsample_bilinear2d_aa"},
    {"self upscale_factor", "pixel_shuffle"},
    {"self downscale_factor", "pixel_unshuffle"},
    {"self pad value", "constant_pad_nd"},
    {"self padding", "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
                     "replication_pad3d"},
    {"self dim normalization onesided", "_fft_r2c"},
    {"self dim normalization last_dim_size", "_fft_c2r"},

    {"self dim keepdim", "amax amin any any.dims_out argmax argmin max.dim_max=aten.max.dim min.dim_min=aten.min.dim"},
    {"self dim keepdim dtype", "mean prod.int_out sum.IntList_out"},
    {"self dtype", "mean.dtype_out prod"},
    {"self dim dtype", "cumsum"},
    {"self dim correction keepdim", "var.correction_out var_mean.correction_out"},
    {"self dim unbiased keepdim", "var"},
    {"self k dim largest sorted", "topk.values"},
    {"self dim descending", "sort.values"},

    {"self dim", "glu squeeze_copy.dim_out squeeze_copy.dims_out unbind_copy.int_out unsqueeze_copy sym_size.int"},
    {"self dims", "flip permute_copy"},
    {"self size", "view_copy"},
    {"self size implicit", "expand_copy"},
    {"self size stride storage_offset", "as_strided_copy"},
    {"self dim0 dim1", "transpose_copy.int_out"},
    {"self offset dim1 dim2", "diagonal_copy"},
    {"self dimension size step", "unfold_copy"},
    {"self diagonal", "tril triu"},
    {"self repeats", "repeat"},
    {"repeats output_size", "repeat_interleave.Tensor_out"},
    {"self shifts dims", "roll"},
    {"tensors dim", "cat stack"},
    {"self split_size dim", "split_copy.Tensor_out"},
    {"self split_sizes dim", "split_with_sizes_copy"},
    {"self dim start length", "narrow_copy"},
    {"self dim start end step", "slice_copy.Tensor_out"},
    {"self src dim start end step", "slice_scatter"},
    {"self dim index", "index_select select_copy.int_out"},
    {"self src dim index", "select_scatter"},
    {"self dim index sparse_grad", "gather"},
    {"self dim index src", "scatter.src_out scatter_add"},
    {"self dim index value", "scatter.value_out"},
    {"self dim index src reduce include_self", "scatter_reduce.two_out"},
    {"self indices", "index.Tensor_out"},
    {"self indices values accumulate", "index_put index_put_.default=aten.index_put.default"},
    {"self mask", "masked_select"},
    {"self mask value", "masked_fill.Scalar_out"},
    {"self mask source", "masked_scatter"},

    {"self memory_format", "clone"},
    {"self non_blocking memory_format", "_to_copy"},
    {"self src non_blocking", "copy copy_.default=aten.copy.default"},
    {"self value", "fill.Scalar_out fill.Tensor_out"},
    {"self fill_value memory_format", "full_like"},
    {"size", "ones rand randn zeros"},
    {"size fill_value", "full"},
    {"size memory_format", "empty"},
    {"size stride", "empty_strided"},
    {"end", "arange"},
    {"start end step", "arange.start_out"},
    {"n", "randperm"},
    {"s", "scalar_tensor"},
    {0},
};

static const signature DIM_ORDER[] = {
    {"self non_blocking memory_format", "_to_dim_order_copy=aten._to_copy.out _clone_dim_order=aten.clone.out"},
    {"size memory_format", "_empty_dim_order=aten.empty.out"},
    {0},
};

static const signature PRIMITIVES[] = {
    {"self size", "et_view.default=aten.view_copy.default"},
    {"a", "ceil.Scalar=math.ceil neg.Scalar=_operator.neg sym_float.Scalar=torch.sym_float "
          "sym_int.Scalar=torch.sym_int sym_not.Scalar=torch.sym_not trunc.Scalar=math.trunc"},
    {"a b", "add.Scalar=_operator.add eq.Scalar=_operator.eq floordiv.Scalar=_operator.floordiv "
            "floordiv.int=_operator.floordiv ge.Scalar=_operator.ge gt.Scalar=_operator.gt le.Scalar=_operator.le "
            "lt.Scalar=_operator.lt mod.Scalar=_operator.mod mod.int=_operator.mod mul.Scalar=_operator.mul "
            "sub.Scalar=_operator.sub sym_max.Scalar=torch.sym_max sym_min.Scalar=torch.sym_min "
            "truediv.Scalar=_operator.truediv"},
    {"b t f", "sym_ite.Scalar=torch.sym_ite"},
    {0},
};

static const signature QUANTIZED[] = {
    {"input scale zero_point quant_min quant_max dtype", "quantize_per_tensor quantize_per_tensor.Tensor_out"},
    {"input scale zero_point quant_min quant_max dtype out_dtype",
     "dequantize_per_tensor dequantize_per_tensor.Tensor_out"},
    {"input scales zero_points axis quant_min quant_max dtype", "quantize_per_channel"},
    {"input scales zero_points axis quant_min quant_max dtype out_dtype", "dequantize_per_channel"},
    {"input quant_min quant_max eps dtype", "choose_qparams.Tensor_out"},
    {"input dtype", "choose_qparams_per_token_asymmetric"},
    {"input scales zero_points quant_min quant_max dtype", "quantize_per_token"},
    {"input scales zero_points quant_min quant_max dtype output_dtype", "dequantize_per_token"},
    {"weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices",
     "embedding_byte embedding_4bit embedding_2bit"},
    {"weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices dtype",
     "embedding_byte.dtype_out embedding_4bit.dtype_out embedding_2bit.dtype_out"},
    {"input weight weight_scales weight_zero_points", "mixed_mm"},
    {"input weight weight_scales weight_zero_points dtype", "mixed_linear"},
    {"a a_scale a_zero_point a_quant_min a_quant_max b b_scale b_zero_point b_quant_min b_quant_max out_scale "
     "out_zero_point out_quant_min out_quant_max", "add"},
    {0},
};
/* clang-format on */

static const struct {
    const char *prefix;
    const signature *signatures;
} LIBRARIES[] = {{"aten::", ATEN},
                 {"dim_order_ops::", DIM_ORDER},
                 {"executorch_prim::", PRIMITIVES},
                 {"quantized_decomposed::", QUANTIZED}};

/* Finds the kernel in a row's list. Returns the text after its name, which may be "=OP", or NULL if it is not
 * listed. */
static const char *find_word(const char *list, const char *kernel) {
    for (const char *word = list; *word; word += strcspn(word, " "), word += *word == ' ') {
        size_t length = strcspn(word, "= ");
        const char *overload = memchr(word, '.', length) ? "" : ".out";
        if (strncmp(word, kernel, length) == 0 && strcmp(kernel + length, overload) == 0) return word + length;
    }
    return NULL;
}

static bool take_signature(const signature *found, const char *suffix, hx_arena *arena, hx_pte_kernel *out) {
    out->is_known = true;
    if (*suffix == '=') out->op = hx_arena_text(arena, suffix + 1, strcspn(suffix + 1, " "));
    for (const char *word = found->parameters; *word; word += strcspn(word, " "), word += *word == ' ')
        if (!(out->parameters[out->parameter_count++] = hx_arena_text(arena, word, strcspn(word, " ")))) return false;
    return out->op != NULL;
}

bool hx_pte_describe_kernel(const char *name, hx_arena *arena, hx_pte_kernel *out) {
    const char *colons = strstr(name, "::"), *kernel = colons + strlen("::");
    *out = (hx_pte_kernel){.op = hx_arena_printf(arena, "%.*s.%s", (int)(colons - name), name, kernel),
                           .is_in_place = strstr(kernel, "_.") != NULL};
    for (size_t i = 0; i < HX_COUNT(LIBRARIES); i++) {
        if (strncmp(name, LIBRARIES[i].prefix, strlen(LIBRARIES[i].prefix)) != 0) continue;
        for (const signature *row = LIBRARIES[i].signatures; row->parameters; row++) {
            const char *suffix = find_word(row->kernels, kernel);
            if (suffix) return take_signature(row, suffix, arena, out);
        }
    }
    return out->op != NULL;
}
