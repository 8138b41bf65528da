#include "core/primitives/params/handle.h"

void handle_nudge(struct handle *handle) {
  struct message nudge = {
      .worker = handle->client->worker, .to = node_of(handle)->id, .object = handle->id};
  if (handle->nudged || handle->destroyed)
    return;
  handle->nudged = true;
  head_write(&nudge, (struct head){.kind = KIND_NUDGE});
  node_tell(node_of(handle), &nudge);
}
