/* The stated limits. Past one, a call fails with `limit` at once. */
#ifndef BASE_LIMITS_H
#define BASE_LIMITS_H

#include <stdint.h>

#define MAX_WORKERS 65536
#define MAX_HOSTS 4096
#define MAX_OBJECTS (1 << 20)
#define MAX_KEYS (1 << 24)
#define MAX_NAME 4096
#define MAX_ITEM_BYTES (UINT64_C(1) << 40)
#define MAX_VALUE_BYTES (UINT64_C(1) << 44)
#define MAX_TREE_BYTES (UINT64_C(1) << 30)
#define MAX_STORED_BYTES (UINT64_C(64) << 20)
#define MAX_FLAG_CELLS (INT64_C(1) << 32)
#define MAX_SLOTS (1 << 24)

#endif
