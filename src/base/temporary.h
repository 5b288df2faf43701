/* Temporary files and folders, named .hexcast-PID-N.tmp. The creator holds a lock on each, which the system releases
 * however the process ends. So a temporary that can be locked was abandoned, and may be removed. */
#ifndef HX_BASE_TEMPORARY_H
#define HX_BASE_TEMPORARY_H

#include <sys/types.h>

#include "base/error.h"

#define HX_MAX_PATH 4096

/* The folder that TMPDIR names, or else /tmp. */
const char *hx_temporary_folder(void);
/* Creates a file, or with S_IFDIR in `mode` a folder, and writes its path. Returns a descriptor that holds the lock
 * until it is closed, or -1 with errno set. */
int hx_temporary_create(const char *folder, mode_t mode, char out_path[HX_MAX_PATH]);
/* Removes a file, or a folder with all its contents. */
void hx_temporary_remove(const char *path);
/* Removes the abandoned temporaries in a folder that belong to the current user. */
void hx_remove_abandoned(const char *folder);

#endif
