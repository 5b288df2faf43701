/* The formats that a model may be in. This is the only place that tells them apart. */
#ifndef HX_IMPORT_FRONT_ENDS_H
#define HX_IMPORT_FRONT_ENDS_H

#include "import/core/exported.h"
#include "import/import.h"

typedef struct hx_front_end {
    const char *kind; /* as `hexcast inspect` reports it */
    bool (*probe)(const void *data, size_t size);
    /* Lists the file's methods. NULL for a format that holds one model, with no name. */
    hx_status (*list_methods)(hx_blob *file, hx_arena *arena, hx_strings *out, hx_error *error);
    /* Names that outlive the archive go in `lasting`. Close the archive even if this fails. */
    hx_status (*open)(hx_blob *file, const char *path, hx_arena *lasting, const hx_import_options *options,
                      hx_archive *out, hx_error *error);
    bool has_no_sample; /* the compiler makes one up */
    bool has_external_files;
} hx_front_end;

/* Never NULL: a file of no known format goes to the .pt2 reader, which says what the file seems to be. */
const hx_front_end *hx_front_end_of(const hx_blob *file);

#endif
