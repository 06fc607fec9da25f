# libduskdet. Beside the Python module it is built and installed only when asked for by name.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
if(DUSKDET_PYTHON)
  set(on_request EXCLUDE_FROM_ALL)
endif()

add_library(duskdet SHARED ${on_request} duskdet.cpp text_files.cpp)
target_compile_definitions(duskdet PRIVATE DUSKDET_VERSION="${PROJECT_VERSION}")
target_link_libraries(duskdet PRIVATE duskdet_core duskdet_settings)
target_include_directories(duskdet INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The interface only grows, so its version stays.
set_target_properties(duskdet PROPERTIES SOVERSION 1)
add_library(duskdet::duskdet ALIAS duskdet)

# Only the header's functions are exported: neither the standard library's templates nor the CUDA runtime.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports)
if(WIN32)
  file(READ duskdet.h header)
  string(REGEX MATCHALL "duskdet_[a-z_]+\\(" functions "${header}")
  string(REPLACE "(;" "\n" functions "${functions};")
  file(GENERATE OUTPUT ${exports}.def CONTENT "EXPORTS\n${functions}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS duskdet.h)
  target_sources(duskdet PRIVATE ${exports}.def)
elseif(APPLE)
  target_link_options(duskdet PRIVATE "LINKER:-exported_symbol,_duskdet_*")
else()
  file(GENERATE OUTPUT ${exports}.map CONTENT "{ global: duskdet_*; local: *; };\n")
  target_link_options(duskdet PRIVATE LINKER:--version-script=${exports}.map LINKER:--no-undefined)
endif()

set(part COMPONENT c ${on_request})
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/duskdet)
install(TARGETS duskdet EXPORT duskdet LIBRARY ${part} RUNTIME ${part} ARCHIVE ${part})
install(FILES duskdet.h duskdet.hpp TYPE INCLUDE ${part})
install(EXPORT duskdet NAMESPACE duskdet:: FILE duskdetConfig.cmake DESTINATION ${package_folder} ${part})
write_basic_package_version_file(duskdetConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/duskdetConfigVersion.cmake DESTINATION ${package_folder} ${part})

# Its paths are relative to the file, so the prefix can be chosen at install time, or moved.
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(duskdet.pc.in duskdet.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/duskdet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig ${part})
