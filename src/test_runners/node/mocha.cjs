// Mocha 8 and later: filters files and tests, and listens to the runner of each process.
'use strict';

const { readFileSync } = require('node:fs');
const { resolve } = require('node:path');
const shared = require('./shared.cjs');

/**
 * @typedef {{title: string, type: string, file?: string, parent?: Suite, duration?: number,
 *   titlePath(): string[], fullTitle(): string, isPending(): boolean, currentRetry(): number,
 *   retriedTest?(): Runnable | undefined}} Runnable
 * @typedef {{file?: string, tests: Runnable[], suites: Suite[],
 *   eachTest(visit: (test: Runnable) => void): void}} Suite
 */

const TEST_DECLARATION = /(?<![.\w])(describe|context|suite|it|specify|test)(\.\w+)?\s*\(/;

/** @param {Runnable} test @returns {import('./shared.cjs').TestIdentity} */
const identify = (test) => shared.identifyTest(test.file, test.loadError ? [] : test.titlePath());

/** @param {any} mocha @returns {string[]} The selected files, and those that only set up others. */
function selectFiles({ files, options }) {
  const setupFiles = [options.file ?? []].flat().map((file) => resolve(file));
  const isSetup = (/** @type {string} */ file) =>
    setupFiles.includes(resolve(file)) || !TEST_DECLARATION.test(readFileSync(file, 'utf8'));
  const keepsSetup = shared.isOnly && !options.parallel;
  return files.filter((file) => shared.isFileSelected(file) || (keepsSetup && isSetup(file)));
}

/** @param {Suite} suite */
function removeUnselectedTests(suite) {
  suite.tests = suite.tests.filter(
    (test) => test.loadError || shared.isTestSelected(identify(test)),
  );
  suite.suites.forEach(removeUnselectedTests);
}

/** @param {any} runner @param {InstanceType<shared.Recorder>} recorder */
function recordRun(runner, recorder) {
  /** @type {Set<Runnable>} */
  const remaining = new Set();
  /** @type {[Runnable, unknown][]} */
  const hookFailures = [];
  const writeCase = (/** @type {Runnable} */ test, /** @type {object} */ result) => {
    // A test can fail after it has passed, and an uncaught error is reported as a test of its own.
    const isFirstResult = remaining.delete(test.retriedTest?.() ?? test);
    const identity = isFirstResult ? identify(test) : shared.identifyTest(test.file, []);
    if (isFirstResult || result.outcome === 'failed') {
      recorder.writeCase(identity, { ...result, milliseconds: test.duration });
    }
  };
  // By this event, `.only` is applied and the tests of `--delay` are declared.
  runner.prependListener('start', () => {
    if (shared.isPartial) {
      removeUnselectedTests(runner.suite);
      runner.total = runner.grepTotal(runner.suite);
      if (runner._opts) runner._opts.failZero = false;
    }
    runner.suite.eachTest((/** @type {Runnable} */ test) => {
      if (runner._grep.test(test.fullTitle()) !== Boolean(runner._invert)) remaining.add(test);
    });
    recorder.write({ collected: remaining.size });
  });
  runner.on('test', (test) => recorder.write({ begin: identify(test) }));
  runner.on('pending', (test) => writeCase(test, { outcome: 'skipped' }));
  runner.on('pass', (test) => {
    const outcome = test.currentRetry() > 0 ? 'passed_on_retry' : 'passed';
    writeCase(
      test,
      runner._opts?.dryRun ? { outcome: 'skipped', message: 'dry run' } : { outcome },
    );
  });
  runner.on('fail', (runnable, error) => {
    if (runnable.type === 'hook') hookFailures.push([runnable, error]);
    else writeCase(runnable, shared.describeError(error));
  });
  runner.once('end', () => {
    for (const [hook, error] of hookFailures) {
      const [failure, previousCount] = [shared.describeError(error), remaining.size];
      hook.parent.eachTest((test) => {
        if (!remaining.has(test.retriedTest?.() ?? test)) return;
        writeCase(test, test.isPending() ? { outcome: 'skipped' } : failure);
      });
      if (remaining.size === previousCount || hook.title.startsWith('"after')) {
        recorder.writeCase(shared.identifyTest(hook.file, []), failure);
      }
    }
    recorder.write({ end: remaining.size });
  });
}

/**
 * Replaces the tests of `file` with one that fails with `error`, so that other files still run.
 * @param {any} mocha @param {string} file @param {unknown} error
 */
function addLoadFailure(mocha, file, error) {
  const { suite, options, constructor } = mocha;
  const isIntact = (/** @type {{file?: string}} */ child) => child.file !== file;
  // An error in a `describe` callback leaves the interface inside that suite.
  if (!suite.suites.every(isIntact)) mocha.ui(options.ui);
  [suite.suites, suite.tests] = [suite.suites.filter(isIntact), suite.tests.filter(isIntact)];
  const test = new constructor.Test(shared.getProjectPath(file), () => Promise.reject(error));
  suite.addTest(Object.assign(test, { file, loadError: true }));
}

const EXIT_DELAY_MS = 500;

/** @param {any} Mocha */
function instrumentClass(Mocha) {
  const { loadFilesAsync, run } = Mocha.prototype;
  const { run: runSerially } = Mocha.Runner.prototype;
  /** The instance that the command started, as opposed to one that a test creates. */
  let active;

  Mocha.prototype.loadFilesAsync = async function (/** @type {any[]} */ ...parameters) {
    if (active) return loadFilesAsync.apply(this, parameters);
    shared.restoreVariables();
    const recorder = new shared.Recorder('mocha');
    active = { suite: this.suite, recorder };
    if (shared.isOnly) this.bail(false);
    const files = selectFiles(this);
    for (const file of files) {
      this.files = [file];
      try {
        await loadFilesAsync.apply(this, parameters);
      } catch (error) {
        if (shared.isPartial) {
          addLoadFailure(this, file, error);
          continue;
        }
        recorder.writeCase(shared.identifyTest(file, []), shared.describeError(error));
        recorder.write({ end: 0 });
        active = undefined;
        throw error;
      }
    }
    this.files = files;
  };

  Mocha.Runner.prototype.run = function (/** @type {any[]} */ ...parameters) {
    if (this.suite === active?.suite) {
      recordRun(this, active.recorder);
      // A worker of `--parallel` creates an instance for each file.
      this.once('end', () => (active = undefined));
      // A test that fails may leave a server open, which would make the run time out.
      this.once('end', () => {
        const mayExit = (shared.isOnly || this.failures > 0) && !process.env.MOCHA_WORKER_ID;
        if (mayExit) setTimeout(process.exit, EXIT_DELAY_MS).unref();
      });
    }
    return runSerially.apply(this, parameters);
  };

  // With `--parallel`, the workers inherit the preload and record their own tests.
  Mocha.prototype.run = function (/** @type {any[]} */ ...parameters) {
    if (active || !this.options.parallel) return run.apply(this, parameters);
    const recorder = new shared.Recorder('mocha');
    this.files = selectFiles(this);
    if (shared.isOnly) this.options.bail = false;
    if (shared.isPartial) this.options.failZero = false;
    return run.apply(this, parameters).once('end', () => recorder.write({ end: 0 }));
  };
}

shared.interceptRequire((_specifier, exports) => {
  if (typeof exports !== 'function' || !exports.prototype?.loadFilesAsync) return undefined;
  instrumentClass(exports);
  return exports;
});
