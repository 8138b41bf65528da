# libcoord_cuda, if there is a toolkit. nvcc compiles the kernels alone; the rest is C.
set(wanted ON)
if(COORD_SANITIZE)
  set(wanted OFF) # the driver does not run under the sanitizers
endif()
option(COORD_CUDA "Build libcoord_cuda if nvcc is found" ${wanted})
set(COORD_CUDA_ARCHITECTURES "" CACHE STRING
    "GPUs to compile for, such as 80;90; by default all from sm_75 on that nvcc knows")

if(COORD_CUDA)
  find_package(CUDAToolkit 12.5 QUIET)
endif()
if(NOT COORD_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "libcoord_cuda is left out: it needs COORD_CUDA=ON and nvcc 12.5 or later")
  return()
endif()

# A driver refuses PTX that is newer than itself, so every known GPU gets machine code. The PTX is
# for those that come later.
set(architectures ${COORD_CUDA_ARCHITECTURES})
if(NOT architectures)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" architectures "${known}")
  list(FILTER architectures INCLUDE REGEX "^(7[5-9]|[89].|...)$")
endif()
set(targets -gencode=arch=compute_75,code=compute_75)
foreach(architecture IN LISTS architectures)
  list(APPEND targets -gencode=arch=compute_${architecture},code=sm_${architecture})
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
