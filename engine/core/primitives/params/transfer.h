/* A save or a load, on the side of the worker that calls it and has the file. Rows pass through it
 * a chunk at a time, so the servers need no shared disk, and it needs no room for the table.
 * freeze.h has the steps. */
#ifndef CORE_PRIMITIVES_PARAMS_TRANSFER_H
#define CORE_PRIMITIVES_PARAMS_TRANSFER_H

#include "core/primitives/params/handle.h"

struct transfer;

/* Starts OP_PARAMS_SAVE or OP_PARAMS_LOAD. */
coord_status transfer_begin(struct handle *handle, coord_op *op, const coord_arg *path);

/* Its turn has come, and every server is there. */
coord_status transfer_start(struct transfer *transfer);
void transfer_take_answer(struct transfer *transfer, uint32_t server, const struct message *answer);

/* Whether it is a load that can no longer be undone. */
bool transfer_committed(const struct transfer *transfer);

/* Also thaws the servers. */
void transfer_free(struct transfer *transfer);

#endif
