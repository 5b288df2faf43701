/* The image options that a program carries, in its notes.
 *
 * "image" holds four decimal numbers: the fit, the resize, the channel order and the fill. "normalization" appears once
 * for each channel, with the bits of its mean and of its std in hexadecimal, which no locale changes. */
#ifndef HX_HXP_IMAGE_RECIPE_H
#define HX_HXP_IMAGE_RECIPE_H

#include "hexcast/image.h"
#include "ir/module.h"

/* The `given` options laid over those of `module`, and checked. Either may be NULL. An input of the dtype HX_U8 takes
 * pixels, so the module's normalization does not apply to it. */
hx_status hx_image_recipe(const hx_module *module, const hx_image_options *given, hx_dtype dtype, hx_image_options *out,
                          hx_error *error);

/* Stores what hx_image_recipe gave. */
hx_status hx_write_image_recipe(hx_module *module, const hx_image_options *recipe, hx_error *error);

#endif
