#include "tensorio/data_files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

typedef enum file_kind { TENSORS, IMAGE, UNDECODABLE_IMAGE, STRAY } file_kind;

static const struct {
    const char *extension;
    file_kind kind;
} extensions[] = {
    {".safetensors", TENSORS},
    {".npz", TENSORS},
    {".npy", TENSORS},
    {".jpg", IMAGE},
    {".jpeg", IMAGE},
    {".png", IMAGE},
    {".bmp", IMAGE},
    {".avif", UNDECODABLE_IMAGE},
    {".gif", UNDECODABLE_IMAGE},
    {".heic", UNDECODABLE_IMAGE},
    {".tif", UNDECODABLE_IMAGE},
    {".tiff", UNDECODABLE_IMAGE},
    {".webp", UNDECODABLE_IMAGE},
};

typedef struct search {
    hx_arena *arena;
    hx_path_list found[STRAY];
} search;

/* The folders that lead to the one being read, so that a link back to one of them is not followed for ever. */
typedef struct ancestor {
    const struct ancestor *parent;
    struct stat status;
} ancestor;

static file_kind kind_of(const char *path) {
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < HX_COUNT(extensions); i++)
        if (strcasecmp(dot, extensions[i].extension) == 0) return extensions[i].kind;
    return STRAY;
}

static hx_status search_folder(search *s, const char *folder, const ancestor *self, hx_error *error);

static hx_status visit(search *s, const char *folder, const char *name, const ancestor *parent, hx_error *error) {
    const char *path = hx_arena_printf(s->arena, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
    if (!path) return hx_fail_memory(error);
    ancestor self = {.parent = parent};
    if (stat(path, &self.status) == 0 && S_ISDIR(self.status.st_mode)) return search_folder(s, path, &self, error);
    file_kind kind = kind_of(name);
    return kind == STRAY || HX_PUSH(s->arena, &s->found[kind], path) ? HX_OK : hx_fail_memory(error);
}

static hx_status search_folder(search *s, const char *folder, const ancestor *self, hx_error *error) {
    for (const ancestor *above = self->parent; above; above = above->parent)
        if (above->status.st_dev == self->status.st_dev && above->status.st_ino == self->status.st_ino) return HX_OK;
    DIR *stream = opendir(folder);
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

static void warn_of_unused(const hx_host *host, const hx_path_list *paths, const char *reason) {
    if (paths->count == 1) hx_log(host, HX_LOG_WARNING, "%s is left out: %s", paths->items[0], reason);
    if (paths->count > 1)
        hx_log(host, HX_LOG_WARNING, "%s and %zu like it are left out: %s", paths->items[0], paths->count - 1, reason);
}

hx_status hx_data_files_find(hx_arena *arena, const char *path, hx_data_files *out_files, hx_error *error) {
    static const char image_formats[] = "only JPEG, PNG and BMP images can be read";
    ancestor root = {0};
    if (stat(path, &root.status) != 0 || !S_ISDIR(root.status.st_mode)) {
        if (kind_of(path) == UNDECODABLE_IMAGE) return hx_fail(error, HX_UNSUPPORTED, "%s: %s", path, image_formats);
        *out_files = (hx_data_files){.are_images = kind_of(path) == IMAGE};
        const char *copy = hx_arena_printf(arena, "%s", path);
        return copy && HX_PUSH(arena, &out_files->paths, copy) ? HX_OK : hx_fail_memory(error);
    }

    search s = {.arena = arena};
    HX_TRY(search_folder(&s, path, &root, error));
    bool are_images = s.found[IMAGE].count > s.found[TENSORS].count;
    hx_path_list paths = s.found[are_images ? IMAGE : TENSORS];
    if (paths.count == 0)
        return hx_fail(error, HX_BAD_INPUT, "%s: the folder holds no .safetensors, .npz, .npy, JPEG, PNG or BMP file",
                       path);
    warn_of_unused(arena->host, &s.found[UNDECODABLE_IMAGE], image_formats);
    warn_of_unused(arena->host, &s.found[are_images ? TENSORS : IMAGE],
                   are_images ? "the folder is one of images" : "the folder is one of tensor files");
    qsort(paths.items, paths.count, sizeof *paths.items, compare_paths);
    *out_files = (hx_data_files){paths, are_images, strlen(path) + (path[strlen(path) - 1] != '/')};
    return HX_OK;
}
