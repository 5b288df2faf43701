#include "data/class_names.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/text.h"
#include "formats/utf8.h"

static hx_status check_name(const char *name, hx_error *error) {
    if (!*name) return hx_fail(error, HX_BAD_INPUT, "a class has no name");
    for (const char *at = name; *at; at += hx_utf8_length(at)) {
        if (!hx_utf8_length(at)) return hx_fail(error, HX_BAD_INPUT, "a class's name is not in UTF-8");
        if (hx_is_control(at)) return hx_fail(error, HX_BAD_INPUT, "a class's name holds a control character");
    }
    return HX_OK;
}

/* Files that were joined may have a byte-order mark on any line. */
static char *trimmed(hx_arena *arena, const char *text, size_t length) {
    while (length && strchr(" \t", text[length - 1])) length--;
    size_t indent = 0;
    for (size_t skipped = 1; skipped && indent < length; indent += skipped)
        skipped = strchr(" \t", text[indent]) ? 1 : hx_byte_order_mark_length(text + indent, length - indent);
    return hx_arena_text(arena, text + indent, length - indent);
}

hx_status hx_parse_class_names(hx_arena *arena, const void *text, size_t size, hx_strings *out, hx_error *error) {
    if (size && memchr(text, 0, size))
        return hx_fail(error, HX_BAD_INPUT, "it holds NUL bytes, as UTF-16 does: save it as UTF-8 text");
    const char *line = hx_arena_text(arena, size ? text : "", size);
    if (!line) return hx_fail_memory(error);
    hx_path_list names = {0};
    while (line[strspn(line, " \t\r\n")]) {
        size_t length = strcspn(line, "\r\n");
        const char *name = trimmed(arena, line, length);
        if (!name || !HX_PUSH(arena, &names, name)) return hx_fail_memory(error);
        if (check_name(name, error) != HX_OK) {
            hx_error_prefix(error, "line %zu", names.count);
            return HX_BAD_INPUT;
        }
        line += length + (line[length] == '\r');
        line += *line == '\n';
    }
    *out = (hx_strings){names.items, names.count};
    return names.count ? HX_OK : hx_fail(error, HX_BAD_INPUT, "it names no class: put a name on each line");
}

const char *hx_class_names_text(hx_arena *arena, hx_strings names) {
    size_t size = 1;
    for (size_t i = 0; i < names.count; i++) size += strlen(names.items[i]) + 1;
    char *text = HX_NEW(arena, char, size), *end = text;
    for (size_t i = 0; text && i < names.count; i++) end = stpcpy(stpcpy(end, names.items[i]), "\n");
    return text;
}

/* Lists the class folder of each file. Files of one folder share one string. */
static hx_status list_folders(hx_arena *arena, const hx_data_files *files, const char ***out_folders, hx_error *error) {
    const char *previous = "", **out = *out_folders = HX_NEW(arena, const char *, files->paths.count);
    if (!out) return hx_fail_memory(error);
    for (size_t i = 0; i < files->paths.count; i++) {
        const char *path = files->paths.items[i] + files->folder_length, *slash = strchr(path, '/');
        if (!files->folder_length || !slash)
            return hx_fail(error, HX_BAD_INPUT, "%s has no label: put each image in a folder named after its class",
                           files->paths.items[i]);
        size_t length = (size_t)(slash - path);
        out[i] = strncmp(path, previous, length + 1) == 0 ? out[i - 1] : trimmed(arena, path, length);
        if (!out[i]) return hx_fail_memory(error);
        previous = path;
    }
    return HX_OK;
}

/* Whether DATA holds a training set beside a test set, as in DATA/train/cat/1.jpg. A class may be called train too, but
 * its images are then not all in subfolders. */
static bool holds_splits(const hx_data_files *files, const char *const *folders) {
    bool has_training_set = false;
    for (size_t i = 0; i < files->paths.count; i++) {
        if (strcasecmp(folders[i], "train") != 0 && strcasecmp(folders[i], "training") != 0) continue;
        const char *path = files->paths.items[i] + files->folder_length;
        if (strchr(path, '/') == strrchr(path, '/')) return false;
        has_training_set = true;
    }
    return has_training_set;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static hx_status name_after_folders(hx_arena *arena, const hx_data_files *files, const char *const *folders,
                                    hx_strings *out, hx_error *error) {
    if (holds_splits(files, folders))
        return hx_fail(error, HX_BAD_INPUT, "the class folders are one level further down: give the training folder");
    const char **names = hx_arena_copy(arena, folders, files->paths.count, sizeof *names);
    if (!names) return hx_fail_memory(error);
    qsort(names, files->paths.count, sizeof *names, compare_names);
    size_t count = 0;
    for (size_t i = 0; i < files->paths.count; i++)
        if (!count || strcmp(names[i], names[count - 1]) != 0) names[count++] = names[i];
    for (size_t i = 0; i < count; i++) HX_TRY(check_name(names[i], error));
    if (count == 1)
        return hx_fail(
            error, HX_BAD_INPUT,
            "all the images are in the one folder '%s': give the folder that holds a folder for each class, or "
            "name all the classes with --classes",
            names[0]);
    *out = (hx_strings){names, count};
    return HX_OK;
}

/* A class without a folder of images would shift the labels of all the classes after it. */
static hx_status check_folder_count(hx_strings folders, int64_t classes, hx_error *error) {
    if (!classes)
        return hx_fail(error, HX_BAD_INPUT,
                       "the model does not show how many classes it has, so a missing folder would shift the labels. "
                       "Name the classes with --classes, which takes this folder too");
    if (hx_check_class_count(folders, classes, false, error) == HX_OK) return HX_OK;
    if ((int64_t)folders.count < classes)
        hx_error_append(error,
                        ". Give each class a folder of images, or name the classes in their order with --classes");
    return HX_BAD_INPUT;
}

static hx_status fail_unknown_folder(const char *folder, hx_strings names, hx_error *error) {
    const char *nearest = names.items[0];
    for (size_t i = 1; i < names.count; i++)
        if (hx_edit_distance(folder, names.items[i]) < hx_edit_distance(folder, nearest)) nearest = names.items[i];
    return hx_fail(error, HX_BAD_INPUT,
                   "the folder '%s' is not one of the %zu classes, of which the nearest is '%s'. Rename it, or name "
                   "other classes with --classes",
                   folder, names.count, nearest);
}

hx_status hx_label_by_folders(hx_class_list *classes, const hx_data_files *files, int64_t **out_labels,
                              hx_error *error) {
    hx_arena *arena = classes->arena;
    hx_strings *names = &classes->names;
    const char **folders;
    int64_t *labels = *out_labels = HX_NEW(arena, int64_t, files->paths.count);
    if (!labels) return hx_fail_memory(error);
    HX_TRY(list_folders(arena, files, &folders, error));
    if (!names->count) {
        HX_TRY(name_after_folders(arena, files, folders, names, error));
        HX_TRY(check_folder_count(*names, classes->required_count, error));
    }

    /* A name maps to its place in the list. One that several classes share maps to the list's end. */
    hx_table places = {.arena = arena};
    for (size_t i = 0; i < names->count; i++) {
        size_t place = hx_table_get_text(&places, names->items[i]) ? names->count : i;
        if (!hx_table_put_text(&places, names->items[i], (void *)&names->items[place])) return hx_fail_memory(error);
    }
    for (size_t i = 0; i < files->paths.count; i++) {
        const char *const *place = hx_table_get_text(&places, folders[i]);
        if (!place) return fail_unknown_folder(folders[i], *names, error);
        labels[i] = place - names->items;
        if (place == names->items + names->count)
            return hx_fail(error, HX_BAD_INPUT, "several classes are called '%s', so that folder's is not known",
                           folders[i]);
    }
    return HX_OK;
}

static hx_status read_names(hx_arena *arena, const char *path, hx_strings *out, hx_error *error) {
    struct stat about;
    hx_status status;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) {
        hx_data_files files;
        HX_TRY(hx_data_files_find(arena, path, &files, error));
        const char **folders;
        status = list_folders(arena, &files, &folders, error);
        if (status == HX_OK) status = name_after_folders(arena, &files, folders, out, error);
    } else {
        hx_blob *file;
        HX_TRY(hx_blob_map_file(arena->host, path, &file, error));
        status = hx_parse_class_names(arena, file->data, file->size, out, error);
        hx_blob_release(file);
    }
    if (status != HX_OK) hx_error_prefix(error, "--classes %s", path);
    return status;
}

hx_status hx_find_class_names(hx_arena *arena, hx_class_sources sources, hx_strings *out, hx_error *error) {
    *out = (hx_strings){0};
    if (sources.path) return read_names(arena, sources.path, out, error);
    const hx_attachment *stored = sources.program ? hx_module_attachment(sources.program, HX_CLASSES_ATTACHMENT) : NULL;
    hx_status status = HX_OK;
    if (sources.from_weights)
        status = hx_parse_class_names(arena, sources.from_weights, strlen(sources.from_weights), out, error);
    else if (stored)
        status = hx_parse_class_names(arena, stored->data, stored->size, out, error);
    if (status != HX_OK)
        hx_error_prefix(error, "the %s list of classes", sources.from_weights ? "weights'" : "program's");
    return status;
}

static int64_t class_count(const hx_type *scores) {
    const hx_shape *shape = &scores->shape;
    if (!shape->rank || !hx_dtype_is_float(hx_real_dtype(scores))) return 0;
    int axis = HX_MIN(shape->rank - 1, 1);
    return shape->dims[axis] > 1 && hx_shape_span(shape, axis + 1, shape->rank) == 1 ? shape->dims[axis] : 0;
}

size_t hx_find_scores(const hx_graph *graph, int64_t *out_classes) {
    *out_classes = 0;
    for (size_t i = 0; i < graph->output_count; i++)
        if ((*out_classes = class_count(&graph->outputs[i]->type))) return i;
    return 0;
}

hx_status hx_check_class_count(hx_strings names, int64_t classes, bool may_be_fewer, hx_error *error) {
    if ((int64_t)names.count == classes || ((int64_t)names.count < classes && may_be_fewer)) return HX_OK;
    if (!classes)
        return hx_fail(error, HX_BAD_INPUT, "the model is not a classifier: it has no output of shape [rows, classes]");
    return hx_fail(error, HX_BAD_INPUT,
                   "there are %zu class names, from '%s' to '%s', but the model scores %" PRId64 " classes",
                   names.count, names.items[0], names.items[names.count - 1], classes);
}
