# libcoord_cuda, if there is a toolkit. nvcc compiles the kernels alone; the rest is C.
set(wanted ON)
if(COORD_SANITIZE)
  set(wanted OFF) # the driver does not run under the sanitizers
endif()
option(COORD_CUDA "Build libcoord_cuda if nvcc is found" ${wanted})
set(COORD_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "GPUs to compile for; any other from sm_75 on compiles the PTX when it first runs")

if(COORD_CUDA)
  find_package(CUDAToolkit 12.5 QUIET)
endif()
if(NOT COORD_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "libcoord_cuda is left out: it needs COORD_CUDA=ON and nvcc 12.5 or later")
  return()
endif()

set(targets -gencode=arch=compute_75,code=compute_75)
foreach(architecture IN LISTS COORD_CUDA_ARCHITECTURES)
  list(APPEND targets -gencode=arch=compute_75,code=sm_${architecture})
endforeach()
set(includes ${PROJECT_SOURCE_DIR}/engine ${PROJECT_SOURCE_DIR}/engine/include)
list(TRANSFORM includes PREPEND -I OUTPUT_VARIABLE include_flags)
add_custom_command(
  OUTPUT kernels.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -O2 ${targets} ${include_flags}
          $<$<BOOL:${COORD_WERROR}>:--Werror=all-warnings>
          -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics
          -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o kernels.o
  DEPENDS kernels.cu kernels.h threads.h ${PROJECT_SOURCE_DIR}/engine/tensor/plugin.h
  COMMENT "Compiling the CUDA kernels" VERBATIM COMMAND_EXPAND_LISTS)

add_library(coord_cuda MODULE plugin.c ${CMAKE_CURRENT_BINARY_DIR}/kernels.o)
target_include_directories(coord_cuda PRIVATE ${includes})
target_link_libraries(coord_cuda PRIVATE CUDA::cudart_static)
# Its copy of the runtime stays its own, beside whichever one the program has.
target_link_options(coord_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
install(TARGETS coord_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
