/* A member's side of an elastic team, for ../team.c. See membership.h. */
#ifndef CORE_PRIMITIVES_TEAM_ELASTIC_CLIENT_H
#define CORE_PRIMITIVES_TEAM_ELASTIC_CLIENT_H

#include "core/primitives/team/member.h"

/* Checks the options of an open. */
coord_status elastic_check_open(struct message *request);

/* Starts one of the operations that only an elastic team has. */
coord_status elastic_operate(coord_op *op, const coord_arg *args);

/* For a collective, a send or a recv. If the step has failed, this completes the operation. */
coord_status elastic_admit(coord_op *op);

void elastic_leave(coord_op *op);
void elastic_free_handle(coord_object *object);

#endif
