#include "data/data_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/image_format.h"

typedef enum file_kind { TENSORS, IMAGE, STRAY } file_kind;

static const char *const tensor_extensions[] = {".safetensors", ".npz", ".npy", NULL};
/* A file with one of these extensions counts as an image whatever it holds, so that a damaged image is an error and is
 * not silently skipped. */
static const char *const image_extensions[] = {".avif", ".bmp",  ".gif", ".heic", ".heif", ".jfif", ".jp2",
                                               ".jpe",  ".jpeg", ".jpg", ".jxl",  ".pbm",  ".pgm",  ".png",
                                               ".ppm",  ".tga",  ".tif", ".tiff", ".webp", NULL};

typedef struct search {
    hx_arena *arena;
    hx_path_list found[STRAY];
} search;

/* The chain of folders above the one being read. It is used to detect symbolic links that form a loop. */
typedef struct ancestor {
    const struct ancestor *parent;
    struct stat status;
} ancestor;

static bool has_extension(const char *path, const char *const *extensions) {
    const char *dot = strrchr(path, '.');
    for (; dot && *extensions; extensions++)
        if (strcasecmp(dot, *extensions) == 0) return true;
    return false;
}

/* Classifies a file by its extension, or else by its first bytes. Only regular files are read, since reading a pipe
 * would consume its contents. */
static hx_status find_kind(const char *path, const struct stat *status, file_kind *out_kind, hx_error *error) {
    *out_kind = has_extension(path, image_extensions)    ? IMAGE
                : has_extension(path, tensor_extensions) ? TENSORS
                                                         : STRAY;
    if (*out_kind != STRAY || !S_ISREG(status->st_mode)) return HX_OK;
    char start[HX_IMAGE_SIGNATURE_BYTES];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = descriptor < 0 ? -1 : read(descriptor, start, sizeof start);
    int cause = errno;
    if (descriptor >= 0) close(descriptor);
    if (size < 0) return hx_fail(error, HX_IO_ERROR, "cannot read %s: %s", path, strerror(cause));
    if (hx_image_format_of(start, (size_t)size) != HX_NO_IMAGE) *out_kind = IMAGE;
    return HX_OK;
}

static hx_status search_folder(search *s, const char *folder, const ancestor *self, hx_error *error);

static hx_status visit(search *s, const char *folder, const char *name, const ancestor *parent, hx_error *error) {
    const char *path = hx_arena_printf(s->arena, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
    if (!path) return hx_fail_memory(error);
    ancestor self = {.parent = parent};
    if (stat(path, &self.status) == 0 && S_ISDIR(self.status.st_mode)) return search_folder(s, path, &self, error);
    file_kind kind;
    HX_TRY(find_kind(path, &self.status, &kind, error));
    return kind == STRAY || HX_PUSH(s->arena, &s->found[kind], path) ? HX_OK : hx_fail_memory(error);
}

static hx_status search_folder(search *s, const char *folder, const ancestor *self, hx_error *error) {
    for (const ancestor *above = self->parent; above; above = above->parent)
        if (above->status.st_dev == self->status.st_dev && above->status.st_ino == self->status.st_ino) return HX_OK;
    DIR *stream = opendir(folder);
    if (!stream && errno == ENOMEM) return hx_fail_memory(error);
    if (!stream) return hx_fail(error, HX_IO_ERROR, "cannot read the folder %s: %s", folder, strerror(errno));
    hx_status status = HX_OK;
    for (const struct dirent *entry; status == HX_OK && (entry = readdir(stream));)
        if (entry->d_name[0] != '.') status = visit(s, folder, entry->d_name, self, error);
    closedir(stream);
    return status;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

hx_status hx_data_files_find(hx_arena *arena, const char *path, hx_data_files *out_files, hx_error *error) {
    ancestor root = {0};
    if (!(path = hx_arena_printf(arena, "%s", path))) return hx_fail_memory(error);
    if (stat(path, &root.status) != 0 || !S_ISDIR(root.status.st_mode)) {
        file_kind kind;
        HX_TRY(find_kind(path, &root.status, &kind, error));
        *out_files = (hx_data_files){path, .are_images = kind == IMAGE};
        return HX_PUSH(arena, &out_files->paths, path) ? HX_OK : hx_fail_memory(error);
    }

    search s = {.arena = arena};
    HX_TRY(search_folder(&s, path, &root, error));
    bool are_images = s.found[IMAGE].count > s.found[TENSORS].count;
    hx_path_list paths = s.found[are_images ? IMAGE : TENSORS];
    if (paths.count == 0)
        return hx_fail(error, HX_BAD_INPUT,
                       "%s: the folder holds no .safetensors, .npz, .npy, " HX_IMAGE_FORMATS " file", path);
    qsort(paths.items, paths.count, sizeof *paths.items, compare_paths);
    *out_files = (hx_data_files){.given = path,
                                 .paths = paths,
                                 .others = s.found[are_images ? TENSORS : IMAGE],
                                 .are_images = are_images,
                                 .folder_length = strlen(path) + (path[strlen(path) - 1] != '/')};
    return HX_OK;
}
