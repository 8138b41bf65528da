/* The module `coord.tracks`: the points of metrics, of which a run may have millions. A track holds
 * one worker's points of one metric. types/tracks.lua describes each function. */
#include "binding.h"

#include <assert.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define TRACK "coord.track"
enum { MOST_BINS = 4096 };
enum axis { STEP, TIME };

/* One finite value or, after thinning, several consecutive ones. */
struct point {
  double at[2]; /* by axis; the step may be NaN */
  double sum, least, most, count;
};

struct track {
  struct point *points;
  size_t size, room;
  double stride; /* how many values go into a point */
  double value, at[2];
  lua_Integer values, not_finite;
};

static void merge(struct point *into, const struct point *next) {
  into->sum += next->sum;
  into->least = next->least < into->least ? next->least : into->least;
  into->most = next->most > into->most ? next->most : into->most;
  into->count += next->count;
}

static void add(lua_State *L, struct track *track, double value, double step, double time) {
  struct point point = {{isfinite(step) ? step : NAN, time}, value, value, value, 1};
  track->value = value;
  memcpy(track->at, point.at, sizeof track->at);
  track->values++;
  if (!isfinite(value)) {
    track->not_finite++;
    return;
  }
  if (track->size && track->points[track->size - 1].count < track->stride) {
    merge(&track->points[track->size - 1], &point);
    return;
  }
  if (track->size == track->room) {
    size_t room = track->room * 2 + 4;
    struct point *points = realloc(track->points, room * sizeof *points);
    if (!points)
      binding_raise(L, COORD_LIMIT, "out of memory");
    track->points = points;
    track->room = room;
  }
  assert(track->size < track->room);
  track->points[track->size++] = point;
}

static int new_track(lua_State *L) {
  *(struct track *)lua_newuserdatauv(L, sizeof(struct track), 0) = (struct track){.stride = 1};
  luaL_setmetatable(L, TRACK);
  return 1;
}

static int free_track(lua_State *L) {
  struct track *track = luaL_checkudata(L, 1, TRACK);
  free(track->points);
  *track = (struct track){.stride = 1};
  return 0;
}

static int add_value(lua_State *L) {
  add(L, luaL_checkudata(L, 1, TRACK), luaL_checknumber(L, 2), luaL_optnumber(L, 3, NAN),
      luaL_checknumber(L, 4));
  return 0;
}

static int last(lua_State *L) {
  const struct track *track = luaL_checkudata(L, 1, TRACK);
  lua_pushnumber(L, track->value);
  if (isnan(track->at[STEP]))
    lua_pushnil(L);
  else
    lua_pushnumber(L, track->at[STEP]);
  lua_pushnumber(L, track->at[TIME]);
  return 3;
}

static int counts(lua_State *L) {
  const struct track *track = luaL_checkudata(L, 1, TRACK);
  lua_pushinteger(L, track->values);
  lua_pushinteger(L, track->not_finite);
  lua_pushinteger(L, (lua_Integer)track->size);
  return 3;
}

static int thin(lua_State *L) {
  struct track *track = luaL_checkudata(L, 1, TRACK);
  for (size_t i = 0; i < track->size; i++)
    if (i % 2)
      merge(&track->points[i / 2], &track->points[i]);
    else
      track->points[i / 2] = track->points[i];
  track->size = (track->size + 1) / 2;
  track->stride *= 2;
  return 0;
}

/* These parse a line in exactly the form that coord writes. Each moves `*at` past what it reads.
 * The line ends with a newline, beyond which none of them reads. */

static bool read_word(const char **at, const char *word) {
  const char *next = *at;
  while (*word && *next == *word)
    next++, word++;
  *at = *word ? *at : next;
  return !*word;
}

static bool read_text(const char **at, const char **text, size_t *size) {
  *text = *at;
  while (**at != '"' && **at != '\\' && **at != '\n')
    ++*at;
  *size = (size_t)(*at - *text);
  return **at == '"';
}

static bool read_number(const char **at, locale_t locale, double *number) {
  const char *digit = *at + (**at == '-'); /* strtod would also skip a newline, or take "inf" */
  if (*digit < '0' || *digit > '9')
    return false;
  *number = strtod_l(*at, (char **)at, locale);
  return true;
}

/* Adds a line's point to the tracks at index 2, unless the line is in any way unusual. */
static bool scan_line(lua_State *L, const char *at, locale_t locale) {
  const char *names[2];
  size_t sizes[2];
  double step = NAN;
  double time = 0;
  double value = 0;
  if (!read_word(&at, "{\"format\":1,\"name\":\"") || !read_text(&at, &names[0], &sizes[0]) ||
      !read_word(&at, "\"") || (read_word(&at, ",\"step\":") && !read_number(&at, locale, &step)) ||
      !read_word(&at, ",\"time\":") || !read_number(&at, locale, &time) ||
      !read_word(&at, ",\"value\":") || !read_number(&at, locale, &value) ||
      !read_word(&at, ",\"worker\":\"") || !read_text(&at, &names[1], &sizes[1]) ||
      !(read_word(&at, "\"}\n") || read_word(&at, "\"}\r\n")))
    return false;
  lua_pushlstring(L, names[0], sizes[0]);
  if (lua_rawget(L, 2) != LUA_TTABLE)
    return false;
  lua_pushlstring(L, names[1], sizes[1]);
  if (lua_rawget(L, -2) != LUA_TUSERDATA)
    return false;
  add(L, lua_touserdata(L, -1), value, step, time);
  return true;
}

static int scan(lua_State *L) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, 1, &size);
  size_t skipped = (size_t)luaL_optinteger(L, 4, 0);
  luaL_argcheck(L, skipped <= size, 4, "out of range");
  const char *at = text + skipped;
  luaL_checktype(L, 2, LUA_TTABLE);
  /* The application's locale may have a decimal comma. "C" is static, and need not be freed. */
  locale_t locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  for (const char *end; (end = memchr(at, '\n', size - (size_t)(at - text))); at = end + 1) {
    lua_settop(L, 3);
    if (!scan_line(L, at, locale)) {
      lua_pushvalue(L, 3);
      lua_pushlstring(L, at, (size_t)(end - at));
      lua_call(L, 1, 0);
    }
  }
  lua_pushlstring(L, at, size - (size_t)(at - text));
  return 1;
}

static enum axis axis_at(lua_State *L, int index) {
  return luaL_checkoption(L, index, NULL, (const char *const[]){"step", "time", NULL});
}

/* Item `i` of the list at index 1, which keeps it alive. NULL past the end. */
static const struct track *track_in_list(lua_State *L, lua_Integer i) {
  const struct track *track = lua_geti(L, 1, i) == LUA_TNIL ? NULL : luaL_checkudata(L, -1, TRACK);
  lua_pop(L, 1);
  return track;
}

static int extent(lua_State *L) {
  enum axis axis = axis_at(L, 2);
  double from = INFINITY;
  double to = -INFINITY;
  const struct track *track = NULL;
  for (lua_Integer i = 1; (track = track_in_list(L, i)); i++)
    for (size_t p = 0; p < track->size; p++) {
      double x = track->points[p].at[axis];
      from = x < from ? x : from;
      to = x > to ? x : to;
    }
  lua_pushnumber(L, from);
  lua_pushnumber(L, to);
  return from <= to ? 2 : 0;
}

static void push_bin(lua_State *L, const struct point *bin) {
  const double fields[] = {bin->at[0], bin->least, bin->sum / bin->count, bin->most};
  lua_createtable(L, 4, 0);
  for (int i = 0; i < 4; i++) {
    lua_pushnumber(L, fields[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

static int bins(lua_State *L) {
  enum axis axis = axis_at(L, 2);
  double from = luaL_checknumber(L, 3);
  double to = luaL_checknumber(L, 4);
  lua_Integer count = luaL_checkinteger(L, 5);
  luaL_argcheck(L, count > 0 && count <= MOST_BINS, 5, "out of range");
  struct point *all = lua_newuserdatauv(L, (size_t)count * sizeof *all, 0);
  memset(all, 0, (size_t)count * sizeof *all);
  double scale = (double)count / (to - from);
  const struct track *track = NULL;
  for (lua_Integer i = 1; (track = track_in_list(L, i)); i++)
    for (size_t p = 0; p < track->size; p++) {
      const struct point *point = &track->points[p];
      double x = point->at[axis];
      double place = (x - from) * scale;
      if (!(x >= from && x <= to))
        continue;
      struct point *bin = &all[place < (double)count ? (lua_Integer)place : count - 1];
      double first = bin->count && bin->at[0] < x ? bin->at[0] : x;
      if (bin->count)
        merge(bin, point);
      else
        *bin = *point;
      bin->at[0] = first;
    }
  lua_newtable(L);
  for (lua_Integer i = 0; i < count; i++)
    if (all[i].count) {
      push_bin(L, &all[i]);
      lua_rawseti(L, -2, i + 1);
    }
  return 1;
}

int binding_open_tracks(lua_State *L) {
  static const luaL_Reg methods[] = {{"add", add_value}, {"last", last},       {"counts", counts},
                                     {"thin", thin},     {"__gc", free_track}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"new", new_track}, {"scan", scan}, {"extent", extent}, {"bins", bins}, {NULL, NULL}};
  binding_define_class(L, TRACK, methods);
  luaL_newlib(L, functions);
  return 1;
}
