/* The receiving side of loans (loan.h): the blocks of others that are open here, and the messages
 * that wait for a copy.
 *
 * No stream is ever made to wait for another process's event, which would never come if that
 * process were killed. The event is looked at from a timer, and then so is the copy. */
#ifndef CORE_BORROWER_H
#define CORE_BORROWER_H

#include "core/loan.h"

/* Passes the message to the endpoint: now, or once those before it from its sender have been. */
coord_status borrower_receive(struct node *node, const struct message *message);

/* Whether a message has arrived that the endpoint is yet to be given. */
bool borrower_busy(const struct node *node);

void borrower_unlinked(struct node *node, uint64_t peer);
void borrower_free(struct node *node);

#endif
