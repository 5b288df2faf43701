#include "npu/prepare/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/temporary.h"

#define SUFFIX ".prepared"
enum { KEY_DIGITS = 16 };

/* Ends each cache file. It comes after the binary, so that the binary starts at an aligned address when mapped. */
typedef struct trailer {
    hx_ddr_traffic traffic;
    uint64_t cycles;
    uint64_t key;
    uint64_t checksum;
} trailer;

static uint64_t checksum(const trailer *end, const void *contents, size_t bytes) {
    return hx_hash(contents, bytes, hx_hash(end, offsetof(trailer, checksum), 0));
}

const char *hx_cache_choose_folder(const char *named, bool is_off, char room[HX_MAX_PATH]) {
    if (is_off || named) return is_off ? NULL : named;
    static const char *const choices[][2] = {
        {"HEXCAST_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/hexcast"}, {"HOME", "/.cache/hexcast"}};
    for (size_t i = 0; i < HX_COUNT(choices); i++) {
        const char *root = getenv(choices[i][0]);
        if (root && *root) return snprintf(room, HX_MAX_PATH, "%s%s", root, choices[i][1]) < HX_MAX_PATH ? room : NULL;
    }
    return NULL;
}

static bool entry_path(const hx_cache *cache, uint64_t key, char *path) {
    return cache->folder && snprintf(path, HX_MAX_PATH, "%s/%016" PRIx64 SUFFIX, cache->folder, key) < HX_MAX_PATH;
}

bool hx_cache_get(const hx_cache *cache, uint64_t key, hx_prepared *out) {
    char path[HX_MAX_PATH];
    hx_blob *file;
    if (!entry_path(cache, key, path) || hx_blob_map_file(cache->host, path, &file, NULL) != HX_OK) return false;
    if (file->size >= sizeof(trailer)) {
        trailer end;
        file->size -= sizeof end;
        memcpy(&end, (const char *)file->data + file->size, sizeof end);
        if (end.key == key && end.checksum == checksum(&end, file->data, file->size)) {
            utimensat(AT_FDCWD, path, NULL, 0);
            *out = (hx_prepared){file, end.traffic, end.cycles};
            return true;
        }
    }
    hx_blob_release(file);
    return false;
}

typedef struct entry {
    char name[KEY_DIGITS + sizeof SUFFIX];
    double used_at;
    uint64_t bytes;
} entry;

static int newest_first(const void *a, const void *b) {
    double a_time = ((const entry *)a)->used_at, b_time = ((const entry *)b)->used_at;
    return (a_time < b_time) - (a_time > b_time);
}

/* Removes the least recently used entries until the cache fits its capacity, but always keeps the newest. Files that
 * are not named like cache entries are ignored. */
static void trim(const hx_cache *cache) {
    hx_remove_abandoned(cache->folder);
    DIR *listing = opendir(cache->folder);
    if (!listing) return;
    int folder = dirfd(listing);
    hx_arena arena = {.host = cache->host};
    HX_LIST(entry) entries = {0};
    for (const struct dirent *file; folder >= 0 && (file = readdir(listing));) {
        struct stat facts;
        if (strspn(file->d_name, "0123456789abcdef") != KEY_DIGITS || strcmp(file->d_name + KEY_DIGITS, SUFFIX) != 0 ||
            fstatat(folder, file->d_name, &facts, 0) != 0)
            continue;
        entry found = {.used_at = (double)facts.st_mtim.tv_sec + 1e-9 * (double)facts.st_mtim.tv_nsec,
                       .bytes = (uint64_t)facts.st_size};
        memcpy(found.name, file->d_name, sizeof found.name);
        if (!HX_PUSH(&arena, &entries, found)) break;
    }
    if (entries.count > 0) qsort(entries.items, entries.count, sizeof(entry), newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < entries.count; i++) {
        total += entries.items[i].bytes;
        if (i > 0 && total > cache->capacity_bytes) unlinkat(folder, entries.items[i].name, 0);
    }
    closedir(listing);
    hx_arena_free(&arena);
}

void hx_cache_make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

void hx_cache_put(const hx_cache *cache, uint64_t key, const hx_prepared *prepared) {
    char path[HX_MAX_PATH];
    if (!entry_path(cache, key, path)) return;
    hx_cache_make_parents(path);
    trailer end = {prepared->traffic, prepared->cycles, key};
    const void *binary = prepared->binary ? prepared->binary->data : "";
    size_t bytes = prepared->binary ? prepared->binary->size : 0;
    end.checksum = checksum(&end, binary, bytes);

    hx_error error;
    hx_output_file file;
    hx_status status = hx_output_open(&file, path, &error);
    if (status == HX_OK) {
        hx_output_write(&file, binary, bytes);
        hx_output_write(&file, &end, sizeof end);
        status = hx_output_commit(&file, &error);
    }
    if (status == HX_OK)
        trim(cache);
    else
        hx_log(cache->host, HX_LOG_INFO, "the prepared graph was not cached: %s", error.message);
}
