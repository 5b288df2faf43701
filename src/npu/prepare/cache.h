/* A disk cache of the graphs that Qualcomm's compiler has prepared, one file each. A file is written atomically and has
 * a checksum, so any number of jobs may share a folder. Any error here counts as a miss, and never fails a compile. */
#ifndef HX_NPU_PREPARE_CACHE_H
#define HX_NPU_PREPARE_CACHE_H

#include "base/blob.h"
#include "qnn/process.h"

typedef struct hx_prepared {
    hx_blob *binary; /* the QNN context binary; the caller releases it. An entry may hold only cycles */
    hx_ddr_traffic traffic;
    uint64_t cycles; /* of one run, as simulated; 0 if unknown */
} hx_prepared;

typedef struct hx_cache {
    const hx_host *host;
    const char *folder;      /* NULL turns the cache off */
    uint64_t capacity_bytes; /* above this total size, the least recently used entries are removed */
} hx_cache;

/* Returns `named` if it is given, else HEXCAST_CACHE_DIR, else hexcast/ in the user's cache folder. Returns NULL if
 * none of those is set, or if `is_off`. The result may point into `room`. */
const char *hx_cache_choose_folder(const char *named, bool is_off, char room[HX_MAX_PATH]);
/* Creates the folders on the way to `path`. Only their owner may read them, since entries hold a model's weights. */
void hx_cache_make_parents(char *path);

/* Returns whether the cache has an entry for `key`. If it does, the caller must release out->binary. */
bool hx_cache_get(const hx_cache *cache, uint64_t key, hx_prepared *out);
void hx_cache_put(const hx_cache *cache, uint64_t key, const hx_prepared *prepared);

#endif
