# Each NAME_fuzz.c is a libFuzzer program, built under ASan and UBSan:
#   CC=clang cmake -S . -B build-fuzz -DANNEAL_FUZZ=ON && cmake --build build-fuzz --target fuzzers
#   build-fuzz/tests/fuzz/NAME_fuzz -max_total_time=60
option(ANNEAL_FUZZ "Build the libFuzzer programs (needs clang)" OFF)
if(NOT ANNEAL_FUZZ)
  return()
endif()
if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "ANNEAL_FUZZ needs clang: configure a new build folder with CC=clang")
endif()

# A second, instrumented copy of the library leaves the other targets as they are.
set(fuzz_flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
get_target_property(fuzzed_sources anneal_objects SOURCES)
list(FILTER fuzzed_sources EXCLUDE REGEX "/src/api/version\\.c$")
add_library(anneal_fuzzed STATIC EXCLUDE_FROM_ALL ${fuzzed_sources})
target_include_directories(anneal_fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(anneal_fuzzed PUBLIC ${fuzz_flags} -fsanitize=fuzzer-no-link -O1)
target_link_options(anneal_fuzzed PUBLIC ${fuzz_flags} -fsanitize=fuzzer)
target_link_libraries(anneal_fuzzed PUBLIC anneal_dependencies)

add_custom_target(fuzzers)
file(GLOB fuzz_sources CONFIGURE_DEPENDS *_fuzz.c)
foreach(source ${fuzz_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE anneal_fuzzed)
  add_dependencies(fuzzers ${name})
endforeach()
