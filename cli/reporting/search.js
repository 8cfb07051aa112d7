// Finding parameters, lines of Python and rows of MLIR, whatever their case and punctuation.

const bare = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

/** All that can be found, in order: each a bare `text` and a function that gives its place. */
function searchable() {
  const parameters = data.parameters.map((at) => [places[at].title, () => places[at]]);
  const python = data.python.flatMap(({ lines }, file) =>
    pythonLines(file).map((line) => [lines[line], () => placesOnLine([file, line])[0]]),
  );
  const named = new Set(values.flatMap(({ alias, row }) => (alias ? [row] : [])));
  const rows = data.rows.flatMap((text, row) => {
    const place = () => ({ row });
    // A parameter's name is in its location, which would find it a second time.
    const location = named.has(row) ? /loc\(.*/ : /loc\(#\w+\)/g;
    return /^\s*#loc/.test(text) ? [] : [[text.replace(location, ""), place]];
  });
  return [...parameters, ...python, ...rows].map(([text, place]) => ({ text: bare(text), place }));
}

/** A value's name, a line of the MLIR or `file.py:line` means just that. */
function exactMatches(query) {
  if (valuesByName.has(query)) {
    return valuesByName.get(query).map((value) => ({ row: value.row, value }));
  }
  const [, name, line] = query.match(/^(?:(.+):)?(\d+)$/) ?? [];
  if (line && !name) {
    const row = data.lineNumbers.indexOf(Number(line));
    return row < 0 ? [] : [{ row }];
  }
  return range(name ? data.python.length : 0)
    .filter((file) => bare(data.python[file].name).endsWith(bare(name)))
    .map((file) => [file, Number(line)])
    .filter(([file, line]) => line in data.python[file].lines)
    .map((python) => placesOnLine(python)[0]);
}

function offerSearch(go, leave) {
  const search = byId("search");
  let [index, matches, at] = [null, [], null];

  function input() {
    const query = search.value.trim();
    const wanted = bare(query);
    index ??= searchable();
    matches = exactMatches(query).map((place) => () => place);
    if (!matches.length && wanted) {
      matches = index.filter(({ text }) => text.includes(wanted)).map(({ place }) => place);
    }
    at = null;
    const count = `${matches.length} ${matches.length === 1 ? "match" : "matches"}`;
    byId("found").textContent = query && (matches.length ? count : "Not found");
  }

  function step({ shiftKey }) {
    if (!matches.length) return;
    at = (shiftKey ? (at ?? 0) - 1 + matches.length : (at ?? -1) + 1) % matches.length;
    byId("found").textContent = `${at + 1} of ${matches.length}`;
    go(matches[at]());
  }

  onKeys(search, { Enter: step, Escape: leave });
  fill(search, { input, keydown: (event) => event.stopPropagation() }, []);
  onKeys(document, { "/": () => search.select() });
}
