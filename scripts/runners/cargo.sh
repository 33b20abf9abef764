# shellcheck shell=bash disable=SC2154
# Sourced by with-runners. Installs cargo-nextest.

# The latest version on conda-forge. A build from source takes several minutes.
nextest_version=0.9.132

remove_if_outdated nextest "$nextest_version"
PATH="$PATH:$cache_directory/nextest/bin"
if ! has_command cargo-nextest; then
  log_message "Installing cargo-nextest"
  install_with_package_manager nextest cargo-nextest "cargo-nextest==$nextest_version" ||
    exit_with_error "cannot install cargo-nextest; put cargo-nextest on PATH"
  record_version nextest "$nextest_version"
fi
