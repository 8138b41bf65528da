/* The part of `coord.sys` for commands that watch a run: waiting for descriptors with no engine,
 * and the terminal on standard input and output. */
#include "sys.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 16 };

static int await_readable(lua_State *L) {
  struct pollfd watched[MOST_DESCRIPTORS];
  luaL_checktype(L, 1, LUA_TTABLE);
  size_t count = lua_rawlen(L, 1);
  lua_Number milliseconds = ceil(1000 * luaL_checknumber(L, 2));
  luaL_argcheck(L, count <= MOST_DESCRIPTORS, 1, "too many");
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, 1, (lua_Integer)i + 1);
    watched[i] = (struct pollfd){(int)luaL_checkinteger(L, -1), POLLIN, 0};
  }
  int ready = poll(watched, count, (int)fmin(fmax(milliseconds, 0), INT_MAX));
  for (size_t i = 0; ready > 0 && i < count; i++) {
    if (watched[i].revents) {
      lua_pushinteger(L, watched[i].fd);
      return 1;
    }
  }
  return 0;
}

static int terminal_size(lua_State *L) {
  struct winsize size;
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || !size.ws_col || !size.ws_row)
    return 0;
  lua_pushinteger(L, size.ws_col);
  lua_pushinteger(L, size.ws_row);
  return 2;
}

static int take_keys(lua_State *L) {
  struct termios before;
  if (tcgetattr(STDIN_FILENO, &before) != 0)
    return luaL_fileresult(L, 0, NULL);
  struct termios raw = before;
  raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
  raw.c_cc[VMIN] = 1;
  raw.c_cc[VTIME] = 0;
  if (tcsetattr(STDIN_FILENO, TCSANOW, &raw) != 0)
    return luaL_fileresult(L, 0, NULL);
  lua_pushlstring(L, (const char *)&before, sizeof before);
  return 1;
}

static int release_keys(lua_State *L) {
  size_t size = 0;
  const void *before = luaL_checklstring(L, 1, &size);
  luaL_argcheck(L, size == sizeof(struct termios), 1, "not from take_keys");
  return luaL_fileresult(L, tcsetattr(STDIN_FILENO, TCSAFLUSH, before) == 0, NULL);
}

static int in_background(lua_State *L) {
  pid_t foreground = tcgetpgrp(STDIN_FILENO);
  lua_pushboolean(L, foreground > 0 && foreground != getpgrp());
  return 1;
}

static int suspend(lua_State *L) {
  struct sigaction caught;
  sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &caught);
  (void)raise(SIGTSTP);
  sigaction(SIGTSTP, &caught, NULL);
  return 0;
}

const luaL_Reg sys_terminal_functions[] = {{"poll", await_readable},
                                           {"terminal_size", terminal_size},
                                           {"take_keys", take_keys},
                                           {"release_keys", release_keys},
                                           {"suspend", suspend},
                                           {"in_background", in_background},
                                           {NULL, NULL}};
