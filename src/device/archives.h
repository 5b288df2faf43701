/* Qualcomm publishes a device's QNN libraries in two zip archives that need no account: a Python wheel for Arm Linux,
 * and an .aar for Android. */
#ifndef HX_DEVICE_ARCHIVES_H
#define HX_DEVICE_ARCHIVES_H

#include "base/arena.h"

/* Writes what a chip needs from a wheel or an .aar into an existing folder. An `htp_version` of 0 means every chip. */
hx_status hx_unpack_device_qnn(const hx_host *host, const char *archive, int htp_version, const char *folder,
                               hx_error *error);

/* Returns `release`, or a later one if that release's wheel has no stub and skel for this HTP version. */
const char *hx_release_for_htp(const char *release, int htp_version);

/* Gives the folder in the user's cache that holds Arm Linux libraries for programs of this QAIRT release. If there is
 * none yet, the user's own pip downloads the wheel, so its settings for indexes and proxies hold. */
hx_status hx_fetch_device_qnn(hx_arena *arena, const char *release, const char **out_folder, hx_error *error);

#endif
