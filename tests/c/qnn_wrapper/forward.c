#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wrapper.h"

void find_real(const char *library, const char *name, void *out_function) {
    char path[4096];
    const char *folder = getenv("WRAPPED_QNN");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "", library);
    void *loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *function = loaded ? dlsym(loaded, name) : NULL;
    if (!function) abort();
    memcpy(out_function, (const void *)&function, sizeof function);
}

void record(const char *format, ...) {
    const char *path = getenv("WRAPPER_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(log, format, arguments);
    va_end(arguments);
    fputc('\n', log);
    fclose(log);
}

EXPORTED qnn_system_providers_fn QnnSystemInterface_getProviders;

qnn_result QnnSystemInterface_getProviders(const qnn_system_interface ***out_providers, uint32_t *out_count) {
    qnn_system_providers_fn *list;
    find_real("libQnnSystem.so", "QnnSystemInterface_getProviders", (void *)&list);
    return list(out_providers, out_count);
}
