// The Python that the program came from, a file at a time, with the cost of each line.

const PYTHON_TOKEN = new RegExp(
  [
    String.raw`(?<comment>#.*)`,
    String.raw`(?<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')`,
    String.raw`(?<op>\b(?:class|def|elif|else|for|from|if|import|in|lambda|return|while|with)\b)`,
  ].join("|"),
  "g",
);

const lineKey = (python) => python?.join();
const pythonOfRow = new Map(data.origins);
const originsOnLine = groupedBy(data.origins, ([, python]) => [lineKey(python)]);
const costOfLine = new Map(data.lineCosts.map((cost) => [lineKey(cost.python), cost]));
const findingsOnLine = groupedBy(data.findings, ({ place }) => [lineKey(places[place].python)]);

/** One place for each op of a line: those with findings, then the costliest, then the others. */
function placesOnLine(python) {
  const key = lineKey(python);
  const blamed = (findingsOnLine.get(key) ?? []).map(({ place }) => places[place]);
  const costly = (costOfLine.get(key)?.places ?? []).map((place) => places[place]);
  const others = (originsOnLine.get(key) ?? []).map(([row]) => ({ row, python }));
  const byRow = groupedBy([...blamed, ...costly, ...others], ({ row }) => [row]);
  return byRow.size ? Array.from(byRow.values(), ([first]) => first) : [{ row: null, python }];
}

const costFigures = ({ seconds, sent, held }) => [
  seconds ? spellSeconds(seconds) : "",
  ...[sent, held].map((bytes) => (bytes ? spellBytes(bytes) : "")),
];

class PythonView {
  /** `go` shows a place. */
  constructor(go) {
    Object.assign(this, { go, view: byId("python"), chooser: byId("python-file") });
    byId("python-pane").hidden = !data.python.length;
    this.longest = data.lineCosts[0]?.seconds;
    const options = data.python.map((_, file) => html("option", {}, baseName(file)));
    const change = () => {
      const file = this.chooser.selectedIndex;
      const costliest = data.lineCosts.find(({ python }) => python[0] === file);
      this.visit(costliest?.python ?? [file, pythonLines(file)[0]]);
    };
    fill(this.chooser, { change }, options);
    const step = (by) => {
      const lines = pythonLines(this.file);
      this.visit([this.file, lines[clamp(lines.indexOf(this.line) + by, 0, lines.length - 1)]]);
    };
    onKeys(this.view, {
      ArrowUp: () => step(-1),
      ArrowDown: () => step(1),
      PageUp: () => step(-10),
      PageDown: () => step(10),
      Home: () => step(-Infinity),
      End: () => step(Infinity),
      Enter: () => this.visit([this.file, this.line]),
    });
    if (data.python.length) this.draw(0);
  }

  /** Each visit to the same line goes to its next op. */
  visit(python) {
    const found = placesOnLine(python);
    const isAgain = lineKey(python) === lineKey([this.file, this.line]);
    const at = isAgain ? found.findIndex(({ row }) => row === this.row) : -1;
    this.go(found[(at + 1) % found.length]);
  }

  /** Marks the line, or none, that the row of MLIR comes from. */
  select(python, row) {
    this.view.querySelector('[aria-selected="true"]')?.setAttribute("aria-selected", false);
    this.view.removeAttribute("aria-activedescendant");
    [this.line, this.row] = [python?.[1], row];
    if (!python) return;
    if (python[0] !== this.file) this.draw(python[0]);
    const node = byId(`python-${this.line}`);
    node.setAttribute("aria-selected", true);
    this.view.setAttribute("aria-activedescendant", node.id);
    const { scrollTop, clientHeight } = this.view;
    const top = node.offsetTop - ROW_HEIGHT; // below the head
    const nearest = clamp(scrollTop, top + 2 * ROW_HEIGHT - clientHeight, top);
    const isFar = Math.abs(nearest - scrollTop) > 2 * ROW_HEIGHT;
    this.view.scrollTop = isFar ? node.offsetTop - clientHeight / 2 : nearest;
  }

  draw(file) {
    this.file = this.chooser.selectedIndex = file;
    byId("python-hint").textContent = Object.values(data.python[file].lines).some(Boolean)
      ? "Click a line for each of its ops in turn"
      : "The file is not at hand; put it beside the program";
    const names = gutter("", "time", "sent", "at peak");
    const head = html("div", { class: "line head", "aria-hidden": true }, names);
    const lines = pythonLines(file).map((line) => this.drawLine([file, line]));
    this.view.replaceChildren(html("div", {}, head, lines));
  }

  drawLine(python) {
    const cost = costOfLine.get(lineKey(python)) ?? { seconds: 0 };
    const pieces = tokenized(pythonText(python), PYTHON_TOKEN).map(({ text, kind }) =>
      kind ? html("span", { class: kind }, text) : text,
    );
    const follows = python[1] - 1 in data.python[python[0]].lines;
    const attributes = {
      id: `python-${python[1]}`,
      class: `line ${findingsOnLine.has(lineKey(python)) ? "blamed" : ""} ${follows ? "" : "first"}`,
      role: "option",
      "aria-selected": false,
      style: `--share: ${(cost.seconds / (this.longest || 1)) * 100}%`,
      click: () => getSelection().isCollapsed && this.visit(python),
    };
    const figures = gutter(`${python[1]}`, ...costFigures(cost));
    return html("div", attributes, figures, html("span", { class: "text" }, pieces));
  }
}

function gutter(...texts) {
  const classes = ["line-number", "figure seconds", "figure sent", "figure"];
  const cells = texts.map((text, at) => html("span", { class: classes[at] }, text));
  return html("span", { class: "gutter" }, cells);
}
