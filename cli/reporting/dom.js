"use strict";

// What the other scripts share. They are joined into one, in the order that page.py gives.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** A string among `children` becomes a text node, so it is never read as markup. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const link = (text, click) => html("button", { type: "button", class: "link", click }, text);
/** Keeps a number with its unit. */
const unbroken = (text) =>
  text.replace(/(?<=\d) (?=(?:[KMGTP]i)?B\b|[num]?s\b)|(?<=\bline) /g, "\u00a0");
const note = (text) => html("p", { class: "note" }, unbroken(text));
const clamp = (number, least, most) => Math.max(least, Math.min(most, number));
const range = (count) => Array.from({ length: count }, (_, index) => index);

/** Keys that `actions` names run their action in place of the browser's. */
function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (isShortcut || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

function scaled(number, base, units, round) {
  let power = 0;
  for (; number >= base && power < units.length - 1; power++) number /= base;
  return `${Number(round(number))} ${units[power]}`;
}

const spellBytes = (count) =>
  scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"], (number) => number.toFixed(1));
const spellSeconds = (time) =>
  time ? scaled(time * 1e9, 1000, ["ns", "us", "ms", "s"], (n) => n.toPrecision(3)) : "0 s";

const values = data.values.map(([label, row, alias, instances]) => ({
  label,
  row,
  alias,
  instances: instances.map(([placement, which, reasons]) => ({
    placement: data.placements[placement],
    which,
    reasons,
  })),
}));

function groupedBy(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) groups.get(key)?.push(item) ?? groups.set(key, [item]);
  }
  return groups;
}

const valuesOnRow = groupedBy(values, (value) => [value.row]);
const valuesByName = groupedBy(values, ({ label }) => new Set([label, label.replace(/#0$/, "")]));

/** Each has a `row` of MLIR with a `value` there, and a `python` file and line, or null for any. */
const places = data.places.map(([title, row, label, python]) => ({
  title,
  row,
  value: valuesOnRow.get(row)?.find((value) => value.label === label),
  python,
}));
const collectivesOnRow = groupedBy(data.collectives, ({ place }) => [places[place].row]);

const baseName = (file) => data.python[file].name.replace(/.*[/\\]/, "");
const pythonName = ([file, line]) => `${baseName(file)}:${line}`;
const pythonText = ([file, line]) => data.python[file].lines[line] ?? "";
const pythonLines = (file) => Object.keys(data.python[file].lines).map(Number);

function placeName({ row, python }) {
  if (python) return pythonName(python);
  return row === null ? "" : `line ${data.lineNumbers[row]}`;
}

/** The pieces of `text`, each with the name of the group of `pattern` that it matches, if any. */
function tokenized(text, pattern) {
  const tokens = [];
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    tokens.push({ text: text.slice(end, match.index) }, { text: match[0], kind });
    end = match.index + match[0].length;
  }
  return [...tokens, { text: text.slice(end) }];
}
