/* Linked into every C test. The library does not look for the onnxruntime-qnn wheel by itself, so this puts the wheel's
 * folder on LD_LIBRARY_PATH, where the library does look. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "hexcast/config.h"

__attribute__((constructor)) static void offer_the_wheel(void) {
    char folder[HX_MAX_PATH], path[4 * HX_MAX_PATH];
    const char *old = getenv("LD_LIBRARY_PATH");
    if (!hx_find_qnn_wheel((hx_strings){0}, folder, sizeof folder)) return;
    snprintf(path, sizeof path, "%s%s%s", folder, old ? ":" : "", old ? old : "");
    setenv("LD_LIBRARY_PATH", path, 1);
}
