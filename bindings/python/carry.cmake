# Puts in the wheel the libraries that its binaries need, but for the C library. Each gets a name of
# its own, or it would stand in for the libssl or libsqlite3 that Python's own modules ask for.
cmake_policy(VERSION 3.22)
set(package $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/coord)
set(command ${package}/bin/coord)
set(module ${package}/_core.abi3.so)

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${command} MODULES ${module}
     RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s)\\.so")

include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/licences.cmake)
copy_licences(${package}/licences ${libraries} ${COMPILED_IN})

function(patch)
  execute_process(COMMAND ${PATCHELF} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(MAKE_DIRECTORY ${package}/lib)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  string(REGEX REPLACE "^lib" "libcoord-carried-" own_name ${name})
  set(copy ${package}/lib/${own_name})
  file(COPY_FILE ${library} ${copy})
  file(CHMOD ${copy} PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  patch(--set-soname ${own_name} ${copy})
  patch(--set-rpath $ORIGIN ${copy})
  list(APPEND renaming --replace-needed ${name} ${own_name})
  list(APPEND copies ${copy})
endforeach()

patch(--set-rpath $ORIGIN/../lib ${command})
patch(--set-rpath $ORIGIN/lib ${module})
foreach(binary IN LISTS command module copies)
  patch(${renaming} ${binary})
endforeach()
