/* The choice of path. */
#include "core/loan.h"

#include "core/borrower.h"
#include "core/endpoint.h"
#include "core/frame.h"
#include "core/lender.h"
#include "tensor/bundle.h"
#include "tensor/outflow.h"

coord_status loan_stage(struct node *node, coord_value *to, const coord_value *from) {
  struct blob *blob = NULL;
  uint64_t size = value_size(from);
  TRY(size > INLINE_MAX ? node->driver->allocate(node->driver, size, false, &blob)
                        : blob_new(size, false, &blob));
  coord_status status = value_stage(from, blob->data);
  if (status == COORD_OK)
    *to = value_in(blob);
  else
    blob_drop(blob);
  return status;
}

void loan_tell(struct node *node, uint64_t peer, enum loan_word word, uint64_t subject,
               int64_t detail) {
  node_tell(node, &(struct message){.type = MSG_LOAN,
                                    .flags = FLAG_DIRECT,
                                    .to = peer,
                                    .word = {word, (int64_t)subject, detail}});
}

static bool for_endpoint(const struct message *message) {
  return message->type >= MSG_REPLY && message->type < MSG_HELLO;
}

static bool worth_lending(const struct node *node, const coord_value *value) {
  return node->driver->shares_devices && !node->hub && !node->agent && node->uplink &&
         node->uplink->shared && value_far_bytes(value) >= WORTH_LENDING;
}

static bool can_lend(struct node *node, const struct message *message) {
  const struct link *link = node_link(node, message->to);
  bool to_worker = message->to != HUB_ID && message->to != agent_of(host_of(message->to));
  return link && link->shared && to_worker && for_endpoint(message) &&
         !value_present(&message->value[2]) && worth_lending(node, &message->value[0]) &&
         !lender_was_refused(node, message->to);
}

/* The link to a peer over the network, if that should read the message from the GPU as it sends. */
static struct link *flowing_link(struct node *node, const struct message *message) {
  struct link *link = node_link(node, message->to);
  bool flows = link && !link->shared && node->driver->shares_devices && for_endpoint(message) &&
               value_far_bytes(&message->value[0]) >= WORTH_AN_OUTFLOW &&
               !value_is_far(&message->value[1]) && !value_is_far(&message->value[2]);
  return flows ? link : NULL;
}

coord_status loans_keep(struct node *node, coord_value *to, const coord_value *from) {
  if (from->blob)
    return value_keep(to, from);
  TRY(value_check(from));
  if (worth_lending(node, from)) {
    if (lender_snapshot(node, to, from) == COORD_OK)
      return COORD_OK;
    device_tally.fallbacks++;
  }
  return loan_stage(node, to, from);
}

static coord_status send_locally(struct node *node, const struct message *message) {
  TRY(letter_post(&node->loopback, message));
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    device_tally.sent[COORD_PATH_LOCAL] += value_far_bytes(&message->value[i]);
    device_tally.received[COORD_PATH_LOCAL] += value_far_bytes(&message->value[i]);
  }
  return COORD_OK;
}

coord_status loans_send(struct node *node, const struct message *message) {
  struct message sent = *message;
  coord_value kept[MESSAGE_VALUES] = {0};
  if (message->to == node->id && for_endpoint(message))
    return send_locally(node, message);
  struct link *link = flowing_link(node, message);
  if (link)
    return node->driver->send(node->driver, link, message);
  bool lending = can_lend(node, message);
  if (lending && lender_snapshot(node, &kept[0], &message->value[0]) != COORD_OK) {
    device_tally.fallbacks++;
    lending = false;
  }
  coord_status status = COORD_OK;
  for (int i = 0; i < MESSAGE_VALUES && status == COORD_OK; i++) {
    if (!value_is_far(&message->value[i]))
      continue;
    if (!value_present(&kept[i]))
      status = loan_stage(node, &kept[i], &message->value[i]);
    sent.value[i] = kept[i];
  }
  if (status == COORD_OK)
    status = lending ? lender_offer(node, &sent) : node_send(node, &sent);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    value_drop(&kept[i]);
  return status;
}

coord_status loans_receive(struct node *node, const struct message *message) {
  if (message->type == MSG_LOAN && !value_present(&message->value[2]) &&
      message->word[0] < LOAN_STAGED)
    return lender_receive(node, message);
  return borrower_receive(node, message);
}

void loans_unlinked(struct node *node, uint64_t peer) {
  lender_unlinked(node, peer);
  borrower_unlinked(node, peer);
}

void loans_free(struct node *node) {
  lender_free(node);
  borrower_free(node);
}
