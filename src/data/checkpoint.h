/* Reads files of variables back, and checkpoints a trainer that an app drives from memory. */
#ifndef HX_DATA_CHECKPOINT_H
#define HX_DATA_CHECKPOINT_H

#include "data/variables.h"
#include "hexcast/train.h"

/* Adds the trainer's session's variables and then its own state, without copying them. */
void hx_tensor_list_add_trainer(hx_tensor_list *list, hx_trainer *trainer);

/* Reads the file's tensor that has `wanted`'s name and shape. With NULL for `data`, it only checks that there is one.
 * `kind` ends the message "it lacks 'x', so it is not ...". */
hx_status hx_read_saved_tensor(const hx_tensor_file *file, const hx_saved_tensor *wanted, const char *kind, void *data,
                               hx_error *error);
#define HX_CHECKPOINT_KIND "a checkpoint of this program and optimizer"

/* Reads what hx_session_save_variables writes. It refuses a file with any other set of tensors before it changes a
 * variable, and so does hx_trainer_load_checkpoint. */
hx_status hx_session_load_variables(hx_session *session, const char *path, hx_error *error);

/* Both fail between hx_trainer_backward and hx_trainer_step, since a checkpoint holds no gradients. */
hx_status hx_trainer_save_checkpoint(hx_trainer *trainer, const char *path, hx_error *error);
hx_status hx_trainer_load_checkpoint(hx_trainer *trainer, const char *path, hx_error *error);

#endif
