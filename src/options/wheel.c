/* Finds the onnxruntime-qnn wheel, which is the default for the `qnn` option. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hexcast/config.h"
#include "qnn/search.h"

/* `packages` is a folder that Python imports from, such as site-packages. */
static bool packages_have_wheel(const char *packages, char *found) {
    return hx_probe_places(packages, (const char *[]){"onnxruntime_qnn"}, 1, hx_qnn_holds_libraries, found);
}

static bool lib_has_wheel(const char *lib, char *found) {
    static const char *const places[] = {"site-packages", "dist-packages"};
    DIR *listing = opendir(lib);
    if (!listing) return false;
    bool has = false;
    char python[HX_MAX_PATH];
    for (const struct dirent *entry; !has && (entry = readdir(listing));)
        has = strncmp(entry->d_name, "python3", strlen("python3")) == 0 &&
              snprintf(python, sizeof python, "%s/%s", lib, entry->d_name) < HX_MAX_PATH &&
              hx_probe_places(python, places, HX_COUNT(places), packages_have_wheel, found);
    closedir(listing);
    return has;
}

static bool environment_has_wheel(const char *root, char *found) {
    return hx_probe_places(root, (const char *[]){"lib"}, 1, lib_has_wheel, found);
}

static bool bin_has_wheel(const char *bin, char *found) {
    return hx_probe_places(bin, (const char *[]){"../lib"}, 1, lib_has_wheel, found);
}

static bool home_has_wheel(const char *home, char *found) {
    return hx_probe_places(home, (const char *[]){".local/lib"}, 1, lib_has_wheel, found);
}

/* An installed program lies in bin/. In a source tree, .venv lies beside build/, and programs lie in build/ or in one
 * of its subfolders. */
static bool near_program_has_wheel(const char *folder, char *found) {
    static const char *const places[] = {"../lib", "../.venv/lib", "../../.venv/lib"};
    return hx_probe_places(folder, places, HX_COUNT(places), lib_has_wheel, found);
}

bool hx_find_qnn_wheel(hx_strings package_folders, char *out_folder, size_t capacity) {
    const char *sdk = getenv("QNN_SDK_ROOT");
    if (sdk && *sdk) return false;
    char found[HX_MAX_PATH];
    bool has = false;
    for (size_t i = 0; !has && i < package_folders.count; i++)
        has = packages_have_wheel(package_folders.items[i], found);
    has = has || hx_probe_own_folders(near_program_has_wheel, found) ||
          hx_probe_variable("VIRTUAL_ENV", environment_has_wheel, found) ||
          hx_probe_variable("PATH", bin_has_wheel, found) || hx_probe_variable("HOME", home_has_wheel, found);
    return has && (size_t)snprintf(out_folder, capacity, "%s", found) < capacity;
}
