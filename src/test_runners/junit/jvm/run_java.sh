#!/bin/sh
# Runs Java. If it starts Gradle, adds the init script that is next to this file.
# Usage: run_java.sh PROGRAM [ARGUMENT...]

# A build that a test starts is neither recorded nor filtered.
if [ "${KOVA_INSTRUMENTATION-}/gradle" = "${0%/*}" ]; then
  case "$*" in
    *' -Dorg.gradle.appname='*)
      # shellcheck source=/dev/null
      . "$KOVA_INSTRUMENTATION/restore_variables.sh"
      exec "$@" --init-script "${0%/*}/init.gradle" "-Dkova.directory=${0%/*}"
      ;;
  esac
fi
exec "$@"
