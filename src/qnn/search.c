#include "qnn/search.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORKER_NAME "hexcast-qnn-worker"

/* Where the libraries may be, relative to a folder that the user names: the folder itself, a QAIRT SDK's folder for
 * this processor, or the folder of the onnxruntime-qnn Python wheel. */
static const char *const library_places[] = {
    ".",
#if defined(__x86_64__)
    "lib/x86_64-linux-clang",
#elif defined(__ANDROID__)
    HX_QNN_ANDROID_FOLDERS,
#else
    HX_QNN_ARM_LINUX_FOLDERS,
#endif
    "onnxruntime_qnn",
};

static bool join(char *path, const char *folder, const char *name) {
    return snprintf(path, HX_MAX_PATH, "%s/%s", folder, name) < HX_MAX_PATH;
}

bool hx_qnn_holds_libraries(const char *folder, char *found) {
    char path[HX_MAX_PATH];
    return join(path, folder, HX_QNN_LIBRARY) && access(path, F_OK) == 0 && realpath(folder, found);
}

bool hx_probe_places(const char *folder, const char *const *places, size_t count, hx_probe_fn *probe, char *found) {
    char path[HX_MAX_PATH];
    for (size_t i = 0; i < count; i++)
        if (join(path, folder, places[i]) && probe(path, found)) return true;
    return false;
}

bool hx_probe_variable(const char *variable, hx_probe_fn *probe, char *found) {
    for (const char *entry = getenv(variable); entry && *entry;) {
        char folder[HX_MAX_PATH];
        size_t length = strcspn(entry, ":");
        if (*entry == '/' && snprintf(folder, sizeof folder, "%.*s", (int)length, entry) < HX_MAX_PATH &&
            probe(folder, found))
            return true;
        entry += length + (entry[length] == ':');
    }
    return false;
}

static bool probe_beside(const char *file, hx_probe_fn *probe, char *found) {
    char folder[HX_MAX_PATH];
    if (!file || !realpath(file, folder)) return false;
    char *slash = strrchr(folder, '/');
    if (slash) *slash = '\0';
    return probe(folder, found);
}

bool hx_probe_own_folders(hx_probe_fn *probe, char *found) {
    Dl_info self;
    return (dladdr(library_places, &self) && self.dli_fname && self.dli_fname[0] == '/' &&
            probe_beside(self.dli_fname, probe, found)) ||
           probe_beside("/proc/self/exe", probe, found);
}

hx_status hx_qnn_find_libraries(const char *qnn_dir, hx_qnn_location *out, hx_error *error) {
    const char *sdk = getenv("QNN_SDK_ROOT");
    if (qnn_dir || (sdk && *sdk)) {
        const char *named = qnn_dir ? qnn_dir : sdk;
        out->found_by = qnn_dir ? "--qnn" : "QNN_SDK_ROOT";
        if (*named &&
            hx_probe_places(named, library_places, HX_COUNT(library_places), hx_qnn_holds_libraries, out->folder))
            return HX_OK;
        out->folder[0] = '\0';
        return hx_fail(
            error, HX_QNN_MISSING,
            "%s names '%s', but there is no " HX_QNN_LIBRARY " in it or in its %s. Name a folder of QNN "
            "libraries or a QAIRT SDK root, or name none to let the command and Python use the onnxruntime-qnn wheel",
            out->found_by, named, library_places[1]);
    }
    out->found_by = "the library path";
    if (hx_probe_variable("LD_LIBRARY_PATH", hx_qnn_holds_libraries, out->folder)) return HX_OK;
    if (!HX_QNN_EMULATES && hx_probe_own_folders(hx_qnn_holds_libraries, out->folder)) return HX_OK;
    out->folder[0] = '\0';
    if (!HX_QNN_EMULATES) return HX_OK;
    return hx_fail(error, HX_QNN_MISSING,
                   "Qualcomm's QNN libraries were not found. Run `make setup` or `pip install onnxruntime-qnn`, or "
                   "name the folder that holds " HX_QNN_LIBRARY " with --qnn or QNN_SDK_ROOT, as a C program must");
}

static bool holds_worker(const char *folder, char *found) {
    return join(found, folder, WORKER_NAME) && access(found, X_OK) == 0;
}

static bool near_program_has_worker(const char *folder, char *found) {
    static const char *const places[] = {".", "../libexec", "../bin"};
    return hx_probe_places(folder, places, HX_COUNT(places), holds_worker, found);
}

hx_status hx_qnn_find_worker(char path[HX_MAX_PATH], hx_error *error) {
    if (hx_probe_own_folders(near_program_has_worker, path) || hx_probe_variable("PATH", holds_worker, path))
        return HX_OK;
    return hx_fail(error, HX_QNN_MISSING,
                   "the program " WORKER_NAME ", which is built with hexcast, is neither beside this one nor on PATH");
}
