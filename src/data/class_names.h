/* The names of a classifier's classes, in the order of its scores.
 *
 * They are stored as text, with a name on each line: in a program as the attachment HX_CLASSES_ATTACHMENT, and in a
 * file of trained weights as metadata. Every list here lives in the arena that was passed. */
#ifndef HX_DATA_CLASS_NAMES_H
#define HX_DATA_CLASS_NAMES_H

#include "data/data_files.h"
#include "ir/module.h"

#define HX_CLASSES_ATTACHMENT "classes.txt"

/* Takes UTF-8, with or without a byte-order mark, and any line ends. Spaces around a name are dropped. */
hx_status hx_parse_class_names(hx_arena *arena, const void *text, size_t size, hx_strings *out, hx_error *error);
/* Returns NULL when out of memory. */
const char *hx_class_names_text(hx_arena *arena, hx_strings names);

/* A list that may be filled in later, from `arena`. */
typedef struct hx_class_list {
    hx_arena *arena;
    hx_strings names;
    int64_t required_count; /* how many folders there must be to fill it in; 0 if unknown, and then none can */
} hx_class_list;

/* Where a command may find names. Each may be NULL, and the first that has any gives them. */
typedef struct hx_class_sources {
    const char *path;         /* from --classes: a text file, or a folder of class folders */
    const char *from_weights; /* the metadata of the --weights file */
    const hx_module *program;
} hx_class_sources;

/* The list is empty if no source has names. */
hx_status hx_find_class_names(hx_arena *arena, hx_class_sources sources, hx_strings *out, hx_error *error);

/* Gives each file the label of the first folder in its path below DATA. If the list is empty, it becomes those folders'
 * names in byte order, as in torchvision's ImageFolder. Otherwise each folder must have one of the names. */
hx_status hx_label_by_folders(hx_class_list *classes, const hx_data_files *files, int64_t **out_labels,
                              hx_error *error);

/* Finds the first output that scores classes: floats of shape [classes] or [rows, classes, 1, ...], with at least two.
 * *out_classes is 0 if there is none. */
size_t hx_find_scores(const hx_graph *graph, int64_t *out_classes);
/* Fails if there are more names than classes. It also fails if there are fewer, unless `may_be_fewer`: training can
 * put a few of a larger head's scores to use. */
hx_status hx_check_class_count(hx_strings names, int64_t classes, bool may_be_fewer, hx_error *error);

#endif
