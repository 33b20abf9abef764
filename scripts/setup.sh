# shellcheck shell=bash
# Sourced by the other scripts. Each `ensure_` function installs a missing tool in the cache.

root_directory=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache_directory="${XDG_CACHE_HOME:-$HOME/.cache}/kova-dev"
mkdir -p "$cache_directory"
PATH="$PATH:$cache_directory/llama/bin:$cache_directory/ollama/bin"

# The versions of Python packages are in constraints.txt. Homebrew cannot install a given version.
llama_version=9222
ollama_version=0.24.0
conda_python_version=3.15.1
min_python_version=3.11
min_node_version=26
npm_peers=(lefthook@2.3.3 @fission-ai/openspec@2.4.2)

log_message() { printf '%s\n' "$*" >&2; }
exit_with_error() { log_message "error: $*"; exit 1; }
has_command() { command -v "$1" >/dev/null; }

# install_with_package_manager NAME BREW_FORMULA CONDA_PACKAGE
install_with_package_manager() {
  has_command brew && brew install "$2" >&2 && return
  local conda
  for conda in micromamba mamba conda; do
    if has_command "$conda"; then
      rm -rf "${cache_directory:?}/$1"
      "$conda" create --yes --quiet --prefix "$cache_directory/$1" \
        --override-channels -c conda-forge "$3" >&2
      return
    fi
  done
  return 1
}

# install_release_archive DIRECTORY URL [TAR_ARGUMENT...]: DIRECTORY appears only when complete.
install_release_archive() {
  local directory="$cache_directory/$1" url=$2
  shift 2
  rm -rf "$directory" "$directory.part"
  mkdir -p "$directory.part"
  curl --fail --location --progress-bar --output "$directory.archive" "$url" &&
    tar -xf "$directory.archive" -C "$directory.part" "$@" &&
    rm "$directory.archive" &&
    mv "$directory.part" "$directory"
}

# remove_if_outdated NAME VERSION: removes NAME from the cache unless VERSION is fully installed.
remove_if_outdated() {
  grep -qsFx "$2" "$cache_directory/$1/.version" || rm -rf "${cache_directory:?}/$1"
}

# record_version NAME VERSION: does nothing after Homebrew, which installs outside the cache.
record_version() {
  [ ! -d "$cache_directory/$1" ] || echo "$2" >"$cache_directory/$1/.version"
}

ensure_llama_server() {
  remove_if_outdated llama "$llama_version"
  has_command llama-server && return
  log_message "Installing llama-server"
  local os=ubuntu architecture=arm64
  [ "$(uname -s)" = Darwin ] && os=macos
  [ "$(uname -m)" = x86_64 ] && architecture=x64
  local releases_url=https://github.com/ggml-org/llama.cpp/releases/download
  local archive=llama-b$llama_version-bin-$os-$architecture.tar.gz
  install_with_package_manager llama llama.cpp "llama.cpp==$llama_version" ||
    install_release_archive llama/bin "$releases_url/b$llama_version/$archive" --strip-components 1 ||
    exit_with_error "cannot install llama.cpp; put its llama-server on PATH"
  record_version llama "$llama_version"
}

ensure_ollama() {
  remove_if_outdated ollama "$ollama_version"
  has_command ollama && return
  log_message "Installing Ollama"
  local releases_url=https://github.com/ollama/ollama/releases/download
  local directory=ollama archive=ollama-linux-arm64.tar.zst
  [ "$(uname -m)" = x86_64 ] && archive=ollama-linux-amd64.tar.zst
  [ "$(uname -s)" = Darwin ] && directory=ollama/bin archive=ollama-darwin.tgz
  install_with_package_manager ollama ollama "ollama=$ollama_version=cpu*" ||
    install_release_archive "$directory" "$releases_url/v$ollama_version/$archive" ||
    exit_with_error "cannot install Ollama; put ollama on PATH"
  record_version ollama "$ollama_version"
}

# is_supported_python EXECUTABLE
is_supported_python() {
  "$1" -c "import sys; sys.exit(sys.version_info < (${min_python_version/./, }))" 2>/dev/null
}

has_venv() {
  [ -x "$cache_directory/venv/bin/pip" ] && is_supported_python "$cache_directory/venv/bin/python"
}

# create_venv PYTHON_EXECUTABLE
create_venv() { is_supported_python "$1" && "$1" -m venv --clear "$cache_directory/venv" >&2; }

# ensure_python_packages PACKAGE...: installs the versions in constraints.txt in the cached venv.
ensure_python_packages() {
  if ! has_venv && ! create_venv python3; then
    install_with_package_manager venv python "python==$conda_python_version" ||
      exit_with_error "install Python $min_python_version or later with its venv module"
    has_venv || create_venv "$(brew --prefix)/bin/python3"
  fi
  "$cache_directory/venv/bin/pip" install --quiet --disable-pip-version-check \
    --constraint "$root_directory/scripts/constraints.txt" "$@" >&2
}

# Installs the Node.js programs that the speed benchmarks compare with.
ensure_npm_peers() {
  has_command npm &&
    [ "$(node --print 'parseInt(process.versions.node)')" -ge "$min_node_version" ] ||
    exit_with_error "install npm and Node.js $min_node_version or later, for ${npm_peers[*]}"
  mkdir -p "$cache_directory/peers"
  # Without --ignore-scripts, lefthook's package installs git hooks in this repository.
  npm install --silent --ignore-scripts --save-exact --prefix "$cache_directory/peers" \
    "${npm_peers[@]}" >&2
}

# ensure_model small|medium: sets $gguf_path.
ensure_model() {
  local name download_size
  case "$1" in
    small) name=SmolLM2-135M-Instruct download_size="270 MB" ;;
    medium) name=SmolLM2-1.7B-Instruct download_size="3.4 GB" ;;
    *) exit_with_error "invalid model '$1': expected small or medium" ;;
  esac
  gguf_path="$cache_directory/$name-Q8_0.gguf"
  [ -f "$gguf_path" ] && return
  log_message "Downloading $name ($download_size) and converting it to $gguf_path"
  ensure_python_packages gguf numpy huggingface_hub
  "$cache_directory/venv/bin/python" "$root_directory/scripts/to_gguf.py" \
    "HuggingFaceTB/$name" "$gguf_path.part" >&2
  mv "$gguf_path.part" "$gguf_path"
}
