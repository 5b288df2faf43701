#include "import/onnx/external.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

enum { EXTERNAL_DATA = 13 };

static bool leaves_folder(const char *location) {
    return location[0] == '/' || strcmp(location, "..") == 0 || hx_glob_match("../*", location) ||
           hx_glob_match("*/../*", location) || hx_glob_match("*/..", location);
}

static bool is_under(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

/* Whether `real` is a file of the model's own entry in a Hugging Face cache. There the model and its data are both
 * links from ENTRY/snapshots/ into ENTRY/blobs/. */
static bool is_in_same_cache_entry(const char *real, const char *model_path, const char *real_folder) {
    char model[PATH_MAX], blobs[HX_MAX_PATH], entry[HX_MAX_PATH];
    if (!realpath(model_path, model)) return false;
    hx_folder_of(model, blobs);
    hx_folder_of(blobs, entry);
    return is_under(real, blobs) && strcmp(blobs + strlen(entry), "/blobs") == 0 && is_under(real_folder, entry) &&
           is_under(real_folder + strlen(entry), "/snapshots");
}

/* Finds the file with all links resolved. Returns NULL, or why it cannot be used. */
static const char *resolve(const char *model_path, const char *location, char real[PATH_MAX]) {
    static const char outside[] = "it is outside the model's folder. Put the file itself beside the model";
    char folder[HX_MAX_PATH], real_folder[PATH_MAX], path[PATH_MAX];
    if (leaves_folder(location)) return outside;
    hx_folder_of(model_path, folder);
    if (snprintf(path, sizeof path, "%s/%s", folder, location) >= (int)sizeof path) return strerror(ENAMETOOLONG);
    if (!realpath(folder, real_folder) || !realpath(path, real))
        return errno == ENOENT ? "there is no such file beside the model. Copy it there" : strerror(errno);
    return is_under(real, real_folder) || is_in_same_cache_entry(real, model_path, real_folder) ? NULL : outside;
}

static hx_blob *map_file(hx_proto_reader *r, hx_external_reader *files, const char *real) {
    hx_unpacked *owner = &files->archive->unpacked;
    hx_blob *blob = NULL;
    r->status = hx_blob_map_file(owner->arena.host, real, &blob, r->error);
    if (!hx_proto_ok(r)) return NULL;
    if (!hx_proto_allocated(r, HX_PUSH(&owner->arena, &owner->inflated, blob))) {
        hx_blob_release(blob);
        return NULL;
    }
    owner->entry_bytes += blob->size;
    const char *key = hx_arena_printf(r->arena, "%s", real);
    return hx_proto_allocated(r, key && hx_table_put_text(&files->by_path, key, blob)) &&
                   HX_PROTO_PUSH(r, &files->archive->external_files, (hx_external_file){key, blob})
               ? blob
               : NULL;
}

static hx_blob *open_file(hx_proto_reader *r, hx_external_reader *files, const char *location, const char *name) {
    char real[PATH_MAX];
    const char *problem = resolve(files->model_path, location, real);
    if (problem) hx_proto_fail(r, HX_BAD_FILE, "the weight %s is stored in '%s', but %s", name, location, problem);
    if (!hx_proto_ok(r)) return NULL;
    hx_blob *blob = hx_table_get_text(&files->by_path, real);
    return blob ? blob : map_file(r, files, real);
}

/* A number that is written as text. One that cannot be read is larger than any file. */
static uint64_t read_number(hx_proto_reader *r, hx_message tensor, const char *key, uint64_t fallback) {
    const char *text = hx_proto_text(r, r->arena, hx_field_entry(r, tensor, EXTERNAL_DATA, key));
    if (!*text) return fallback;
    return text[strspn(text, "0123456789")] ? UINT64_MAX : strtoull(text, NULL, 10);
}

hx_span hx_read_external(hx_proto_reader *r, hx_external_reader *files, hx_message tensor, const char *name,
                         size_t size) {
    const char *location = hx_proto_text(r, r->arena, hx_field_entry(r, tensor, EXTERNAL_DATA, "location"));
    uint64_t offset = read_number(r, tensor, "offset", 0), length = read_number(r, tensor, "length", 0);
    hx_blob *blob = open_file(r, files, location, name);
    if (!blob) return (hx_span){0};
    if (hx_is_lfs_pointer(blob->data, blob->size)) {
        hx_proto_fail(r, HX_BAD_FILE, "'%s' is a Git LFS pointer. Run `git lfs pull` to get the weights", location);
        return (hx_span){0};
    }
    if (length == 0) length = size;
    if (offset <= blob->size && length <= blob->size - offset)
        return (hx_span){(const uint8_t *)blob->data + offset, length, blob};
    hx_proto_fail(r, HX_BAD_FILE,
                  "the weight %s reaches beyond the end of '%s', which is cut short or is another model's", name,
                  location);
    return (hx_span){0};
}
