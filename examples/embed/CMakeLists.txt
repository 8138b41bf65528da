# Three programs that embed coord. This is a project of its own, built against an installed coord:
#   cmake -S examples/embed -B embed -DCMAKE_PREFIX_PATH=PREFIX && cmake --build embed
cmake_minimum_required(VERSION 3.22)
project(coord_hosts LANGUAGES C)

find_package(coord 0.1 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent)
pkg_search_module(LUA REQUIRED IMPORTED_TARGET lua5.4 lua-5.4 lua54 lua>=5.4)

add_executable(smallest smallest.c)
target_link_libraries(smallest PRIVATE coord::lua)

add_executable(server server.c)
target_link_libraries(server PRIVATE coord::lua PkgConfig::EVENT PkgConfig::LUA)

add_executable(simulator simulator.c)
target_link_libraries(simulator PRIVATE coord::lua Threads::Threads)
