# The libraries that anneal links. BLAS and Apple's frameworks are opened at run time instead.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PACKAGES REQUIRED IMPORTED_TARGET jansson libutf8proc)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(anneal_dependencies INTERFACE)
target_include_directories(anneal_dependencies SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
target_link_libraries(anneal_dependencies INTERFACE
                      PkgConfig::PACKAGES Threads::Threads ${CMAKE_DL_LIBS} m)
