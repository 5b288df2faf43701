/* Chooses the shapes of an ONNX model's inputs. The file may give a size as a name, such as "batch", or not at all. */
#ifndef HX_IMPORT_ONNX_SHAPES_H
#define HX_IMPORT_ONNX_SHAPES_H

#include "import/core/exported.h"
#include "import/import.h"

/* Gives each open size the value that the --shape options determine. An option names an input, or a size. An input's
 * shape also sets the sizes of the same name in the other inputs. If a size stays open, the message says what to type.
 * In a survey that is only a warning, in `lasting`, and the size stays -1. */
hx_status hx_onnx_choose_shapes(hx_archive *archive, hx_arena *lasting, const hx_import_options *options,
                                hx_error *error);

#endif
