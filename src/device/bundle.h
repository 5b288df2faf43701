/* A bundle is a set of files that are pushed to a device together, into a folder named by a hash of their contents. So
 * a bundle that is already there is not pushed again, an interrupted push is never used, and two releases of QNN never
 * mix. */
#ifndef HX_DEVICE_BUNDLE_H
#define HX_DEVICE_BUNDLE_H

#include "base/blob.h"
#include "device/device.h"

typedef struct hx_bundle_file {
    const char *name;
    hx_blob *contents;
} hx_bundle_file;

/* Initialize a bundle as `{.kind = "runner"}`. The device keeps the four most recently used bundles of each kind. */
typedef struct hx_bundle {
    const char *kind;
    HX_LIST(hx_bundle_file) files;
    const char *place; /* set by hx_bundles_push: the bundle's folder, relative to hexcast's folder there */
} hx_bundle;

/* Adds a file under `name`, or under its own base name if `name` is NULL. A name is at most 99 bytes. */
hx_status hx_bundle_add(hx_arena *arena, hx_bundle *bundle, const char *path, const char *name, hx_error *error);
/* Adds each file directly in a folder. */
hx_status hx_bundle_add_folder(hx_arena *arena, hx_bundle *bundle, const char *path, hx_error *error);
void hx_bundle_free(hx_bundle *bundle);

/* Sets each bundle's `place`, and pushes the bundles that the device lacks. Empty bundles are skipped. */
hx_status hx_bundles_push(hx_device *device, hx_bundle *bundles, size_t count, hx_error *error);

#endif
