/* The module `coord.http`: libevent's HTTP server, on loopback. It parses and sends, and a script
 * decides every answer, one request at a time. types/http.lua describes each function. */
#include "binding.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#define SERVER "coord.server"
enum { MOST_HEADER_BYTES = 32 << 10, MOST_BODY_BYTES = 4 << 10, IDLE_SECONDS = 60, BACKLOG = 128 };

/* A request that has no answer yet. libevent keeps it until then, even if its client has gone. */
struct pending {
  struct evhttp_request *request;
  struct pending *next;
};

struct server {
  struct event_base *base;
  struct evhttp *http;
  struct pending *pending;
};

static void on_request(struct evhttp_request *request, void *argument) {
  struct pending **end = &((struct server *)argument)->pending;
  while (*end)
    end = &(*end)->next;
  if ((*end = calloc(1, sizeof **end)))
    (*end)->request = request;
  else
    evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
}

static int close_server(lua_State *L) {
  struct server *server = luaL_checkudata(L, 1, SERVER);
  for (struct pending *each; (each = server->pending); free(each)) {
    server->pending = each->next;
    evhttp_send_error(each->request, HTTP_SERVUNAVAIL, NULL);
  }
  if (server->http)
    evhttp_free(server->http);
  if (server->base)
    event_base_free(server->base);
  *server = (struct server){0};
  return 0;
}

static struct server *open_server(lua_State *L) {
  struct server *server = luaL_checkudata(L, 1, SERVER);
  if (!server->http)
    binding_raise(L, COORD_CLOSED, "the server is closed");
  return server;
}

static int listen_on(lua_State *L) {
  struct sockaddr_in address = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)luaL_checkinteger(L, 1)),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct server *server = lua_newuserdatauv(L, sizeof *server, 0);
  *server = (struct server){0};
  luaL_setmetatable(L, SERVER);
  if (!(server->base = event_base_new()) || !(server->http = evhttp_new(server->base)))
    return luaL_fileresult(L, 0, NULL);
  struct evconnlistener *listener = evconnlistener_new_bind(
      server->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
      BACKLOG, (struct sockaddr *)&address, sizeof address);
  if (!listener)
    return luaL_fileresult(L, 0, NULL);
  if (!evhttp_bind_listener(server->http, listener)) {
    evconnlistener_free(listener);
    binding_raise(L, COORD_LIMIT, "out of memory");
  }
  int socket = evconnlistener_get_fd(listener);
  (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  (void)getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address});
  evhttp_set_allowed_methods(server->http, UINT16_MAX);
  evhttp_set_max_headers_size(server->http, MOST_HEADER_BYTES);
  evhttp_set_max_body_size(server->http, MOST_BODY_BYTES);
  evhttp_set_timeout(server->http, IDLE_SECONDS);
  evhttp_set_gencb(server->http, on_request, server);
  lua_pushinteger(L, ntohs(address.sin_port));
  return 2;
}

static void on_wake(evutil_socket_t descriptor, short what, void *woken) {
  *(bool *)woken = true;
}

static int take(lua_State *L) {
  struct server *server = open_server(L);
  bool woken = !lua_toboolean(L, 3);
  struct event *wake =
      event_new(server->base, (int)luaL_checkinteger(L, 2), EV_READ, on_wake, &woken);
  if (!wake)
    binding_raise(L, COORD_LIMIT, "out of memory");
  bool failed = event_add(wake, NULL) != 0 || event_base_loop(server->base, EVLOOP_NONBLOCK) < 0;
  while (!failed && !woken && !server->pending)
    failed = event_base_loop(server->base, EVLOOP_ONCE) < 0;
  event_free(wake);
  if (failed)
    binding_raise(L, COORD_IO, "the server's event loop has failed");
  const struct pending *pending = server->pending;
  if (!pending)
    return 0;
  enum evhttp_cmd_type method = evhttp_request_get_command(pending->request);
  lua_newtable(L);
  binding_set_text(L, "method",
                   method == EVHTTP_REQ_GET    ? "GET"
                   : method == EVHTTP_REQ_HEAD ? "HEAD"
                                               : "other");
  binding_set_text(L, "target", evhttp_request_get_uri(pending->request));
  const struct evkeyvalq *headers = evhttp_request_get_input_headers(pending->request);
  binding_set_text(L, "host", evhttp_find_header(headers, "Host"));
  binding_set_text(L, "authorization", evhttp_find_header(headers, "Authorization"));
  return 1;
}

static int reply(lua_State *L) {
  struct server *server = open_server(L);
  struct pending *pending = server->pending;
  if (!pending)
    binding_raise(L, COORD_INVALID, "there is no request to answer");
  struct evhttp_request *request = pending->request;
  size_t size = 0;
  int status = (int)luaL_checkinteger(L, 2);
  const char *body = luaL_checklstring(L, 4, &size);
  luaL_checktype(L, 3, LUA_TTABLE);
  for (lua_pushnil(L); lua_next(L, 3); lua_pop(L, 1))
    evhttp_add_header(evhttp_request_get_output_headers(request), luaL_checkstring(L, -2),
                      luaL_checkstring(L, -1));
  server->pending = pending->next;
  free(pending);
  if (evbuffer_add(evhttp_request_get_output_buffer(request), body, size) == 0)
    evhttp_send_reply(request, status, NULL, NULL);
  else
    evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
  return 0;
}

int binding_open_http(lua_State *L) {
  static const luaL_Reg methods[] = {{"take", take},
                                     {"reply", reply},
                                     {"__close", close_server},
                                     {"__gc", close_server},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"listen", listen_on}, {NULL, NULL}};
  binding_define_class(L, SERVER, methods);
  luaL_newlib(L, functions);
  return 1;
}
