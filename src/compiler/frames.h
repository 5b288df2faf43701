/* Image inputs that take a camera's frames as they come: uint8, with the channels last. */
#ifndef HX_COMPILER_FRAMES_H
#define HX_COMPILER_FRAMES_H

#include "compilation/compilation.h"

bool hx_is_frame_input(const hx_compilation *c, const char *name);
/* Puts the conversion of its frame inputs at the head of an imported graph, and turns its sample into frames. */
hx_status hx_take_frames(hx_compilation *c, hx_imported *imported, hx_error *error);
/* Once all methods are imported: fails if a frame input was asked for that none has. */
hx_status hx_check_frame_inputs(const hx_compilation *c, hx_error *error);
/* The shape that the model has for a frame input of this one. */
hx_shape hx_shape_before_frames(const hx_shape *frame);

#endif
