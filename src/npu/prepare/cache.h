/* Prepared graphs, kept on disk, one file each. A file appears whole or not at all and carries a
 * checksum, so any number of jobs may share a folder. The cache never fails a compile: what goes wrong is a miss. */
#ifndef HX_NPU_PREPARE_CACHE_H
#define HX_NPU_PREPARE_CACHE_H

#include "base/blob.h"
#include "qnn/process.h"

typedef struct hx_prepared {
    hx_blob *binary; /* the caller releases it */
    hx_ddr_traffic traffic;
} hx_prepared;

typedef struct hx_cache {
    const hx_host *host;
    const char *folder;      /* NULL: nothing is kept */
    uint64_t capacity_bytes; /* beyond this, the entries that were used longest ago are removed */
} hx_cache;

/* The folder that the user named, else HEXCAST_CACHE_DIR, else hexcast/ in the user's cache folder. NULL if there is
 * none, or the cache is off. */
const char *hx_cache_choose_folder(const char *named, bool is_off, char room[HX_MAX_PATH]);

/* After a hit, the caller releases the binary. */
bool hx_cache_get(const hx_cache *cache, uint64_t key, hx_prepared *out);
void hx_cache_put(const hx_cache *cache, uint64_t key, const hx_prepared *prepared);

#endif
