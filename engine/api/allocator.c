/* A binding's allocator of GPU tensors. It runs as handlers do: without the lock, inside some call
 * that waits. */
#include "api/api.h"
#include "core/gpu/import.h"

void coord_client_set_allocator(coord_client *client, const coord_allocator *allocator) {
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  import_set_allocator(&engine->node, allocator);
  engine_leave(engine);
}

void allocator_run(coord_engine *engine) {
  for (struct memory_request request; import_next_request(&engine->node, &request);) {
    engine_leave(engine);
    void *token = request.allocator->allocate(request.device, request.tensors, request.count);
    engine_enter(engine);
    import_answer(&engine->node, &request, token);
  }
}
