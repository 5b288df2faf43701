/* Whether a program can run on a chip, and which part of a program for several chips is the one to run. */
#ifndef HX_QNN_CHIP_H
#define HX_QNN_CHIP_H

#include "hxp/part.h"
#include "qnn/soc.h"

/* Where contexts will be loaded. A NULL or zero member means unknown. */
typedef struct hx_npu_platform {
    const char *qairt_version;
    hx_soc chip;
    bool is_emulator;
} hx_npu_platform;

/* Fails if the module was compiled for a release or chip that cannot run here. The message names both, and the fix. */
hx_status hx_check_npu_platform(const hx_module *module, const hx_npu_platform *platform, hx_error *error);

/* Gives the part that was compiled for this very chip, or else the best of those that it can run. */
hx_status hx_choose_part(const hx_parts *parts, const hx_soc *chip, const hx_part **out_part, hx_error *error);
/* Like hx_choose_part, for a chip's name. NULL gives the first part. */
hx_status hx_choose_named_part(const hx_parts *parts, const char *soc, const hx_part **out_part, hx_error *error);
/* Lists the file's parts in the arena, and calls hx_choose_named_part. */
hx_status hx_find_part(hx_arena *arena, hx_blob *file, const char *soc, const hx_part **out_part, hx_error *error);

#endif
