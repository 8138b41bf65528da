#include "core/claims.h"

#include "core/hosts.h"

#include <stdlib.h>

struct claim {
  struct blob blob;
  struct node *node;
  uint32_t host;
  int64_t parcel;
};

struct detour {
  struct entry entry;
  uint64_t key[2]; /* the node that asked, and its id for the request */
  uint32_t host;   /* that has the parcel */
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

static coord_status lost(void) {
  return FAIL(COORD_PEER_LOST,
              "the value was kept on the host of its writer, and that host is lost");
}

coord_status claim_check(struct hub *hub, const coord_value *value) {
  const struct claim *claim = claim_in(value);
  return claim && !hosts_has(hub, claim->host) ? lost() : COORD_OK;
}

static void refuse(struct hub *hub, const uint64_t key[2], coord_status status) {
  struct message reply = {.type = MSG_REPLY, .status = (uint8_t)status, .to = key[0], .id = key[1]};
  message_name(&reply, coord_error_message());
  node_tell(hub->node, &reply);
}

static coord_status remember(struct hub *hub, const uint64_t key[2], uint32_t host) {
  struct detour *detour = malloc(sizeof *detour);
  if (!detour)
    return FAIL_MEMORY();
  *detour = (struct detour){.key = {key[0], key[1]}, .host = host};
  if (table_add(&hub->detours, &detour->entry, detour->key, sizeof detour->key) != COORD_OK) {
    free(detour);
    return COORD_LIMIT;
  }
  return COORD_OK;
}

static void forget(struct hub *hub, struct detour *detour) {
  table_remove(&hub->detours, &detour->entry);
  free(detour);
}

void claim_send(struct hub *hub, struct message *reply) {
  struct node *node = hub->node;
  const struct claim *claim = claim_in(&reply->value[0]);
  if (!claim) {
    node_tell(node, reply);
    return;
  }
  struct message order = *reply;
  struct link *link = node_link(node, agent_of(claim->host));
  uint64_t key[2] = {reply->to, reply->id};
  order.flags |= FLAG_CLAIM;
  order.word[3] = claim->parcel;
  order.value[0] = (coord_value){0};
  if (host_of(reply->to) != claim->host) {
    if (remember(hub, key, claim->host) != COORD_OK) {
      refuse(hub, key, COORD_LIMIT);
      return;
    }
    order.flags |= FLAG_RECEIPT;
    message_name(&order, hosts_address(hub, host_of(reply->to)));
  }
  if (link && node->driver->send(node->driver, link, &order) != COORD_OK)
    node_break(node, link, NULL);
}

void claim_receipt(struct hub *hub, const struct message *receipt) {
  uint64_t key[2] = {receipt->from, receipt->id};
  struct detour *detour = TABLE_FIND(&hub->detours, key, sizeof key, struct detour, entry);
  if (detour)
    forget(hub, detour);
}

void claims_cut(struct hub *hub, uint32_t from, int64_t to) {
  TABLE_EACH (struct detour, detour, &hub->detours, entry) {
    if (detour->host == from && (to < 0 || host_of(detour->key[0]) == to)) {
      refuse(hub, detour->key, lost());
      forget(hub, detour);
    }
  }
}

void claims_forget(struct hub *hub, uint64_t node) {
  TABLE_EACH (struct detour, detour, &hub->detours, entry)
    if (!node || detour->key[0] == node || agent_of(host_of(detour->key[0])) == node)
      forget(hub, detour);
}
