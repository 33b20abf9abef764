// Jest 27 and later: adds a reporter to the scheduler, and filters the files that it receives.
'use strict';

const shared = require('./shared.cjs');

/**
 * @typedef {{path: string, context: {config: any}}} TestFile
 * @typedef {{ancestorTitles: string[], title: string}} Titles
 * @typedef {Titles & {status: string, failing?: boolean, invocations?: number, duration?: number,
 *   failureMessages: string[]}} Assertion
 */

/** @param {Assertion} assertion @returns {import('./shared.cjs').Result} */
function describeAssertion({ status, failing, invocations, duration, failureMessages }) {
  if (status === 'failed') {
    const [message] = failureMessages;
    return {
      outcome: 'failed',
      message,
      details: failureMessages.join('\n'),
      milliseconds: duration,
    };
  }
  if (status !== 'passed') return { outcome: 'skipped', message: status === 'todo' ? 'todo' : '' };
  if (failing) return { outcome: 'skipped', message: 'expected failure' };
  return { outcome: invocations > 1 ? 'passed_on_retry' : 'passed', milliseconds: duration };
}

/** @param {InstanceType<shared.Recorder>} recorder @param {TestFile[]} files @returns {object} */
function createReporter(recorder, files) {
  const duplicates = shared.findDuplicates(files.map(({ path }) => path));
  const identify = (/** @type {TestFile} */ { path, context }, /** @type {Titles=} */ test) => {
    const project = duplicates.has(path) ? context.config.displayName?.name : undefined;
    return shared.identifyTest(path, test ? [...test.ancestorTitles, test.title] : [], project);
  };
  // Results are final only when their file ends, so `begin` is written only for an early exit.
  const running = new Map();
  process.on('exit', () => running.forEach((begin) => recorder.write({ begin })));
  return {
    onTestCaseStart: (file, test) => running.set(file.path, identify(file, test)),
    onTestCaseResult: (file) => running.delete(file.path),
    onTestFileResult(file, { testResults, testExecError, failureMessage }) {
      running.delete(file.path);
      for (const assertion of testResults) {
        const [test, result] = [identify(file, assertion), describeAssertion(assertion)];
        if (result.outcome === 'skipped' && !shared.isTestSelected(test)) continue;
        recorder.writeCase(test, result);
      }
      if (!testExecError) return;
      const details = failureMessage ?? '';
      // Jest prefixes a syntax error with a page of advice.
      const cause = /^\s*SyntaxError: .*/m.exec(details)?.[0];
      const message = cause ?? (testExecError.message || testExecError.stack);
      recorder.writeCase(identify(file), { outcome: 'failed', message, details });
    },
    onRunComplete(_contexts, { runExecError, snapshot }) {
      running.clear();
      // An obsolete snapshot fails the run, although no test fails.
      for (const { filePath, keys } of snapshot.failure ? snapshot.uncheckedKeysByFile : []) {
        const message = `obsolete snapshots: ${keys.join(', ')}`;
        recorder.writeCase(shared.identifyTest(filePath, []), { outcome: 'failed', message });
      }
      if (runExecError) {
        recorder.writeCase(shared.identifyTest(undefined, []), shared.describeError(runExecError));
      }
      recorder.write({ end: 0 });
    },
    getLastError() {},
  };
}

/** @param {any} core The exports of `@jest/core`. */
async function instrumentScheduler(core) {
  const prototype = Object.getPrototypeOf(
    await core.createTestScheduler({ reporters: [] }, {}, {}),
  );
  const { scheduleTests } = prototype;
  // Before version 30, a result does not say that its test is an expected failure.
  const needsWrapper = shared.isPartial || parseInt(core.getVersion(), 10) < 30;
  prototype.scheduleTests = function (/** @type {TestFile[]} */ files, watcher) {
    prototype.scheduleTests = scheduleTests;
    const selected = files.filter(({ path }) => shared.isFileSelected(path));
    for (const context of needsWrapper ? new Set(selected.map((file) => file.context)) : []) {
      const { config } = context;
      const testRunner = require.resolve('./jest_circus.cjs');
      context.config = { ...config, testRunner, originalTestRunner: config.testRunner };
    }
    this.addReporter(createReporter(new shared.Recorder('jest'), selected));
    return scheduleTests.call(this, selected, watcher);
  };
}

shared.interceptRequire((specifier, core) => {
  if (specifier !== '@jest/core' || !core.createTestScheduler) return undefined;
  const runCLI = async (/** @type {object} */ argv, /** @type {string[]} */ projects) => {
    shared.restoreVariables();
    await instrumentScheduler(core).catch(() => {});
    const overrides = {
      ci: true,
      updateSnapshot: false,
      ...(shared.isOnly && { coverageThreshold: '{}' }),
      ...(shared.isOnly && { bail: 0, coverage: false, collectCoverage: false }),
    };
    return core.runCLI({ ...argv, ...overrides }, projects);
  };
  return { __esModule: true, ...core, runCLI };
});
