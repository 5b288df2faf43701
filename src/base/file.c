#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"

_Static_assert(HX_MAX_PATH >= PATH_MAX, "realpath writes up to PATH_MAX bytes");

static hx_status fail_to_write(const char *path, int cause, hx_error *error) {
    const char *advice = cause == ENOENT ? " (create its folder first)" : "";
    return hx_fail(error, HX_IO_ERROR, "cannot write %s: %s%s", path, strerror(cause), advice);
}

void hx_folder_of(const char *path, char out_folder[HX_MAX_PATH]) {
    const char *slash = strrchr(path, '/');
    int length = slash && slash != path ? (int)(slash - path) : 1;
    (void)snprintf(out_folder, HX_MAX_PATH, "%.*s", length, slash ? path : ".");
}

/* The widest permissions for a file in `group` such that nobody can read it who cannot read all of `private_as`. */
static mode_t allowed_mode(hx_strings private_as, gid_t group) {
    mode_t mode = S_IRWXU | S_IRWXG | S_IRWXO;
    for (size_t i = 0; private_as.items && i < private_as.count; i++) {
        struct stat source;
        if (!private_as.items[i] || stat(private_as.items[i], &source) != 0 || source.st_mode & S_IROTH) continue;
        mode &= source.st_mode & S_IRGRP && source.st_gid == group ? S_IRWXU | S_IRWXG : S_IRWXU;
    }
    return mode;
}

static void inherit_permissions(int descriptor, const struct stat *replaced, hx_strings private_as) {
    mode_t mode = replaced->st_mode & allowed_mode(private_as, replaced->st_gid);
    if (fchown(descriptor, (uid_t)-1, replaced->st_gid) != 0 && !(mode & S_IROTH)) mode &= S_IRWXU;
    (void)fchmod(descriptor, mode);
}

/* Creates the temporary beside the output, since rename cannot cross file systems, and with the final permissions. */
static int create_temporary(hx_output_file *file, const struct stat *replaced, hx_strings private_as) {
    char folder[HX_MAX_PATH];
    hx_folder_of(file->path, folder);
    struct stat parent;
    gid_t group = stat(folder, &parent) == 0 && parent.st_mode & S_ISGID ? parent.st_gid : getegid();
    int descriptor =
        hx_temporary_create(folder, replaced ? 0600 : 0666 & allowed_mode(private_as, group), file->temporary_path);
    if (descriptor >= 0 && replaced) inherit_permissions(descriptor, replaced, private_as);
    return descriptor;
}

hx_status hx_output_open_with(hx_output_file *file, const char *path, hx_output_options options, hx_error *error) {
    *file = (hx_output_file){.descriptor = -1, .keeps_old = options.keeps_old};
    if (!*path) return hx_fail(error, HX_BAD_ARGUMENT, "the output path is empty");
    if (strlen(path) >= HX_MAX_PATH) return fail_to_write(path, ENAMETOOLONG, error);
    struct stat existing;
    bool exists = stat(path, &existing) == 0, direct = exists && !S_ISREG(existing.st_mode);
    /* If the path is a symbolic link, its target is replaced. */
    if (!exists || direct || !realpath(path, file->path)) memcpy(file->path, path, strlen(path) + 1);

    file->descriptor = direct ? open(path, O_WRONLY | O_CLOEXEC)
                              : create_temporary(file, exists ? &existing : NULL, options.private_as);
    return file->descriptor < 0 ? fail_to_write(path, errno, error) : HX_OK;
}

hx_status hx_output_open(hx_output_file *file, const char *path, hx_error *error) {
    return hx_output_open_with(file, path, (hx_output_options){0}, error);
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

/* Renames the existing file to PATH.1, or the next free number. False, with errno set, if that fails. */
static bool set_aside(hx_output_file *file) {
    char kept[HX_MAX_PATH + 16];
    do (void)snprintf(kept, sizeof kept, "%s.%u", file->path, ++file->kept_as);
    while (lstat(kept, &(struct stat){0}) == 0);
    return rename(file->path, kept) == 0;
}

hx_status hx_output_commit(hx_output_file *file, hx_error *error) {
    bool renames = file->temporary_path[0];
    /* Sync before replacing a file, or a crash after the rename could leave an empty file instead of a good one. */
    bool replaces = renames && access(file->path, F_OK) == 0;
    if (!file->failure && replaces && fsync(file->descriptor) != 0 && errno != EINVAL) file->failure = errno;
    /* Close first, to catch delayed write errors. A duplicate descriptor keeps the lock until after the rename. */
    int lock = renames ? fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (close(file->descriptor) != 0 && !file->failure) file->failure = errno;
    file->descriptor = -1;
    if (!file->failure && replaces && file->keeps_old && !set_aside(file)) file->failure = errno;
    if (!file->failure && renames && rename(file->temporary_path, file->path) != 0) file->failure = errno;
    if (lock >= 0) close(lock);
    if (!file->failure) return HX_OK;
    hx_output_discard(file);
    return fail_to_write(file->path, file->failure, error);
}

void hx_log_kept_file(const hx_host *host, const hx_output_file *file) {
    if (file->kept_as)
        hx_log(host, HX_LOG_WARNING, "the earlier %s is kept as %s.%u", file->path, file->path, file->kept_as);
}

void hx_output_discard(hx_output_file *file) {
    if (file->temporary_path[0]) unlink(file->temporary_path);
    if (file->descriptor >= 0) close(file->descriptor);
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
    if (stat(path, &existing) == 0 && S_ISFIFO(existing.st_mode)) return HX_OK; /* closing gives its reader EOF */
    hx_output_file file;
    HX_TRY(hx_output_open(&file, path, error));
    bool is_regular = file.temporary_path[0];
    hx_output_discard(&file);
    char folder[HX_MAX_PATH];
    hx_folder_of(file.path, folder);
    if (is_regular) hx_remove_abandoned(folder);
    return HX_OK;
}

bool hx_is_same_file(const char *path, const char *other_path) {
    struct stat one, other;
    return path && other_path && stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}
