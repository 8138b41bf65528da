#include "core/primitives/params/update.h"

#include "base/error.h"
#include "tensor/element.h"

#include <math.h>

static const char *const update_names[UPDATES] = {"add", "assign", "sgd", "adam", "function"};

static coord_status read_update(const coord_arg *name, enum update *update) {
  for (*update = UPDATE_ADD; name->given && *update < UPDATES; (*update)++)
    if (text_equals(name->text, name->size, update_names[*update]))
      return COORD_OK;
  if (!name->given)
    return COORD_OK;
  return FAIL(COORD_INVALID,
              "`update` is \"add\", \"assign\", \"sgd\", \"adam\" or a function, not \"%.*s\"",
              name->size < 80 ? (int)name->size : 80, name->text);
}

static double number_or(const coord_arg *arg, double fallback) {
  return arg->given ? arg->number : fallback;
}

coord_status rule_read(const coord_arg *args, coord_dtype dtype, struct rule *rule) {
  TRY(read_update(&args[ARG_UPDATE], &rule->update));
  const char *name = update_names[rule->update];
  bool adam = rule->update == UPDATE_ADAM;
  bool optimiser = adam || rule->update == UPDATE_SGD;
  for (int i = ARG_LR; i <= ARG_EPS; i++)
    if (args[i].given && !(i == ARG_LR ? optimiser : adam))
      return FAIL(COORD_INVALID, "update \"%s\" takes no `%s`", name,
                  operations[OP_PARAMS_SERVE].public.params[i].name);
  if (optimiser && !coord_dtype_is_float(dtype))
    return FAIL(COORD_INVALID, "update \"%s\" needs a table of floats, not of %s", name,
                coord_dtype_name(dtype));
  rule->lr = number_or(&args[ARG_LR], adam ? 0.001 : 0.01);
  rule->beta1 = number_or(&args[ARG_BETA1], 0.9);
  rule->beta2 = number_or(&args[ARG_BETA2], 0.999);
  rule->eps = number_or(&args[ARG_EPS], 1e-8);
  if (!(rule->lr >= 0 && rule->lr < INFINITY))
    return FAIL(COORD_INVALID, "`lr` is a finite number, 0 or more, not %g", rule->lr);
  if (!(rule->beta1 >= 0 && rule->beta1 < 1 && rule->beta2 >= 0 && rule->beta2 < 1))
    return FAIL(COORD_INVALID, "`beta1` and `beta2` are at least 0 and below 1, not %g and %g",
                rule->beta1, rule->beta2);
  if (!(rule->eps > 0 && rule->eps < INFINITY))
    return FAIL(COORD_INVALID, "`eps` is a finite number above 0, not %g", rule->eps);
  return COORD_OK;
}

/* Writes the keys that differ, in the order in which they first come. */
static coord_status find_distinct(const struct rows *rows, struct rows *distinct) {
  struct shard seen = shard_empty((struct layout){COORD_U8, 1});
  coord_status status = shard_reserve(&seen, rows->count);
  for (uint64_t i = 0; i < rows->count && status == COORD_OK; i++) {
    char *row = NULL;
    shard_look_ahead(&seen, rows, i);
    distinct->keys[seen.count] = rows->keys[i];
    status = shard_upsert(&seen, rows->keys[i], 1, &row);
  }
  distinct->count = seen.count;
  shard_clear(&seen);
  return status;
}

static coord_status sum_repeats(struct layout layout, const struct rows *rows,
                                const struct rows *distinct, struct rowset *summed) {
  struct shard sums = shard_empty(layout);
  coord_status status = shard_reserve(&sums, distinct->count);
  if (status == COORD_OK)
    status = shard_add(&sums, rows, 1);
  if (status == COORD_OK)
    status = shard_gather(&sums, distinct, NULL, summed);
  shard_clear(&sums);
  return status;
}

/* Gives a batch of values a copy of their keys. */
static coord_status add_keys(struct rowset *rowset, const struct rows *keys) {
  TRY(flat_new(NULL, COORD_U64, keys->count, &rowset->part[PART_KEYS], (void *)&rowset->rows.keys));
  row_copy((char *)rowset->rows.keys, (char *)keys->keys, keys->count * sizeof *keys->keys);
  return COORD_OK;
}

/* Each key once, in the order in which they first come, with the sum of its rows. */
static coord_status rows_coalesce(struct layout layout, const struct rows *rows,
                                  struct rowset *summed) {
  struct rowset distinct;
  coord_status status = rowset_new(NULL, layout, WITH_KEYS, rows->count, 0, &distinct);
  if (status == COORD_OK)
    status = find_distinct(rows, &distinct.rows);
  if (status == COORD_OK && distinct.rows.count == rows->count)
    status = rows_split(NULL, layout, rows, WITH_BOTH, 1, summed, NULL);
  else if (status == COORD_OK &&
           (status = sum_repeats(layout, rows, &distinct.rows, summed)) == COORD_OK)
    status = add_keys(summed, &distinct.rows);
  rowset_drop(&distinct);
  return status;
}

/* Lengthens each ragged row of `rowset` to that of `other`, if that is longer. */
static coord_status fill_out(struct layout layout, struct rowset *rowset,
                             const struct rows *other) {
  struct rowset old = *rowset;
  size_t unit = coord_dtype_size(layout.dtype);
  uint64_t elements = 0;
  for (uint64_t i = 0; i < other->count; i++)
    elements += (uint64_t)(old.rows.lengths[i] > other->lengths[i] ? old.rows : *other).lengths[i];
  coord_status status = rowset_new(NULL, layout, WITH_BOTH, other->count, elements, rowset);
  struct rows to = rowset->rows;
  for (uint64_t i = 0; i < other->count && status == COORD_OK; i++) {
    size_t had = (size_t)old.rows.lengths[i] * unit;
    to.keys[i] = old.rows.keys[i];
    to.lengths[i] = (old.rows.lengths[i] > other->lengths[i] ? old.rows : *other).lengths[i];
    memset(to.values, 0, (size_t)to.lengths[i] * unit);
    row_copy(to.values, old.rows.values, had);
    to.values += (size_t)to.lengths[i] * unit;
    old.rows.values += had;
  }
  rowset_drop(&old);
  return status;
}

coord_status rows_pair(const struct shard *shard, const struct rows *rows, struct rowset *stored,
                       struct rowset *pushed) {
  TRY(rows_coalesce(shard->layout, rows, pushed));
  TRY(shard_gather(shard, &pushed->rows, NULL, stored));
  TRY(add_keys(stored, &pushed->rows));
  if (shard->layout.width)
    return COORD_OK;
  TRY(fill_out(shard->layout, stored, &pushed->rows));
  return fill_out(shard->layout, pushed, &stored->rows);
}

SPECIALISED void set_float(coord_dtype dtype, char *data, uint64_t i, double value) {
  if (dtype == COORD_F64)
    memcpy(data + i * sizeof value, &value, sizeof value);
  else
    element_set_single(dtype, data, i, (float)value);
}

/* Each key counts its own steps, so one that is rarely seen is corrected as a new one is. */
SPECIALISED coord_status adam(coord_dtype dtype, coord_dtype state, const struct rule *rule,
                              struct shard shards[SECTIONS], struct rows rows) {
  double steps = 0;
  double first_bias = 0;
  double second_bias = 0;
  for (int section = 0; section < SECTIONS; section++)
    shard_prepare(&shards[section], &rows);
  for (uint64_t i = 0; i < rows.count; i++) {
    uint64_t length = row_length(shards[SECTION_VALUES].layout, &rows, i);
    char *row = NULL;
    char *moments = NULL;
    shard_look_ahead(&shards[SECTION_VALUES], &rows, i);
    shard_look_ahead(&shards[SECTION_MOMENTS], &rows, i);
    TRY(shard_upsert(&shards[SECTION_VALUES], rows.keys[i], length, &row));
    TRY(shard_upsert(&shards[SECTION_MOMENTS], rows.keys[i], 2 * length + 1, &moments));
    if (element_double(state, moments, 0) + 1 != steps) {
      steps = element_double(state, moments, 0) + 1;
      first_bias = 1 - pow(rule->beta1, steps);
      second_bias = 1 - pow(rule->beta2, steps);
    }
    set_float(state, moments, 0, steps);
    for (uint64_t j = 0; j < length; j++) {
      double gradient = element_double(dtype, rows.values, j);
      double first =
          rule->beta1 * element_double(state, moments, 2 * j + 1) + (1 - rule->beta1) * gradient;
      double second = rule->beta2 * element_double(state, moments, 2 * j + 2) +
                      (1 - rule->beta2) * gradient * gradient;
      double step = rule->lr * (first / first_bias) / (sqrt(second / second_bias) + rule->eps);
      set_float(state, moments, 2 * j + 1, first);
      set_float(state, moments, 2 * j + 2, second);
      set_float(dtype, row, j, element_double(dtype, row, j) - step);
    }
    rows.values += length * shards[SECTION_VALUES].unit;
  }
  return COORD_OK;
}

coord_status rule_apply(const struct rule *rule, struct shard shards[SECTIONS],
                        const struct rows *rows) {
  struct shard *values = &shards[SECTION_VALUES];
  struct rowset summed = {0};
  if (rule->update == UPDATE_ASSIGN)
    return shard_assign(values, rows);
  if (rule->update != UPDATE_ADAM)
    return shard_add(values, rows, rule->update == UPDATE_SGD ? -rule->lr : 1);
  coord_status status = rows_coalesce(values->layout, rows, &summed);
  if (status == COORD_OK && values->layout.dtype == COORD_F32)
    status = adam(COORD_F32, COORD_F32, rule, shards, summed.rows);
  else if (status == COORD_OK)
    status =
        adam(values->layout.dtype, shards[SECTION_MOMENTS].layout.dtype, rule, shards, summed.rows);
  rowset_drop(&summed);
  return status;
}
