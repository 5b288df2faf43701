#include "device/libraries.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/archives.h"
#include "qnn/codes.h"
#include "qnn/fastrpc.h"
#include "qnn/search.h"

/* The C library that the wheel's libraries need. */
#define WHEEL_GLIBC "2.34"
#define ANDROID_ADVICE \
    "Get the .aar of Qualcomm's Maven artifact com.qualcomm.qti:qnn-runtime:%s, and name it with --device-qnn"
#define LINUX_ADVICE "Name Qualcomm's aarch64 wheel of " HX_QNN_WHEEL ", or the SDK, of QAIRT %s with --device-qnn"

enum { NAME_BYTES = 64 };

/* Where the libraries may be, under a folder that the user names: in it, or in an SDK, an .aar or a wheel. */
static const char *const android_places[] = {HX_QNN_ANDROID_FOLDERS, "jni/arm64-v8a", "arm64-v8a", ".",
                                             "onnxruntime_qnn"};
static const char *const linux_places[] = {HX_QNN_ARM_LINUX_FOLDERS, "onnxruntime_qnn", ".", "jni/arm64-v8a"};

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

static bool holds_arm_libraries(const char *folder, char *found) {
    char library[HX_MAX_PATH];
    const char *machine;
    return snprintf(library, sizeof library, "%s/" HX_QNN_LIBRARY, folder) < HX_MAX_PATH &&
           hx_library_machine(library, &machine, NULL) == HX_OK && strcmp(machine, "aarch64") == 0 &&
           realpath(folder, found);
}

static bool find_arm_folder(const char *root, bool is_android, char *found) {
    return hx_probe_places(root, is_android ? android_places : linux_places,
                           is_android ? HX_COUNT(android_places) : HX_COUNT(linux_places), holds_arm_libraries, found);
}

static bool is_archive(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool hx_uses_own_qnn(const hx_device_options *options) {
    return options->libraries && strcmp(options->libraries, "own") == 0;
}

bool hx_has_only_device_qnn(const char *path) {
    if (is_archive(path)) return true;
    hx_qnn_location host;
    char found[HX_MAX_PATH];
    if (hx_qnn_find_libraries(path, &host, NULL) == HX_OK)
        return HX_QNN_EMULATES && holds_arm_libraries(host.folder, found);
    return find_arm_folder(path, true, found) || find_arm_folder(path, false, found);
}

static hx_status advise(const hx_device *device, const char *release, hx_error *error) {
    hx_error_append(error, *device->android ? ". " ANDROID_ADVICE : ". " LINUX_ADVICE, release);
    return HX_QNN_MISSING;
}

/* A library names the C library that it needs: libc.so.6 is glibc, and libc.so is Android's. */
static hx_status check_system(const hx_device *device, const char *library, const char *release, hx_error *error) {
    static const char glibc[] = "\0libc.so.6", bionic[] = "\0libc.so";
    hx_blob *file;
    HX_TRY(hx_blob_map_file(device->arena.host, library, &file, error));
    bool is_for_linux = memmem(file->data, file->size, glibc, sizeof glibc);
    bool is_for_android = !is_for_linux && memmem(file->data, file->size, bionic, sizeof bionic);
    hx_blob_release(file);
    if (!(*device->android ? is_for_linux : is_for_android)) return HX_OK;
    hx_error_set(error, HX_QNN_MISSING, "%s is built for %s, but %s runs %s", library,
                 is_for_linux ? "Linux" : "Android", device->options.address, is_for_linux ? "Android" : "Linux");
    return advise(device, release, error);
}

/* Lists the four files that a chip needs. In an SDK, the skel lies apart from the others. */
static hx_status list_files(hx_device *device, const char *folder, hx_device_qnn *qnn, hx_error *error) {
    hx_arena *arena = &device->arena;
    int version = qnn->htp_version;
    const char *skel = hx_arena_printf(arena, "%s/" HX_SKEL_FORMAT, folder, version);
    const char *sdk_skels = hx_arena_printf(arena, "%s/../hexagon-v%d/unsigned", folder, version);
    if (skel && sdk_skels && access(skel, F_OK) != 0 && access(sdk_skels, F_OK) == 0)
        skel = hx_arena_printf(arena, "%s/" HX_SKEL_FORMAT, sdk_skels, version);
    const char *const files[] = {hx_arena_printf(arena, "%s/" HX_QNN_LIBRARY, folder),
                                 hx_arena_printf(arena, "%s/libQnnSystem.so", folder),
                                 hx_arena_printf(arena, "%s/" HX_STUB_FORMAT, folder, version), skel};
    for (size_t i = 0; i < HX_COUNT(files); i++) {
        if (!files[i] || !HX_PUSH(arena, &qnn->files, files[i])) return hx_fail_memory(error);
        if (access(files[i], F_OK) == 0) continue;
        hx_error_set(error, HX_QNN_MISSING, "%s is missing, and all of QNN's libraries must be of one release",
                     files[i]);
        return advise(device, qnn->release, error);
    }
    return check_system(device, files[0], qnn->release, error);
}

/* Leaves `qnn` without files if `path` has no libraries for Arm. */
static hx_status use_path(hx_device *device, const char *path, const char *source, hx_device_qnn *qnn,
                          hx_error *error) {
    if (!path || !*path) return HX_OK;
    if (is_archive(path)) {
        const char *archive = path, *name = hx_arena_printf(&device->arena, "qnn-%d", device->unpacked_count++);
        if (!name) return hx_fail_memory(error);
        HX_TRY(hx_device_scratch_folder(device, name, &path, error));
        HX_TRY(hx_unpack_device_qnn(device->arena.host, archive, qnn->htp_version, path, error));
    }
    char folder[HX_MAX_PATH];
    qnn->source = source;
    return find_arm_folder(path, *device->android, folder) ? list_files(device, folder, qnn, error) : HX_OK;
}

static hx_status use_own(const hx_device *device, hx_device_qnn *qnn, hx_error *error) {
    char needed[][NAME_BYTES] = {HX_QNN_LIBRARY, "", ""};
    snprintf(needed[1], NAME_BYTES, HX_STUB_FORMAT, qnn->htp_version);
    snprintf(needed[2], NAME_BYTES, HX_SKEL_FORMAT, qnn->htp_version);
    qnn->source = "the device's own";
    qnn->files.count = 0;
    for (size_t i = 0; i < HX_COUNT(needed); i++) {
        if (strstr(device->own_qnn, needed[i])) continue;
        hx_error_set(error, HX_QNN_MISSING, "%s has no %s of its own", device->options.address, needed[i]);
        return advise(device, qnn->release, error);
    }
    return HX_OK;
}

static hx_status use_wheel(hx_device *device, hx_device_qnn *qnn, hx_error *error) {
    /* Versions of glibc compare as QAIRT's do. */
    if (*device->glibc && hx_qairt_compare(device->glibc, WHEEL_GLIBC) < 0)
        return hx_fail(error, HX_QNN_MISSING, "Qualcomm's wheel needs glibc " WHEEL_GLIBC ", and the board has %s",
                       device->glibc);
    const char *folder;
    HX_TRY(hx_fetch_device_qnn(&device->arena, qnn->release, &folder, error));
    qnn->source = "the " HX_QNN_WHEEL " wheel";
    return list_files(device, folder, qnn, error);
}

static hx_status use_wheel_or_own(hx_device *device, hx_device_qnn *qnn, hx_error *error) {
    hx_error cause;
    hx_status status = use_wheel(device, qnn, &cause);
    if (status == HX_OK) return HX_OK;
    if (status == HX_CANCELLED || status == HX_NO_MEMORY) return hx_fail(error, status, "%s", cause.message);
    status = use_own(device, qnn, error);
    if (status == HX_OK)
        hx_log(device->arena.host, HX_LOG_WARNING, "using the board's own QNN libraries, as --device-qnn own does: %s",
               cause.message);
    else
        hx_error_prefix(error, "%s", cause.message);
    return status;
}

/* Whether the wheel's libraries have been seen to start on this chip. They refuse some others, such as SM8550. */
static bool wheel_accepts(const hx_soc *chip) {
    static const char *const names[] = {"QCS6490",  "QCS8275", "QCS8550", "QCS9100",
                                        "X1E80100", "SM8650",  "SM8750",  "SM8850"};
    hx_soc known;
    for (size_t i = 0; chip && i < HX_COUNT(names); i++)
        if (hx_soc_resolve(&(hx_soc){names[i]}, &known, NULL) == HX_OK && known.id == chip->id) return true;
    return false;
}

static hx_status choose(hx_device *device, hx_device_qnn *qnn, hx_error *error) {
    const char *named = device->options.libraries;
    if (hx_uses_own_qnn(&device->options)) return use_own(device, qnn, error);
    if (named) {
        HX_TRY(use_path(device, named, "--device-qnn", qnn, error));
        if (qnn->files.count) return HX_OK;
        hx_error_set(error, HX_QNN_MISSING, "there is no " HX_QNN_LIBRARY " for %s on Arm in %s",
                     *device->android ? "Android" : "Linux", named);
        return advise(device, qnn->release, error);
    }
    HX_TRY(use_path(device, device->options.sdk_dir, "--qnn", qnn, error));
    /* --qnn may be meant for this machine alone, but a folder with no libraries at all is a mistake. */
    hx_qnn_location host;
    if (!qnn->files.count && device->options.sdk_dir)
        HX_TRY(hx_qnn_find_libraries(device->options.sdk_dir, &host, error));
    if (!qnn->files.count) HX_TRY(use_path(device, getenv("QNN_SDK_ROOT"), "QNN_SDK_ROOT", qnn, error));
    if (qnn->files.count) return HX_OK;
    if (*device->android) return use_own(device, qnn, error);
    hx_error lack;
    if (!wheel_accepts(device->soc) && use_own(device, qnn, &lack) == HX_OK) return HX_OK;
    return use_wheel_or_own(device, qnn, error);
}

hx_status hx_find_device_qnn(hx_device *device, const char *release, int htp_version, hx_error *error) {
    if (!*device->android) release = hx_release_for_htp(release, htp_version);
    if (device->qnn.source && device->qnn.htp_version == htp_version && strcmp(device->qnn.release, release) == 0)
        return HX_OK;
    hx_device_qnn qnn = {hx_arena_printf(&device->arena, "%s", release), htp_version};
    if (!qnn.release) return hx_fail_memory(error);
    HX_TRY(choose(device, &qnn, error));
    device->qnn = qnn;
    return HX_OK;
}
