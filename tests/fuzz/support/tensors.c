#include "support/tensors.h"

enum { MOST_READ = 16 };

static void read_ends(const hx_stored_tensor *tensor, hx_dtype dtype) {
    size_t total = (size_t)hx_shape_count(&tensor->type.shape), count = HX_MIN(total, MOST_READ);
    double values[MOST_READ];
    hx_error error;
    fuzz_succeeded(hx_stored_read(tensor, 0, count, dtype, values, &error), &error);
    fuzz_succeeded(hx_stored_read(tensor, total - count, count, dtype, values, &error), &error);
}

void fuzz_read_tensors(const hx_tensor_file *file) {
    hx_error listing = {0};
    hx_tensor_file_list(file, &listing);
    for (size_t i = 0; i < file->tensors.count; i++) {
        const hx_stored_tensor *tensor = &file->tensors.items[i];
        for (int dtype = 0; !tensor->unreadable && dtype < HX_DTYPE_COUNT; dtype++) read_ends(tensor, (hx_dtype)dtype);
    }
}
