#include "host.h"

#include <ctype.h>
#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_VALUES = 256 };

static char folder[PATH_MAX];
static coord_value *values[MOST_VALUES];
static int value_count;

int enter_folder(void **state) {
  const char *parent = getenv("TMPDIR");
  (void)snprintf(folder, sizeof folder, "%s/coord-host-XXXXXX", parent ? parent : "/tmp");
  return !mkdtemp(folder) || chdir(folder);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
  return remove(path);
}

int leave_folder(void **state) {
  for (; value_count; value_count--) {
    coord_value_free(values[value_count - 1]);
    values[value_count - 1] = NULL;
  }
  return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

coord_value **kept(void) {
  assert_true(value_count < MOST_VALUES);
  return &values[value_count++];
}

coord_engine *new_engine(void) {
  coord_engine *engine = NULL;
  OK(coord_engine_new(NULL, &engine));
  return engine;
}

coord_engine *start(const coord_lua_options *options) {
  coord_engine *engine = new_engine();
  OK(coord_lua_load(engine, NULL, options));
  return engine;
}

const coord_value *finish(coord_engine *engine, coord_status expected, const char *words) {
  coord_value **result = kept();
  FAILS(coord_engine_run(engine, result), expected, words);
  OK(coord_engine_free(engine));
  return *result;
}

coord_item item_at(const coord_value *value, const char *path) {
  coord_reader reader = {value, 0};
  coord_item item;
  for (char key[64]; *path; path += strlen(key) + (path[strlen(key)] == '.')) {
    (void)snprintf(key, sizeof key, "%.*s", (int)strcspn(path, "."), path);
    if (!isdigit((unsigned char)key[0])) {
      OK(coord_reader_find(&reader, key));
      continue;
    }
    OK(coord_reader_next(&reader, &item));
    assert_true(item.type == COORD_TYPE_LIST && strtoul(key, NULL, 10) < item.size);
    for (long skipped = strtol(key, NULL, 10); skipped; skipped--)
      OK(coord_reader_skip(&reader));
  }
  OK(coord_reader_next(&reader, &item));
  return item;
}

void assert_text_at(const coord_value *value, const char *path, const char *expected) {
  char text[512];
  coord_item item = item_at(value, path);
  assert_int_equal(item.type, COORD_TYPE_STRING);
  (void)snprintf(text, sizeof text, "%.*s", (int)item.size, item.data);
  assert_string_equal(text, expected);
}

const coord_value *integer(int64_t number) {
  coord_value **value = kept();
  OK(coord_value_new(value));
  OK(coord_value_add_int(*value, number));
  return *value;
}

static coord_status add_word(coord_value *value, const char *word) {
  if (!strcmp(word, "true"))
    return coord_value_add_bool(value, true);
  return isdigit((unsigned char)word[0]) ? coord_value_add_int(value, strtol(word, NULL, 10))
                                         : coord_value_add_string(value, word, strlen(word));
}

const coord_value *map_of(const char *key, ...) {
  const char *words[16] = {key};
  size_t count = 1;
  va_list rest;
  va_start(rest, key);
  while (count < 16 && (words[count] = va_arg(rest, const char *)))
    count++;
  va_end(rest);
  coord_value **value = kept();
  OK(coord_value_new(value));
  OK(coord_value_add_map(*value, count / 2));
  for (size_t i = 0; i < count; i++)
    OK(add_word(*value, words[i]));
  return *value;
}

int count_entries(const char *path) {
  int count = 0;
  DIR *entries = opendir(path);
  assert_non_null(entries);
  for (const struct dirent *entry; entries && (entry = readdir(entries));)
    count += entry->d_name[0] != '.';
  if (entries)
    closedir(entries);
  return count;
}
