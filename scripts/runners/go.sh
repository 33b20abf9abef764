# shellcheck shell=bash disable=SC2154
# Sourced by with-runners. Installs Go.

go_version=1.26.3

remove_if_outdated go "$go_version"
PATH="$cache_directory/go/bin:$PATH"
if ! has_command go; then
  log_message "Installing Go"
  install_with_package_manager go go "go-nocgo==$go_version" ||
    exit_with_error "cannot install Go; put go on PATH"
  record_version go "$go_version"
fi
