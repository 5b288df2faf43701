/* A mapped file of named tensors: .safetensors, .npy or .npz. Values stay in the file until they are read. */
#ifndef HX_FORMATS_TENSOR_FILE_H
#define HX_FORMATS_TENSOR_FILE_H

#include "formats/formats.h"

/* Opens a file, detects its format from its contents, and verifies its checksum if it has one. Errors name the path.
 * Closing a zeroed or already closed file does nothing. */
hx_status hx_tensor_file_open(const hx_host *host, const hx_data_formats *formats, const char *path,
                              hx_tensor_file *out_file, hx_error *error);
hx_status hx_tensor_file_open_unchecked(const hx_host *host, const hx_data_formats *formats, const char *path,
                                        hx_tensor_file *out_file, hx_error *error);
void hx_tensor_file_close(hx_tensor_file *file);
/* Lets the system drop the pages that have been read so far, which keeps resident memory small. */
void hx_tensor_file_page_out(const hx_tensor_file *file);

const hx_stored_tensor *hx_tensor_file_find(const hx_tensor_file *file, const char *name); /* NULL if absent */
/* Adds the file's names and types to a message. */
void hx_tensor_file_list(const hx_tensor_file *file, hx_error *error);

#endif
