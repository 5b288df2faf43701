/* The image preprocessing options that a program stores in its notes.
 *
 * "image" holds five decimal numbers: the fit, the resize, the channel order, the fill and the interpolation.
 * "normalization" appears once for each channel. It holds the bits of the mean and the std in hexadecimal, which does
 * not depend on the locale. */
#ifndef HX_HXP_IMAGE_RECIPE_H
#define HX_HXP_IMAGE_RECIPE_H

#include "hexcast/image.h"
#include "ir/module.h"

/* Combines the options stored in `module` with the `given` options, which take priority, and checks the result. Either
 * may be NULL. An HX_U8 input takes raw pixels, so the stored normalization is not applied to it. */
hx_status hx_image_recipe(const hx_module *module, const hx_image_options *given, hx_dtype dtype, hx_image_options *out,
                          hx_error *error);

/* Stores the result of hx_image_recipe in the module's notes. */
hx_status hx_write_image_recipe(hx_module *module, const hx_image_options *recipe, hx_error *error);

#endif
