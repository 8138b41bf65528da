#include "core/node/node.h"

#include "base/error.h"

#include <assert.h>

struct peer *node_peer(struct node *node, uint64_t id) {
  if (!node->recent || node->recent->id != id)
    node->recent = TABLE_FIND(&node->peers, &id, sizeof id, struct peer, entry);
  return node->recent;
}

struct link *node_link(struct node *node, uint64_t id) {
  struct peer *peer = node_peer(node, id);
  return peer ? LIST_HEAD_OF(&peer->links, struct link, in_peer) : NULL;
}

bool node_links(struct node *node, uint64_t id, struct link *links[2]) {
  struct peer *peer = node_peer(node, id);
  if (!peer)
    return false;
  assert(!list_empty(&peer->links));
  links[0] = CONTAINER(peer->links.next, struct link, in_peer);
  links[1] = CONTAINER(peer->links.prev, struct link, in_peer);
  return true;
}

coord_status node_add_link(struct node *node, struct link *link, uint64_t id) {
  assert(id && !list_linked(&link->in_peer));
  struct peer *peer = node_peer(node, id);
  if (!peer && !(peer = TABLE_NEW(&node->peers, &id, struct peer, id)))
    return FAIL_MEMORY();
  link->peer = id;
  list_append(&peer->links, &link->in_peer);
  return COORD_OK;
}

void node_break(struct node *node, struct link *link, const char *reason) {
  link->broken = node->links_broken = node->has_broken_peer = true;
  link->why_broken = reason;
}

void node_give_up(struct node *node) {
  if (node->uplink)
    node_break(node, node->uplink, NULL);
  node->broken = true;
}
