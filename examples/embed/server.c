/* An HTTP server with a libevent loop of its own. A Lua policy chooses the worker for each request,
 * and can be replaced while the server runs. The workers are this same program, so that they have
 * its module `text`.
 *
 *   server server.lua RUN_DIR
 *   curl http://127.0.0.1:PORT/hello
 *   coord load sticky.lua --run-dir RUN_DIR */
#include <coord/coord.h>
#include <coord/lua.h>

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static int count_vowels(lua_State *L) {
  lua_Integer count = 0;
  for (const char *at = luaL_checkstring(L, 1); *at; at++)
    count += strchr("aeiou", *at) != NULL;
  lua_pushinteger(L, count);
  return 1;
}

static int open_text(lua_State *L) {
  static const luaL_Reg functions[] = {{"vowels", count_vowels}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}

static const coord_lua_module modules[] = {{"text", open_text}, {NULL, NULL}};

static void respond(struct evhttp_request *request, int code, const char *text, size_t size) {
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", "text/plain");
  evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%.*s\n", (int)size, text);
  evhttp_send_reply(request, code, NULL, NULL);
}

static void refuse(struct evhttp_request *request) {
  respond(request, HTTP_SERVUNAVAIL, coord_error_message(), strlen(coord_error_message()));
}

static void on_answer(coord_op *call, void *request) {
  coord_item answer;
  if (coord_op_wait(call) == COORD_OK &&
      coord_reader_next(&(coord_reader){coord_op_value(call), 0}, &answer) == COORD_OK)
    respond(request, HTTP_OK, answer.data, answer.size);
  else
    refuse(request);
}

static void on_request(struct evhttp_request *request, void *client) {
  const char *uri = evhttp_request_get_uri(request);
  coord_value *path = NULL;
  coord_op *call = NULL;
  coord_options options = COORD_OPTIONS_INIT;
  options.timeout = 30;
  options.async = &call;
  coord_value_new(&path);
  coord_value_add_string(path, uri, strlen(uri));
  if (coord_call(client, "main", "route", path, &options, NULL) != COORD_OK ||
      coord_op_then(call, on_answer, request) != COORD_OK) {
    refuse(request);
    coord_op_free(call);
  }
  coord_value_free(path);
}

static void on_signal(evutil_socket_t number, short what, void *client) {
  coord_run_finish(client, NULL, NULL);
}

static void on_end(coord_engine *engine, void *base) {
  event_base_loopexit(base, NULL);
}

static bool listen_on_loopback(struct evhttp *http) {
  struct sockaddr_in address = {0};
  struct evhttp_bound_socket *bound = evhttp_bind_socket_with_handle(http, "127.0.0.1", 0);
  if (!bound || getsockname(evhttp_bound_socket_get_fd(bound), (struct sockaddr *)&address,
                            &(socklen_t){sizeof address}) != 0)
    return false;
  printf("listening on http://127.0.0.1:%d\n", ntohs(address.sin_port));
  return fflush(stdout) == 0;
}

static coord_status serve(coord_engine *engine, struct event_base *base) {
  coord_client *client = coord_engine_client(engine);
  struct evhttp *http = evhttp_new(base);
  struct event *interrupt = evsignal_new(base, SIGINT, on_signal, client);
  coord_status status = coord_engine_attach(engine, base, on_end, base);
  evhttp_set_gencb(http, on_request, client);
  event_add(interrupt, NULL);
  if (status == COORD_OK && !listen_on_loopback(http)) {
    perror("server: no port to listen on");
    coord_run_interrupt(client, NULL);
  }
  if (status == COORD_OK)
    event_base_dispatch(base);
  event_free(interrupt);
  evhttp_free(http);
  return status == COORD_OK ? coord_engine_run(engine, NULL) : status;
}

int main(int argc, char **argv) {
  if (coord_lua_launched(argc, argv))
    return coord_lua_main(argc, argv, modules);
  (void)signal(SIGPIPE, SIG_IGN);

  coord_engine *engine = NULL;
  struct event_base *base = event_base_new();
  coord_lua_options options = {.size = sizeof options,
                               .run_dir = argc > 2 ? argv[2] : NULL,
                               .modules = modules,
                               .executable = COORD_LUA_SELF,
                               .stay = true};
  coord_status status = coord_engine_new(NULL, &engine);
  if (status == COORD_OK)
    status = coord_lua_load(engine, argc > 1 ? argv[1] : "server.lua", &options);
  if (status == COORD_OK)
    status = serve(engine, base);
  if (status != COORD_OK)
    (void)fprintf(stderr, "server: %s\n", coord_error_message());
  coord_engine_free(engine);
  event_base_free(base);
  return status != COORD_OK;
}
