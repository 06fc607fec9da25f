cmake_minimum_required(VERSION 3.16)
project(duskdet_examples LANGUAGES C CXX)

find_package(duskdet REQUIRED)
add_executable(detect detect.c)
target_link_libraries(detect PRIVATE duskdet::duskdet)

find_package(OpenCV QUIET COMPONENTS imgcodecs imgproc)
if(OpenCV_FOUND)
  add_executable(draw_boxes draw_boxes.cpp)
  target_link_libraries(draw_boxes PRIVATE duskdet::duskdet ${OpenCV_LIBS})
else()
  message(STATUS "OpenCV's C++ library was not found, so draw_boxes is left out.")
endif()
