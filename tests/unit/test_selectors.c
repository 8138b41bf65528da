/* Selectors and globs. */
#include "rig.h"

#include "api/api.h"
#include "core/hub/selector.h"

#include <stdlib.h>

static char chosen[256];

static coord_status choose(const char *selector) {
  struct workers workers = {0};
  coord_value *value = number(0);
  coord_value_clear(value);
  selector_write(value, selector);
  coord_status status = selector_resolve(coordinator->endpoint->node->hub, value, &workers);
  workers_text(&workers, chosen, sizeof chosen);
  free(workers.at);
  return status;
}

#define CHOOSES(selector, names)                                                                   \
  do {                                                                                             \
    OK(choose(selector));                                                                          \
    assert_string_equal(chosen, names);                                                            \
  } while (0)

static void resize(const char *group, int64_t size) {
  OK(roster_resize(coordinator->endpoint->node->hub, group, strlen(group), size));
}

STAGED(selectors_choose_each_worker_once_and_in_order, .hosts = 1) {
  resize("roll", 2);
  resize("rollout", 1);
  resize("learner", 11);
  CHOOSES("roll", "roll/0, roll/1");
  CHOOSES("roll*", "roll/0, roll/1, rollout/0");
  CHOOSES("roll*/0", "roll/0, rollout/0");
  CHOOSES("learner/1*", "learner/1, learner/10");
  CHOOSES("roll/1,main,roll", "roll/1, main, roll/0");
  CHOOSES("nobody*", "");
  CHOOSES("r?ll/?", "roll/0, roll/1");
  CHOOSES("[r]oll*", "");
  CHOOSES("\\roll*", "");
  resize("roll", 1);
  CHOOSES("roll/*", "roll/0");
  OK(choose("learner"));
  assert_non_null(strstr(chosen, "learner/7 and 3 more"));
}

STAGED(a_name_that_the_run_lacks_is_refused_with_those_it_has, .hosts = 1) {
  struct workers workers = {0};
  resize("actor", 2);
  FAILS(choose("actors"), COORD_NOT_FOUND, "the groups are: actor");
  FAILS(choose("actor/2"), COORD_NOT_FOUND, "has 2, from rank 0");
  FAILS(selector_resolve(coordinator->endpoint->node->hub, number(3), &workers), COORD_INVALID,
        "an integer");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(selectors_choose_each_worker_once_and_in_order),
      cmocka_unit_test(a_name_that_the_run_lacks_is_refused_with_those_it_has),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
