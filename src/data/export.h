/* Saves a dataset again in the one format that hexcast-run reads whole. */
#ifndef HX_DATA_EXPORT_H
#define HX_DATA_EXPORT_H

#include "data/dataset.h"
#include "hexcast/runtime.h"

/* Fills a folder with one .safetensors file for each sequence. Read as DATA, it gives the same calls in the same
 * layout. The dataset must be open for this method's inputs. */
hx_status hx_dataset_export(const hx_host *host, hx_dataset *dataset, const hx_method_info *method, const char *folder,
                            hx_error *error);

/* The same for any samples, which it reads twice. Each file holds its calls along an axis added in front. */
hx_status hx_samples_export(const hx_host *host, const hx_samples *samples, const hx_method_info *method,
                            const char *folder, hx_error *error);

/* The same for tensor files whose inputs are not known: each is saved with all of its numeric tensors. */
hx_status hx_tensor_files_export(const hx_host *host, const hx_data_formats *formats, const char *path,
                                 const char *folder, hx_error *error);

#endif
