/* Checks that an output file would not replace a file that the same command reads or writes. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "data/data_files.h"
#include "hexcast/files.h"

static const char *last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Whether two paths name one regular file, or would once it is written. */
static bool would_be_same(const char *output, const char *other) {
    struct stat status;
    if (stat(output, &status) == 0) return S_ISREG(status.st_mode) && hx_is_same_file(output, other);
    char folders[2][HX_MAX_PATH];
    hx_folder_of(output, folders[0]);
    hx_folder_of(other, folders[1]);
    return strcmp(last_name(output), last_name(other)) == 0 && hx_is_same_file(folders[0], folders[1]);
}

static bool is_among(const char *output, const hx_path_list *paths) {
    for (size_t i = 0; i < paths->count; i++)
        if (hx_is_same_file(output, paths->items[i])) return true;
    return false;
}

static hx_status check_against(hx_arena *arena, const char *output, const char *other, hx_error *error) {
    if (!other) return hx_fail_memory(error);
    if (would_be_same(output, other))
        return hx_fail(error, HX_BAD_ARGUMENT, "the output would overwrite %s, which is also in use: give another path",
                       other);
    struct stat status;
    if (stat(output, &status) != 0 || stat(other, &status) != 0 || !S_ISDIR(status.st_mode)) return HX_OK;
    hx_data_files files;
    hx_status found = hx_data_files_find(arena, other, &files, NULL);
    if (found == HX_NO_MEMORY) return hx_fail_memory(error);
    /* Any other problem with the folder is reported later, when the data is opened. */
    if (found != HX_OK || !(is_among(output, &files.paths) || is_among(output, &files.others))) return HX_OK;
    return hx_fail(error, HX_BAD_ARGUMENT,
                   "the output would overwrite %s, which is among the data in %s: give another path", output, other);
}

/* An option's value may be PATH, NAME=PATH or LIBRARY:PROVIDER. A path may itself contain "=" or ":", so every reading
 * is checked. */
static hx_status check_against_option(hx_arena *arena, const char *output, const char *value, hx_error *error) {
    HX_TRY(check_against(arena, output, value, error));
    if (access(value, F_OK) == 0) return HX_OK;
    const char *equals = strchr(value, '=');
    if (equals && access(equals + 1, F_OK) == 0) return check_against(arena, output, equals + 1, error);
    for (const char *colon = strchr(value, ':'); colon; colon = strchr(colon + 1, ':'))
        HX_TRY(check_against(arena, output, hx_arena_text(arena, value, (size_t)(colon - value)), error));
    return HX_OK;
}

hx_status hx_check_output(const hx_host *host, const char *path, hx_strings others, hx_error *error) {
    if (!path || (others.count && !others.items))
        return hx_fail(error, HX_BAD_ARGUMENT, "the path or the list is NULL");
    hx_arena arena = {.host = host};
    hx_status status = HX_OK;
    for (size_t i = 0; i < others.count && status == HX_OK; i++)
        if (others.items[i]) status = check_against_option(&arena, path, others.items[i], error);
    hx_arena_free(&arena);
    return status == HX_OK ? hx_check_writable(path, error) : status;
}
