/* The one table of primitives. A new one needs its operations in wire/operations.c, its two halves,
 * and a row here. */
#include "core/client/client.h"
#include "core/hub/request.h"

extern const struct handlers object_handlers, worker_handlers, control_handlers, barrier_handlers,
    flags_handlers, counters_handlers, buffer_handlers, queue_handlers, store_handlers,
    watch_handlers, params_handlers, gossip_handlers, team_handlers;

extern const struct client_handlers worker_client, barrier_client, flags_client, buffer_client,
    queue_client, rpc_client, params_client, gossip_client, team_client;

/* For a primitive whose operations never reach the hub, and for one whose clients only ask it. */
static const struct handlers no_hub;
static const struct client_handlers only_asks;

const struct primitive primitives[FAMILY_COUNT] = {
    [FAMILY_OBJECT] = {&object_handlers, &only_asks},
    [FAMILY_WORKER] = {&worker_handlers, &worker_client},
    [FAMILY_CONTROL] = {&control_handlers, &only_asks},
    [FAMILY_BARRIER] = {&barrier_handlers, &barrier_client},
    [FAMILY_FLAGS] = {&flags_handlers, &flags_client},
    [FAMILY_COUNTERS] = {&counters_handlers, &only_asks},
    [FAMILY_BUFFER] = {&buffer_handlers, &buffer_client},
    [FAMILY_QUEUE] = {&queue_handlers, &queue_client},
    [FAMILY_STORE] = {&store_handlers, &only_asks},
    [FAMILY_WATCH] = {&watch_handlers, &only_asks},
    [FAMILY_RPC] = {&no_hub, &rpc_client},
    [FAMILY_PARAMS] = {&params_handlers, &params_client},
    [FAMILY_GOSSIP] = {&gossip_handlers, &gossip_client},
    [FAMILY_TEAM] = {&team_handlers, &team_client},
};

const enum family message_families[MSG_COUNT] = {
    [MSG_CALL] = FAMILY_RPC,      [MSG_UNCALL] = FAMILY_RPC,      [MSG_PARAMS] = FAMILY_PARAMS,
    [MSG_MEMBER] = FAMILY_GOSSIP, [MSG_GOSSIP] = FAMILY_GOSSIP,   [MSG_READ] = FAMILY_GOSSIP,
    [MSG_RETURN] = FAMILY_GOSSIP, [MSG_TOPOLOGY] = FAMILY_GOSSIP, [MSG_TEAM] = FAMILY_TEAM,
};
