file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER cpu_sources EXCLUDE REGEX "/simd/[^/]*$")
add_library(duskdet_cpu STATIC ${cpu_sources})
target_link_libraries(duskdet_cpu PRIVATE duskdet_settings)
set_source_files_properties(training/augment.cpp training/device.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=fast;-fno-math-errno;-fno-trapping-math")
set_source_files_properties(narrow/filters.cpp narrow/selection.cpp reference/int8.cpp PROPERTIES COMPILE_OPTIONS -O3)

# The files in simd/ are compiled once for each instruction set, into the namespace duskdet::cpu::<name>.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
# They are optimised even in a debug build, but for a sanitizer's, where that would take minutes.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  set(simd_optimization -O2)
  set_source_files_properties(simd/images.cpp PROPERTIES COMPILE_OPTIONS -O3)
  # On x86 GCC interleaves independent chains of arithmetic only when asked.
  set_source_files_properties(simd/pixels.cpp PROPERTIES
    COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
endif()
function(add_instruction_set name)
  add_library(duskdet_${name} OBJECT ${simd_sources})
  target_compile_definitions(duskdet_${name} PRIVATE DUSKDET_ISA=${name})
  target_compile_options(duskdet_${name} PRIVATE ${simd_optimization} -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(duskdet_${name} PRIVATE duskdet_settings)
  target_sources(duskdet_cpu PRIVATE $<TARGET_OBJECTS:duskdet_${name}>)
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  # GCC's first scheduling pass hoists loads until the sums no longer fit in the registers.
  add_instruction_set(neon -DDUSKDET_NEON $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
