/* A .pt2 file, in any of its three layouts: flat up to PyTorch 2.7, in folders with pickled weights in 2.8, and with
 * raw weight files under a JSON index from 2.9. */
#ifndef HX_IMPORT_PT2_ARCHIVE_H
#define HX_IMPORT_PT2_ARCHIVE_H

#include "import/core/exported.h"

/* `lasting` is as for hx_read_exported. The archive may not move, and must be closed even after a failure. */
hx_status hx_archive_open(hx_blob *file, hx_arena *lasting, hx_archive *out, hx_error *error);

#endif
