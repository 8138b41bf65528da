/* makecontext starts each fiber, and _longjmp switches between them, because swapcontext makes two
 * system calls for every turn. The fortified longjmp refuses to change stacks, so it is turned
 * off. */
#undef _FORTIFY_SOURCE

#include "sim/fiber.h"

#include "base/error.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#if defined(__SANITIZE_ADDRESS__)
#define WITH_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WITH_ASAN
#endif
#endif

#ifdef WITH_ASAN
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#define LEAVING(saved, stack, size) __sanitizer_start_switch_fiber(saved, stack, size)
#define ARRIVED(saved, stack, size) __sanitizer_finish_switch_fiber(saved, stack, size)
#define WIPE(stack, size) __asan_unpoison_memory_region(stack, size)
#else
#define LEAVING(saved, stack, size) ((void)(saved))
#define ARRIVED(saved, stack, size) ((void)(saved))
#define WIPE(stack, size) ((void)0)
#endif

/* Only the pages that a stack uses cost memory. Each guard region costs one of a process's 65,530
 * mappings, so only the first MOST_GUARDS stacks have one. */
enum { MAPPING_BYTES = 1 << 20, GUARD_BYTES = 1 << 16, MOST_GUARDS = 24000 };

/* A fiber's struct lies at the top of its own stack. */
struct fiber {
  jmp_buf place;
  struct fibers *fibers;
  struct list in_spare;
  char *mapping;
  void (*body)(void *argument);
  void *argument;
  bool started;
  /* For the sanitizers: the stack that it last yielded from, which is that of a nested fiber if one
   * was running. */
  const void *left;
  size_t left_size;
};

static char *stack_of(const struct fiber *fiber) {
  return fiber->mapping + GUARD_BYTES;
}

static size_t stack_size(const struct fiber *fiber) {
  return (size_t)((const char *)fiber - stack_of(fiber));
}

coord_status fiber_new(struct fibers *fibers, void (*body)(void *argument), void *argument,
                       struct fiber **made) {
  struct fiber *fiber = LIST_POP(&fibers->spare, struct fiber, in_spare);
  if (!fiber) {
    char *mapping = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
      return FAIL(COORD_LIMIT, "there is no memory for the stack of another worker");
    (void)madvise(mapping, MAPPING_BYTES, MADV_NOHUGEPAGE);
    if (fibers->made++ < MOST_GUARDS)
      (void)mprotect(mapping, GUARD_BYTES, PROT_NONE);
    fiber = (void *)(mapping + MAPPING_BYTES - 512);
    _Static_assert(sizeof *fiber <= 512, "a fiber fits above its stack");
    *fiber = (struct fiber){.fibers = fibers, .mapping = mapping};
  }
  fiber->body = body;
  fiber->argument = argument;
  fiber->started = false;
  fiber->left = stack_of(fiber);
  fiber->left_size = stack_size(fiber);
  *made = fiber;
  return COORD_OK;
}

/* makecontext passes only ints, so the fiber's address comes in two halves. */
static void begin(unsigned high, unsigned low) {
  uintptr_t address = (uintptr_t)((uint64_t)high << 32 | low);
  struct fiber *fiber = NULL;
  memcpy((void *)&fiber, &address, sizeof address);
  ARRIVED(NULL, &fiber->fibers->scheduler_stack, &fiber->fibers->scheduler_size);
  fiber->body(fiber->argument);
  abort();
}

/* This never returns, so AddressSanitizer must not poison any of its frame. */
__attribute__((no_sanitize_address, noinline)) static void start(struct fiber *fiber) {
  ucontext_t context;
  uint64_t address = (uintptr_t)fiber;
  fiber->started = true;
  getcontext(&context);
  context.uc_link = NULL;
  context.uc_stack = (stack_t){.ss_sp = stack_of(fiber), .ss_size = stack_size(fiber)};
  makecontext(&context, (void (*)(void))begin, 2, (unsigned)(address >> 32), (unsigned)address);
  setcontext(&context);
}

void fiber_resume(struct fiber *fiber) {
  void *saved = NULL;
  if (_setjmp(fiber->fibers->scheduler) == 0) {
    LEAVING(&saved, fiber->left, fiber->left_size);
    if (!fiber->started)
      start(fiber);
    _longjmp(fiber->place, 1);
  }
  ARRIVED(saved, &fiber->left, &fiber->left_size);
}

void fiber_yield(struct fiber *fiber) {
  void *saved = NULL;
  if (_setjmp(fiber->place) == 0) {
    LEAVING(&saved, fiber->fibers->scheduler_stack, fiber->fibers->scheduler_size);
    _longjmp(fiber->fibers->scheduler, 1);
  }
  ARRIVED(saved, &fiber->fibers->scheduler_stack, &fiber->fibers->scheduler_size);
}

void fiber_release(struct fiber *fiber) {
  WIPE(stack_of(fiber), stack_size(fiber));
  list_insert_after(&fiber->fibers->spare, &fiber->in_spare);
}

void fibers_free(struct fibers *fibers) {
  for (struct fiber *fiber; (fiber = LIST_POP(&fibers->spare, struct fiber, in_spare));)
    munmap(fiber->mapping, MAPPING_BYTES);
}
