/* The sending side of loans (loan.h): a node's exportable blocks, and who has them.
 *
 * A block is *idle* when no snapshot lies in it. Idle blocks are used again, so that borrowers find
 * their handles open already. One that stays idle is *retired*, and is freed once every borrower
 * that it was offered to has closed it or gone. */
#ifndef CORE_LENDER_H
#define CORE_LENDER_H

#include "core/loan.h"

/* Keeps a far value as a bundle in one of the node's blocks. */
coord_status lender_snapshot(struct node *node, coord_value *to, const coord_value *from);

/* Sends the offer for a message whose value[0] is such a snapshot. */
coord_status lender_offer(struct node *node, const struct message *message);

/* Whether the peer has refused a loan lately. */
bool lender_was_refused(struct node *node, uint64_t peer);

/* Whether the peer has yet to return a loan. */
bool lender_awaits(struct node *node, uint64_t peer);

coord_status lender_receive(struct node *node, const struct message *message);
void lender_unlinked(struct node *node, uint64_t peer);
void lender_free(struct node *node);

#endif
