#include "core/claims.h"

#include "core/hosts.h"

#include <stdlib.h>

struct claim {
  struct blob blob;
  struct node *node;
  uint32_t host;
  int64_t parcel;
};

static void drop_parcel(struct node *node, uint32_t host, int64_t parcel) {
  struct message drop = {.type = MSG_DROP, .to = agent_of(host), .word = {parcel}};
  node_tell(node, &drop);
}

static void destroy_claim(struct blob *blob) {
  struct claim *claim = (struct claim *)blob;
  drop_parcel(claim->node, claim->host, claim->parcel);
  free(claim);
}

static const struct claim *claim_in(const coord_value *value) {
  return value->blob && value->blob->destroy == destroy_claim ? (struct claim *)value->blob : NULL;
}

coord_status claim_take(struct hub *hub, struct message *message) {
  if (!(message->flags & FLAG_CLAIM))
    return COORD_OK;
  message->value[0] = (coord_value){0};
  bool expected = message->type == OP_BUFFER_PUT || message->type == OP_QUEUE_PUT;
  struct claim *claim = expected ? malloc(sizeof *claim) : NULL;
  if (!claim) {
    drop_parcel(hub->node, host_of(message->from), message->word[3]);
    return expected ? FAIL_MEMORY() : FAIL(COORD_INVALID, "this request takes no parcel");
  }
  *claim = (struct claim){
      {1, NULL, 1, destroy_claim}, hub->node, host_of(message->from), message->word[3]};
  message->value[0] = value_in(&claim->blob);
  return COORD_OK;
}

coord_status claim_check(struct hub *hub, const coord_value *value) {
  const struct claim *claim = claim_in(value);
  if (claim && !hosts_has(hub, claim->host))
    return FAIL(COORD_PEER_LOST,
                "the value was kept on the host of its writer, and that host is lost");
  return COORD_OK;
}

void claim_send(struct hub *hub, struct message *reply) {
  struct node *node = hub->node;
  const struct claim *claim = claim_in(&reply->value[0]);
  if (!claim) {
    node_tell(node, reply);
    return;
  }
  struct message detour = *reply;
  struct link *link = node_link(node, agent_of(claim->host));
  detour.flags |= FLAG_CLAIM;
  detour.word[3] = claim->parcel;
  detour.value[0] = (coord_value){0};
  if (link && node->driver->send(node->driver, link, &detour) != COORD_OK)
    node_break(node, link, NULL);
}
