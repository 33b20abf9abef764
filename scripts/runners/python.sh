# shellcheck shell=bash disable=SC2154
# Installs Python with the latest runners and plugins, and the oldest versions that kova supports.

# ensure_python_environment NAME PYTHON_VERSION PACKAGE...
ensure_python_environment() {
  local name=$1 version=$2 specification="$*"
  shift 2
  remove_if_outdated "$name" "$specification"
  [ ! -d "$cache_directory/$name" ] || return 0
  log_message "Installing Python $version with $*"
  install_with_package_manager "$name" "python@${version%.*}" "python==$version" ||
    exit_with_error "cannot install Python $version; install micromamba"
  # Homebrew installs outside the cache.
  [ -d "$cache_directory/$name" ] || "python${version%.*}" -m venv "$cache_directory/$name"
  "$cache_directory/$name/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
  record_version "$name" "$specification"
}

ensure_python_environment python-runners "$conda_python_version" \
  pytest==9.2.0 pytest-xdist==3.9.0 pytest-rerunfailures==16.7 pytest-cov==7.1.0 syrupy==8.0.2 \
  django==6.1.4 tox==4.71.1 uv==0.14.1
ensure_python_environment python-runners-oldest 3.8.20 pytest==6.0.2
export KOVA_TEST_PYTHON_BIN="$cache_directory/python-runners/bin"
export KOVA_TEST_OLDEST_PYTHON_BIN="$cache_directory/python-runners-oldest/bin"
