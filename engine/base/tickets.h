/* Tickets: numbers that stand for pointers in messages. A ticket is positive, and is never valid
 * again once it is withdrawn, so a late or forged one finds nothing. */
#ifndef BASE_TICKETS_H
#define BASE_TICKETS_H

#include <coord/status.h>

struct tickets {
  struct ticket_slot *slots;
  uint32_t used, capacity;
  uint32_t vacant; /* the first free slot plus one; 0 if there is none */
};

coord_status tickets_issue(struct tickets *tickets, void *pointer, uint64_t *ticket);
void *tickets_find(const struct tickets *tickets, uint64_t ticket);
void tickets_withdraw(struct tickets *tickets, uint64_t ticket);
void tickets_free(struct tickets *tickets);

#endif
