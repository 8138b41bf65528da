/* What a push does to a server's rows. */
#ifndef CORE_PRIMITIVES_PARAMS_UPDATE_H
#define CORE_PRIMITIVES_PARAMS_UPDATE_H

#include "core/primitives/params/shard.h"
#include "core/primitives/params/wire.h"

enum update { UPDATE_ADD, UPDATE_ASSIGN, UPDATE_SGD, UPDATE_ADAM, UPDATE_FUNCTION, UPDATES };

struct rule {
  enum update update;
  double lr, beta1, beta2, eps;
};

/* The arguments of OP_PARAMS_SERVE. */
enum { ARG_UPDATE, ARG_LR, ARG_BETA1, ARG_BETA2, ARG_EPS, ARG_FRESH };

coord_status rule_read(const coord_arg *args, coord_dtype dtype, struct rule *rule);

/* A row of moments is a count of steps, then Adam's two moments for each element in turn. */
static inline struct layout section_layout(struct layout table, enum section section) {
  if (section == SECTION_VALUES)
    return table;
  return (struct layout){table.dtype == COORD_F64 ? COORD_F64 : COORD_F32,
                         table.width ? 2 * table.width + 1 : 0};
}

static inline int section_parts(enum section section) {
  return section == SECTION_VALUES ? WITH_BOTH : WITH_BOTH | WITH_MOMENTS;
}

/* For any update but the user's function. */
coord_status rule_apply(const struct rule *rule, struct shard shards[SECTIONS],
                        const struct rows *rows);

/* For the user's function: each key once, with what is stored for it and what was pushed. Ragged
 * rows are filled out with zeros to the longer of the two. The caller drops both. */
coord_status rows_pair(const struct shard *shard, const struct rows *rows, struct rowset *stored,
                       struct rowset *pushed);

#endif
