// The verdict, the findings, the totals, the charts and the tables. `open` shows a place.

const FIRST_FINDINGS = 3;
const FIRST_ROWS = 10;
const MORE_ITEMS = 200;

function drawVerdict() {
  const statements = data.verdict.map(([claim, grounds, tone]) =>
    html("p", {}, html("strong", { class: tone }, claim), unbroken(`: ${grounds}.`)),
  );
  return html("section", { id: "verdict", class: "card", "aria-label": "Verdict" }, statements);
}

/** Fills `parent` with the first items, and gives a button for more. The focus moves on to them. */
function showSome(parent, items, count, draw) {
  const more = link("", () => {
    const [first] = extend(MORE_ITEMS);
    (first.querySelector("button") ?? fill(first, { tabindex: -1 }, [])).focus();
  });
  function extend(count) {
    const shown = parent.children.length;
    const added = items.slice(shown, shown + count).map(draw);
    parent.append(...added);
    more.textContent = `Show more (${items.length - parent.children.length} left)`;
    more.hidden = items.length === parent.children.length;
    return added;
  }
  extend(count);
  return more;
}

function drawFindings(open) {
  function linkTo(place) {
    const [only, ...others] = valuesOnRow.get(place.row) ?? [];
    const name = (!others.length && only?.alias) || placeName(place);
    return name && link(breakable(name), () => open(place));
  }
  const drawNote = ({ message, place }) =>
    html("p", { class: "note" }, unbroken(message), " ", linkTo(places[place]));

  function draw({ name, severity, message, place, notes, fix, gain }) {
    const { python } = places[place];
    const kind = html("span", { class: "note" }, `${severity}, ${name}`);
    return html(
      "li",
      { class: `finding ${severity}` },
      html("div", { class: "bar" }, linkTo(places[place]), kind),
      html("p", {}, unbroken(message)),
      python && pythonText(python) && html("pre", {}, pythonText(python).trim()),
      notes.map(drawNote),
      fix && html("pre", { class: "fix" }, html("strong", {}, "fix: "), fix),
      gain && html("p", { class: fix ? "good" : "" }, unbroken(gain)),
    );
  }

  const list = html("ol");
  const more = showSome(list, data.findings, FIRST_FINDINGS, draw);
  const content = data.findings.length ? [list, more] : note("meshir check finds nothing to mend.");
  return html("section", { id: "findings", class: "card" }, html("h2", {}, "Findings"), content);
}

function drawTotals({ rows }) {
  const cards = rows.map(({ cells: [name, figure, remark] }) => {
    const parts = [html("h2", {}, name), html("strong", {}, figure), note(remark)];
    return html("section", { class: "card" }, parts);
  });
  return html("div", { class: "totals" }, cards);
}

let visited = {};

function drawTable({ title, columns, alignment, rows, notes }, open) {
  const cell = (tag) => (content, index) => {
    const kind = alignment[index] === ">" ? "number" : "";
    return html(tag, { class: kind, "data-name": columns[index] }, content);
  };

  function drawRow(row) {
    // The first click goes to the op that the row names, and each one straight after to the next.
    const visit = () => {
      visited = { row, at: visited.row === row ? (visited.at + 1) % row.places.length : 0 };
      open(places[row.places[visited.at]]);
    };
    const contents = row.cells.map(breakable);
    if (row.places.length) contents.splice(row.link, 1, link(contents.at(row.link), visit));
    return html("tr", { style: `--share: ${row.share * 100}%` }, contents.map(cell("td")));
  }

  const body = html("tbody");
  const more = showSome(body, rows, FIRST_ROWS, drawRow);
  const head = html("thead", {}, html("tr", {}, columns.map(cell("th"))));
  const content = rows.length ? [html("table", {}, head, body), more] : note("None.");
  return html("section", { class: "card" }, html("h2", {}, title), content, notes.map(note));
}

function linesTable() {
  const total = data.lineCosts.reduce((sum, { seconds }) => sum + seconds, 0);
  const rows = data.lineCosts.map((cost) => ({
    cells: [pythonName(cost.python), ...costFigures(cost), pythonText(cost.python).trim()],
    share: cost.seconds / (total || 1),
    link: 0,
    places: cost.places,
  }));
  const columns = ["line", "time", "sent", "at peak", "code"];
  return { title: "Costliest lines", columns, alignment: "<>>><", rows, notes: [] };
}

/** A long name may break before a subscript or a dot, and anywhere if nothing else will do. */
function breakable(text) {
  const pieces = unbroken(text).split(/(?=\[')|(?<=[a-z]{2}[.,/])(?!py)/);
  const whole = (piece) => (/\S{28}/.test(piece) ? html("span", { class: "long" }, piece) : piece);
  return text && pieces.map((piece, index) => [index > 0 && html("wbr"), whole(piece)]);
}

function drawOverview(open) {
  const [totals, ...tables] = data.tables;
  if (data.lineCosts.length) tables.splice(-3, 0, linesTable());
  const charts = [new Chart("Memory", memoryPlot(data.memory), open)];
  if (data.timeline.activities.length) {
    charts.push(new Chart("Timeline", timePlot(data.timeline), open));
  }
  fill(byId("overview"), {}, [
    drawVerdict(),
    drawFindings(open),
    drawTotals(totals),
    charts.map((chart) => chart.node),
    tables.map((table) => drawTable(table, open)),
  ]);
  for (const chart of charts) chart.draw();
}
