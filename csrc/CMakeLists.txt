file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.cpp graph/*.cpp darknet/*.cpp passes/*.cpp runtime/*.cpp
  engine/*.cpp training/*.cpp)
if(WIN32)
  list(FILTER core_sources EXCLUDE REGEX "/os/posix/[^/]*$")
else()
  list(FILTER core_sources EXCLUDE REGEX "/os/windows/[^/]*$")
endif()
add_library(duskdet_core STATIC ${core_sources})
target_link_libraries(duskdet_core PRIVATE duskdet_settings ${CMAKE_DL_LIBS})
set_source_files_properties(darknet/weights.cpp passes/fold.cpp passes/quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)

# The core creates the back ends, and they call the core. Told of the cycle, CMake repeats the libraries, which
# every linker understands.
set_target_properties(duskdet_core PROPERTIES LINK_INTERFACE_MULTIPLICITY 3)
function(link_back_end library)
  target_link_libraries(duskdet_core INTERFACE $<LINK_ONLY:${library}>)
  target_link_libraries(${library} INTERFACE $<LINK_ONLY:duskdet_core>)
endfunction()

# For a build that only detects: the trainer takes longest to compile.
function(leave_out_training)
  foreach(library ${ARGN})
    get_target_property(sources ${library} SOURCES)
    list(FILTER sources EXCLUDE REGEX "(^|/csrc/|/csrc/cpu/)training/|/differentiate\\.cpp$")
    set_target_properties(${library} PROPERTIES SOURCES "${sources}")
  endforeach()
endfunction()

add_subdirectory(cpu)
link_back_end(duskdet_cpu)
