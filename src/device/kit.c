#include "device/kit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "device/libraries.h"
#include "qnn/chip.h"
#include "qnn/search.h"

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

/* A build folder has the runners for devices in subfolders. The Python package has the one for Arm Linux in libexec. */
static hx_status find_built_runner(const hx_device *device, path *out, hx_error *error) {
    struct utsname here;
    bool is_arm = strcmp(device->machine, "aarch64") == 0;
    bool is_like_here = uname(&here) == 0 && strcmp(device->machine, here.machine) == 0 && !*device->android;
    if (!is_arm && !is_like_here)
        return hx_fail(error, HX_UNSUPPORTED, "%s is %s; build " HX_RUNNER_NAME " for it, and name that with --runner",
                       device->options.address, device->machine);
    const char *preset = is_like_here ? "." : *device->android ? "android" : "aarch64";
    char own_folder[HX_MAX_PATH] = "";
    if (realpath("/proc/self/exe", own_folder)) own_folder[strrchr(own_folder, '/') - own_folder] = '\0';
    if (exists(out, "%s/../libexec/hexcast/%s/" HX_RUNNER_NAME, own_folder, preset) ||
        exists(out, "%s/%s/" HX_RUNNER_NAME, own_folder, preset))
        return HX_OK;
    return hx_fail(error, HX_IO_ERROR,
                   "%s needs the runner %s. Build it with `make%s%s` in hexcast's source folder, or name one with "
                   "--runner",
                   device->options.address, out->text, is_like_here ? "" : " ", is_like_here ? "" : preset);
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
    return hx_fail(error, HX_QNN_MISSING, "%s is missing, and all of QNN's libraries must be of one release",
                   file.text);
}

static hx_status add_emulator(hx_device *device, hx_bundle *libraries, hx_error *error) {
    hx_qnn_location location;
    HX_TRY(hx_qnn_find_libraries(device->options.libraries ? device->options.libraries : device->options.qnn_dir,
                                 &location, error));
    HX_TRY(add_library(device, libraries, location.folder, HX_QNN_LIBRARY, error));
    HX_TRY(add_library(device, libraries, location.folder, "libQnnSystem.so", error));
    path cxx_runtime; /* the C++ runtime, which the wheel keeps in a sibling folder */
    if (!exists(&cxx_runtime, "%s.libs", location.folder)) return HX_OK;
    return hx_bundle_add_folder(&device->arena, libraries, cxx_runtime.text, error);
}

static hx_status add_for_npu(hx_device *device, const hx_npu_context *context, hx_bundle *libraries, hx_error *error) {
    HX_TRY(hx_find_device_qnn(device, context->qairt_version, context->htp_version, error));
    for (size_t i = 0; i < device->qnn.files.count; i++)
        HX_TRY(hx_bundle_add(&device->arena, libraries, device->qnn.files.items[i], NULL, error));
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
    return add_for_npu(device, module->contexts.items, libraries, error);
}
