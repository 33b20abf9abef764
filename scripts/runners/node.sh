# shellcheck shell=bash disable=SC2154
# Installs Node.js, its test runners and their wrappers, and old versions of the runners.

# ensure_node_packages NAME PACKAGE...: installs them in $cache_directory/NAME/node_modules.
ensure_node_packages() {
  local name=$1
  shift
  remove_if_outdated "$name" "$*"
  [ -d "$cache_directory/$name" ] && return
  log_message "Installing $*"
  mkdir -p "$cache_directory/$name"
  npm install --silent --ignore-scripts --no-audit --prefix "$cache_directory/$name" "$@" >&2 ||
    exit_with_error "cannot install $* with npm"
  record_version "$name" "$*"
}

has_supported_node() {
  has_command npm && [ "$(node --print 'parseInt(process.versions.node)')" -ge "$min_node_version" ]
}

has_supported_node || PATH="$cache_directory/node/bin:$PATH"
has_supported_node || install_with_package_manager node node "nodejs=$min_node_version" ||
  exit_with_error "install npm and Node.js $min_node_version or later"

ensure_node_packages node-runners jest@30.5.2 vitest@5.1.2 @vitest/coverage-v8@5.1.2 mocha@12.0.3 \
  borp@1.0.1 c8@12.0.0 nyc@18.0.0 pnpm@12.31.0
# Mocha 8 does not start on Node.js 26.
ensure_node_packages node-runners-oldest jest@27.5.1 vitest@1.6.1 mocha@10.8.2
export KOVA_TEST_NODE_MODULES="$cache_directory/node-runners/node_modules"
export KOVA_TEST_OLDEST_NODE_MODULES="$cache_directory/node-runners-oldest/node_modules"
