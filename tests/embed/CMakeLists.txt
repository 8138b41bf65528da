pkg_check_modules(EVENT_AND_HTTP REQUIRED IMPORTED_TARGET libevent)
pkg_search_module(LUA REQUIRED IMPORTED_TARGET lua5.4 lua-5.4 lua54 lua>=5.4)

# These are hosts like any other: they see the public headers, and link to the shared libraries.
function(add_host name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE coord-lua-shared PkgConfig::EVENT_AND_HTTP
                                        PkgConfig::LUA Threads::Threads)
  add_dependencies(${name} coord)
endfunction()

add_library(host_support STATIC host.c)
target_include_directories(host_support PUBLIC ../unit)
target_compile_definitions(host_support PUBLIC COORD_COMMAND="$<TARGET_FILE:coord>")
target_link_libraries(host_support PUBLIC coord-lua-shared PkgConfig::CMOCKA)

file(GLOB host_sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS host_sources)
  get_filename_component(name ${source} NAME_WE)
  add_host(${name} ${source})
  target_link_libraries(${name} PRIVATE host_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300)
endforeach()

foreach(name smallest server simulator)
  add_host(example_${name} ${PROJECT_SOURCE_DIR}/examples/embed/${name}.c)
endforeach()
add_host(visitor visitor.c)

add_test(NAME embed COMMAND ${PYTEST} embed WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
set_tests_properties(embed PROPERTIES LABELS embed TIMEOUT 3600
                                      ENVIRONMENT COORD_BUILD=${PROJECT_BINARY_DIR})
