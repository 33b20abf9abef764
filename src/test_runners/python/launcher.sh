#!/bin/sh
# Runs the next program of the same name on PATH, with the shims on PYTHONPATH.
launcher_directory=${0%/*}
shim_directory=${launcher_directory%/*}

# Without this removal, a version manager that searches PATH would start this script again.
search_path=:$PATH:
while :; do
  case $search_path in
    *":$launcher_directory:"*)
      search_path=${search_path%%":$launcher_directory:"*}:${search_path#*":$launcher_directory:"} ;;
    *) break ;;
  esac
done
search_path=${search_path#:}
PATH=${search_path%:}

case ${PYTHONPATH-} in
  *"$shim_directory"*) ;;
  *) export PYTHONPATH="$shim_directory${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
exec "${0##*/}" "$@"
