/* Tensors as PyTorch stores them: each is a strided window on a storage, and several may share one storage. */
#ifndef HX_IMPORT_CORE_STORED_H
#define HX_IMPORT_CORE_STORED_H

#include "formats/decoders/zip.h"
#include "ir/type.h"

/* Where a tensor's elements lie in its storage, counted in elements. */
typedef struct hx_layout {
    int64_t strides[HX_MAX_RANK], offset;
} hx_layout;

typedef struct hx_stored {
    const char *name; /* its key if it was saved in a dict, and otherwise "" */
    /* NULL, or why the tensor is unusable, such as "has no data". The members below are then unset. */
    const char *problem;
    hx_type type;
    hx_layout layout;
    const hx_zip_entry *storage; /* its contents have been read already */
    int bits;                    /* as in hx_tensor */
    bool is_literal;             /* a few numbers of a formula, such as an epsilon or a list of axes, and no weight */
} hx_stored;

typedef HX_LIST(hx_stored *) hx_stored_list;

#define HX_NO_DATA_PROBLEM \
    "has no data: the model was exported on the meta device or with fake tensors; load its weights, then export again"

/* Checks that the tensor lies within its storage, and sets `problem` if it does not. */
void hx_stored_check(hx_stored *stored);
/* The range [first, end) of storage elements that the tensor spans. */
void hx_stored_extent(const hx_stored *stored, int64_t *out_first, int64_t *out_end);
/* The tensor's contents in row-major order, without a copy where possible. The caller must release out->blob. */
hx_status hx_stored_contents(const hx_stored *stored, const hx_host *host, hx_span *out, hx_error *error);
/* Copies the tensor's contents, in row-major order, into a new blob. NULL when out of memory. */
hx_blob *hx_stored_copy(const hx_stored *stored, const hx_host *host);

#endif
