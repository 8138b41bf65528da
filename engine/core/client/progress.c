#include "core/client/progress.h"

void progress_show(coord_client *client) {
  int64_t now = node_now(client->endpoint->node);
  if (!progress_is_due(client, now))
    return;
  atomic_store_explicit(&client->progress_due, now + PROGRESS_EVERY, memory_order_relaxed);
  if (!client_is_guest(client))
    client_report(client, "progress", NULL);
}

void progress_attached(coord_client *client) {
  client->has_hung_after =
      value_present(&client->profile) &&
      coord_reader_find(&(coord_reader){&client->profile, 0}, "hung_after") == COORD_OK;
}
