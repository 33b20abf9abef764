// `node:test`, under `node --test`, `node FILE` or `run()`: wraps the methods of its `Test` class.
// Each process records the tests that it runs. The parent records only the failures of whole files.
'use strict';

const { AsyncResource } = require('node:async_hooks');
const { registerHooks } = require('node:module');
const { resolve } = require('node:path');
const { pathToFileURL } = require('node:url');
const shared = require('./shared.cjs');

/**
 * @typedef {{name: string, parent: Test | null, root: Test, subtests: Test[], entryFile?: string,
 *   error: any, passed: boolean, skipped: boolean, isTodo: boolean, message: string | null,
 *   [property: string]: any}} Test
 */

const entryScript = process.argv[1];
/** @type {Test | undefined} */
let root;
let recorder;
let isFinished = false;
/** Whether a child process reported tests. It has no records if it lacks the preload. */
let hasChildResults = false;

/** Opens the records as late as possible: a file that fails to load is recorded by the parent. */
const getRecorder = () => (recorder ??= new shared.Recorder('node'));
const isSuite = (/** @type {Test} */ test) => test.constructor.name === 'Suite';
const isFile = (/** @type {Test} */ test) => test.constructor.name === 'FileTest';

/** Without isolation, a file that declares no test or fails to load gets a test with its name. */
const isPlaceholder = (/** @type {Test} */ test) =>
  !test.parent.parent && resolve(test.name) === test.entryFile;

/** @param {Test} test @returns {Test[]} From the top level down to `test`. */
const getChain = (test) => (test.parent ? [...getChain(test.parent), test] : []);

/** @param {Test} test @returns {import('./shared.cjs').TestIdentity} */
function identify(test) {
  const chain = isPlaceholder(test) ? [] : getChain(test);
  const titles = chain.map(({ name }) => name);
  const names = titles.slice(0, chain.findIndex((each) => !isSuite(each)) + 1);
  return { ...shared.identifyTest(test.entryFile ?? entryScript, titles), names };
}

/** @param {Test} test @returns {boolean} */
function isSelected(test) {
  if (isPlaceholder(test) && test.error) return shared.isFileSelected(test.entryFile);
  if (!isSuite(test)) return shared.isTestSelected(identify(test));
  const isIncomplete = !test.buildPhaseFinished || test.error;
  if (isIncomplete && shared.isFileSelected(test.entryFile ?? entryScript)) return true;
  return test.subtests.some(isSelected);
}

/** @param {Test} test @returns {any} Its error, or that of the subtest or suite that failed it. */
function findCause(test) {
  const { error, parent, subtests } = test;
  if (error?.failureType === 'subtestsFailed') {
    return findCause(subtests.find((each) => !each.passed && !each.isTodo) ?? {}) ?? error;
  }
  if (error?.failureType === 'cancelledByParent' && parent.error) {
    return parent.error.failureType === 'subtestsFailed' ? error : findCause(parent);
  }
  return error?.code === 'ERR_TEST_FAILURE' ? (error.cause ?? error) : error;
}

/** @param {Test} test @returns {import('./shared.cjs').Result} */
function describeTest(test) {
  const milliseconds = Number(test.endTime - test.startTime) / 1e6;
  const skip = (/** @type {string} */ reason) => ({
    outcome: 'skipped',
    message: typeof test.message === 'string' ? test.message : reason,
  });
  if (test.isTodo) return skip('todo');
  if (!test.passed) return { ...shared.describeError(findCause(test)), milliseconds };
  if (test.skipped) return skip('');
  if (test.expectFailure) return skip('expected failure');
  if (test.passedAttempt !== undefined) return skip('passed in an earlier run');
  return { outcome: 'passed', milliseconds };
}

/** @param {string | undefined} file @param {unknown} error */
function recordFileFailure(file, error) {
  getRecorder().writeCase(shared.identifyTest(file, []), shared.describeError(error));
}

/** @param {Test} test */
function recordTest(test) {
  if (test.filtered || !isSelected(test)) return;
  if (!isSuite(test)) return getRecorder().writeCase(identify(test), describeTest(test));
  const hasOwnError =
    test.error && !/subtestsFailed|cancelledByParent/.test(test.error.failureType);
  // The tests that a failed hook prevented have its error.
  const isRecorded =
    test.error?.failureType === 'hookFailed' &&
    test.subtests.some((each) => each.cancelled && isSelected(each));
  if (hasOwnError && !isRecorded && !test.isTodo) {
    recordFileFailure(test.entryFile ?? entryScript, findCause(test));
  }
}

/** @param {Test} test A file that runs in a child process. */
function instrumentFile(test) {
  const { addToReport, report } = test;
  const file = resolve(test.config?.cwd ?? '.', test.name);
  let output = '';
  test.addToReport = (/** @type {{type: string, data: any}} */ event) => {
    if (/^test:(stderr|diagnostic)$/.test(event.type)) {
      output = `${output}${event.data.message.trimEnd()}\n`.slice(-8000);
    }
    if (/^test:(pass|fail)$/.test(event.type)) hasChildResults = true;
    return addToReport.call(test, event);
  };
  test.report = () => {
    report.call(test);
    if (!test.error || test.error.failureType === 'subtestsFailed') return;
    const message = output.match(/^(\w*Error\b.*:|Warning: .*activity)[^]*/m)?.[0];
    const failure = { outcome: 'failed', message: message ?? test.error.message, details: output };
    getRecorder().writeCase(shared.identifyTest(file, []), failure);
  };
}

/** @param {boolean} isChild */
function finishRun(isChild) {
  isFinished = true;
  for (const hook of root.hooks.after.filter(({ error }) => error)) {
    recordFileFailure(hook.loc?.file ?? entryScript, findCause(hook));
  }
  const errors = isChild ? [] : root.diagnostics.filter((text) => text.includes('activity after'));
  errors.forEach((text) => recordFileFailure(root.entryFile ?? undefined, text));
  if (recorder || !hasChildResults) getRecorder().write({ end: 0 });
}

/** Loads an empty module in place of each test file that is not selected. */
function skipUnselectedImports() {
  registerHooks?.({
    load(url, context, loadNext) {
      const file = root.entryFile;
      const isSkipped = file && url === pathToFileURL(file).href && !shared.isFileSelected(file);
      return isSkipped
        ? { format: 'module', source: '', shortCircuit: true }
        : loadNext(url, context);
    },
  });
}

/** @param {Test} firstTest The root, possibly under construction. @param {boolean} isChild */
function instrumentTests(firstTest, isChild) {
  const prototype = Object.getPrototypeOf(firstTest);
  const { createSubtest, start, run, report, postRun } = prototype;
  const isKnown = Object.getPrototypeOf(prototype) === AsyncResource.prototype;
  if (!isKnown || !(createSubtest && start && run && report && postRun)) return;
  root = firstTest;
  const isOwn = (/** @type {Test} */ test) => test.parent && test.root === root && !isFile(test);
  if (root.config) root.config.updateSnapshots = false;
  if (root.config && shared.isOnly) {
    Object.assign(root.config, { lineCoverage: 0, branchCoverage: 0, functionCoverage: 0 });
  }
  if (shared.isPartial && root.config?.isolation === 'none' && !isChild) skipUnselectedImports();
  let isRestored = isChild;

  prototype.createSubtest = function (/** @type {Function} */ Factory, name, ...rest) {
    const isOwnFile = this === root && Factory.name === 'FileTest';
    if (isOwnFile && !shared.isFileSelected(resolve(this.config?.cwd ?? '.', name))) {
      return { start: async () => {} };
    }
    if (!isOwnFile && !isRestored) {
      isRestored = true;
      shared.restoreVariables();
    }
    const test = createSubtest.call(this, Factory, name, ...rest);
    if (isOwnFile) instrumentFile(test);
    return test;
  };
  prototype.start = function () {
    if (shared.isPartial && isOwn(this) && !isSelected(this)) {
      this.filtered = true;
      // Versions before 22 ignore `filtered`.
      Object.assign(this, { skipped: true, subtests: [], fn() {} });
      Object.assign(this.hooks, { before: [], after: [] });
    }
    return start.call(this);
  };
  prototype.run = function (/** @type {any[]} */ ...parameters) {
    if (isOwn(this) && !this.filtered) getRecorder().write({ begin: identify(this) });
    return run.apply(this, parameters);
  };
  prototype.report = function () {
    if (isOwn(this)) recordTest(this);
    return report.call(this);
  };
  prototype.postRun = function (/** @type {any[]} */ ...parameters) {
    postRun.apply(this, parameters);
    if (this === root && !isFinished) finishRun(isChild);
  };

  // Records without an end report an exit in mid-run.
  process.on('exit', (status) => status === 0 && !isFinished && getRecorder());
  process.on('uncaughtExceptionMonitor', (error) => {
    if (isChild || recorder || !root.harness?.bootstrapPromise) return;
    recordFileFailure(root.entryFile, error);
    finishRun(isChild);
  });
}

/** Prepares the process of one test file, which may exit without declaring a test. */
function instrumentChild() {
  shared.restoreVariables();
  let isDrained = false;
  process.once('beforeExit', () => (isDrained = true));
  process.on('exit', (status) => {
    const isImported = process.moduleLoadList.includes('NativeModule test');
    const script = shared.identifyTest(entryScript, []);
    if (status !== 0 || root || !shared.isTestSelected(script)) return;
    if (isImported && !isDrained) return getRecorder().write({ begin: script });
    // Node.js counts a script that declares no test as one test.
    getRecorder().writeCase(script, { outcome: 'passed' });
    getRecorder().write({ end: 0 });
  });
}

module.exports = { instrumentChild, instrumentTests };
