#include <coord/lua.h>

int main(int argc, char **argv) {
  return coord_lua_main(argc, argv, NULL);
}
