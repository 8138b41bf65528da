/* Selectors. Any value can be resolved without harm and chooses nobody twice, and a text chooses
 * exactly those that the C library's fnmatch does. */
#include "core/hub/selector.h"
#include "stage.h"

#include <fnmatch.h>
#include <stdlib.h>

static void check_text(struct hub *hub, const char *text, coord_status status,
                       const struct workers *chosen) {
  bool glob = strpbrk(text, "*?") != NULL;
  bool known = glob || !strcmp(text, "none");
  uint32_t count = 0;
  for (uint32_t id = 0; id < hub->roster->by_id.count; id++) {
    const struct worker *worker = hub->roster->by_id.at[id];
    const char *name = worker->group && !strchr(text, '/') ? worker->group->name : worker->name;
    if ((worker->group || !glob) && fnmatch(text, name, FNM_NOESCAPE) == 0) {
      CHECK(count < chosen->count && chosen->at[count++] == worker);
      known = true;
    }
  }
  CHECK(count == chosen->count && status == (known ? COORD_OK : COORD_NOT_FOUND));
}

static void resolve(struct hub *hub, const coord_value *selector) {
  struct workers chosen = {0};
  struct worker *one = NULL;
  coord_item item;
  char names[24];
  coord_status status = selector_resolve(hub, selector, &chosen);
  for (uint32_t i = 0; i < chosen.count; i++)
    for (uint32_t j = 0; j < i; j++)
      CHECK(chosen.at[i] != chosen.at[j]);
  workers_text(&chosen, names, sizeof names);
  if (reader_expect(&(coord_reader){selector, 0}, COORD_TYPE_STRING, &item) == COORD_OK) {
    char *text = text_copy(item.data, item.size);
    CHECK(text);
    if (strlen(text) == item.size && !strchr(text, '['))
      check_text(hub, text, status, &chosen);
    if (selector_one(hub, item.data, item.size, &one) == COORD_OK)
      CHECK(chosen.count == 1 && chosen.at[0] == one);
    free(text);
  }
  free(chosen.at);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static struct stage stage;
  struct input input = {data, size};
  coord_value selector;
  struct draft draft;
  if (!stage.node.hub)
    stage_open(&stage);
  uint8_t form = input_byte(&input) % 3;
  value_begin(&selector, &draft);
  if (form == 0)
    (void)coord_value_add_string(&selector, (const char *)input.at, input.left);
  else if (form == 1)
    input_value(&input, &selector);
  else
    selector = value_in(exact_copy(input.at, input.left));
  resolve(stage.node.hub, &selector);
  value_drop(&selector);
  return 0;
}
