#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "base/temporary.h"
#include "hexcast/files.h"

struct hx_scratch {
    const hx_host *host;
    int lock;
    char path[HX_MAX_PATH];
};

hx_status hx_scratch_create(const hx_host *host, const char *parent, hx_scratch **out_scratch, hx_error *error) {
    if (!out_scratch) return hx_fail(error, HX_BAD_ARGUMENT, "out_scratch is NULL");
    if (!parent || !*parent) parent = hx_temporary_folder();
    hx_scratch *scratch = *out_scratch = hx_alloc(host, 1, sizeof *scratch);
    if (!scratch) return hx_fail_memory(error);
    hx_remove_abandoned(parent);
    scratch->host = host;
    scratch->lock = hx_temporary_create(parent, S_IFDIR | S_IRWXU, scratch->path);
    if (scratch->lock >= 0) return HX_OK;
    hx_error_set(error, HX_IO_ERROR, "cannot create a folder in %s: %s. Set TMPDIR to another", parent,
                 strerror(errno));
    hx_free(host, scratch);
    *out_scratch = NULL;
    return HX_IO_ERROR;
}

const char *hx_scratch_path(const hx_scratch *scratch) { return scratch->path; }

void hx_scratch_destroy(hx_scratch *scratch) {
    if (!scratch) return;
    hx_temporary_remove(scratch->path);
    close(scratch->lock);
    hx_free(scratch->host, scratch);
}
