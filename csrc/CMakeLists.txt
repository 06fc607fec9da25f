file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.cpp graph/*.cpp darknet/*.cpp passes/*.cpp runtime/*.cpp
  engine/*.cpp training/*.cpp)
add_library(duskdet_core STATIC ${core_sources})
target_link_libraries(duskdet_core PRIVATE duskdet_settings)
set_source_files_properties(darknet/weights.cpp passes/fold.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(cpu)
