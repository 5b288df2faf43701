#include "qnn/fastrpc.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/host.h"

#ifdef __ANDROID__
#define FASTRPC_ADVICE "An app's manifest must name it in <uses-native-library>"
#define SKEL_ADVICE "An app must have it unpacked from the APK, by useLegacyPackaging"
#else
#define FASTRPC_ADVICE "Install the board's FastRPC package"
#define SKEL_ADVICE "Copy it there, from the same release"
#endif

enum { PATH_BYTES = HX_MAX_PATH + 64 };

void *hx_fastrpc_open(void) {
    void *library = dlopen(HX_FASTRPC_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    return library ? library : dlopen(HX_FASTRPC_LIBRARY ".1", RTLD_NOW | RTLD_LOCAL);
}

/* Sets a variable to "FIRST;REST". setenv may free the list of variables while another thread's getenv reads it, and
 * an app's threads are not ours to stop. So this swaps in a new list, and no list is ever freed. */
static bool publish_variable(const char *name, const char *first, const char *rest) {
    static void *newest; /* each list's block starts with a link to the one before, so that none counts as leaked */
    size_t count = 0, name_length = strlen(name), text_bytes = name_length + strlen(first) + strlen(rest) + sizeof "=;";
    while (environ && environ[count]) count++;
    char **block = hx_alloc(NULL, 1, (count + 3) * sizeof *block + text_bytes);
    if (!block) return false;
    block[0] = newest;
    newest = (void *)block;

    char **list = block + 1, **next = list;
    *next = (char *)(block + count + 3);
    snprintf(*next++, text_bytes, "%s=%s;%s", name, first, rest);
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], list[0], name_length + 1) != 0) *next++ = environ[i];
    *next = NULL;
    __atomic_store_n(&environ, list, __ATOMIC_RELEASE);
    return true;
}

/* `fallback` stands for the variable's value if it is not set. If that is NULL too, the variable stays unset. */
static bool put_first(const char *name, const char *folder, const char *fallback) {
    const char *value = getenv(name);
    size_t length = strlen(folder);
    if (value ? strcspn(value, ";") == length && strncmp(value, folder, length) == 0 : !fallback) return true;
    return publish_variable(name, folder, value ? value : fallback);
}

/* The skel lies beside the other libraries, except in an SDK. */
static bool find_skel_folder(const char *folder, int htp_version, char out[PATH_BYTES]) {
    snprintf(out, PATH_BYTES, "%s/" HX_SKEL_FORMAT, folder, htp_version);
    if (access(out, F_OK) != 0)
        snprintf(out, PATH_BYTES, "%s/../hexagon-v%d/unsigned/" HX_SKEL_FORMAT, folder, htp_version, htp_version);
    if (access(out, F_OK) != 0) return false;
    *strrchr(out, '/') = '\0';
    return true;
}

hx_status hx_offer_skel(const char *folder, int htp_version, hx_error *error) {
    char skel_folder[PATH_BYTES];
    if (!find_skel_folder(folder, htp_version, skel_folder)) return HX_OK;
    /* FastRPC ignores the first variable if the second is set. */
    bool is_offered =
        put_first("ADSP_LIBRARY_PATH", skel_folder, HX_DSP_FOLDERS) && put_first("DSP_LIBRARY_PATH", skel_folder, NULL);
    return is_offered ? HX_OK : hx_fail_memory(error);
}

void hx_explain_unreachable_dsp(const char *folder, int htp_version, hx_error *error) {
    void *fastrpc = hx_fastrpc_open();
    if (!fastrpc) {
        hx_error_set(error, HX_QNN_ERROR, "the NPU's driver library, " HX_FASTRPC_LIBRARY ", does not load: %s. %s",
                     dlerror(), FASTRPC_ADVICE);
        return;
    }
    if (!htp_version) return;
    char path[PATH_BYTES];
    Dl_info versioned;
    snprintf(path, sizeof path, "%s/" HX_STUB_FORMAT, folder, htp_version);
    if (!dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
        const char *reason = dlerror();
        if (!reason) return;
        bool lacks_link = strstr(reason, HX_FASTRPC_LIBRARY ":");
        hx_error_set(error, HX_QNN_ERROR, "QNN's stub for this chip's HTP V%d does not load: %s", htp_version, reason);
        if (lacks_link && dladdr(dlsym(fastrpc, "rpcmem_alloc"), &versioned))
            hx_error_append(error, ". Run: ln -s %s %s/" HX_FASTRPC_LIBRARY, versioned.dli_fname, folder);
    } else if (!find_skel_folder(folder, htp_version, path)) {
        hx_error_append(error, ". There is no " HX_SKEL_FORMAT " in %s. " SKEL_ADVICE, htp_version, folder);
    }
}
