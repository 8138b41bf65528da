/* The module `coord.sys`: the operating system's services that the scripts need and Lua lacks.
 * types/sys.lua describes each function. This file has those for files.
 *
 * A script waits for a descriptor through the engine, so no function here blocks. A failure returns
 * nil, a message and the errno, as `io.open` does. */
#include "sys.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static int descriptor_at(lua_State *L, int index) {
  return (int)luaL_checkinteger(L, index);
}

static int number_or_failure(lua_State *L, lua_Integer number, const char *subject) {
  if (number < 0)
    return luaL_fileresult(L, 0, subject);
  lua_pushinteger(L, number);
  return 1;
}

static int real_path(lua_State *L) {
  char resolved[PATH_MAX];
  const char *path = luaL_checkstring(L, 1);
  if (!realpath(path, resolved))
    return luaL_fileresult(L, 0, path);
  lua_pushstring(L, resolved);
  return 1;
}

static int make_folder(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  return luaL_fileresult(L, mkdir(path, (mode_t)luaL_optinteger(L, 2, 0777)) == 0, path);
}

/* A file system with no hard links can still rename without replacing. */
static int link_file(lua_State *L) {
  const char *from = luaL_checkstring(L, 1);
  const char *to = luaL_checkstring(L, 2);
  return luaL_fileresult(
      L, link(from, to) == 0 || renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0,
      NULL);
}

static const char *kind_of(mode_t mode) {
  if (S_ISDIR(mode))
    return "folder";
  return S_ISREG(mode) ? "file" : "other";
}

static int inspect(lua_State *L) {
  struct stat file;
  bool open = lua_isinteger(L, 1);
  const char *path = open ? NULL : luaL_checkstring(L, 1);
  if ((open ? fstat(descriptor_at(L, 1), &file) : stat(path, &file)) != 0)
    return luaL_fileresult(L, 0, path);
  lua_createtable(L, 0, 4);
  binding_set_integer(L, "mode", file.st_mode & 0777);
  binding_set_text(L, "kind", kind_of(file.st_mode));
  lua_pushfstring(L, "%I:%I", (lua_Integer)file.st_dev, (lua_Integer)file.st_ino);
  lua_setfield(L, -2, "identity");
  lua_pushboolean(L, open ? isatty(descriptor_at(L, 1)) : access(path, X_OK) == 0);
  lua_setfield(L, -2, open ? "terminal" : "executable");
  return 1;
}

static int can_open(lua_State *L) {
  lua_pushboolean(L, access(luaL_checkstring(L, 1), R_OK | W_OK) == 0);
  return 1;
}

static int close_folder(lua_State *L) {
  DIR **folder = lua_touserdata(L, 1);
  if (*folder)
    closedir(*folder);
  return 0;
}

static int list_folder(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  DIR **folder = lua_newuserdatauv(L, sizeof(void *), 0);
  *folder = NULL;
  binding_set_metamethod(L, "__close", close_folder);
  lua_toclose(L, -1);
  if (!(*folder = opendir(path)))
    return luaL_fileresult(L, 0, path);
  lua_newtable(L);
  lua_Integer count = 0;
  for (const struct dirent *entry; (entry = readdir(*folder));) {
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
      continue;
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

static int open_file(lua_State *L) {
  static const char *const names[] = {"read", "create", "append", "stream", NULL};
  static const int flags[] = {O_RDONLY, O_WRONLY | O_CREAT | O_EXCL, O_WRONLY | O_CREAT | O_APPEND,
                              O_WRONLY | O_NOCTTY};
  const char *path = luaL_checkstring(L, 1);
  int mode = flags[luaL_checkoption(L, 2, NULL, names)] | O_CLOEXEC | O_NONBLOCK;
  return number_or_failure(L, open(path, mode, (mode_t)luaL_optinteger(L, 3, 0666)), path);
}

static int close_file(lua_State *L) {
  return luaL_fileresult(L, close(descriptor_at(L, 1)) == 0, NULL);
}

static int read_some(lua_State *L) {
  char data[4096];
  ssize_t size = read(descriptor_at(L, 1), data, sizeof data);
  if (size < 0 && errno != EAGAIN && errno != EINTR)
    return luaL_fileresult(L, 0, NULL);
  if (size == 0)
    lua_pushnil(L);
  else
    lua_pushlstring(L, data, size < 0 ? 0 : (size_t)size);
  return 1;
}

/* On a blocking descriptor it writes PIPE_BUF bytes at a time, and only while poll finds room. */
static int write_some(lua_State *L) {
  size_t size = 0;
  struct pollfd ready = {descriptor_at(L, 1), POLLOUT, 0};
  const char *data = luaL_checklstring(L, 2, &size);
  size_t at = (size_t)luaL_optinteger(L, 3, 0);
  size_t piece = lua_toboolean(L, 4) ? PIPE_BUF : size;
  while (at < size && (piece == size || poll(&ready, 1, 0) > 0)) {
    ssize_t written = write(ready.fd, data + at, size - at < piece ? size - at : piece);
    if (written < 0 && (errno == EAGAIN || errno == EINTR))
      break;
    if (written < 0) {
      luaL_fileresult(L, 0, NULL);
      lua_pushinteger(L, (lua_Integer)at);
      lua_replace(L, -2);
      return 3;
    }
    at += (size_t)written;
  }
  lua_pushinteger(L, (lua_Integer)at);
  return 1;
}

static int sync_file(lua_State *L) {
  return luaL_fileresult(L, fsync(descriptor_at(L, 1)) == 0, NULL);
}

/* On a file system that has no locks, both kinds of lock always succeed. */
static int lock_folder(lua_State *L) {
  lua_pushboolean(L, flock(descriptor_at(L, 1), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
  return 1;
}

static int lock_file(lua_State *L) {
  struct flock whole = {.l_type = F_WRLCK};
  lua_pushboolean(L, fcntl(descriptor_at(L, 1), F_OFD_SETLK, &whole) == 0 || errno != EAGAIN);
  return 1;
}

static int is_locked(lua_State *L) {
  struct flock whole = {.l_type = F_RDLCK};
  lua_pushboolean(L,
                  fcntl(descriptor_at(L, 1), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK);
  return 1;
}

static int change_mode(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  return luaL_fileresult(L, chmod(path, (mode_t)luaL_checkinteger(L, 2)) == 0, path);
}

int binding_open_sys(lua_State *L) {
  static const luaL_Reg functions[] = {{"realpath", real_path},
                                       {"mkdir", make_folder},
                                       {"stat", inspect},
                                       {"can_open", can_open},
                                       {"list", list_folder},
                                       {"open", open_file},
                                       {"close", close_file},
                                       {"read", read_some},
                                       {"write", write_some},
                                       {"sync", sync_file},
                                       {"lock_folder", lock_folder},
                                       {"lock_file", lock_file},
                                       {"is_locked", is_locked},
                                       {"link", link_file},
                                       {"chmod", change_mode},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  luaL_setfuncs(L, sys_process_functions, 0);
  luaL_setfuncs(L, sys_network_functions, 0);
  luaL_setfuncs(L, sys_budget_functions, 0);
  luaL_setfuncs(L, sys_stack_functions, 0);
  luaL_setfuncs(L, sys_terminal_functions, 0);
  luaL_setfuncs(L, sys_text_functions, 0);
  luaL_setfuncs(L, sys_gpu_functions, 0);
  return 1;
}
