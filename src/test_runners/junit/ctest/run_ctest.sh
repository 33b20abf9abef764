#!/bin/sh
# Runs CTest so that it writes a JUnit report next to this file and applies the selection.
# Usage: run_ctest.sh PROGRAM [ARGUMENT...]
_kova_directory=${0%/*} _kova_program=$1
shift
# A CTest that a test starts is neither recorded nor filtered.
[ "${KOVA_INSTRUMENTATION-}/ctest" = "$_kova_directory" ] || exec "$_kova_program" "$@"

_kova_previous='' _kova_user_report='' _kova_test_directory=. _kova_has_regex='' _kova_has_list=''
for _kova_argument; do
  case $_kova_previous in
    --output-junit | --test-dir) _kova_argument=$_kova_previous=$_kova_argument ;;
  esac
  _kova_previous=$_kova_argument
  case $_kova_argument in
    # In these modes, CTest runs no test or does not accept the added options.
    -N | --show-only* | --print-labels | --list-presets* | -h | -H | --help* | --version* | \
      -S* | --script* | --build-and-test | --launch | --) exec "$_kova_program" "$@" ;;
    --output-junit=*) _kova_user_report=${_kova_argument#*=} ;;
    --test-dir=*) _kova_test_directory=${_kova_argument#*=} ;;
    -R* | -E* | -U* | --tests-regex* | --exclude-regex* | --union*) _kova_has_regex=1 ;;
    --tests-from-file* | --exclude-from-file*) _kova_has_list=1 ;;
    --preset*)
      grep -qs outputJUnitFile CMakePresets.json CMakeUserPresets.json && exec "$_kova_program" "$@"
      _kova_has_regex=1
      ;;
  esac
done

# An option that is repeated replaces the user's own, which could select more tests.
case $("$_kova_program" --version) in
  *' version '[12].* | *' version 3.'?.* | *' version 3.1'?.* | *' version 3.20.'*)
    exec "$_kova_program" "$@" ;;
  *' version 3.2'[1-8].*) _kova_has_list=1 ;;
esac
for _kova_kind in tests exclude; do
  _kova_file=$_kova_directory/$_kova_kind
  if [ -z "$_kova_has_list" ] && [ -f "$_kova_file.txt" ]; then
    set -- "$@" --no-tests=ignore "--$_kova_kind-from-file" "$_kova_file.txt"
  elif [ -z "$_kova_has_regex" ] && [ -f "$_kova_file.regex" ]; then
    set -- "$@" --no-tests=ignore "--$_kova_kind-regex" "$(cat "$_kova_file.regex")"
  fi
done

# shellcheck source=/dev/null
. "$KOVA_INSTRUMENTATION/restore_variables.sh"
# The report stays empty if CTest is killed.
_kova_report=$_kova_directory/$$.xml
: >"$_kova_report"
[ -n "$_kova_user_report" ] || exec "$_kova_program" "$@" --output-junit "$_kova_report"

case $_kova_user_report in
  /*) ;;
  *) _kova_user_report=$_kova_test_directory/$_kova_user_report ;;
esac
"$_kova_program" "$@"
_kova_status=$?
if [ -n "$(find "$_kova_user_report" -newer "$_kova_report" 2>/dev/null)" ]; then
  cp "$_kova_user_report" "$_kova_report"
elif [ "$_kova_status" -lt 128 ]; then
  # A preset can resolve the path against another directory.
  rm "$_kova_report"
fi
exit "$_kova_status"
