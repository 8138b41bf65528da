# A project of its own, since libFuzzer needs clang and the engine compiled for it. See ./run.
cmake_minimum_required(VERSION 3.22)
project(coord_fuzz VERSION 0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer -fno-sanitize-recover=all
                    -fsanitize=fuzzer-no-link,address,undefined)
add_link_options(-fsanitize=fuzzer,address,undefined)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
add_subdirectory(../../engine engine EXCLUDE_FROM_ALL)

add_library(fuzz_support STATIC input.c stage.c ../../engine/os/link/shm/ring.c)
target_compile_options(fuzz_support PUBLIC -Wall -Wextra -Wno-unused-parameter
                                           -Wno-missing-field-initializers)
target_link_libraries(fuzz_support PUBLIC coord_pure)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source IN LISTS targets)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_support)
endforeach()
