# maderix/ANE's bridge functions, over the public API.
add_library(ane_bridge SHARED ane_bridge.c)
target_include_directories(ane_bridge PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_compile_options(ane_bridge PRIVATE -Wconversion)
target_link_libraries(ane_bridge PRIVATE anneal_shared m)
set_target_properties(ane_bridge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
