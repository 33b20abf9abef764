// What the shims have in common: the request, its selection, and the records.
'use strict';

// Destructured now, because tests may mock these.
const { openSync, readFileSync, realpathSync, writeSync } = require('node:fs');
const { join, relative, resolve } = require('node:path');
const { inspect, stripVTControlCharacters } = require('node:util');
const { parse, stringify } = JSON;
const { now } = Date;

/**
 * @typedef {'passed' | 'passed_on_retry' | 'failed' | 'skipped'} Outcome
 * @typedef {{id: string, path: string | null, names: string[]}} TestIdentity
 * @typedef {{outcome: Outcome, message?: string, details?: string, milliseconds?: number}} Result
 * @typedef {{path: string | null, name: string | null}} Filter
 */

const MAX_DETAILS_LENGTH = 8000;
const MAX_MESSAGE_LENGTH = 300;
const VALUE_LINE = /^([-+] |(Expected|Received|Snapshot)( [a-z ]+)?: |New snapshot)/;
const LEGEND_LINE = /^([-+] (Expected|Received|Snapshot|actual)\b|Snapshot name)/;
const SHIM_FRAME = /\n\s+at .*\/node_modules\/kova\/.*/g;
const PRELOAD_OPTION = /--require="[^"]*\/kova\/preload\.cjs" ?/g;

const directory = resolve(__dirname, '../..');
const request = parse(readFileSync(join(directory, 'request.json'), 'utf8'));
const root = realpathSync(request.root);
const initialDirectory = process.cwd();

const isOnly = Boolean(request.selection.only);
const isPartial = request.selection !== 'all';
/** @type {Map<string | null, (Filter & TestIdentity)[]>} The selection's entries, by path. */
const entries = new Map();
for (const entry of request.selection.only ?? request.selection.except ?? []) {
  if (!entries.has(entry.path)) entries.set(entry.path, []);
  entries.get(entry.path).push(entry);
}

/** @param {string} file @returns {string} The file that `file` was compiled from, or itself. */
function findSourceFile(file) {
  try {
    const { sources, sourceRoot } = parse(readFileSync(`${file}.map`, 'utf8'));
    return sources.length === 1
      ? realpathSync(resolve(file, '..', sourceRoot ?? '', sources[0]))
      : file;
  } catch {
    return file;
  }
}

/** @type {Map<string, string>} */
const projectPaths = new Map();

/** @param {string | undefined} file @returns {string | null} */
function getProjectPath(file) {
  if (!file) return null;
  if (!projectPaths.has(file)) {
    projectPaths.set(file, relative(root, findSourceFile(resolve(initialDirectory, file))));
  }
  return projectPaths.get(file);
}

/** @param {string | null} path @returns {(Filter & TestIdentity)[]} The entries that apply. */
function getEntries(path) {
  return [...(entries.get(path) ?? []), ...((isOnly && entries.get(null)) || [])];
}

/** @param {string} file @returns {boolean} Whether `file` may contain a selected test. */
function isFileSelected(file) {
  const path = getProjectPath(file);
  // Jest and Vitest also find the tests of kova's temporary checkouts.
  if (path.startsWith('.kova/')) return false;
  const applicable = getEntries(path);
  return isOnly ? applicable.length > 0 : applicable.every(({ names }) => names.length > 0);
}

/** @param {TestIdentity} test @returns {boolean} */
function isTestSelected({ path, names }) {
  if (isOnly) return getEntries(path).some(({ name }) => name === null || names.includes(name));
  const isExcluded = (/** @type {TestIdentity} */ entry) =>
    entry.names.length === 0 ||
    (entry.names.length === names.length && entry.names.every((name, i) => name === names[i]));
  return !getEntries(path).some(isExcluded);
}

/**
 * @param {string | undefined} file
 * @param {string[]} titles Of the enclosing suites and the test. Empty for the whole file.
 * @param {string} [project] Distinguishes the runs of a file that belongs to several projects.
 * @returns {TestIdentity}
 */
function identifyTest(file, titles, project) {
  const path = getProjectPath(file);
  const id = [path ?? '(no file)', ...titles].join(' > ');
  return { id: project ? `[${project}] ${id}` : id, path, names: titles };
}

/** @param {string[]} files @returns {Set<string>} Those that occur more than once. */
function findDuplicates(files) {
  const seen = new Set();
  return new Set(files.filter((file) => seen.size === seen.add(file).size));
}

/** Removes the instrumentation from the environment that tests and their children inherit. */
function restoreVariables() {
  const { NODE_OPTIONS: originalOptions, ...variables } = request.original_variables;
  // A wrapper may have added options of its own, which the runner's workers need.
  const options = process.env.NODE_OPTIONS?.replace(PRELOAD_OPTION, '');
  variables.NODE_OPTIONS = options || (originalOptions === '' ? '' : null);
  for (const [name, value] of Object.entries(variables)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
}

/**
 * Passes the exports of each CommonJS import to `intercept`, until it returns a replacement.
 * @param {(specifier: string, exports: any) => any} intercept
 */
function interceptRequire(intercept) {
  const Module = require('node:module');
  const load = Module._load;
  let isDone = false;
  Module._load = function loadAndIntercept(/** @type {any[]} */ ...parameters) {
    const exports = load.apply(this, parameters);
    const replacement = isDone ? undefined : intercept(parameters[0], exports);
    if (!replacement) return exports;
    isDone = true;
    if (Module._load === loadAndIntercept) Module._load = load;
    return replacement;
  };
}

/** @param {string} text @returns {string} Its first line, with the values that it compares. */
function summarizeFailure(text) {
  const withoutStack = text.split(/\n\s+at /)[0];
  const lines = withoutStack.replace(/^((?:Expected value .*|Received):)\n/gm, '$1').split('\n');
  const [first = '', ...rest] = lines.map((line) => line.trim()).filter(Boolean);
  const heading = first.replace(/^Error: (?=expect\()| \/\/ .*/g, '');
  if (!/^(expect|assert[.\w]*)\(|:$/.test(heading)) return heading;
  const values = rest
    .filter((line) => VALUE_LINE.test(line) && !LEGEND_LINE.test(line))
    .slice(0, 4);
  if (values.length === 0) values.push(...rest.slice(0, 1));
  const folded = values.map((line) => line.replace(/\s+/g, ' ').replace(/,$/, '')).join(', ');
  return folded ? `${heading.replace(/:$/, '')}: ${folded}` : heading;
}

/** @param {any} error Any thrown value, or a serialized error. @returns {Result} */
function describeError(error) {
  if (typeof error?.message !== 'string') {
    return { outcome: 'failed', message: typeof error === 'string' ? error : inspect(error) };
  }
  const isNameUseful = error.name && !/^(Assertion)?Error$/.test(error.name);
  const message = isNameUseful ? `${error.name}: ${error.message}` : error.message;
  const stack = String(error.stack ?? '');
  const parts = [stack.includes(error.message) ? '' : message, stack, error.diff];
  return {
    outcome: 'failed',
    message: message || stack,
    details: parts.filter(Boolean).join('\n'),
  };
}

/** @param {string} text @returns {string} */
function cleanText(text) {
  const plain = stripVTControlCharacters(text).replace(SHIM_FRAME, '');
  return plain.replaceAll(`file://${root}/`, '').replaceAll(`${root}/`, '');
}

/**
 * Replaces unpaired surrogates, which are invalid in UTF-8.
 * @type {(key: string, value: any) => any}
 */
const toWellFormed = (_key, value) =>
  typeof value === 'string' ? value.replace(/\p{Surrogate}/gu, '\uFFFD') : value;

/** One file of records. */
class Recorder {
  static #fileCount = 0;
  #descriptor;

  /** @param {string} runner */
  constructor(runner) {
    const name = `${now()}000-${process.pid}-${Recorder.#fileCount++}.jsonl`;
    this.#descriptor = openSync(join(directory, 'records', name), 'a');
    this.write({ start: runner });
  }

  /** @param {Record<string, unknown>} record One variant of `Record` in records.rs. */
  write(record) {
    writeSync(this.#descriptor, `${stringify(record, toWellFormed)}\n`);
  }

  /** @param {TestIdentity} test @param {Result} result */
  writeCase(test, { outcome, message = '', details = '', milliseconds }) {
    const reason = outcome === 'failed' ? summarizeFailure(cleanText(message)) : message;
    this.write({
      case: {
        ...test,
        outcome,
        message: reason.slice(0, MAX_MESSAGE_LENGTH),
        details: cleanText(details).slice(0, MAX_DETAILS_LENGTH),
        microseconds: milliseconds >= 0 ? Math.round(milliseconds * 1000) : null,
      },
    });
  }
}

module.exports = {
  Recorder,
  describeError,
  findDuplicates,
  getEntries,
  getProjectPath,
  identifyTest,
  interceptRequire,
  isFileSelected,
  isOnly,
  isPartial,
  isTestSelected,
  restoreVariables,
};
