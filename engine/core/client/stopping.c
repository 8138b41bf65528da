#include "core/client/stopping.h"

#include "core/client/outcomes.h"

void stopping_receive(coord_client *client, enum stop_phase phase) {
  struct list running;
  size_t writes = 0;
  client->stop = phase;
  if (phase == STOP_NONE) { /* `main` is to run again */
    client->steps = 0;
    client->told_to_stop = client->heeds = false;
  }
  if (phase != STOP_NOW)
    return;
  /* Withdrawing one may complete others, so each is put back before it is looked at. */
  list_take(&running, &client->running);
  for (coord_op *op; (op = LIST_POP(&running, coord_op, in_client));) {
    list_append(&client->running, &op->in_client);
    if (!operations[op->code].public.waits || op->steady)
      continue;
    if (op->async && op->object && effect_of(op) == COORD_EFFECT_WRITES && !writes++)
      client_report(client, "withdrawn", op->object->name);
    op_withdraw(op, COORD_STOPPED);
  }
}

bool stopping_heed(coord_client *client) {
  if (!client->heeds && !client_is_guest(client))
    client_report(client, "heeds", NULL);
  client->heeds = true;
  client->steps += client->stop == STOP_NONE;
  return client->stop != STOP_NONE;
}

static void answer(coord_op *op, bool stop) {
  coord_client *client = op->client;
  client->told_to_stop |= stop || client->stop == STOP_NOW;
  client->steps += !client->told_to_stop;
  op->result.word[RESULT] = client->told_to_stop;
  op_complete(op, COORD_OK);
}

static void answered(coord_op *call) {
  coord_item stop = {.boolean = true};
  if (call->status == COORD_OK)
    (void)reader_expect(&(coord_reader){&call->result.value[0], 0}, COORD_TYPE_BOOL, &stop);
  answer(call->parent, stop.boolean);
}

static void release_call(coord_op *op) {
  op_free(op->state);
}

static void withdraw(coord_op *op, coord_status status) {
  answer(op, true);
}

coord_status stopping_begin(coord_op *op) {
  coord_client *client = op->client;
  coord_value steps;
  struct draft draft;
  coord_op *call = NULL;
  if (client->stop != STOP_NOTICE || client->told_to_stop) {
    answer(op, true);
    return COORD_OK;
  }
  if (client->meets)
    client_report(client, "meets", NULL);
  value_begin(&steps, &draft);
  (void)coord_value_add_int(&steps, client->steps);
  coord_arg args[COORD_MAX_PARAMS] = {{true, .text = "main", strlen("main")},
                                      {true, .text = "coord.stopping", strlen("coord.stopping")},
                                      {true, .value = &steps}};
  coord_status status = op_start_child(client, OP_RPC_CALL, args, op, answered, &call);
  value_drop(&steps);
  TRY(status);
  op->state = call;
  op->release = release_call;
  op->withdraw = withdraw;
  return COORD_OK;
}
