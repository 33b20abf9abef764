#!/bin/sh
# The shell of the `test` target that CMake generates. Its recipe starts CTest by an absolute path.
# Usage: make_shell.sh -c RECIPE
case ${2-} in
  /*/ctest | /*/ctest\ * | \"/*/ctest\"*) exec /bin/sh -c "${0%/*}/run_ctest.sh $2" ;;
  *) exec /bin/sh "$@" ;;
esac
