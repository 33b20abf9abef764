# shellcheck shell=bash disable=SC2154
# Sourced by with-runners. Installs CMake, which includes CTest.

cmake_version=4.4.4

remove_if_outdated cmake "$cmake_version"
PATH="$PATH:$cache_directory/cmake/bin"
if ! has_command ctest; then
  log_message "Installing CMake"
  install_with_package_manager cmake cmake "cmake==$cmake_version" ||
    exit_with_error "cannot install CMake; put cmake and ctest on PATH"
  record_version cmake "$cmake_version"
fi
