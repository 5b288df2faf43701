#include "quantize/options.h"

#include <string.h>
#include <strings.h>

const char *hx_precision_text(hx_precision precision) {
    static const char *const names[] = {[HX_PRECISION_FP32] = "fp32",    [HX_PRECISION_FP16] = "fp16",
                                        [HX_PRECISION_W8A8] = "w8a8",    [HX_PRECISION_W8A16] = "w8a16",
                                        [HX_PRECISION_W4A16] = "w4a16",  [HX_PRECISION_AUTO] = "auto",
                                        [HX_PRECISION_W16A16] = "w16a16"};
    return names[precision];
}

const char *hx_range_method_text(hx_range_method method) {
    static const char *const names[] = {
        [HX_RANGE_MSE] = "mse", [HX_RANGE_MINMAX] = "minmax", [HX_RANGE_PERCENTILE] = "percentile"};
    return names[method];
}

hx_status hx_parse_pins(hx_arena *arena, hx_strings texts, hx_pins *out, hx_error *error) {
    for (size_t i = 0; i < texts.count; i++) {
        const char *text = texts.items[i], *equals = strrchr(text, '=');
        hx_pin pin = {.text = text};
        for (hx_precision precision = HX_PRECISION_FP32; equals && precision < HX_PRECISION_COUNT; precision++)
            if (equals > text && strcasecmp(equals + 1, hx_precision_text(precision)) == 0) pin.precision = precision;
        if (!pin.precision || pin.precision == HX_PRECISION_AUTO)
            return hx_fail(error, HX_BAD_ARGUMENT,
                           "cannot read the pin '%s': write PATTERN=PRECISION, with w8a8, w8a16, w4a16, w16a16, fp16 "
                           "or fp32",
                           text);
        pin.pattern = hx_arena_text(arena, text, (size_t)(equals - text));
        if (!pin.pattern || !HX_PUSH(arena, out, pin)) return hx_fail_memory(error);
    }
    return HX_OK;
}
