/* Converts data to .safetensors files, which hexcast-run can read on a device. */
#ifndef HX_DATA_EXPORT_H
#define HX_DATA_EXPORT_H

#include "data/dataset.h"
#include "hexcast/runtime.h"

/* Fills a folder with one .safetensors file for each sequence. Read as DATA, it gives the same calls in the same
 * layout. The dataset must be open for this method's inputs. */
hx_status hx_dataset_export(const hx_host *host, hx_dataset *dataset, const hx_method_info *method, const char *folder,
                            hx_error *error);

/* Like hx_dataset_export, for any samples, which it reads twice. Each file stacks its calls along a new first axis. */
hx_status hx_samples_export(const hx_host *host, const hx_samples *samples, const hx_method_info *method,
                            const char *folder, hx_error *error);

/* Converts the tensor files at `path` when the method's inputs are not known. Every numeric tensor in each file is
 * kept. */
hx_status hx_tensor_files_export(const hx_host *host, const hx_data_formats *formats, const char *path,
                                 const char *folder, hx_error *error);

#endif
