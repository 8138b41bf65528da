/* Files that are read in order, and files that appear whole or not at all. */
#ifndef OS_STORAGE_FILES_H
#define OS_STORAGE_FILES_H

#include "core/wire/files.h"

extern const struct files os_files;

#endif
