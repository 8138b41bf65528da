#include "base/tickets.h"

#include "base/bytes.h"
#include "base/error.h"

#include <assert.h>
#include <stdlib.h>

/* A ticket has the slot's index in its low bits, and the count of the slot's uses above them. */
enum { INDEX_BITS = 26, INDEX_MASK = (1 << INDEX_BITS) - 1 };

struct ticket_slot {
  void *pointer;
  uint64_t ticket;
  uint32_t next_vacant;
};

coord_status tickets_issue(struct tickets *tickets, void *pointer, uint64_t *ticket) {
  assert(pointer);
  struct ticket_slot *slot = NULL;
  if (tickets->vacant) {
    slot = &tickets->slots[tickets->vacant - 1];
    assert(!slot->pointer);
    tickets->vacant = slot->next_vacant;
  } else {
    if (tickets->used > INDEX_MASK)
      return FAIL(COORD_LIMIT, "more than %d operations are in flight", INDEX_MASK);
    TRY(ARRAY_RESERVE(tickets->slots, tickets->capacity, tickets->used + 1));
    slot = &tickets->slots[tickets->used];
    slot->ticket = tickets->used++;
  }
  slot->pointer = pointer;
  slot->ticket += UINT64_C(1) << INDEX_BITS;
  *ticket = slot->ticket;
  return COORD_OK;
}

void *tickets_find(const struct tickets *tickets, uint64_t ticket) {
  uint32_t index = ticket & INDEX_MASK;
  if (index >= tickets->used || tickets->slots[index].ticket != ticket)
    return NULL;
  return tickets->slots[index].pointer;
}

void tickets_withdraw(struct tickets *tickets, uint64_t ticket) {
  if (!tickets_find(tickets, ticket))
    return;
  uint32_t index = ticket & INDEX_MASK;
  tickets->slots[index].pointer = NULL;
  tickets->slots[index].next_vacant = tickets->vacant;
  tickets->vacant = index + 1;
}

void tickets_free(struct tickets *tickets) {
  free(tickets->slots);
  *tickets = (struct tickets){0};
}
