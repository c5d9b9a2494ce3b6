# Schedules torchhooks' work for the end of the configure step, when the project has defined all its targets.
# A build directory keeps including this file later on, so the file does nothing outside a torchhooks build.
get_property(_torchhooks_skip GLOBAL PROPERTY IN_TRY_COMPILE)
get_property(_torchhooks_done GLOBAL PROPERTY TORCHHOOKS_SCHEDULED)
if(_torchhooks_skip OR _torchhooks_done OR CMAKE_VERSION VERSION_LESS 3.19)
  return()
endif()
set_property(GLOBAL PROPERTY TORCHHOOKS_SCHEDULED TRUE)

cmake_policy(PUSH)
cmake_policy(VERSION 3.19)
include("${CMAKE_CURRENT_LIST_DIR}/watch.cmake")
if(NOT EXISTS "$ENV{TORCHHOOKS_SESSION}/plan.cmake")
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL cmake_language DEFER CALL _torchhooks_stand_aside)
  cmake_policy(POP)
  return()
endif()
# Our wrappers end with the build, so their paths must not get into the cache.
list(APPEND CMAKE_SYSTEM_IGNORE_PATH "$ENV{TORCHHOOKS_SESSION}/bin")
include("${CMAKE_CURRENT_LIST_DIR}/lookup.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/cures.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/given.cmake")

# Sets a cache variable unless the caller has set it. A value that an earlier plan left in the cache is replaced.
function(_torchhooks_default name value)
  get_property(help CACHE "${name}" PROPERTY HELPSTRING)
  if(NOT DEFINED "${name}" OR help STREQUAL "Planned by torchhooks")
    set("${name}" "${value}" CACHE STRING "Planned by torchhooks" FORCE)
  endif()
endfunction()
file(READ "$ENV{TORCHHOOKS_SESSION}/defaults.cmake" _torchhooks_defaults)
cmake_language(EVAL CODE "${_torchhooks_defaults}")

function(_torchhooks_uptime result)
  set(text "")
  if(EXISTS /proc/uptime)
    file(READ /proc/uptime text)
  endif()
  string(REGEX MATCH "[0-9.]+" seconds "${text}")
  set(${result} "${seconds}" PARENT_SCOPE)
endfunction()

function(_torchhooks_finish)
  # A failed file(WRITE) is fatal, so the build goes on without torchhooks if its temporary directory is full.
  execute_process(COMMAND /bin/sh -c [[printf %262144s > "$0$$"; status=$?; rm -f "$0$$"; exit $status]]
                  "$ENV{TORCHHOOKS_SESSION}/room" RESULT_VARIABLE is_full ERROR_QUIET)
  if(is_full)
    _torchhooks_stand_aside()
    return()
  endif()
  _torchhooks_uptime(torchhooks_started)
  # include() would make the build depend on this temporary file, and configure again without the cures once it is gone.
  file(READ "$ENV{TORCHHOOKS_SESSION}/plan.cmake" plan)
  cmake_language(EVAL CODE "${plan}")
  _torchhooks_collect("${CMAKE_SOURCE_DIR}" FALSE)
  get_property(project_targets GLOBAL PROPERTY TORCHHOOKS_TARGETS)
  _torchhooks_cure()
  _torchhooks_watch()
  set(TORCHHOOKS_INJECTED TRUE CACHE INTERNAL "")
  if(CMAKE_GENERATOR MATCHES "Ninja" AND EXISTS "$ENV{TORCHHOOKS_SESSION}/bin/ninja.in")
    execute_process(COMMAND /bin/sh -c [[ln -f "$0.in" "$0"]] "$ENV{TORCHHOOKS_SESSION}/bin/ninja" ERROR_QUIET)
  endif()
  _torchhooks_uptime(now)
  file(APPEND "$ENV{TORCHHOOKS_SESSION}/times" "configure ${torchhooks_started} ${now}\n")
endfunction()

# Deferring twice puts this after the project's own deferred calls.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL cmake_language DEFER CALL _torchhooks_finish)
cmake_policy(POP)
