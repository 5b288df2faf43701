/* Opens a .pt2 file in any of its three layouts: flat up to PyTorch 2.7, in folders with pickled weights in 2.8, and
 * with raw weight files and a JSON index from 2.9 on. */
#ifndef HX_IMPORT_PT2_ARCHIVE_H
#define HX_IMPORT_PT2_ARCHIVE_H

#include "import/core/exported.h"

/* See hx_read_exported for `lasting`. Do not move the archive afterwards, and close it even if this fails. */
hx_status hx_archive_open(hx_blob *file, hx_arena *lasting, hx_archive *out, hx_error *error);

#endif
