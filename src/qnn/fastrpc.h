/* FastRPC is the system's library for calls to the DSP. QNN's stub links to it, and it loads QNN's skel for the DSP,
 * from the folders that an environment variable lists. */
#ifndef HX_QNN_FASTRPC_H
#define HX_QNN_FASTRPC_H

#include "base/error.h"

#define HX_FASTRPC_LIBRARY "libcdsprpc.so"
#define HX_STUB_FORMAT "libQnnHtpV%dStub.so"
#define HX_SKEL_FORMAT "libQnnHtpV%dSkel.so"

/* The DSP's default search path. On some systems ADSP_LIBRARY_PATH replaces it, so hexcast lists it after its own. */
#define HX_DSP_FOLDERS \
    "/usr/lib/rfsa/adsp;/usr/lib/dsp/cdsp;/vendor/lib/rfsa/adsp;/vendor/dsp/cdsp;/system/lib/rfsa/adsp;/dsp"

/* Returns a handle for dlsym, or NULL. Some boards have the library only as libcdsprpc.so.1. */
void *hx_fastrpc_open(void);

/* If the skel is among the QNN libraries in `folder`, puts it first on the DSP's search path, ahead of any skel of
 * another release. Other threads may read the environment meanwhile. Calls must not overlap. */
hx_status hx_offer_skel(const char *folder, int htp_version, hx_error *error);

/* QNN gives one error code for any part that is missing on the way to the DSP. Call this after that failure: if it
 * finds a missing part, it names that in `error`. */
void hx_explain_unreachable_dsp(const char *folder, int htp_version, hx_error *error);

#endif
