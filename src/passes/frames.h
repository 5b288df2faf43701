/* Image inputs that take a camera's frames as they come: uint8, with the channels last. */
#ifndef HX_PASSES_FRAMES_H
#define HX_PASSES_FRAMES_H

#include "hexcast/image.h"
#include "import/import.h"

bool hx_is_frame_input(hx_strings frame_inputs, const char *name);
/* Makes the named inputs of an imported graph take frames, which the graph normalizes as `images` says. The saved
 * sample is turned into frames too. */
hx_status hx_take_frames(hx_imported *imported, hx_strings frame_inputs, const hx_image_options *images,
                         hx_error *error);
/* The shape of the model's own input, given the shape of its frames. */
hx_shape hx_shape_before_frames(const hx_shape *frame);

#endif
