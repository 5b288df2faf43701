#include "device/archives.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/process.h"
#include "formats/decoders/zip.h"
#include "hexcast/files.h"
#include "npu/prepare/cache.h"
#include "qnn/codes.h"
#include "qnn/search.h"

#define LICENCE "Qualcomm_LICENSE.pdf"
/* The first release with a wheel for both machines. Its libraries also run the programs of older releases. */
#define OLDEST_FETCHED "2.47"

enum { NAME_BYTES = 64 };

typedef struct download {
    const hx_host *host;
    char last_complaint[400];
} download;

static bool is_wanted(const char *name, int htp_version) {
    char for_chip[NAME_BYTES] = "libQnnHtpV[0-9][0-9]S[tk][ue][bl].so";
    if (htp_version) snprintf(for_chip, sizeof for_chip, "libQnnHtpV%dS[tk][ue][bl].so", htp_version);
    return strcmp(name, HX_QNN_LIBRARY) == 0 || strcmp(name, "libQnnSystem.so") == 0 || strcmp(name, LICENCE) == 0 ||
           fnmatch(for_chip, name, 0) == 0;
}

/* Only an entry's last name is used, and only a known one, so no archive can write outside the folder. */
static hx_status write_entries(const hx_zip *zip, int htp_version, const char *folder, hx_error *error) {
    for (hx_zip_entry *entry = zip->entries; entry < zip->entries + zip->entry_count; entry++) {
        const char *slash = strrchr(entry->path, '/'), *name = slash ? slash + 1 : entry->path;
        bool is_for_other_abi =
            strncmp(entry->path, "jni/", strlen("jni/")) == 0 && !strstr(entry->path, "/arm64-v8a/");
        if (is_for_other_abi || !is_wanted(name, htp_version)) continue;
        const char *path = hx_arena_printf(&zip->owner->arena, "%s/%s", folder, name);
        if (!path) return hx_fail_memory(error);
        HX_TRY(hx_zip_read(zip, entry, error));
        HX_TRY(hx_write_file(path, entry->contents.data, entry->contents.size, error));
    }
    return HX_OK;
}

/* The wheel states its release in a line such as: qnn_version = '2.51.0' */
static hx_status check_release(const hx_zip *zip, const char *needed, hx_error *error) {
    enum { MOST_BYTES = 4096 };
    char release[NAME_BYTES] = "0";
    hx_zip_entry *entry = hx_zip_find(zip, "onnxruntime_qnn/build_and_package_info.py");
    if (entry) {
        HX_TRY(hx_zip_read_within(zip, entry, MOST_BYTES, error));
        const char *text = hx_arena_text(&zip->owner->arena, (const char *)entry->contents.data, entry->contents.size);
        if (!text) return hx_fail_memory(error);
        const char *line = strstr(text, "qnn_version");
        if (line) (void)sscanf(line, "%*[^0-9]%63[0-9.]", release);
    }
    if (hx_qairt_compare(release, needed) >= 0) return HX_OK;
    return hx_fail(error, HX_VERSION_SKEW, "it holds QAIRT %s, and the program needs %s or later", release, needed);
}

/* `release` is the oldest that will do, or NULL for any. */
static hx_status unpack(const hx_host *host, const char *archive, const char *release, int htp_version,
                        const char *folder, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(host, archive, &file, error));
    hx_unpacked unpacked = {.arena.host = host};
    hx_zip zip;
    hx_status status = hx_zip_open(&unpacked, (hx_span){file->data, file->size, file}, &zip, error);
    if (status == HX_OK && release) status = check_release(&zip, release, error);
    if (status == HX_OK) status = write_entries(&zip, htp_version, folder, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", archive);
    hx_unpacked_free(&unpacked);
    hx_blob_release(file);
    return status;
}

hx_status hx_unpack_device_qnn(const hx_host *host, const char *archive, int htp_version, const char *folder,
                               hx_error *error) {
    return unpack(host, archive, NULL, htp_version, folder, error);
}

static bool holds_pip(const char *folder, char *found) {
    return snprintf(found, HX_MAX_PATH, "%s/pip3", folder) < HX_MAX_PATH && access(found, X_OK) == 0;
}

/* The Python package installs the command beside its environment's pip. In a source tree, .venv lies beside build/. */
static bool near_program_has_pip(const char *folder, char *found) {
    static const char *const places[] = {".", "../.venv/bin"};
    return hx_probe_places(folder, places, HX_COUNT(places), holds_pip, found);
}

static void take_complaint(void *user, char *line) {
    download *d = user;
    hx_log(d->host, HX_LOG_INFO, "pip: %s", line);
    (void)snprintf(d->last_complaint, sizeof d->last_complaint, "%s", line);
}

static bool show_progress(void *user, uint64_t bytes_sent) {
    (void)bytes_sent;
    return hx_progress(((download *)user)->host, "Fetching Qualcomm's libraries for the device", 0, 0, NULL) == HX_OK;
}

/* The wheel is never installed, so the version of Python that it is for does not matter. */
static hx_status run_pip(const hx_host *host, const char *requirement, const char *folder, hx_error *error) {
    char beside[HX_MAX_PATH];
    const char *const words[] = {hx_probe_own_folders(near_program_has_pip, beside) ? beside : "pip3",
                                 "download",
                                 "--disable-pip-version-check",
                                 "--no-input",
                                 "--no-deps",
                                 "--only-binary=:all:",
                                 "--platform=manylinux_2_34_aarch64",
                                 "--python-version=3.12",
                                 "--dest",
                                 folder,
                                 requirement,
                                 NULL};
    download d = {host};
    hx_process_io io = {.user = &d, .on_error_line = take_complaint, .keep_going = show_progress};
    bool succeeded = false;
    HX_TRY(hx_process_run(words, &io, &succeeded, error));
    return succeeded ? HX_OK
                     : hx_fail(error, HX_IO_ERROR, "pip could not download %s: %s", requirement, d.last_complaint);
}

static hx_status find_download(hx_arena *arena, const char *folder, const char **out_path, hx_error *error) {
    *out_path = NULL;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && !*out_path && (entry = readdir(listing));)
        if (fnmatch("*.whl", entry->d_name, 0) == 0) *out_path = hx_arena_printf(arena, "%s/%s", folder, entry->d_name);
    if (listing) closedir(listing);
    return *out_path ? HX_OK : hx_fail(error, HX_IO_ERROR, "pip left no wheel in %s", folder);
}

/* Works in `scratch`, and renames the result into place, so that an interrupted fetch leaves nothing to be found. */
static hx_status fetch(hx_arena *arena, const char *release, const char *scratch, const char *folder, hx_error *error) {
    int wheel = hx_qairt_wheel(release);
    const char *requirement = wheel ? hx_arena_printf(arena, HX_QNN_WHEEL "==2.%d.0", wheel) : HX_QNN_WHEEL;
    const char *staged = hx_arena_printf(arena, "%s/libraries", scratch), *archive;
    if (!requirement || !staged) return hx_fail_memory(error);
    HX_TRY(run_pip(arena->host, requirement, scratch, error));
    HX_TRY(find_download(arena, scratch, &archive, error));
    if (mkdir(staged, S_IRWXU) != 0)
        return hx_fail(error, HX_IO_ERROR, "cannot create %s: %s", staged, strerror(errno));
    HX_TRY(unpack(arena->host, archive, release, 0, staged, error));
    /* Another process may have got there first. */
    if (rename(staged, folder) != 0 && errno != ENOTEMPTY)
        return hx_fail(error, HX_IO_ERROR, "cannot create %s: %s", folder, strerror(errno));
    hx_log(arena->host, HX_LOG_WARNING,
           "fetched Qualcomm's libraries into %s. They are not part of hexcast, and come under the " LICENCE " there",
           folder);
    return HX_OK;
}

const char *hx_release_for_htp(const char *release, int htp_version) {
    static const char first_with_v85[] = "2.53.0";
    return htp_version >= 85 && hx_qairt_compare(release, first_with_v85) < 0 ? first_with_v85 : release;
}

hx_status hx_fetch_device_qnn(hx_arena *arena, const char *release, const char **out_folder, hx_error *error) {
    char room[HX_MAX_PATH];
    const char *cache = hx_cache_choose_folder(NULL, false, room);
    if (!cache) return hx_fail(error, HX_IO_ERROR, "there is no cache folder: set HOME or HEXCAST_CACHE_DIR");
    if (hx_qairt_compare(release, OLDEST_FETCHED) < 0) release = OLDEST_FETCHED;
    /* The release comes from a program's file, so only its numbers go into the path. */
    char *rest;
    unsigned long major = strtoul(release, &rest, 10), minor = strtoul(rest + (*rest == '.'), NULL, 10);
    char *folder = hx_arena_printf(arena, "%s/qairt-%lu.%lu-aarch64", cache, major, minor);
    if (!(*out_folder = folder)) return hx_fail_memory(error);
    if (access(folder, F_OK) == 0) return HX_OK;

    hx_cache_make_parents(folder);
    hx_scratch *scratch;
    HX_TRY(hx_scratch_create(arena->host, cache, &scratch, error));
    hx_status status = fetch(arena, release, hx_scratch_path(scratch), folder, error);
    hx_scratch_destroy(scratch);
    return status;
}
