#include "npu/partition/target.h"

#include "npu/partition/stages.h"
#include "npu/prepare/cache.h"

static hx_status open_preparer(hx_compilation *c, hx_error *error) {
    const hx_compile_options *options = &c->options;
    hx_npu_target *target = c->target;
    hx_soc wanted = {options->soc, options->soc_id, options->htp_version, options->vtcm_mb};
    HX_TRY(hx_soc_resolve(&wanted, &target->soc, error));
    if (options->precision == HX_PRECISION_FP32)
        return hx_fail(
            error, HX_BAD_ARGUMENT,
            "the NPU has no fp32 arithmetic. Use --precision fp16, or leave out --soc to compile for the CPU");
    if (options->weight_sharing == HX_SHARING_ALWAYS && target->soc.htp_version < HX_FIRST_HTP_TO_SHARE_WEIGHTS)
        return hx_fail(error, HX_UNSUPPORTED, "sharing weights needs HTP V%d or later, and %s has V%d",
                       HX_FIRST_HTP_TO_SHARE_WEIGHTS, target->soc.name, target->soc.htp_version);

    char default_cache[HX_MAX_PATH];
    hx_preparer_options settings = {c->host, options->qnn_dir, target->soc, options->prepare_timeout_s};
    settings.op_packages = c->module.op_packages;
    settings.cache_dir = hx_cache_choose_folder(options->cache_dir, options->no_cache, default_cache);
    HX_TRY(hx_preparer_open(&settings, &target->preparer, error));

    c->target_lacks_float = !hx_preparer_traits(target->preparer)->has_fp16;
    if (options->precision == HX_PRECISION_FP16 && c->target_lacks_float)
        return hx_fail(error, HX_UNSUPPORTED,
                       "the NPU of %s has no fp16. Quantize the model: --precision w8a8 or w8a16, with --calib DATA",
                       target->soc.name);
    return HX_OK;
}

hx_status hx_npu_target_open(hx_compilation *c, hx_error *error) {
    c->target = hx_alloc_zeroed(c->host, 1, sizeof *c->target);
    if (!c->target) return hx_fail_memory(error);
    hx_status status = open_preparer(c, error);
    if (status != HX_OK) hx_npu_target_close(c);
    return status;
}

void hx_npu_target_close(hx_compilation *c) {
    if (!c->target) return;
    for (size_t i = 0; i < c->target->placement_count; i++) hx_placement_free(&c->target->placements[i]);
    hx_free(c->host, c->target->placements);
    hx_preparer_close(c->target->preparer);
    hx_free(c->host, c->target);
    c->target = NULL;
}
