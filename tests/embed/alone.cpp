// An engine with no Lua, from C++.
#include <coord/coord.h>

#include <iostream>

int main() {
  coord_engine *engine = nullptr;
  coord_options options = COORD_OPTIONS_INIT;
  int64_t sum = 0;
  coord_engine_new(nullptr, &engine);
  coord_store_add(coord_engine_client(engine), "sum", 1, &options, &sum);
  coord_store_add(coord_engine_client(engine), "sum", 2, &options, &sum);
  std::cout << sum << '\n';
  return coord_engine_free(engine);
}
