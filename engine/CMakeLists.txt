pkg_check_modules(MPACK REQUIRED IMPORTED_TARGET mpack)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core>=2.1)
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET openssl>=3.0)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# GCC clears and copies a struct of a few hundred bytes with `rep stos`, which is slow to start. It
# also reads neighbouring fields as one vector, which stalls if they have just been written apart.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign
                      -mmemcpy-strategy=libcall:-1:noalign -fno-tree-slp-vectorize)
endif()

# The engine asserts its invariants in every build type but Release and MinSizeRel.
add_compile_options($<$<CONFIG:RelWithDebInfo>:-UNDEBUG>)

# A small call passes through dozens of short functions, so more inlining makes it about 5% faster.
add_compile_options($<$<CONFIG:RelWithDebInfo>:-O3>)

# The layers that do no I/O. They are a library of their own so that a test can read its symbols.
file(GLOB_RECURSE pure_sources CONFIGURE_DEPENDS base/*.c tensor/*.c core/*.c)
add_library(coord_pure STATIC ${pure_sources})
target_include_directories(coord_pure PUBLIC include ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(coord_pure PRIVATE COORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(coord_pure PUBLIC PkgConfig::MPACK m)

# What links to this sees the public headers alone.
file(GLOB_RECURSE driver_sources CONFIGURE_DEPENDS os/*.c sim/*.c api/*.c)
add_library(coord_engine STATIC ${driver_sources})
target_include_directories(coord_engine PUBLIC include)
target_link_libraries(coord_engine PRIVATE coord_pure PkgConfig::EVENT PkgConfig::OPENSSL PkgConfig::SQLITE
                                           PkgConfig::JANSSON Threads::Threads)
