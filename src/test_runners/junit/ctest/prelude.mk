# Read before every makefile. It has an effect only in a directory that CMake generated.
ifeq ($(words $(wildcard CTestTestfile.cmake cmake_install.cmake)),2)
test: SHELL := $(dir $(lastword $(MAKEFILE_LIST)))make_shell.sh
endif
MAKEFILE_LIST := $(filter-out $(lastword $(MAKEFILE_LIST)),$(MAKEFILE_LIST))
