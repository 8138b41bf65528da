pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core)
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET openssl)
find_program(PYTEST NAMES pytest-3 pytest REQUIRED)

# unit/test_*.c: each is one cmocka program, and may use the engine's own headers.
file(GLOB support_sources CONFIGURE_DEPENDS unit/*.c)
file(GLOB unit_sources CONFIGURE_DEPENDS unit/test_*.c)
list(REMOVE_ITEM support_sources ${unit_sources})
add_library(unit_support INTERFACE)
target_link_libraries(unit_support INTERFACE coord_engine coord_pure PkgConfig::CMOCKA
                                             PkgConfig::EVENT PkgConfig::OPENSSL Threads::Threads)
if(support_sources)
  add_library(unit_helpers STATIC ${support_sources})
  target_link_libraries(unit_helpers PUBLIC coord_engine coord_pure PkgConfig::CMOCKA)
  target_link_libraries(unit_support INTERFACE unit_helpers)
endif()
foreach(source IN LISTS unit_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE unit_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300)
endforeach()

if(TARGET test_allocation)
  target_link_options(test_allocation PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
endif()

target_link_options(test_waking PRIVATE
                    LINKER:--wrap=request_wait,--wrap=request_wait_for_level,--wrap=object_check_index)
target_link_options(test_reaching PRIVATE LINKER:--wrap=getpeername)
target_link_options(test_tls PRIVATE LINKER:--wrap=SSL_CTX_ctrl,--wrap=SSL_key_update)
target_link_options(test_forks PRIVATE LINKER:--wrap=pthread_rwlock_rdlock,--wrap=pthread_rwlock_unlock)

add_test(NAME core_does_no_io
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:coord_pure>
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/unit/pure_symbols.cmake)
set_tests_properties(core_does_no_io PROPERTIES LABELS unit)

# programs/*.c: workers and peers that the end-to-end tests start.
file(GLOB program_sources CONFIGURE_DEPENDS programs/*.c)
foreach(source IN LISTS program_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE coord_engine coord_pure PkgConfig::EVENT PkgConfig::OPENSSL
                                        Threads::Threads)
endforeach()

target_link_options(fast_path PRIVATE LINKER:--wrap=op_start)
target_link_options(signs PRIVATE LINKER:--wrap=op_start)
target_link_options(elastic PRIVATE LINKER:--wrap=op_start)
target_link_options(counts PRIVATE LINKER:--wrap=op_start,--wrap=clock_gettime
                                   LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)

# It stands in for NVIDIA's library, in a folder of its own for LD_LIBRARY_PATH.
add_library(stand_in_nvml MODULE e2e/nvml.c)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1 C_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/nvml)

# These read the source: the direction of includes, requires and imports.
add_test(NAME layout COMMAND ${PYTEST} layout WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(layout PROPERTIES LABELS layout TIMEOUT 300)

# These run the real binary, through pytest. COORD_FULL=1 adds the long ones.
set(suites lua conformance e2e sim)
if(TARGET coord_python)
  list(APPEND suites python)
endif()
# The slowest files of e2e run beside the rest.
set(files_of_probe e2e/test_verdicts.py e2e/test_probe.py e2e/test_hung.py e2e/test_debugging.py
                   e2e/test_warm.py e2e/test_warm_pytorch.py)
list(TRANSFORM files_of_probe PREPEND --ignore= OUTPUT_VARIABLE files_of_e2e)
foreach(suite IN LISTS suites)
  list(APPEND files_of_${suite} ${suite})
endforeach()
foreach(suite IN LISTS suites ITEMS probe)
  add_test(NAME ${suite} COMMAND ${PYTEST} ${files_of_${suite}}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${suite} PROPERTIES LABELS ${suite} TIMEOUT 10800
                                           ENVIRONMENT COORD_BUILD=${PROJECT_BINARY_DIR})
endforeach()
set_tests_properties(e2e PROPERTIES COST 1000) # the longest starts first
set_tests_properties(probe PROPERTIES COST 900)
set_tests_properties(sim PROPERTIES COST 800)
if(TARGET coord_python)
  set_tests_properties(python PROPERTIES COST 700)
endif()
set_tests_properties(conformance PROPERTIES COST 600)

if(COORD_LIBRARIES)
  add_subdirectory(embed)
endif()
add_subdirectory(bench)
add_subdirectory(gpu)
