/* Outcomes of Qualcomm's compiler, kept on disk, one file each. A file appears whole or not at all and carries a
 * checksum, so any number of jobs may share a folder. The cache never fails a compile: what goes wrong is a miss. */
#ifndef HX_BACKENDS_QNN_PREPARE_CACHE_H
#define HX_BACKENDS_QNN_PREPARE_CACHE_H

#include "backends/qnn/process.h"
#include "base/blob.h"

typedef struct hx_cache {
    const hx_host *host;
    const char *folder;      /* NULL: nothing is kept */
    uint64_t capacity_bytes; /* beyond this, the entries that were used longest ago are removed */
} hx_cache;

typedef struct hx_outcome {
    bool succeeded;
    hx_ddr_traffic traffic;
    hx_blob *contents; /* the context binary, or the text of the failure */
} hx_outcome;

/* HEXCAST_CACHE_DIR, else hexcast/ in the user's cache folder. False if there is neither. */
bool hx_cache_default_folder(char folder[HX_MAX_PATH]);

/* After a hit, the caller releases the contents. */
bool hx_cache_get(const hx_cache *cache, uint64_t key, hx_outcome *out);
void hx_cache_put(const hx_cache *cache, uint64_t key, const hx_outcome *outcome);

#endif
