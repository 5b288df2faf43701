/* Tensors as PyTorch stores them: strided windows on runs of bytes, which several may share. */
#ifndef HX_IMPORT_CORE_STORED_H
#define HX_IMPORT_CORE_STORED_H

#include "formats/decoders/zip.h"
#include "ir/type.h"

/* Where a tensor's elements lie in its storage, counted in elements. */
typedef struct hx_layout {
    int64_t strides[HX_MAX_RANK], offset;
} hx_layout;

typedef struct hx_stored {
    const char *name;    /* its key, if it was in a dict; else "" */
    const char *problem; /* why it cannot be used, to follow its name; nothing below is then valid */
    hx_type type;
    hx_layout layout;
    const hx_zip_entry *storage; /* already read */
} hx_stored;

typedef HX_LIST(hx_stored *) hx_stored_list;

#define HX_NO_DATA_PROBLEM \
    "has no data: the model was exported on the meta device or with fake tensors; load its weights, then export again"

/* Checks that the tensor lies within its storage, and sets `problem` if it does not. */
void hx_stored_check(hx_stored *stored);
/* The range of the storage's elements from the tensor's first to just past its last. */
void hx_stored_extent(const hx_stored *stored, int64_t *out_first, int64_t *out_end);
/* Row-major contents: the storage's own bytes where they will do. The caller gains a reference to out->blob. */
hx_status hx_stored_contents(const hx_stored *stored, const hx_host *host, hx_span *out, hx_error *error);
/* The same, always in a blob of its own. NULL when out of memory. */
hx_blob *hx_stored_copy(const hx_stored *stored, const hx_host *host);

#endif
