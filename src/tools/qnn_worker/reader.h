/* Reads the items of one request, in order. */
#ifndef HX_TOOLS_QNN_WORKER_READER_H
#define HX_TOOLS_QNN_WORKER_READER_H

#include <stdlib.h>

#include "base/arena.h"
#include "qnn/process.h"

typedef struct request_reader {
    char *next, *end;
    hx_arena arena; /* lasts as long as the request */
} request_reader;

/* A malformed request is a fault in hexcast. The parent reports the exit status. */
enum { EXIT_BAD_REQUEST = 70 };

static inline void require(bool condition) {
    if (!condition) _Exit(EXIT_BAD_REQUEST);
}

static inline void *take_bytes(request_reader *reader, size_t bytes) {
    char *item = reader->next;
    require(bytes <= (size_t)(reader->end - item));
    reader->next += hx_wire_size(bytes);
    return item;
}

#define TAKE(reader, type, count) ((type *)take_bytes(reader, (size_t)(count) * sizeof(type)))

#endif
