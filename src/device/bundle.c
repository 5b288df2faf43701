#include "device/bundle.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/number.h"

#define LAST_FILE ".complete"

enum { TAR_BLOCK = 512, TAR_RECORD = 20 * TAR_BLOCK, KEPT_OF_A_KIND = 4 };

typedef struct tar_header {
    char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], type, link[100], magic[8];
    char unused[247];
} tar_header;

_Static_assert(sizeof(tar_header) == TAR_BLOCK, "a header is one block");

/* Unpacks a tar archive from standard input into a temporary folder, and renames that to `place` if the last file
 * arrived. Then deletes all but the `kept` most recently used bundles of this kind. Without -o, Android 9's
 * tar tries to give the files to root, and fails. */
static const char unpack_script[] =
    "part=$place.part$$; trap 'rm -rf \"$part\"' EXIT; trap 'exit 1' HUP PIPE TERM; "
    "mkdir -p \"$part\" && (cd \"$part\" && tar -xmof -) && rm \"$part/" LAST_FILE "\" || exit 1; "
    "[ $(ls \"$place\" 2>/dev/null | wc -l) -eq $count ] || { rm -rf \"$place\" && mv \"$part\" \"$place\"; } || exit "
    "1; "
    "(cd \"$place/..\" && ls -t | grep -E '^[0-9a-f]{16}([.]part[0-9]+)?$' | tail -n +$((kept + 1)) | xargs rm -rf)";

hx_status hx_bundle_add(hx_arena *arena, hx_bundle *bundle, const char *path, const char *name, hx_error *error) {
    const char *slash = strrchr(path, '/');
    hx_bundle_file file = {hx_arena_printf(arena, "%s", name ? name : slash ? slash + 1 : path)};
    if (!file.name || !HX_PUSH(arena, &bundle->files, file)) return hx_fail_memory(error);
    return hx_blob_map_file(arena->host, path, &bundle->files.items[bundle->files.count - 1].contents, error);
}

hx_status hx_bundle_add_folder(hx_arena *arena, hx_bundle *bundle, const char *path, hx_error *error) {
    DIR *stream = opendir(path);
    if (!stream) return hx_fail(error, HX_IO_ERROR, "cannot read the folder %s: %s", path, strerror(errno));
    hx_status status = HX_OK;
    for (const struct dirent *entry; status == HX_OK && (entry = readdir(stream));) {
        if (entry->d_name[0] == '.') continue;
        const char *file = hx_arena_printf(arena, "%s/%s", path, entry->d_name);
        status = file ? hx_bundle_add(arena, bundle, file, NULL, error) : hx_fail_memory(error);
    }
    closedir(stream);
    return status;
}

void hx_bundle_free(hx_bundle *bundle) {
    for (size_t i = 0; i < bundle->files.count; i++) hx_blob_release(bundle->files.items[i].contents);
    bundle->files.count = 0;
}

/* The files' hashes are added, so that the order in which a folder lists them does not matter. */
static uint64_t hash_files(const hx_bundle *bundle) {
    uint64_t sum = 0;
    for (size_t i = 0; i < bundle->files.count; i++) {
        const hx_blob *contents = bundle->files.items[i].contents;
        sum += hx_hash(contents->data, contents->size, hx_hash_text(bundle->files.items[i].name));
        hx_blob_page_out(contents, contents->data, contents->size);
    }
    return sum;
}

static hx_status fill_header(tar_header *header, const char *name, size_t size, hx_error *error) {
    *header = (tar_header){.mode = "0000755",
                           .owner = "0000000",
                           .group = "0000000",
                           .time = "00000000000",
                           .type = '0',
                           .magic = "ustar  "};
    if (snprintf(header->name, sizeof header->name, "%s", name) >= (int)sizeof header->name ||
        snprintf(header->size, sizeof header->size, "%011zo", size) >= (int)sizeof header->size)
        return hx_fail(error, HX_UNSUPPORTED, "cannot push %s: the limits are 8 GiB and a name of 99 bytes", name);
    memset(header->checksum, ' ', sizeof header->checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof *header; i++) sum += ((const unsigned char *)header)[i];
    snprintf(header->checksum, sizeof header->checksum, "%06o", sum);
    return HX_OK;
}

/* Sets the script's input to a tar archive of the bundle. The archive is a list of pieces (header, contents and padding
 * for each file), so that the mapped files are not copied. */
static hx_status archive(hx_arena *arena, const hx_bundle *bundle, hx_script *script, hx_error *error) {
    static const char zeros[TAR_RECORD + 2 * TAR_BLOCK] = {0};
    size_t count = bundle->files.count, total = TAR_BLOCK;
    tar_header *headers = HX_NEW(arena, tar_header, count + 1);
    hx_piece *next = HX_NEW(arena, hx_piece, 3 * count + 2);
    if (!headers || !next) return hx_fail_memory(error);
    script->input = next;
    script->input_count = 3 * count + 2;
    for (size_t i = 0; i < count; i++) {
        const hx_blob *contents = bundle->files.items[i].contents;
        size_t padded = hx_round_up(contents->size, TAR_BLOCK);
        HX_TRY(fill_header(&headers[i], bundle->files.items[i].name, contents->size, error));
        *next++ = (hx_piece){&headers[i], TAR_BLOCK};
        *next++ = (hx_piece){contents->data, contents->size};
        *next++ = (hx_piece){zeros, padded - contents->size};
        total += TAR_BLOCK + padded;
    }
    *next++ = (hx_piece){&headers[count], TAR_BLOCK};
    *next = (hx_piece){zeros, hx_round_up(total + 2 * (size_t)TAR_BLOCK, TAR_RECORD) - total};
    return fill_header(&headers[count], LAST_FILE, 0, error);
}

static hx_status push(hx_device *device, const hx_bundle *bundle, hx_error *error) {
    hx_script script = {hx_arena_printf(&device->arena, "Pushing the %s", bundle->kind)};
    if (!script.step) return hx_fail_memory(error);
    HX_TRY(archive(&device->arena, bundle, &script, error));
    hx_buffer text = hx_shell_begin(&device->shell, device->folder);
    hx_buffer_printf(&text, "mkdir -p \"$folder\" && cd \"$folder\" || exit 1; place=%s; count=%zu; kept=%d; %s",
                     bundle->place, bundle->files.count, KEPT_OF_A_KIND, unpack_script);
    return hx_shell_run(&device->shell, &text, &script, error);
}

/* Lists the bundles that are already complete on the device, and marks them as just used. */
static hx_status list_present(hx_device *device, const hx_bundle *bundles, size_t count, hx_buffer *present,
                              hx_error *error) {
    hx_buffer text = hx_shell_begin(&device->shell, device->folder);
    hx_buffer_printf(&text, "cd \"$folder\" 2>/dev/null || exit 0; "
                            "check() { [ $(ls $1 2>/dev/null | wc -l) -ne $2 ] || { touch $1; echo $1; }; }");
    for (size_t i = 0; i < count; i++)
        if (bundles[i].place) hx_buffer_printf(&text, "; check %s %zu", bundles[i].place, bundles[i].files.count);
    return hx_shell_run(&device->shell, &text, &(hx_script){"Comparing files", .output = present}, error);
}

hx_status hx_bundles_push(hx_device *device, hx_bundle *bundles, size_t count, hx_error *error) {
    for (hx_bundle *bundle = bundles; bundle < bundles + count; bundle++) {
        if (bundle->files.count == 0) continue;
        bundle->place =
            hx_arena_printf(&device->arena, "hexcast-cache/%s/%016" PRIx64, bundle->kind, hash_files(bundle));
        if (!bundle->place) return hx_fail_memory(error);
    }
    hx_buffer present = {.host = device->arena.host};
    hx_status status = list_present(device, bundles, count, &present, error);
    for (size_t i = 0; status == HX_OK && i < count; i++)
        if (bundles[i].place && !strstr(hx_buffer_text(&present), bundles[i].place))
            status = push(device, &bundles[i], error);
    hx_buffer_free(&present);
    return status;
}
