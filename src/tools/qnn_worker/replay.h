/* Makes the QNN calls that validate or compile the netlists (lists of tensors and ops) in a request. */
#ifndef HX_TOOLS_QNN_WORKER_REPLAY_H
#define HX_TOOLS_QNN_WORKER_REPLAY_H

#include "tools/qnn_worker/reader.h"

hx_status replay_validate(const hx_qnn *qnn, request_reader *reader, hx_error *error);
/* Compiles the graphs into one context binary, which is allocated in the reader's arena, unless `out_binary` is NULL.
 * `out` must be zeroed. */
hx_status replay_prepare(const hx_qnn *qnn, request_reader *reader, void **out_binary, hx_wire_prepared *out,
                         hx_error *error);

#endif
