#include "stage.h"

#include "core/bulk/refs.h"
#include "core/client/endpoint.h"
#include "core/hub/hub.h"
#include "core/node/channel/state.h"
#include "core/roles.h"

static int64_t now(struct driver *driver) {
  return ((struct stage *)driver)->now;
}

static coord_status connect(struct driver *driver, const char *address, struct link **link) {
  return FAIL(COORD_NOT_FOUND, "nothing listens there");
}

static bool answers(struct driver *driver, struct link *link, int64_t *round_trip) {
  return true;
}

static coord_status send(struct driver *driver, struct link *link, const struct message *message) {
  struct stage *stage = (struct stage *)driver;
  struct message kept;
  CHECK(!stage->closed[link - stage->links]);
  if (message->type == MSG_REPLY && message->object)
    stage->objects[stage->object_count++ % STAGE_OBJECTS] = message->object;
  TRY(message_keep(&kept, message));
  message_drop(&kept);
  return COORD_OK;
}

static void drain(struct driver *driver, struct link *link) {
}

static void take_callers(struct driver *driver) {
}

static void close_link(struct driver *driver, struct link *link, bool abrupt) {
  struct stage *stage = (struct stage *)driver;
  CHECK(!stage->closed[link - stage->links]);
  stage->closed[link - stage->links] = true;
}

static coord_status allocate(struct driver *driver, uint64_t size, bool shared,
                             struct blob **blob) {
  return blob_new(size, true, blob);
}

static coord_status open_storage(struct driver *driver, const char *path) {
  return FAIL(COORD_IO, "the stage has no disk");
}

static coord_status save(struct driver *driver, const char *key, size_t size,
                         const coord_value *value) {
  return open_storage(driver, key);
}

void stage_deliver(struct stage *stage, unsigned link, struct message *message) {
  if (link == STAGE_LINKS) {
    message->from = message->to = HUB_ID;
    CHECK(node_send(&stage->node, message) == COORD_OK);
  } else if (!stage->closed[link]) {
    stage->links[link].heard = true;
    node_receive(&stage->node, &stage->links[link], message);
  }
  stage_pass_time(stage, 0);
}

void stage_pass_time(struct stage *stage, int64_t nanoseconds) {
  stage->now += nanoseconds;
  timers_fire(&stage->node.timers, stage->now);
  while (node_work(&stage->node)) {
  }
}

uint64_t stage_peer(const struct stage *stage, unsigned link) {
  const struct link *own = link < STAGE_LINKS ? &stage->links[link] : NULL;
  return !own ? HUB_ID : own->channel ? own->channel->link.peer : own->peer;
}

static void ask(struct stage *stage, unsigned link, enum opcode code, const char *name,
                int64_t word) {
  struct message request = {.type = code, .to = HUB_ID, .word = {word}};
  request.from = stage_peer(stage, link);
  message_name(&request, name);
  stage_deliver(stage, link, &request);
}

void stage_open(struct stage *stage) {
  *stage = (struct stage){.driver = {.address = "",
                                     .now = now,
                                     .connect = connect,
                                     .redial = connect,
                                     .answers = answers,
                                     .take_callers = take_callers,
                                     .send = send,
                                     .drain = drain,
                                     .close = close_link,
                                     .allocate = allocate,
                                     .open_storage = open_storage,
                                     .save = save},
                          .node.driver = &stage->driver,
                          .now = 1};
  CHECK(node_open(&stage->node) == COORD_OK && hub_new(&stage->node, &object_refs) == COORD_OK);
  ask(stage, STAGE_LINKS, OP_WORKER_ATTACH, "main", 0);
  ask(stage, STAGE_LINKS, OP_CONTROL_GROUP, "a", 3);
  ask(stage, STAGE_LINKS, OP_CONTROL_GROUP, "ab", 12);
  ask(stage, STAGE_LINKS, OP_CONTROL_GROUP, "none", 0);
  for (unsigned link = 2; link < STAGE_LINKS; link++)
    stage_deliver(
        stage, link,
        &(struct message){.type = MSG_RESUME, .id = link, .word[RESUME_KIND] = RESUME_NEW});
  stage_deliver(stage, 3, &(struct message){.type = MSG_HELLO, .word = {ROLE_AGENT}});
  for (unsigned link = 0; link < 3; link++) {
    struct message hello = {.type = MSG_HELLO, .from = link == 2 ? agent_of(1) + 1 : 0};
    stage->links[link].shared = link != 2;
    stage_deliver(stage, link, &hello);
    ask(stage, link, OP_WORKER_ATTACH, (const char *[]){"a/0", "a/1", "a/2"}[link], 0);
    CHECK(!stage->closed[link]);
  }
}

void stage_close(struct stage *stage) {
  node_free(&stage->node);
}
