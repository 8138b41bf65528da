#include "core/hub/events.h"

#include <assert.h>

enum { MOST_UNREAD = 4096 };

static const char paced = 'p';

coord_status events_post(struct hub *hub, const struct message *event) {
  TRY(owned_message_append(&hub->events, event));
  hub->event_count++;
  hub_wake(hub, SCOPE_EVENT, NULL, 0);
  return COORD_OK;
}

void events_tell(struct hub *hub, const char *kind, int64_t subject, int64_t a, int64_t b,
                 const char *text) {
  struct message event = {.word = {[EVENT_SUBJECT] = subject, [EVENT_A] = a, [EVENT_B] = b}};
  struct draft draft;
  message_name(&event, kind);
  value_begin(&event.value[0], &draft);
  if (value_add_text(&event.value[0], text) != COORD_OK || events_post(hub, &event) != COORD_OK)
    hub->node->broken = true;
  value_drop(&event.value[0]);
}

coord_status events_pace(struct request *request) {
  if (request->hub->event_count < MOST_UNREAD || request->message.flags & FLAG_QUIET)
    return COORD_OK;
  request->committed = true;
  return request_wait(request, SCOPE_EVENT, &paced, 1);
}

coord_status events_next(struct request *request) {
  struct hub *hub = request->hub;
  struct owned_message *event = LIST_HEAD_OF(&hub->events, struct owned_message, node);
  assert(!event == !hub->event_count);
  if (!event)
    return request_wait(request, SCOPE_EVENT, NULL, 0);
  if (--hub->event_count == MOST_UNREAD / 2)
    hub_wake(hub, SCOPE_EVENT, &paced, 1);
  if (event->message.word[EVENT_CREDIT]) {
    struct message credit = {.type = MSG_CREDIT,
                             .to = event->message.from,
                             .word = {[CREDIT_BYTES] = event->message.word[EVENT_CREDIT]}};
    node_tell(hub->node, &credit);
  }
  reply_with_owned(hub, event);
  return COORD_OK;
}
