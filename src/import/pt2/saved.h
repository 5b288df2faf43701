/* Reads the tensors in a file that torch.save wrote: a zip archive with a pickle and raw storages. */
#ifndef HX_IMPORT_PT2_SAVED_H
#define HX_IMPORT_PT2_SAVED_H

#include "import/core/stored.h"

/* Reads what torch.save wrote, and appends every tensor in it, in the order in which PyTorch flattens a tree. */
hx_status hx_read_saved_tensors(hx_unpacked *owner, hx_span bytes, hx_stored_list *out, hx_error *error);

#endif
