#include "formats/decoders/decoders.h"

const hx_data_formats hx_all_formats = {hx_npz_parse, hx_images_plan, hx_image_read_pixels};
