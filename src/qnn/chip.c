#include "qnn/chip.h"

#include <math.h>
#include <strings.h>

#include "hxp/program_file.h"
#include "qnn/codes.h"

static hx_status check_chip(const hx_soc *target, bool uses_fp16, const hx_soc *chip, hx_error *error) {
    if (chip->htp_version && chip->htp_version != target->htp_version)
        return hx_fail(error, HX_VERSION_SKEW,
                       "the program was compiled for %s, whose HTP is V%d, but this chip's is V%d. Compile again with "
                       "this chip's --soc",
                       target->name, target->htp_version, chip->htp_version);
    if (chip->vtcm_mb && chip->vtcm_mb < target->vtcm_mb)
        return hx_fail(error, HX_VERSION_SKEW,
                       "the program was compiled for %s with %d MB of VTCM, but this chip has %d MB. Compile again "
                       "with this chip's --soc",
                       target->name, target->vtcm_mb, chip->vtcm_mb);
    if (chip->lacks_fp16 && uses_fp16)
        return hx_fail(error, HX_VERSION_SKEW,
                       "the program was compiled for %s and computes in fp16, which this chip's NPU lacks. Compile "
                       "again with this chip's --soc, and --precision w8a8 or w8a16",
                       target->name);
    return HX_OK;
}

static hx_status check_context(const hx_npu_context *context, bool uses_fp16, const hx_npu_platform *platform,
                               hx_error *error) {
    hx_soc target = hx_soc_of_context(context);
    HX_TRY(check_chip(&target, uses_fp16, &platform->chip, error));
    if (platform->qairt_version) HX_TRY(hx_check_qairt(context->qairt_version, platform->qairt_version, error));
    if (platform->is_emulator && context->shares_weights)
        return hx_fail(error, HX_UNSUPPORTED,
                       "the program's methods share their weights, which only a device can run. To run it on "
                       "the emulator, compile with --weight-sharing never");
    return HX_OK;
}

hx_status hx_check_npu_platform(const hx_module *module, const hx_npu_platform *platform, hx_error *error) {
    for (size_t i = 0; i < module->contexts.count; i++)
        HX_TRY(check_context(&module->contexts.items[i], module->uses_fp16, platform, error));
    return HX_OK;
}

static bool uses_fp16(const hx_part *part) { return part->header.flags & HX_FILE_USES_FP16; }

/* Negative if the chip cannot run the part. Among parts for other chips, the one that uses more of this chip wins. */
static double suitability(const hx_part *part, const hx_soc *chip) {
    if (check_chip(part->socs.items, uses_fp16(part), chip, NULL) != HX_OK) return -1;
    for (size_t i = 0; i < part->socs.count; i++)
        if (part->socs.items[i].id == chip->id) return HUGE_VAL;
    return 2.0 * part->socs.items[0].vtcm_mb + uses_fp16(part);
}

static hx_status fail_unsuited(const hx_parts *parts, const hx_soc *chip, hx_error *error) {
    if (parts->count == 1) return check_chip(parts->items[0].socs.items, uses_fp16(parts->items), chip, error);
    hx_error_set(error, HX_VERSION_SKEW, "no part of the program can run on %s (HTP V%d, %d MB of VTCM%s). It is for",
                 chip->name ? chip->name : "this chip", chip->htp_version, chip->vtcm_mb,
                 chip->lacks_fp16 ? ", no fp16" : "");
    const char *separator = " ";
    for (const hx_part *part = parts->items; part < parts->items + parts->count; part++)
        for (size_t i = 0; i < part->socs.count; i++, separator = ", ")
            hx_error_append(error, "%s%s", separator, part->socs.items[i].name);
    hx_error_append(error, ". Compile again, adding this chip's --soc");
    return HX_VERSION_SKEW;
}

hx_status hx_choose_part(const hx_parts *parts, const hx_soc *chip, const hx_part **out_part, hx_error *error) {
    double best = -1;
    for (const hx_part *part = parts->items; part < parts->items + parts->count; part++) {
        double score = part->socs.count ? suitability(part, chip) : 0;
        if (score <= best) continue;
        best = score;
        *out_part = part;
    }
    return best < 0 ? fail_unsuited(parts, chip, error) : HX_OK;
}

hx_status hx_choose_named_part(const hx_parts *parts, const char *soc, const hx_part **out_part, hx_error *error) {
    *out_part = parts->items;
    if (!soc) return HX_OK;
    /* The program's own names come first, since one may be a chip that this release does not list. */
    for (; *out_part < parts->items + parts->count; ++*out_part)
        for (size_t i = 0; i < (*out_part)->socs.count; i++)
            if (strcasecmp((*out_part)->socs.items[i].name, soc) == 0) return HX_OK;
    hx_soc chip;
    HX_TRY(hx_soc_resolve(&(hx_soc){soc}, &chip, error));
    return hx_choose_part(parts, &chip, out_part, error);
}

hx_status hx_find_part(hx_arena *arena, hx_blob *file, const char *soc, const hx_part **out_part, hx_error *error) {
    hx_parts parts;
    HX_TRY(hx_list_parts(arena, file, &parts, error));
    return hx_choose_named_part(&parts, soc, out_part, error);
}
