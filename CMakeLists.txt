cmake_minimum_required(VERSION 3.22)
project(coord VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Launches, connects and supervises the processes of a distributed experiment")

option(COORD_TESTS "Build the tests" ON)
option(COORD_LIBRARIES "Build and install the C libraries, with their headers" ON)
option(COORD_WERROR "Treat compiler warnings as errors" OFF)
set(COORD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wformat=2 -Wno-unused-parameter -fno-semantic-interposition)
if(COORD_WERROR)
  add_compile_options(-Werror)
endif()
if(COORD_SANITIZE)
  add_compile_options(-fsanitize=${COORD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${COORD_SANITIZE})
endif()

include(GNUInstallDirs)
add_compile_definitions(COORD_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(engine)
add_subdirectory(bindings/lua)
foreach(part cuda bindings/python)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

if(COORD_LIBRARIES)
  include(cmake/libraries.cmake)
  include(cmake/reference.cmake)
  include(cmake/packages.cmake)
endif()

if(COORD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
