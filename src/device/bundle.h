/* Files that go to a device together, into a folder named by their contents. So a bundle that is already there is not
 * pushed again, one that was cut short is never used, and two releases of QNN never mix. */
#ifndef HX_DEVICE_BUNDLE_H
#define HX_DEVICE_BUNDLE_H

#include "base/blob.h"
#include "device/device.h"

typedef struct hx_bundle_file {
    const char *name;
    hx_blob *contents;
} hx_bundle_file;

/* Start one with `{.kind = "runner"}`. The device keeps the few of each kind that were used last. */
typedef struct hx_bundle {
    const char *kind;
    HX_LIST(hx_bundle_file) files;
    const char *place; /* once pushed: its folder, relative to the device's */
} hx_bundle;

/* Adds a file as `name`, or if that is NULL under its own. A name is at most 99 bytes. */
hx_status hx_bundle_add(hx_arena *arena, hx_bundle *bundle, const char *path, const char *name, hx_error *error);
/* Adds each file directly in a folder. */
hx_status hx_bundle_add_folder(hx_arena *arena, hx_bundle *bundle, const char *path, hx_error *error);
void hx_bundle_free(hx_bundle *bundle);

/* Sets each bundle's place, and pushes those that the device lacks. Empty ones are passed over. */
hx_status hx_bundles_push(hx_device *device, hx_bundle *bundles, size_t count, hx_error *error);

#endif
