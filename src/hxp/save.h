/* hx_module_save, for a file that needs options. */
#ifndef HX_HXP_SAVE_H
#define HX_HXP_SAVE_H

#include "hxp/program_file.h"

#endif
