/* Finds the files that a DATA path stands for. */
#ifndef HX_DATA_DATA_FILES_H
#define HX_DATA_DATA_FILES_H

#include "base/arena.h"

typedef HX_LIST(const char *) hx_path_list;

typedef struct hx_data_files {
    const char *given;   /* DATA itself */
    hx_path_list paths;  /* at least one, in name order */
    hx_path_list others; /* in a folder with both images and tensor files: the files of the rarer kind */
    bool are_images;
    size_t folder_length; /* the length of the "FOLDER/" prefix of each path; 0 if DATA is a single file */
} hx_data_files;

/* Lists a file, or the files in a folder and its subfolders. Tensor files are recognized by their extensions, and
 * images by their extensions or contents. Hidden and unrecognized files are skipped. If a folder has both images and
 * tensor files, `paths` gets the more common kind. */
hx_status hx_data_files_find(hx_arena *arena, const char *path, hx_data_files *out_files, hx_error *error);

#endif
