/* A build tool: compiles Lua modules into a C file, so that starting a worker parses nothing of
 * coord's own. Any other file becomes a module that returns its text.
 *   compile_scripts OUTPUT NAME FILE [NAME FILE ...] */
#include <lauxlib.h>
#include <lua.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* The offset of the source name in a Lua 5.4 chunk, and the byte that a stripped chunk has
 * there. */
enum { SOURCE_AT = 32, NO_SOURCE = 0x80 };

struct dump {
  FILE *output;
  const char *source; /* written back into a stripped chunk */
  size_t written;
};

static int write_bytes(lua_State *L, const void *bytes, size_t size, void *context) {
  struct dump *dump = context;
  size_t length = strlen(dump->source);
  for (size_t i = 0; i < size; i++) {
    unsigned byte = ((const unsigned char *)bytes)[i];
    bool missing = dump->written++ == SOURCE_AT && byte == NO_SOURCE && length + 1 < NO_SOURCE;
    (void)fprintf(dump->output, "%u,", missing ? byte + (unsigned)length + 1 : byte);
    for (size_t at = 0; missing && at < length; at++)
      (void)fprintf(dump->output, "%u,", (unsigned char)dump->source[at]);
  }
  return fputc('\n', dump->output) == EOF;
}

static int write_chunk(lua_State *L, FILE *output, int number, const char *source, bool stripped) {
  (void)fprintf(output, "static const unsigned char %s%d[] = {\n", stripped ? "stripped" : "script",
                number);
  return lua_dump(L, write_bytes, &(struct dump){output, source, 0}, stripped) ||
         fputs("};\n", output) == EOF;
}

static const char *read_piece(lua_State *L, void *input, size_t *size) {
  static char piece[4096];
  *size = fread(piece, 1, sizeof piece, input);
  return piece;
}

static int load_text(lua_State *L, FILE *input, const char *name) {
  luaL_Buffer source;
  luaL_buffinit(L, &source);
  luaL_addstring(&source, "return '");
  for (int byte; (byte = fgetc(input)) != EOF;) {
    char escape[8];
    (void)snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)byte);
    luaL_addstring(&source, escape);
  }
  luaL_addchar(&source, '\'');
  luaL_pushresult(&source);
  return luaL_loadbuffer(L, lua_tostring(L, -1), lua_rawlen(L, -1), name);
}

static bool is_lua(const char *path) {
  const char *ending = strrchr(path, '.');
  return ending && !strcmp(ending, ".lua");
}

/* Tracebacks show a module's name, and not the path from which it was built. */
static int compile(lua_State *L, FILE *output, int number, const char *name, const char *path) {
  FILE *input = fopen(path, "rb");
  if (!input) {
    perror(path);
    return 1;
  }
  const char *known_as = lua_pushfstring(L, "=[%s]", name);
  int failed =
      is_lua(path) ? lua_load(L, read_piece, input, known_as, "t") : load_text(L, input, known_as);
  (void)fclose(input);
  if (failed) {
    (void)fprintf(stderr, "%s: %s\n", path, lua_tostring(L, -1));
    return 1;
  }
  failed = write_chunk(L, output, number, known_as, false) ||
           (is_lua(path) && write_chunk(L, output, number, known_as, true));
  lua_settop(L, 0);
  return failed;
}

int main(int argc, char **argv) {
  FILE *output = argc > 1 ? fopen(argv[1], "w") : NULL;
  if (!output)
    return 1;
  lua_State *L = luaL_newstate();
  int failed = !L || fputs("#include \"binding.h\"\n", output) == EOF;
  for (int i = 2; i + 1 < argc && !failed; i += 2)
    failed = compile(L, output, i, argv[i], argv[i + 1]);
  (void)fputs("const struct binding_script binding_scripts[] = {\n", output);
  for (int i = 2; i + 1 < argc; i += 2) {
    const char *stripped = is_lua(argv[i + 1]) ? "stripped" : "script";
    (void)fprintf(output, "{\"%s\", script%d, %s%d, sizeof script%d, sizeof %s%d},\n", argv[i], i,
                  stripped, i, i, stripped, i);
  }
  (void)fputs("{0}};\n", output);
  if (L)
    lua_close(L);
  if (fclose(output) != 0 || failed) {
    (void)remove(argv[1]);
    return 1;
  }
  return 0;
}
