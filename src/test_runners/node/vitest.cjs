// Vitest 1 and later: adds a reporter to the `Vitest` instance, and filters the files that it runs.
'use strict';

const { registerHooks } = require('node:module');
const shared = require('./shared.cjs');

/**
 * @typedef {{state: string, errors?: any[], duration?: number, retryCount?: number, note?: string,
 *   pending?: boolean}} TaskResult
 * @typedef {{id: string, name: string, mode: string, fails?: boolean, result?: TaskResult,
 *   tasks?: Task[], filepath?: string, projectName?: string}} Task
 */

/** @param {Task} task @param {Task[]} ancestors @returns {Task[][]} The path to each task. */
function listTasks(task, ancestors = []) {
  const chain = [...ancestors, task];
  return [chain, ...(task.tasks ?? []).flatMap((child) => listTasks(child, chain))];
}

/** @param {Task} task @returns {boolean} Whether the test, or any test of the suite, has run. */
function hasRun({ tasks, result }) {
  return (
    tasks?.some(hasRun) ?? Boolean(result?.pending || ['pass', 'fail'].includes(result?.state))
  );
}

/** @param {Task} test @returns {import('./shared.cjs').Result | undefined} */
function describeTest({ mode, fails, result }) {
  const milliseconds = result?.duration;
  if (result?.state === 'fail')
    return { ...shared.describeError(result.errors?.[0]), milliseconds };
  if (result?.state === 'pass') {
    if (fails) return { outcome: 'skipped', message: 'expected failure' };
    return { outcome: result.retryCount > 0 ? 'passed_on_retry' : 'passed', milliseconds };
  }
  if (mode === 'todo') return { outcome: 'skipped', message: 'todo' };
  const isSkipped = mode === 'skip' || result?.state === 'skip';
  return isSkipped ? { outcome: 'skipped', message: result?.note ?? '' } : undefined;
}

class Reporter {
  #recorder = new shared.Recorder('vitest');
  /** The ids of the tests that were to run. A failed hook changes their mode to `skip`. */
  #enabledIds = new Set();
  #reportedIds = new Set();
  #unrunCount = 0;
  #duplicates;

  /** @param {string[]} files */
  constructor(files) {
    this.#duplicates = shared.findDuplicates(files);
  }

  /** The event of versions 1 and 2. @param {Task[]} files */
  onCollected(files = []) {
    const tasks = files.flatMap((file) => listTasks(file)).map((chain) => chain.at(-1));
    const previousCount = this.#enabledIds.size;
    for (const task of tasks) if (!task.tasks && task.mode === 'run') this.#enabledIds.add(task.id);
    this.#recorder.write({ collected: this.#enabledIds.size - previousCount });
  }

  /** @param {{task: Task}} module */
  onTestModuleCollected({ task }) {
    this.onCollected([task]);
  }

  /** @param {{task: Task}} module */
  onTestModuleEnd({ task }) {
    this.#reportFile(task);
  }

  /** @param {Task[]} files @param {any[]} unhandledErrors */
  finishRun(files, unhandledErrors) {
    files.forEach((file) => this.#reportFile(file));
    for (const error of unhandledErrors) {
      const test = shared.identifyTest(error?.VITEST_TEST_PATH, []);
      this.#recorder.writeCase(test, shared.describeError(error));
    }
    this.#recorder.write({ end: this.#unrunCount });
  }

  /** @param {Task} file */
  #reportFile(file) {
    if (this.#reportedIds.has(file.id)) return;
    this.#reportedIds.add(file.id);
    const project = this.#duplicates.has(file.filepath) ? file.projectName : undefined;
    const chains = listTasks(file);
    const hasError = (/** @type {Task} */ task) => task.tasks && task.result?.errors?.length > 0;
    const unreportedSuites = new Set(chains.map((chain) => chain.at(-1)).filter(hasError));
    for (const chain of chains.filter((chain) => !chain.at(-1).tasks)) {
      const task = chain.at(-1);
      const titles = chain.slice(1).map(({ name }) => name);
      const test = shared.identifyTest(file.filepath, titles, project);
      let result = describeTest(task);
      const failedSuite = this.#enabledIds.has(task.id) && chain.findLast(hasError);
      if (failedSuite && !hasRun(failedSuite)) {
        unreportedSuites.delete(failedSuite);
        result = shared.describeError(failedSuite.result.errors[0]);
      }
      if (!result) this.#unrunCount++;
      else if (result.outcome !== 'skipped' || shared.isTestSelected(test)) {
        this.#recorder.writeCase(test, result);
      }
    }
    for (const { result } of unreportedSuites) {
      const test = shared.identifyTest(file.filepath, [], project);
      this.#recorder.writeCase(test, shared.describeError(result.errors[0]));
    }
  }
}

/**
 * @param {string[]} files
 * @param {string} separator Joins the titles of a test's full name.
 * @param {RegExp | undefined} userPattern
 * @returns {RegExp | undefined} Matches the selected tests of `files` that `userPattern` matches.
 */
function buildNamePattern(files, separator, userPattern) {
  const entries = files.flatMap((file) => shared.getEntries(shared.getProjectPath(file)));
  if (entries.length === 0 || entries.some(({ name }) => name === null)) return userPattern;
  const names = new Set(entries.map(({ name, names }) => name ?? names.join(separator)));
  const anyName = [...names].map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')).join('|');
  const condition = shared.isOnly
    ? `(?=(?:[^]*${separator})?(?:${anyName})(?:${separator}|$))`
    : `(?! ?(?:${anyName})$)`;
  return new RegExp(`^${condition}[^]*?(?:${userPattern?.source ?? ''})`, userPattern?.flags);
}

/** @param {any} specification @returns {string} */
const getFile = (specification) => specification.moduleId ?? specification[1];

/** @param {any} vitest @param {any[]} specifications @returns {any[]} Those that are selected. */
function applySelection(vitest, specifications) {
  const selected = specifications.filter((each) => shared.isFileSelected(getFile(each)));
  if (!shared.isPartial) return selected;
  const separator = parseInt(vitest.version, 10) >= 5 ? ' > ' : ' ';
  const userPattern = vitest.configOverride.testNamePattern;
  if (selected.length === 0) {
    vitest.config.passWithNoTests = true;
  } else if ('testNamePattern' in selected[0]) {
    for (const each of selected) {
      const pattern = userPattern ?? each.project.config.testNamePattern;
      each.testNamePattern = buildNamePattern([getFile(each)], separator, pattern);
    }
  } else {
    // Before version 4.1, one pattern applies to all files.
    const pattern = buildNamePattern(selected.map(getFile), separator, userPattern);
    if (pattern) vitest.configOverride.testNamePattern = pattern;
  }
  return selected;
}

/** @param {any} vitest An instance that is about to start. */
function instrumentInstance(vitest) {
  shared.restoreVariables();
  for (const { config } of [vitest, ...vitest.projects]) {
    config.snapshotOptions.updateSnapshot = 'none';
    if (shared.isOnly) config.coverage.thresholds = undefined;
    if (shared.isOnly) [config.bail, config.coverage.enabled] = [0, false];
  }
  const { runFiles } = vitest;
  vitest.runFiles = async (/** @type {any[]} */ specifications, /** @type {any[]} */ ...rest) => {
    const selected = applySelection(vitest, specifications);
    const reporter = new Reporter(selected.map(getFile));
    vitest.reporters.push(reporter);
    const result = await runFiles.call(vitest, selected, ...rest);
    const { state, config } = vitest;
    const errors = config.dangerouslyIgnoreUnhandledErrors ? [] : state.getUnhandledErrors();
    reporter.finishRun(state.getFiles(), errors);
    return result;
  };
}

/** @param {{prototype: any}} Vitest */
function instrumentClass({ prototype }) {
  const { start, runFiles } = prototype;
  if (!start || !runFiles) return;
  prototype.start = function (/** @type {any[]} */ ...parameters) {
    prototype.start = start;
    if (this.config.mode !== 'benchmark') instrumentInstance(this);
    return start.apply(this, parameters);
  };
}

// Vitest has no option that adds a reporter to the configured ones, and does not export its class.
const hooks = registerHooks?.({
  load(url, context, loadNext) {
    const loaded = loadNext(url, context);
    if (!/\/vitest\/dist\/.*cli-api/.test(url)) return loaded;
    const source = String(loaded.source);
    if (!source.includes('\nclass Vitest {')) return loaded;
    hooks.deregister();
    const shim = `(await import(${JSON.stringify(__filename)})).default`;
    return { ...loaded, source: `${source}\n${shim}.instrumentClass(Vitest);` };
  },
});

module.exports = { instrumentClass };
