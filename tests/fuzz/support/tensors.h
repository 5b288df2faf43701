#ifndef HX_FUZZ_TENSORS_H
#define HX_FUZZ_TENSORS_H

#include "formats/tensor_file.h"
#include "support/fuzz.h"

/* Reads both ends of every tensor, as every dtype. */
void fuzz_read_tensors(const hx_tensor_file *file);

#endif
