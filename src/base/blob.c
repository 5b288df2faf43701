#include "base/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/temporary.h"

_Static_assert(sizeof(hx_blob) <= HX_ALIGNMENT, "a blob's own data follows it, aligned");

hx_blob *hx_blob_create(const hx_host *host, size_t size) {
    hx_blob *blob = size < PTRDIFF_MAX ? hx_alloc(host, 1, HX_ALIGNMENT + size) : NULL;
    if (blob) *blob = (hx_blob){.data = (char *)blob + HX_ALIGNMENT, .size = size, .host = host, .references = 1};
    return blob;
}

/* Takes over a mapping. */
static hx_blob *own_mapping(const hx_host *host, void *mapping, size_t size) {
    hx_blob *blob = hx_blob_borrow(host, mapping, size);
    if (!blob) {
        munmap(mapping, size);
        return NULL;
    }
    blob->mapping = mapping;
    blob->mapping_size = size;
    return blob;
}

hx_blob *hx_blob_create_zeros(const hx_host *host, size_t size) {
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mapping == MAP_FAILED ? NULL : own_mapping(host, mapping, size);
}

hx_blob *hx_blob_create_pageable(const hx_host *host, size_t size) {
    char path[HX_MAX_PATH];
    int file = hx_temporary_create(hx_temporary_folder(), S_IRUSR | S_IWUSR, path);
    bool has_room = file >= 0 && unlink(path) == 0 && posix_fallocate(file, 0, (off_t)size) == 0;
    void *mapping = has_room ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (file >= 0) close(file);
    return mapping == MAP_FAILED ? hx_blob_create(host, size) : own_mapping(host, mapping, size);
}

hx_blob *hx_blob_borrow(const hx_host *host, const void *data, size_t size) {
    hx_blob *blob = hx_blob_create(host, 0);
    if (!blob) return NULL;
    blob->data = (void *)data;
    blob->size = size;
    return blob;
}

static hx_status regular_file_size(int descriptor, uint64_t *out_size, hx_error *error) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) return hx_fail(error, HX_IO_ERROR, "%s", strerror(errno));
    if (S_ISDIR(about.st_mode)) return hx_fail(error, HX_IO_ERROR, "it is a folder, where a file is needed");
    if (!S_ISREG(about.st_mode))
        return hx_fail(error, HX_IO_ERROR, "it is a pipe or a device: save its contents to a file first");
    *out_size = (uint64_t)about.st_size;
    return HX_OK;
}

hx_status hx_blob_map_range(const hx_host *host, int descriptor, uint64_t offset, uint64_t size, hx_blob **out_blob,
                            hx_error *error) {
    *out_blob = NULL;
    uint64_t file_size;
    HX_TRY(regular_file_size(descriptor, &file_size, error));
    if (offset > file_size || size > file_size - offset)
        return hx_fail(error, HX_BAD_FILE, "%" PRIu64 " bytes at offset %" PRIu64 " lie beyond the file's %" PRIu64,
                       size, offset, file_size);
    if (size > HX_MAX_FILE_BYTES)
        return hx_fail(error, HX_UNSUPPORTED, "it is over the limit of %" PRIu64 " GB for one file",
                       HX_MAX_FILE_BYTES / HX_MEGABYTE / 1024);
    hx_blob *blob = hx_blob_create(host, 0);
    if (!blob) return hx_fail_memory(error);
    if (size) {
        size_t skipped = offset % (uint64_t)sysconf(_SC_PAGESIZE);
        void *mapping = mmap(NULL, skipped + size, PROT_READ, MAP_PRIVATE, descriptor, (off_t)(offset - skipped));
        if (mapping == MAP_FAILED) {
            hx_error_set(error, HX_IO_ERROR, "mapping it failed: %s", strerror(errno));
            hx_blob_release(blob);
            return HX_IO_ERROR;
        }
        blob->mapping = mapping;
        blob->mapping_size = skipped + size;
        blob->data = (char *)mapping + skipped;
        blob->size = size;
    }
    *out_blob = blob;
    return HX_OK;
}

hx_status hx_blob_map_file(const hx_host *host, const char *path, hx_blob **out_blob, hx_error *error) {
    *out_blob = NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block the open */
    if (descriptor < 0) return hx_fail(error, HX_IO_ERROR, "cannot open %s: %s", path, strerror(errno));
    uint64_t size;
    hx_status status = regular_file_size(descriptor, &size, error);
    if (status == HX_OK) status = hx_blob_map_range(host, descriptor, 0, size, out_blob, error);
    close(descriptor);
    if (status != HX_OK) hx_error_prefix(error, "cannot read %s", path);
    return status;
}

void hx_blob_page_out(const hx_blob *blob, const void *data, size_t size) {
    if (!blob || !blob->mapping) return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), offset = (uintptr_t)data - (uintptr_t)blob->mapping;
    if (offset > blob->mapping_size || size > blob->mapping_size - offset) return;
    size_t first = offset / page * page;
    (void)madvise((char *)blob->mapping + first, offset + size - first, MADV_DONTNEED);
}

hx_blob *hx_blob_retain(hx_blob *blob) {
    if (blob) atomic_fetch_add(&blob->references, 1);
    return blob;
}

void hx_blob_release(hx_blob *blob) {
    if (!blob || atomic_fetch_sub(&blob->references, 1) != 1) return;
    if (blob->mapping) munmap(blob->mapping, blob->mapping_size);
    hx_free(blob->host, blob);
}
