/* Image files as the calls of a method: the part of a data set that reads images and labels them. */
#ifndef HX_DATA_IMAGE_SET_H
#define HX_DATA_IMAGE_SET_H

#include "data/data_files.h"
#include "data/dataset_options.h"

typedef struct hx_image_set {
    const hx_dataset_options *options;
    const char *const *paths;
    size_t count; /* of the images that are used */
    hx_image_options recipe;
    size_t input, per_call;
    bool is_batch; /* a call's images are its rows */

    size_t label_input;
    int64_t *labels; /* one for each image, or NULL if the method takes none */
    hx_blob *pixels; /* every image, decoded and fitted to the input, or NULL if each is decoded as it is read */
} hx_image_set;

/* Whether the method's inputs could be filled from images. */
bool hx_takes_images(const hx_dataset_options *options);

/* `options` and `files` must outlive the set. Close the set even after a failure. */
hx_status hx_image_set_open(const hx_dataset_options *options, const hx_data_files *files, hx_image_set *set,
                            hx_error *error);
void hx_image_set_close(hx_image_set *set);

static inline size_t hx_images_in_call(const hx_image_set *set, size_t call) {
    return HX_MIN(set->per_call, set->count - call * set->per_call);
}

/* Fills the buffers of the image and the label. A short last call is padded with copies of its rows. */
hx_status hx_image_set_read(const hx_image_set *set, size_t call, void *const *buffers, hx_error *error);

#endif
