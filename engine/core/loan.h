/* How a value with tensors on a GPU gets to another node.
 *
 * To this node itself it goes as a bundle (tensor/bundle.h). To a peer over TLS it flows
 * (tensor/outflow.h). To the hub, or if it is small, it is staged. To another process of the host
 * it is a *loan*: the lender takes its snapshot in a block that can be exported, and sends an offer
 * at once; the borrower waits for the block's event, copies it to memory of its own, and returns
 * it. Neither ever blocks for the other.
 *
 *     lender                          borrower
 *     offer                    ->
 *                              <-     RETURNED, or REFUSED if it cannot use the block
 *     STAGED, after a refusal  ->
 *     FORGET, of an idle block ->
 *                              <-     FORGOTTEN: it has closed the block, which can now be freed
 *
 * What follows an offer on its link waits for it, so order is kept. A lender stays until its loans
 * are back; if it is killed, they and all behind them are lost with its link.
 *
 * An offer is the message itself with the type MSG_LOAN, the bundle's rest as value[0], and as
 * value[2] a list of a `struct offer` and the layout, both as bytes. The others have no value[2];
 * their word[0] is an `enum loan_word`, and word[1] the loan or the block. */
#ifndef CORE_LOAN_H
#define CORE_LOAN_H

#include "core/node.h"
#include "tensor/plugin.h"

/* Below this, one copy to the host costs less than a loan's events and messages. */
enum { WORTH_LENDING = 64 << 10 };

enum loan_word { LOAN_RETURNED, LOAN_REFUSED, LOAN_FORGOTTEN, LOAN_STAGED, LOAN_FORGET };

struct offer {
  uint64_t type; /* the message's own */
  uint64_t loan, block, block_size, size;
  char uuid[UUID_BYTES];
  struct handle memory, event;
};

static inline bool message_is_far(const struct message *message) {
  return value_is_far(&message->value[0]) || value_is_far(&message->value[1]) ||
         value_is_far(&message->value[2]);
}

/* `node_send` and `node_keep`, for what is far. */
coord_status loans_send(struct node *node, const struct message *message);
coord_status loans_keep(struct node *node, coord_value *to, const coord_value *from);

/* Takes a message for the endpoint, if it is a MSG_LOAN or the node has a borrower. */
coord_status loans_receive(struct node *node, const struct message *message);

void loans_unlinked(struct node *node, uint64_t peer);
void loans_free(struct node *node);

/* For the lender and the borrower. */

/* Packs a value in host memory that a link can pass on. */
coord_status loan_stage(struct node *node, coord_value *to, const coord_value *from);

/* word[2] of LOAN_RETURNED is the coord_path that it took. */
void loan_tell(struct node *node, uint64_t peer, enum loan_word word, uint64_t subject,
               int64_t detail);

#endif
