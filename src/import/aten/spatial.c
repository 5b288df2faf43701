#include "import/aten/spatial.h"

hx_spatial hx_spatial_of(hx_call *call, const hx_value *x, int count) {
    if (count < 1 || count > HX_MAX_SPATIAL || (hx_rank(x) != count + 1 && hx_rank(x) != count + 2)) {
        hx_refuse(call, "an input of rank %d with %d spatial axes is not supported", hx_rank(x), count);
        count = 2;
    }
    return (hx_spatial){count, count == 1, hx_rank(x) == count + 2};
}

hx_value *hx_to_channels_last(hx_builder *b, hx_spatial spatial, hx_value *x) {
    x = hx_move_axis(b, hx_raise_rank(b, x, spatial.count + 2), 1, -1);
    return spatial.first ? hx_unsqueeze(b, x, 1) : x;
}

hx_value *hx_from_channels_last(hx_builder *b, hx_spatial spatial, hx_value *x) {
    x = hx_move_axis(b, spatial.first ? hx_squeeze(b, x, 1) : x, -1, 1);
    return spatial.batched ? x : hx_squeeze(b, x, 0);
}

void hx_arg_window(hx_call *call, const char *name, hx_spatial spatial, int64_t neutral, int64_t *out) {
    out[0] = neutral;
    hx_arg_per_axis(call, name, spatial.count, neutral, out + spatial.first);
}

void hx_arg_padding(hx_call *call, hx_spatial spatial, hx_window *window) {
    hx_arg_window(call, "padding", spatial, 0, window->pad_before);
    hx_arg_window(call, hx_has_arg(call, "padding_after") ? "padding_after" : "padding", spatial, 0, window->pad_after);
}
