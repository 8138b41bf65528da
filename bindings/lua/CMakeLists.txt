pkg_search_module(LUA REQUIRED IMPORTED_TARGET GLOBAL lua5.4 lua-5.4 lua54 lua>=5.4)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(HTTP REQUIRED IMPORTED_TARGET libevent_extra>=2.1)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core>=2.1)
find_file(ARGPARSE_LUA argparse.lua PATH_SUFFIXES share/lua/5.4 share/lua/5.3 share/lua/5.1 REQUIRED)

# scripts/coord/a/b.lua is the module coord.a.b.
file(GLOB_RECURSE script_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/scripts/*.lua)
set(embedded coord.argparse ${ARGPARSE_LUA})
foreach(file IN LISTS script_files)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/scripts ${file})
  string(REGEX REPLACE "(/init)?\\.lua$" "" name ${name})
  string(REPLACE "/" "." name ${name})
  list(APPEND embedded ${name} ${file})
endforeach()

# The dashboard's files, and its plotting library with that library's licence. Each is a module that
# returns its text: scripts/coord/ui/web/page/a.js is coord.ui.web.page.a.js.
find_path(DYGRAPHS_DIR dygraph.min.js PATH_SUFFIXES share/javascript/dygraphs REQUIRED)
find_file(DYGRAPHS_LICENCE NAMES LICENSE.txt copyright NO_DEFAULT_PATH REQUIRED
          PATHS ${DYGRAPHS_DIR} ${DYGRAPHS_DIR}/.. ${DYGRAPHS_DIR}/../../doc/libjs-dygraphs)
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/scripts/coord/ui/web/page/*)
list(APPEND page_files ${DYGRAPHS_DIR}/dygraph.min.js ${DYGRAPHS_DIR}/dygraph.min.css)
foreach(file IN LISTS page_files)
  get_filename_component(name ${file} NAME)
  list(APPEND embedded coord.ui.web.page.${name} ${file})
endforeach()
list(APPEND embedded coord.ui.web.page.licence ${DYGRAPHS_LICENCE})

# The probe's files, likewise: scripts/probe/a.py is coord.probe.a.py.
file(GLOB probe_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/scripts/probe/*.py)
foreach(file IN LISTS probe_files)
  get_filename_component(name ${file} NAME)
  list(APPEND embedded coord.probe.${name} ${file})
endforeach()

add_executable(compile_scripts compile_scripts.c)
set_target_properties(compile_scripts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(compile_scripts PRIVATE PkgConfig::LUA)
add_custom_command(OUTPUT scripts.c COMMAND compile_scripts scripts.c ${embedded}
                   DEPENDS compile_scripts ${script_files} ${ARGPARSE_LUA} ${page_files} ${probe_files}
                   COMMENT "Compiling the Lua scripts" VERBATIM)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS *.c ../common/*.c)
list(FILTER binding_sources EXCLUDE REGEX "/(main|compile_scripts)\\.c$")
add_library(coord_lua STATIC ${binding_sources} ${CMAKE_CURRENT_BINARY_DIR}/scripts.c)
target_include_directories(coord_lua PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(coord_lua PUBLIC coord_engine PRIVATE PkgConfig::LUA PkgConfig::JANSSON
                                                    PkgConfig::HTTP PkgConfig::EVENT Threads::Threads
                                                    ${CMAKE_DL_LIBS})
file(RELATIVE_PATH bindir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(embedding/load.c PROPERTIES COMPILE_DEFINITIONS COORD_BINDIR_FROM_LIBDIR="${bindir}")

add_executable(coord main.c)
target_link_libraries(coord PRIVATE coord_lua)
install(TARGETS coord COMPONENT runtime)
