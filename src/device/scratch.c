#include "device/scratch.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

hx_status hx_scratch_create(hx_arena *arena, const char **out_folder, hx_error *error) {
    const char *named = getenv("TMPDIR"), *parent = named && *named ? named : "/tmp";
    char *folder = hx_arena_printf(arena, "%s/hexcast-XXXXXX", parent);
    if (!folder) return hx_fail_memory(error);
    if (!mkdtemp(folder))
        return hx_fail(error, HX_IO_ERROR, "cannot create a folder in %s: %s. Set TMPDIR to another", parent,
                       strerror(errno));
    *out_folder = folder;
    return HX_OK;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void hx_scratch_remove(const char *folder) {
    enum { OPEN_FOLDERS = 4 };
    if (folder) nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
