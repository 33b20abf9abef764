# Each target installs the tools that it needs, except Rust, in ${XDG_CACHE_HOME:-~/.cache}/kova-dev.

PREFIX ?= $(HOME)/.local
MODEL ?= medium
# Skips tests whose shell or tool is not installed. CI installs them and skips nothing.
SKIP = $$(scripts/skipped-tests)
SOAK_FILTERS = store::durability::log_survives_random_kills store::tree_ids::tree_id_matches_git_after_random_edits

target_dir := $(or $(CARGO_TARGET_DIR),target)
bin_dir := $(DESTDIR)$(PREFIX)/bin
share_dir := $(DESTDIR)$(PREFIX)/share

.PHONY: bench build demo test soak fuzz lint install

build:
	cargo build --locked --release

demo:
	cargo build --locked
	scripts/demo "$(target_dir)/debug/kova" "$(MODEL)"

# The ignored tests are those that need more than cargo, such as real model servers and test runners.
test:
	cargo test --locked --no-run
	scripts/with-runners scripts/with-servers \
		cargo test --locked --no-fail-fast -- --include-ignored $(SKIP)

# cargo passes if a filter matches no test, so each filter is checked first.
soak:
	for filter in $(SOAK_FILTERS); do \
		cargo test --locked --test kova -- --list "$$filter" | grep ': test$$' || \
			{ echo "error: SOAK_FILTERS has $$filter, which matches no test" >&2; exit 1; }; \
	done
	KOVA_TEST_KILLS=10000 KOVA_TEST_RUNS=50 cargo test --locked --test kova -- --include-ignored $(SOAK_FILTERS)

# TARGETS selects from plan, log, model and hook. Each runs for FUZZ_SECONDS, 600 by default.
fuzz:
	tests/fuzz/run "$(target_dir)/fuzz" $(TARGETS)

lint:
	cargo fmt --check
	rustfmt --check --edition 2024 tests/fuzz/src/main.rs
	cargo clippy --locked --all-targets -- -D warnings
	scripts/lint-python

# REPOS lists git repositories to benchmark, in addition to a generated one of 50,000 files.
# SUITE is the test command of the first repository.
bench: build
	scripts/bench "$(target_dir)/release/kova" $(REPOS)

install: build
	install -d "$(bin_dir)" "$(share_dir)/man/man1" "$(share_dir)/man/man5" "$(share_dir)/zsh/site-functions" \
		"$(share_dir)/bash-completion/completions" "$(share_dir)/fish/vendor_completions.d"
	install -m 755 "$(target_dir)/release/kova" "$(bin_dir)"
	install -m 644 man/*.1 "$(share_dir)/man/man1"
	install -m 644 man/*.5 "$(share_dir)/man/man5"
	install -m 644 completions/kova.bash "$(share_dir)/bash-completion/completions/kova"
	install -m 644 completions/_kova "$(share_dir)/zsh/site-functions"
	install -m 644 completions/kova.fish "$(share_dir)/fish/vendor_completions.d"
