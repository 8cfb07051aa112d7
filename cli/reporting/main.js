// Puts the page together.

function offerThemes() {
  const { style } = document.documentElement;
  byId("theme").addEventListener("click", () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
  });
}

function offerSearch(source) {
  const search = byId("search");
  onKeys(search, {
    Enter: (event) => {
      const isFound = source.find(search.value.trim(), event.shiftKey ? -1 : 1);
      byId("found").textContent = isFound ? "" : "Not found";
    },
    Escape: () => source.view.focus(),
  });
  search.addEventListener("keydown", (event) => event.stopPropagation());
  onKeys(document, { "/": () => search.select() });
}

function start() {
  byId("file").textContent = data.file;
  byId("heading").textContent = data.heading;
  const source = new SourceView((row, value) => inspect(source, row, value));
  drawOverview(source);
  offerThemes();
  offerSearch(source);
  source.select(data.collectives[0]?.row ?? values[0]?.row ?? 0);
}

start();
