# The core and the CPU back end without Python, for sanitizers, cross compilers and the fuzzer. See ./run.
cmake_minimum_required(VERSION 3.26)
project(duskdet_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)

find_package(Threads REQUIRED)
find_path(DOCTEST_FOLDER doctest.h PATHS /usr/include PATH_SUFFIXES doctest NO_CMAKE_FIND_ROOT_PATH REQUIRED)

add_library(duskdet_settings INTERFACE)
target_include_directories(duskdet_settings INTERFACE ${root}/csrc)
target_include_directories(duskdet_settings SYSTEM INTERFACE ${DOCTEST_FOLDER})
target_compile_options(duskdet_settings INTERFACE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(duskdet_settings INTERFACE Threads::Threads)
add_subdirectory(${root}/csrc csrc EXCLUDE_FROM_ALL)

# The trainer takes long to compile, so the fuzzer and the emulator do without it.
option(TRAINER "Build and test the trainer too" ON)
file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
if(NOT TRAINER)
  list(FILTER test_sources EXCLUDE REGEX "/test_training\\.cpp$")
  leave_out_training(duskdet_core duskdet_cpu)
endif()

add_library(support OBJECT random_model.cpp exercise.cpp ${root}/cuda/absent.cpp)
target_link_libraries(support PUBLIC duskdet_core duskdet_settings)

add_executable(core_tests main.cpp ${test_sources})
target_link_libraries(core_tests PRIVATE support)
target_compile_options(core_tests PRIVATE -O0)  # They compile faster so, and only wait for the kernels.

add_executable(pool_tests main.cpp test_thread_pool.cpp ${root}/csrc/core/thread_pool.cpp
  ${root}/csrc/core/os/posix/process.cpp ${root}/csrc/core/os/processors.cpp ${root}/csrc/core/os/cgroup.cpp)
target_link_libraries(pool_tests PRIVATE duskdet_settings)

add_executable(fuzzer fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE support)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
