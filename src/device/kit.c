#include "device/kit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "qnn/chip.h"
#include "qnn/codes.h"
#include "qnn/search.h"

#define SDK_ADVICE "Download the Qualcomm AI Runtime SDK (QAIRT) from Qualcomm, and name its root with --qnn"

enum { NAME_BYTES = 64 };

typedef struct path {
    char text[HX_MAX_PATH];
} path;

/* Formats a path, and says whether something is there. */
static bool HX_PRINTF(2) exists(path *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out->text, sizeof out->text, format, arguments);
    va_end(arguments);
    return length < (int)sizeof out->text && access(out->text, F_OK) == 0;
}

hx_status hx_library_machine(const char *file, const char **out_machine, hx_error *error) {
    enum { MACHINE_OFFSET = 18, ELF_X86_64 = 62, ELF_AARCH64 = 183 };
    hx_blob *blob;
    HX_TRY(hx_blob_map_file(NULL, file, &blob, error));
    bool is_elf = blob->size > MACHINE_OFFSET && memcmp(blob->data, "\177ELF", 4) == 0;
    int machine = is_elf ? ((const uint8_t *)blob->data)[MACHINE_OFFSET] : 0;
    *out_machine = machine == ELF_AARCH64 ? "aarch64" : machine == ELF_X86_64 ? "x86_64" : "";
    hx_blob_release(blob);
    return HX_OK;
}

static bool is_arm_library(const char *file) {
    const char *machine;
    return hx_library_machine(file, &machine, NULL) == HX_OK && strcmp(machine, "aarch64") == 0;
}

static hx_status find_built_runner(const hx_device *device, path *out, hx_error *error) {
    bool is_arm = strcmp(device->machine, "aarch64") == 0;
    if (!is_arm && !(hx_device_emulates(device) && HX_QNN_EMULATES && !*device->android))
        return hx_fail(error, HX_UNSUPPORTED, "%s is %s; build " HX_RUNNER_NAME " for it, and name that with --runner",
                       device->options.address, device->machine);
    const char *preset = !is_arm ? "." : *device->android ? "android" : "aarch64";
    char own_folder[HX_MAX_PATH] = "";
    if (realpath("/proc/self/exe", own_folder)) own_folder[strrchr(own_folder, '/') - own_folder] = '\0';
    if (exists(out, "%s/%s/" HX_RUNNER_NAME, own_folder, preset)) return HX_OK;
    return hx_fail(error, HX_IO_ERROR,
                   "%s needs the runner %s. Build it with `make%s%s` in hexcast's source folder, or name one with "
                   "--runner",
                   device->options.address, out->text, is_arm ? " " : "", is_arm ? preset : "");
}

hx_status hx_kit_runner(hx_device *device, hx_bundle *runner, hx_error *error) {
    path found;
    if (!device->options.runner) HX_TRY(find_built_runner(device, &found, error));
    const char *file = device->options.runner ? device->options.runner : found.text;
    HX_TRY(hx_bundle_add(&device->arena, runner, file, HX_RUNNER_NAME, error));
    bool needs_worker = hx_device_emulates(device) && hx_qnn_find_worker(found.text, NULL) == HX_OK;
    return needs_worker ? hx_bundle_add(&device->arena, runner, found.text, NULL, error) : HX_OK;
}

static hx_status add_library(hx_device *device, hx_bundle *libraries, const char *folder, const char *name,
                             hx_error *error) {
    path file;
    if (exists(&file, "%s/%s", folder, name)) return hx_bundle_add(&device->arena, libraries, file.text, NULL, error);
    return hx_fail(error, HX_QNN_MISSING,
                   "%s is missing, and all of QNN's libraries must be of one release. " SDK_ADVICE, file.text);
}

static hx_status add_emulator(hx_device *device, hx_bundle *libraries, hx_error *error) {
    hx_qnn_location location;
    HX_TRY(hx_qnn_find_libraries(device->options.qnn_dir, &location, error));
    HX_TRY(add_library(device, libraries, location.folder, HX_QNN_LIBRARY, error));
    HX_TRY(add_library(device, libraries, location.folder, "libQnnSystem.so", error));
    path cxx_runtime; /* the C++ runtime, which the wheel keeps in a sibling folder */
    if (!exists(&cxx_runtime, "%s.libs", location.folder)) return HX_OK;
    return hx_bundle_add_folder(&device->arena, libraries, cxx_runtime.text, error);
}

/* Finds the folder of Arm libraries under `root`, which is an SDK or else directly holds the device's libraries. */
static bool find_arm_folder(const hx_device *device, const char *root, path *out) {
    static const char *const android[] = {HX_QNN_ANDROID_FOLDERS, NULL}, *const others[] = {HX_QNN_ARM_LINUX_FOLDERS,
                                                                                            NULL};
    const char *const *place = *device->android ? android : others;
    path library;
    for (; *place; place++)
        if (exists(&library, "%s/%s/" HX_QNN_LIBRARY, root, *place)) return exists(out, "%s/%s", root, *place);
    return exists(&library, "%s/" HX_QNN_LIBRARY, root) && is_arm_library(library.text) && exists(out, "%s", root);
}

static hx_status add_for_npu(hx_device *device, int htp_version, hx_bundle *libraries, hx_error *error) {
    char stub[NAME_BYTES], skel[NAME_BYTES];
    snprintf(stub, sizeof stub, "libQnnHtpV%dStub.so", htp_version);
    snprintf(skel, sizeof skel, "libQnnHtpV%dSkel.so", htp_version);
    const char *named = device->options.sdk_dir, *root = named ? named : getenv("QNN_SDK_ROOT");
    path folder, skel_folder;
    if (root && *root && find_arm_folder(device, root, &folder)) {
        const char *const names[] = {HX_QNN_LIBRARY, "libQnnSystem.so", stub};
        for (size_t i = 0; i < HX_COUNT(names); i++)
            HX_TRY(add_library(device, libraries, folder.text, names[i], error));
        bool is_flat = exists(&skel_folder, "%s/%s", folder.text, skel);
        exists(&skel_folder, "%s/lib/hexagon-v%d/unsigned", root, htp_version);
        return add_library(device, libraries, is_flat ? folder.text : skel_folder.text, skel, error);
    }
    if (named)
        return hx_fail(error, HX_QNN_MISSING, "%s has no " HX_QNN_LIBRARY " for %s on Arm. " SDK_ADVICE, named,
                       *device->android ? "Android" : "Linux");

    const char *const needed[] = {HX_QNN_LIBRARY, stub, skel};
    for (size_t i = 0; i < HX_COUNT(needed); i++)
        if (!strstr(device->own_qnn, needed[i]))
            return hx_fail(error, HX_QNN_MISSING, "%s has no %s of its own. " SDK_ADVICE, device->options.address,
                           needed[i]);
    return HX_OK;
}

/* Refuses a program for another chip before anything is pushed. The runner checks again, against what QNN reports. */
static hx_status check_chip(const hx_device *device, const hx_module *module, hx_error *error) {
    if (!device->soc) return HX_OK;
    hx_status status = hx_check_npu_platform(module, &(hx_npu_platform){.chip = *device->soc}, error);
    if (status != HX_OK) hx_error_prefix(error, "%s is an %s", device->options.address, device->soc->name);
    return status;
}

hx_status hx_kit_libraries(hx_device *device, const hx_module *module, hx_bundle *libraries, hx_error *error) {
    if (module->contexts.count == 0) return HX_OK;
    HX_TRY(check_chip(device, module, error));
    if (hx_device_emulates(device)) return add_emulator(device, libraries, error);
    return add_for_npu(device, module->contexts.items[0].htp_version, libraries, error);
}
