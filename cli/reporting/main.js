// Puts the page together.

function offerThemes() {
  const { style } = document.documentElement;
  byId("theme").addEventListener("click", () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
  });
}

/** Where the program lies below the costs, the view and the focus go there, and can come back. */
function offerReturn(source) {
  let left = byId("theme");
  byId("back").addEventListener("click", () => {
    left.focus({ preventScroll: true });
    left.scrollIntoView({ block: "center" });
  });
  return () => {
    if (!byId("back").checkVisibility()) return;
    left = document.activeElement;
    source.view.focus({ preventScroll: true });
    byId("code").scrollIntoView();
  };
}

function start() {
  byId("file").textContent = data.file;
  byId("heading").textContent = data.heading;
  const source = new SourceView((row, value, line) => {
    python.select(line ?? pythonOfRow.get(row), row);
    inspect(source, row, value);
  });
  const python = new PythonView(go);
  function go(place) {
    if (place.row === null) python.select(place.python, null);
    else source.select(place.row, place.value, place.python);
  }
  const reveal = offerReturn(source);
  drawOverview((place) => {
    go(place);
    reveal();
  });
  offerThemes();
  offerSearch(go, () => source.view.focus());
  const notable = [...data.findings, ...data.collectives].map(({ place }) => places[place]);
  go(notable.find(({ row }) => row !== null) ?? { row: values[0]?.row ?? 0 });
}

start();
