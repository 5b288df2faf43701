#include "base/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX ".hexcast-"
#define SUFFIX ".tmp"

enum { MOST_ATTEMPTS = 10000, OPEN_FOLDERS = 4 };

const char *hx_temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static int create(const char *path, mode_t mode) {
    if (!S_ISDIR(mode)) return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (mkdir(path, mode & ~(mode_t)S_IFMT) != 0) return -1;
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 && errno == ENOENT)
        errno = EEXIST; /* another process removed it as abandoned: try the next name */
    return descriptor;
}

/* Whether the path still leads to what the descriptor has open. */
static bool is_at(int descriptor, const char *path, struct stat *out_status) {
    struct stat named;
    return fstat(descriptor, out_status) == 0 && lstat(path, &named) == 0 && named.st_dev == out_status->st_dev &&
           named.st_ino == out_status->st_ino;
}

int hx_temporary_create(const char *folder, mode_t mode, char out_path[HX_MAX_PATH]) {
    for (unsigned attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        if (snprintf(out_path, HX_MAX_PATH, "%s/" PREFIX "%ld-%u" SUFFIX, folder, (long)getpid(), attempt) >=
            HX_MAX_PATH) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int descriptor = create(out_path, mode);
        if (descriptor < 0 && errno == EEXIST) continue;
        if (descriptor < 0) return -1;
        /* Before the lock is taken, another process may remove the file as abandoned, so check that it is still
         * there. */
        bool is_taken = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!is_taken && is_at(descriptor, out_path, &(struct stat){0})) return descriptor;
        close(descriptor);
    }
    errno = EEXIST;
    return -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void hx_temporary_remove(const char *path) { nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS); }

static bool is_temporary_name(const char *name) {
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) return false;
    const char *numbers = name + strlen(PREFIX);
    return strcmp(numbers + strspn(numbers, "0123456789-"), SUFFIX) == 0;
}

static void remove_if_abandoned(const char *path) {
    int descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return;
    struct stat status;
    if (flock(descriptor, LOCK_SH | LOCK_NB) == 0 && is_at(descriptor, path, &status) && status.st_uid == geteuid())
        hx_temporary_remove(path);
    close(descriptor);
}

void hx_remove_abandoned(const char *folder) {
    DIR *stream = opendir(folder);
    if (!stream) return;
    char path[HX_MAX_PATH];
    for (const struct dirent *entry; (entry = readdir(stream));)
        if (is_temporary_name(entry->d_name) &&
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) < HX_MAX_PATH)
            remove_if_abandoned(path);
    closedir(stream);
}
