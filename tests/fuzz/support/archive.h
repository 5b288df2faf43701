#ifndef HX_FUZZ_ARCHIVE_H
#define HX_FUZZ_ARCHIVE_H

#include "formats/decoders/zip.h"
#include "support/fuzz.h"

/* A zip of the entries' names and contents. It has no checksums, so that damage reaches the readers behind them. */
hx_buffer fuzz_zip(const hx_zip_entry *entries, size_t count);

#endif
