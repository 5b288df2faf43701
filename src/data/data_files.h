/* Finds the files that a DATA path stands for. */
#ifndef HX_DATA_DATA_FILES_H
#define HX_DATA_DATA_FILES_H

#include "base/arena.h"

typedef HX_LIST(const char *) hx_path_list;

typedef struct hx_data_files {
    hx_path_list paths;  /* at least one, in name order */
    hx_path_list others; /* of the other kind, in a folder that has both */
    bool are_images;
    size_t folder_length; /* of the start of each path that is the folder and its slash; 0 for a lone file */
} hx_data_files;

/* A folder is searched with its subfolders. Tensor files are known by their extensions, and images by their contents
 * too. Hidden and stray files are passed over. Where images and tensor files are mixed, `paths` has the commoner kind.
 */
hx_status hx_data_files_find(hx_arena *arena, const char *path, hx_data_files *out_files, hx_error *error);

#endif
