/* A fetch that waits for no other costs a twentieth of a miss, or less. So a process that goes to
 * sleep notes what it will need, and all of that is fetched together when it wakes. */
#include "core/client/endpoint.h"
#include "sim/sim.h"

enum { CROWD = 200, LINE = 64, ENGINE_BYTES = 20 * LINE, TABLE_BYTES = 8 * LINE };
enum { STACK_BELOW = 24 * LINE, STACK_ABOVE = 16 * LINE, FIBER_BYTES = 4 * LINE };

static bool note(struct needs *needs, const void *start, size_t size) {
  if (start && needs->count < COUNT_OF(needs->starts)) {
    needs->starts[needs->count] = start;
    needs->sizes[needs->count++] = (uint16_t)size;
  }
  return needs->count < COUNT_OF(needs->starts);
}

static void note_worker(struct needs *needs, const struct endpoint *endpoint) {
  const coord_client *client = LIST_HEAD_OF(&endpoint->all_clients, coord_client, in_endpoint);
  if (!client || list_empty(&client->running))
    return;
  const coord_op *op = CONTAINER(client->running.prev, coord_op, in_client);
  note(needs, endpoint->tickets.slots, (size_t)2 * LINE);
  note(needs, op, sizeof *op);
  note(needs, op->object, sizeof *op->object);
}

void warmth_note(struct sim_node *self) {
  const struct node *node = self->node;
  struct needs *needs = &self->process->needs;
  needs->count = 0;
  if (self->sim->living <= CROWD || node->hub)
    return;
  note(needs, (const char *)__builtin_frame_address(0) - STACK_BELOW, STACK_BELOW + STACK_ABOVE);
  note(needs, self->process->fiber, FIBER_BYTES);
  note(needs, node, ENGINE_BYTES);
  note(needs, node->endpoint, sizeof *node->endpoint);
  LIST_EACH (coord_client, client, &node->endpoint->all_clients, in_endpoint) {
    bool room = note(needs, client, sizeof *client);
    LIST_EACH (coord_op, op, &client->running, in_client)
      if (!(room = room && note(needs, op, offsetof(coord_op, result))))
        break;
    break;
  }
  if (node->agent && node->peers.head) {
    note(needs, node->peers.head->hh.tbl, LINE);
    note(needs, node->peers.head->hh.tbl->buckets, TABLE_BYTES);
    note(needs, node->batch, TABLE_BYTES);
  } else {
    note_worker(needs, node->endpoint);
  }
  LIST_EACH (struct sim_link, link, &self->links, in_owner) {
    if (link->link.peer)
      note(needs, CONTAINER(link->link.in_peer.next, struct peer, links), sizeof(struct peer));
    note(needs, link, sizeof *link);
    if (!note(needs, link->other, sizeof *link))
      break;
  }
}

void warmth_fetch(const struct sim_process *process) {
  const struct needs *needs = &process->needs;
  if (!needs->count)
    return;
  for (uint32_t i = 0; i < needs->count; i++) /* so that their pages are looked up together */
    __builtin_prefetch(needs->starts[i]);
  if (process->program.warm && process->launch)
    process->program.warm(process->program.data);
  for (uint32_t i = 0; i < needs->count; i++)
    for (int offset = LINE; offset < needs->sizes[i] + LINE - 8; offset += LINE)
      __builtin_prefetch((const char *)needs->starts[i] + offset);
}
