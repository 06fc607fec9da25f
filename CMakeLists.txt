cmake_minimum_required(VERSION 3.26)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")
project(duskdet VERSION ${version} LANGUAGES CXX)

option(DUSKDET_PYTHON "Build the Python module. Without it, build libduskdet for C and C++" ON)
set(GPU AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(CUDNN AUTO CACHE STRING "Let the CUDA back end use cuDNN 9: AUTO, ON or OFF")

# Microsoft's compiler lacks GCC's vector extensions, and on Windows GCC misaligns the AVX registers that it spills.
if(WIN32 AND (MSVC OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang"))
  message(FATAL_ERROR "On Windows, duskdet is built with Clang. See \"Platforms\" in docs/install.md.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# -O2 compiles faster. Files whose loops matter ask for -O3 themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Threads REQUIRED)
if(DUSKDET_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
endif()

include(cmake/FindCudaParts.cmake)
if(with_gpu)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
  find_package(CUDAToolkit REQUIRED)
endif()

# What every part is compiled with. GPU and CUDNN are not among it: they only choose files, in cuda/.
add_library(duskdet_settings INTERFACE)
target_include_directories(duskdet_settings INTERFACE csrc)
target_compile_options(duskdet_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
target_link_libraries(duskdet_settings INTERFACE Threads::Threads)

add_subdirectory(csrc)
add_subdirectory(cuda)
link_back_end(duskdet_gpu)
add_subdirectory(csrc/c)
if(NOT DUSKDET_PYTHON)
  leave_out_training(duskdet_core duskdet_cpu duskdet_gpu)
  return()
endif()

# DLPack's header, 1.3 or later, comes with the build requirement apache-tvm-ffi. A build without an index can
# take PyTorch's copy, or the system's. Nothing is linked.
execute_process(OUTPUT_VARIABLE header_packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND ${Python_EXECUTABLE} -c
  "import importlib.util as u; print(*(s.submodule_search_locations[0] for s in map(u.find_spec, ['tvm_ffi', 'torch']) if s), sep=';')")
find_path(dlpack_folder dlpack.h HINTS ${header_packages} PATH_SUFFIXES include/dlpack include/ATen dlpack NO_CACHE REQUIRED)

# Core, back ends and bindings are one shared library, so no two parts can disagree about how they were built.
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${binding_sources})
target_compile_definitions(_core PRIVATE DUSKDET_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_include_directories(_core SYSTEM PRIVATE ${dlpack_folder})
target_compile_options(_core PRIVATE -O1)
# Most of the time for a file of bindings goes into pybind11 itself, so they are compiled as one.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_core PRIVATE duskdet_core duskdet_settings)
# Another library in the process, such as PyTorch, has its own CUDA runtime: ours must stay private.
# Only ELF linkers export the symbols of static libraries unasked, and only they have this flag.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _core LIBRARY DESTINATION duskdet)
install(DIRECTORY cfg/ DESTINATION duskdet/_templates FILES_MATCHING PATTERN "*.cfg")
