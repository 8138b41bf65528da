# The same tests run on the strict test device, and on libcoord_cuda where there is a GPU.
pkg_search_module(LUA REQUIRED IMPORTED_TARGET lua5.4 lua-5.4 lua54 lua>=5.4)

file(GLOB strict_sources CONFIGURE_DEPENDS strict/*.c)
add_library(strict_device MODULE ${strict_sources})
target_include_directories(strict_device PRIVATE ${PROJECT_SOURCE_DIR}/cuda
                           ${PROJECT_SOURCE_DIR}/engine ${PROJECT_SOURCE_DIR}/engine/include)
target_link_libraries(strict_device PRIVATE PkgConfig::LUA Threads::Threads)
# It stays loaded when Lua closes, since its thread goes on.
target_link_options(strict_device PRIVATE LINKER:-z,nodelete)

add_executable(test_device test_device.c)
target_link_libraries(test_device PRIVATE coord_engine coord_pure PkgConfig::CMOCKA)

# The plug-in's C code, on a stand-in for CUDA's libraries.
find_package(CUDAToolkit 12.5 QUIET)
if(TARGET coord_cuda)
  add_executable(test_plugin test_plugin.c ${PROJECT_SOURCE_DIR}/cuda/plugin.c)
  target_include_directories(test_plugin PRIVATE ${PROJECT_SOURCE_DIR}/cuda
                             ${PROJECT_SOURCE_DIR}/engine ${PROJECT_SOURCE_DIR}/engine/include)
  target_include_directories(test_plugin SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(test_plugin PRIVATE PkgConfig::CMOCKA)
  add_test(NAME test_plugin COMMAND test_plugin)
  set_tests_properties(test_plugin PROPERTIES LABELS unit)
endif()

add_executable(bench_gpu bench.c ../bench/measure.c)
target_include_directories(bench_gpu PRIVATE ../bench)
target_link_libraries(bench_gpu PRIVATE coord_engine coord_pure)

add_test(NAME gpu_strict COMMAND ${PYTEST} gpu -k "not real_gpu")
add_test(NAME gpu_real COMMAND ${PYTEST} gpu -k real_gpu)
set_tests_properties(gpu_strict gpu_real PROPERTIES LABELS gpu TIMEOUT 3600
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests
                     ENVIRONMENT COORD_BUILD=${PROJECT_BINARY_DIR})
set_tests_properties(gpu_real PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")
