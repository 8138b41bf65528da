# The benchmarks' programs, built by `make bench`. bench.py runs them.
add_custom_target(bench_programs)

function(add_bench_program name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.c measure.c)
  target_link_libraries(bench_${name} PRIVATE ${ARGN})
  add_dependencies(bench_programs bench_${name})
endfunction()

add_bench_program(coord coord_engine)
add_bench_program(teams coord_engine)
add_bench_program(params coord_engine)
add_bench_program(params_peers)
add_bench_program(bare)
target_compile_options(bench_bare PRIVATE -O3 -march=native)

add_library(bench_channel STATIC EXCLUDE_FROM_ALL channel.c)
target_link_libraries(bench_channel PUBLIC PkgConfig::OPENSSL)
add_bench_program(bare_tls bench_channel)

pkg_check_modules(HIREDIS QUIET IMPORTED_TARGET hiredis)
if(HIREDIS_FOUND)
  add_bench_program(redis bench_channel PkgConfig::HIREDIS)
endif()

pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
  add_bench_program(mpi PkgConfig::OPEN_MPI)
endif()

# bench_coord with the files that test for a trace built as if there were no such thing.
set(hooked core/client/op.c core/client/endpoint.c api/fast_path.c)
list(TRANSFORM hooked PREPEND ${PROJECT_SOURCE_DIR}/engine/)
get_target_property(sources bench_coord SOURCES)
get_target_property(engine_options coord_pure COMPILE_OPTIONS)
add_executable(bench_untraceable EXCLUDE_FROM_ALL ${sources} ${hooked})
target_compile_options(bench_untraceable PRIVATE ${engine_options} "-DTRACED(test)=false")
target_link_libraries(bench_untraceable PRIVATE coord_engine coord_pure PkgConfig::EVENT)
add_dependencies(bench_programs bench_untraceable)
