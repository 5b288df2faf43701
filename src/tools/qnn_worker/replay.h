/* Replays netlists, as they arrive in a request, against the library. */
#ifndef HX_TOOLS_QNN_WORKER_REPLAY_H
#define HX_TOOLS_QNN_WORKER_REPLAY_H

#include "tools/qnn_worker/reader.h"

hx_status replay_validate(const hx_qnn *qnn, request_reader *reader, hx_error *error);
/* The binary lies in the reader's arena. */
hx_status replay_prepare(const hx_qnn *qnn, request_reader *reader, void **out_binary, uint64_t *out_bytes,
                         hx_error *error);

#endif
