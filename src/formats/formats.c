#include "formats/formats.h"

#include <string.h>

const hx_data_formats hx_plain_formats = {0};

hx_type hx_info_type(const hx_tensor_info *info) {
    hx_type type = {.dtype = info->dtype, .shape.rank = info->rank};
    memcpy(type.shape.dims, info->dims, sizeof type.shape.dims);
    return type;
}

int hx_channel_axis(const hx_tensor_info *input) {
    if (input->rank < 3 || input->rank > 4 || input->bytes == 0) return -1;
    for (int axis = input->rank - 3; axis < input->rank; axis += 2)
        if (input->dims[axis] == 1 || input->dims[axis] == 3) return axis;
    return -1;
}
