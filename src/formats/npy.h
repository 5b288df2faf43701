/* NumPy's .npy format: a magic number, a version, the header's length, the header, and the data. The header is a Python
 * dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. */
#ifndef HX_FORMATS_NPY_H
#define HX_FORMATS_NPY_H

#include "formats/stored_tensor.h"

/* Adds the array to the file's tensors under `name`. The tensor points into `data`. */
hx_status hx_npy_parse(hx_tensor_file *file, const char *name, const uint8_t *data, size_t size, hx_error *error);

#endif
