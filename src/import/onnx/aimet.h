/* Reads an encodings file, which AIMET writes beside a float ONNX model, in any of its versions. */
#ifndef HX_IMPORT_ONNX_AIMET_H
#define HX_IMPORT_ONNX_AIMET_H

#include "base/arena.h"
#include "ir/type.h"

/* How one tensor is rounded. Levels are signed, whatever the file says. */
typedef struct hx_aimet_encoding {
    const char *name;
    int bits; /* 0 if the tensor stays a float */
    size_t scale_count, zero_point_count;
    float *scales, *zero_points;
    int64_t block_size; /* 0 unless each block has a scale */
    /* From version 2, the file names the axis of the channels or the blocks, and nests the scales as `shape`. Before
     * that they are listed channel by channel, and the op that reads the tensor decides which axis that is. */
    bool names_axis;
    int64_t axis;
    hx_shape shape;
} hx_aimet_encoding;

typedef HX_LIST(hx_aimet_encoding) hx_aimet_encodings;

hx_status hx_read_aimet(hx_arena *arena, const void *text, size_t size, hx_aimet_encodings *out, hx_error *error);

#endif
