/* What a team's hub half (../hub.c) passes on if the team is elastic. */
#ifndef CORE_PRIMITIVES_TEAM_ELASTIC_HUB_H
#define CORE_PRIMITIVES_TEAM_ELASTIC_HUB_H

#include "core/primitives/team/epoch.h"

/* Reads the options of the open that makes a team, and makes it elastic if they say so. */
coord_status elastic_create(struct request *request);
coord_status elastic_join(struct request *request, uint32_t rank, uint32_t size);
void elastic_free(struct elastic *team);

/* Whether a request is about steps, and not about a call in one. */
bool is_about_steps(const struct message *request);

/* For those that are. */
coord_status elastic_handle(struct request *request);
void elastic_withdraw(struct request *request);
coord_status elastic_missing(struct request *request, struct workers *workers);
void elastic_describe(struct request *request, char *text, size_t size);

/* For any request: whether `step_timeout` is going to drop a member that it waits for. */
bool elastic_is_timed(struct request *request);

/* For those that are not: the member is alive, and its call may be waiting. */
void elastic_hear(struct request *request);

#endif
