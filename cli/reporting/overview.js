// The totals, the charts and the tables.

const FIRST_ROWS = 10;
const MORE_ROWS = 200;

function drawTotals({ rows, notes }) {
  const cards = rows.map(({ cells: [name, figure, remark] }) => {
    const parts = [html("h2", {}, name), html("strong", {}, figure), note(remark)];
    return html("section", { class: "card" }, parts);
  });
  return [html("div", { class: "totals" }, cards), notes.map(note)];
}

function drawTable({ title, columns, alignment, rows, notes }, source) {
  const cell = (tag) => (content, index) =>
    html(tag, { class: alignment[index] === ">" ? "number" : "" }, content);

  function drawRow({ cells, share, places }) {
    // Each click goes to the next of the ops that the row groups.
    const visit = () => {
      source.select(places[(places.indexOf(source.row) + 1) % places.length]);
      byId("code").scrollIntoView({ block: "nearest" });
    };
    const contents = places.length ? cells.with(-1, link(unbroken(cells.at(-1)), visit)) : cells;
    return html("tr", { style: `--share: ${share * 100}%` }, contents.map(cell("td")));
  }

  const body = html("tbody");
  const more = link("", () => extend(MORE_ROWS));
  function extend(count) {
    body.append(...rows.slice(body.rows.length, body.rows.length + count).map(drawRow));
    more.textContent = `Show more (${rows.length - body.rows.length} left)`;
    more.hidden = rows.length === body.rows.length;
  }
  extend(FIRST_ROWS);
  const head = html("thead", {}, html("tr", {}, columns.map(cell("th"))));
  const table = html("div", { class: "scroll" }, html("table", {}, head, body));
  const content = rows.length ? [table, more] : note("None.");
  return html("section", { class: "card" }, html("h2", {}, title), content, notes.map(note));
}

function drawOverview(source) {
  const [totals, ...tables] = data.tables;
  const charts = [new Chart("Memory", memoryPlot(data.memory), source)];
  if (data.timeline.activities.length) {
    charts.push(new Chart("Timeline", timePlot(data.timeline), source));
  }
  fill(byId("overview"), {}, [
    drawTotals(totals),
    charts.map((chart) => chart.node),
    tables.map((table) => drawTable(table, source)),
  ]);
  for (const chart of charts) chart.draw();
}
