#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(HX_MAX_PATH >= PATH_MAX, "realpath writes up to PATH_MAX bytes");

static hx_status fail_to_write(const char *path, int cause, hx_error *error) {
    const char *advice = cause == ENOENT ? " (create its folder first)" : "";
    return hx_fail(error, HX_IO_ERROR, "cannot write %s: %s%s", path, strerror(cause), advice);
}

/* In the same folder, since a rename cannot cross file systems. */
static int create_temporary(hx_output_file *file) {
    const char *slash = strrchr(file->path, '/');
    int folder_length = slash ? (int)(slash - file->path) + 1 : 0;
    for (unsigned attempt = 0; attempt < 10000; attempt++) {
        int length = snprintf(file->temporary_path, HX_MAX_PATH, "%.*s.hexcast-%ld-%u.tmp", folder_length, file->path,
                              (long)getpid(), attempt);
        if (length >= HX_MAX_PATH) {
            errno = ENAMETOOLONG;
            break;
        }
        int descriptor = open(file->temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 || errno != EEXIST) return descriptor;
    }
    return -1;
}

hx_status hx_output_open(hx_output_file *file, const char *path, hx_error *error) {
    *file = (hx_output_file){.descriptor = -1};
    if (!*path) return hx_fail(error, HX_BAD_ARGUMENT, "the output path is empty");
    if (strlen(path) >= HX_MAX_PATH) return fail_to_write(path, ENAMETOOLONG, error);
    struct stat existing;
    bool exists = stat(path, &existing) == 0, direct = exists && !S_ISREG(existing.st_mode);
    /* Through a symbolic link, it is the target that is replaced. */
    if (!exists || direct || !realpath(path, file->path)) memcpy(file->path, path, strlen(path) + 1);

    file->descriptor = direct ? open(path, O_WRONLY | O_CLOEXEC) : create_temporary(file);
    if (file->descriptor < 0) return fail_to_write(path, errno, error);
    if (exists && !direct) (void)fchmod(file->descriptor, existing.st_mode & 0777);
    return HX_OK;
}

void hx_output_write_at(hx_output_file *file, uint64_t offset, const void *data, size_t size) {
    const char *next = data;
    bool streaming = !file->temporary_path[0] && offset == file->size;
    if (offset + size > file->size) file->size = offset + size;
    while (size && !file->failure) {
        ssize_t written =
            streaming ? write(file->descriptor, next, size) : pwrite(file->descriptor, next, size, (off_t)offset);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) {
            file->failure = written < 0 ? errno : EIO;
            return;
        }
        next += written;
        offset += (uint64_t)written;
        size -= (size_t)written;
    }
}

void hx_output_write(hx_output_file *file, const void *data, size_t size) {
    hx_output_write_at(file, file->size, data, size);
}

hx_status hx_output_commit(hx_output_file *file, hx_error *error) {
    bool renames = file->temporary_path[0];
    /* A crash after the rename must not leave an empty file where a good one was. */
    bool replaces = renames && access(file->path, F_OK) == 0;
    if (!file->failure && replaces && fsync(file->descriptor) != 0 && errno != EINVAL) file->failure = errno;
    if (close(file->descriptor) != 0 && !file->failure) file->failure = errno;
    file->descriptor = -1;
    if (!file->failure && renames && rename(file->temporary_path, file->path) != 0) file->failure = errno;
    if (!file->failure) return HX_OK;
    hx_output_discard(file);
    return fail_to_write(file->path, file->failure, error);
}

void hx_output_discard(hx_output_file *file) {
    if (file->descriptor >= 0) close(file->descriptor);
    if (file->temporary_path[0]) unlink(file->temporary_path);
    file->descriptor = -1;
    file->temporary_path[0] = '\0';
}

hx_status hx_write_file(const char *path, const void *data, size_t size, hx_error *error) {
    hx_output_file file;
    HX_TRY(hx_output_open(&file, path, error));
    hx_output_write(&file, data, size);
    return hx_output_commit(&file, error);
}

hx_status hx_check_writable(const char *path, hx_error *error) {
    struct stat existing;
    if (stat(path, &existing) == 0 && S_ISFIFO(existing.st_mode)) return HX_OK; /* closing it would end its reader */
    hx_output_file file;
    HX_TRY(hx_output_open(&file, path, error));
    hx_output_discard(&file);
    return HX_OK;
}

bool hx_is_same_file(const char *path, const char *other_path) {
    struct stat one, other;
    return path && other_path && stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}
